//! Whether most units are failing. That is an outage even while some succeed, as when only some need the database.

use std::collections::VecDeque;

/// How many different units the share is taken over.
const WINDOW: usize = 500;
/// So many of them must have failed. A shorter run of poison is left to the breaker's probes.
const MOST: usize = 300;

#[derive(Default)]
pub(super) struct FailureShare {
    /// For each recent batch: its number, the units that failed for the first time, and all that count.
    batches: VecDeque<(u64, usize, usize)>,
    failed: usize,
    total: usize,
    /// Waiting showed the failures to be poison. That holds for as long as most units fail.
    is_poison: bool,
}

impl FailureShare {
    /// Adds a batch. If most units are now failing, returns the batch from which they have been.
    pub fn add(&mut self, batch: u64, failed: usize, succeeded: usize) -> Option<u64> {
        if failed == 0 && (succeeded == 0 || self.batches.is_empty()) {
            return None;
        }
        self.batches.push_back((batch, failed, failed + succeeded));
        (self.failed, self.total) = (self.failed + failed, self.total + failed + succeeded);
        while let Some(&(_, failed, total)) = self.batches.front()
            && self.total - total >= WINDOW
        {
            self.batches.pop_front();
            (self.failed, self.total) = (self.failed - failed, self.total - total);
        }
        if self.failed == 0 {
            self.reset();
        }
        self.is_poison &= self.total < WINDOW || self.failed * 4 > self.total;
        let is_most = self.failed >= MOST && self.failed * WINDOW >= self.total * MOST;
        let numbers = self.batches.iter().map(|(batch, ..)| *batch);
        (is_most && !self.is_poison).then(|| numbers.min())?
    }

    /// Whether any recent unit has failed.
    pub fn is_counting(&self) -> bool {
        !self.batches.is_empty()
    }

    /// A unit that had failed has succeeded, so the failures so far say nothing of the present.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    pub fn found_poison(&mut self) {
        self.is_poison = true;
    }

    pub fn is_poison(&self) -> bool {
        self.is_poison
    }
}
