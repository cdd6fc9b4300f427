//! The delivery tags that are not settled yet.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::transit::Totals;

/// The tags, and for how long there have been any.
#[derive(Default)]
pub(super) struct Unsettled {
    tags: BTreeSet<u64>,
    settled: u64,
    /// The time with any tag, up to `busy_since`.
    busy: Duration,
    busy_since: Option<Instant>,
}

impl Unsettled {
    pub fn insert(&mut self, tags: impl Iterator<Item = u64>) {
        self.tags.extend(tags);
        self.busy_since.get_or_insert_with(Instant::now);
    }

    /// Removes these tags, and returns those that were there, in order.
    pub fn remove(&mut self, tags: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut removed: Vec<_> = tags.filter(|tag| self.tags.remove(tag)).collect();
        removed.sort_unstable();
        self.settled += removed.len() as u64;
        if let Some(since) = self.busy_since.take_if(|_| self.tags.is_empty()) {
            self.busy += since.elapsed();
        }
        removed
    }

    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    pub fn oldest(&self) -> Option<u64> {
        self.tags.first().copied()
    }

    /// How many tags are above this one. Few are below it, so those are counted.
    pub fn count_after(&self, tag: u64) -> usize {
        self.tags.len() - self.tags.range(..=tag).count()
    }

    pub fn totals(&self, now: Instant) -> Totals {
        Totals {
            at: now,
            settled: self.settled,
            busy: self.busy + self.busy_since.map_or(Duration::ZERO, |since| now - since),
        }
    }
}
