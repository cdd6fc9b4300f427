//! The batches that are in the handler. They outlive a subscription.

use std::collections::BTreeMap;
use std::time::Instant;

use super::ledger::Slot;

pub(super) struct RunningBatch {
    pub slots: Vec<Slot>,
    /// The key of each unit, or none if there is no order.
    pub keys: Vec<u64>,
    pub began: Instant,
    /// It took the last free handler, so its latency speaks for the concurrency limit.
    pub is_saturating: bool,
    pub is_probe: bool,
    /// Its subscription is gone. It keeps its keys locked, but its slots mean nothing.
    pub is_stale: bool,
}

#[derive(Default)]
pub(super) struct Running {
    batches: BTreeMap<u64, RunningBatch>,
    started: u64,
}

impl Running {
    /// Returns the batch's number.
    pub fn start(&mut self, batch: RunningBatch) -> u64 {
        self.started += 1;
        self.batches.insert(self.started, batch);
        self.started
    }

    pub fn end(&mut self, number: u64) -> Option<RunningBatch> {
        self.batches.remove(&number)
    }

    /// The number that the next batch will have.
    pub fn next_number(&self) -> u64 {
        self.started + 1
    }

    /// Marks every batch as stale, and gives a key for each of their units.
    pub fn make_stale(&mut self) -> impl Iterator<Item = u64> {
        self.batches.values_mut().for_each(|it| it.is_stale = true);
        self.batches.values().flat_map(|it| &it.keys).copied()
    }

    pub fn len(&self) -> usize {
        self.batches.len()
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let current = self.batches.values().filter(|batch| !batch.is_stale);
        current.flat_map(|batch| &batch.slots).copied()
    }
}
