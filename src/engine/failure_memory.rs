//! The failure records of units that have gone back to their broker, for when they come again.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::failure::FailureRecord;
use super::identity::fingerprint;
use crate::backoff::after;
use crate::unit::Unit;

/// About 20 MB, with reasons of a usual length.
const MOST_RECORDS: usize = 100_000;
/// A unit that is this late has gone to another worker.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct FailureMemory {
    /// Each with the time until which it is kept.
    records: HashMap<u64, (Instant, Box<FailureRecord>)>,
    next_sweep: Option<Instant>,
}

impl FailureMemory {
    pub fn has_room(&self) -> bool {
        self.records.len() < MOST_RECORDS
    }

    pub fn remember(&mut self, now: Instant, unit: &Unit, record: Box<FailureRecord>) {
        if self.has_room() {
            let until = after(record.due_after(now).unwrap_or(now), PATIENCE);
            self.records.insert(fingerprint(unit), (until, record));
        }
    }

    pub fn recall(&mut self, now: Instant, unit: &Unit) -> Option<Box<FailureRecord>> {
        if self.records.is_empty() {
            return None;
        }
        if self.next_sweep.is_none_or(|due| due <= now) {
            self.records.retain(|_, (until, _)| *until > now);
            self.next_sweep = Some(now + PATIENCE / 60);
        }
        (self.records.remove(&fingerprint(unit))).map(|(_, record)| record)
    }
}
