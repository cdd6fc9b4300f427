//! The batches that are in the handler. They outlive a subscription.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::ledger::Slot;
use crate::unit::{Batch, Unit};

/// Which open breakers a batch tests.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe {
    pub of_pipeline: bool,
    pub of_key: Option<u64>,
}

pub(super) struct RunningBatch {
    pub slots: Vec<Slot>,
    /// Shared with the handler, so that its units can be parked or remembered meanwhile.
    pub batch: Arc<Batch>,
    pub began: Instant,
    /// It took the last free handler, so its latency speaks for the concurrency limit.
    pub is_saturating: bool,
    pub probe: Probe,
    /// Its subscription is gone. It keeps its keys locked, but its slots mean nothing.
    pub is_stale: bool,
}

#[derive(Default)]
pub(super) struct Running {
    batches: BTreeMap<u64, RunningBatch>,
    started: u64,
}

impl Running {
    /// The batch must have the next number.
    pub fn start(&mut self, batch: RunningBatch) {
        self.started += 1;
        self.batches.insert(self.started, batch);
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
        self.batches.values().flat_map(|it| &it.batch.keys).copied()
    }

    pub fn len(&self) -> usize {
        self.batches.len()
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The units of the present subscription.
    pub fn units(&self) -> impl Iterator<Item = (Slot, &Unit)> {
        let current = self.batches.values().filter(|batch| !batch.is_stale);
        current.flat_map(|it| it.slots.iter().copied().zip(&it.batch.units))
    }
}
