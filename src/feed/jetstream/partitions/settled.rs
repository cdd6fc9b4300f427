//! Which entries of a partition are settled, in the form that is stored.

use serde::{Deserialize, Serialize};

/// From the first sequence to the last, every entry of the partition is settled. The third
/// number is how many there are, since other partitions' entries lie among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run(pub u64, pub u64, pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    /// Everything below this is settled.
    floor: u64,
    /// What is settled above the floor, in order.
    runs: Vec<Run>,
}

impl Settled {
    pub fn new(floor: u64, runs: Vec<Run>) -> Self {
        Self { floor, runs }
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The first sequence from `from` on that is not known to be settled.
    pub fn skip(&self, from: u64) -> u64 {
        let mut next = from.max(self.floor);
        let passed = self.runs.partition_point(|&Run(_, last, _)| last < next);
        for &Run(first, last, _) in &self.runs[passed..] {
            if first > next {
                break;
            }
            next = next.max(last.saturating_add(1));
        }
        next
    }

    /// How many settled entries lie in the runs that are wholly within these sequences.
    pub fn count(&self, from: u64, through: u64) -> u64 {
        let within = |run: &&Run| run.0 >= from && run.1 <= through;
        let counts = self.runs.iter().filter(within).map(|run| run.2);
        counts.fold(0, u64::saturating_add)
    }

    /// The same, with all below `floor` settled too, and nothing from `end` on.
    pub fn between(mut self, floor: u64, end: u64) -> Self {
        self.floor = self.skip(floor).min(end);
        let floor = self.floor;
        self.runs.retain(|run| run.0 > floor && run.1 < end);
        self
    }

    /// Keeps the oldest runs. The entries of the others would come again.
    pub fn truncate(&mut self, runs: usize) {
        self.runs.truncate(runs);
    }
}
