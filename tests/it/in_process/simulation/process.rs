//! What the world knows of one life of a worker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use feedmill::CancellationToken;
use tokio::time::Instant;

/// A call that failed is made again within the pipeline's longest backoff.
const AFTERMATH: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Process {
    pub killed: bool,
    pub has_ended: bool,
    pub death: CancellationToken,
    /// Its turn has come in a rolling restart.
    pub restart: CancellationToken,
    pub frozen_until: Option<Instant>,
    pub unreachable_until: Option<Instant>,
    /// When the last fault on its link was over.
    pub troubled_until: Option<Instant>,
    /// How often its handler held each unit itself to blame. A rejection counts for all attempts.
    pub blamed: BTreeMap<usize, u32>,
    /// The units that are in its handlers.
    pub running: Vec<usize>,
    /// The units that its handlers answered for after it had lost their partitions.
    pub answered_late: BTreeSet<usize>,
    /// The run of the last marker that it read.
    pub sealed_run: Option<usize>,
    /// In a job that ends when it has caught up, how many messages there were as it read each partition's end.
    pub log_ends: BTreeMap<usize, usize>,
    /// When it was told to stop.
    pub stopped: Option<Instant>,
    /// When each of its batches began, and its size.
    pub batches: Vec<(Instant, usize)>,
}

impl Process {
    pub fn trouble(&mut self, lasting: Duration) {
        self.troubled_until = self.troubled_until.max(Some(Instant::now() + lasting));
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen_until > Some(Instant::now())
    }

    /// Whether the broker can hear nothing from it.
    pub fn is_absent(&self) -> bool {
        self.frozen_until.max(self.unreachable_until) > Some(Instant::now())
    }

    pub fn has_excuse(&self, since: Instant) -> bool {
        self.killed
            || self
                .troubled_until
                .is_some_and(|at| at + AFTERMATH >= since)
    }
}
