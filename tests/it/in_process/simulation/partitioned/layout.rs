//! The part of a plan that is about partitions.

use std::time::Duration;

use super::super::chance::{millis, one_in};
use super::super::plan::{Fault, Nature, Plan, Role};
use super::super::waiting::Waiting;

/// When a settlement begins to outlast a crash. Closing a partition stores them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    AtOnce,
    Late,
    /// Late, and only up to the oldest message that is not settled.
    Cumulative,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub count: usize,
    pub lease: Duration,
    pub progress: Progress,
    /// The longest that news of a join or a leave takes to reach a worker, in milliseconds.
    pub latest_roster: u64,
    /// The broker frees a worker's partitions as it goes, and not when its lease ends.
    pub sees_deaths: bool,
    /// A worker that is cut off or replaced gets no error from its reader, its settler or its roster.
    pub is_silent: bool,
    /// Nothing is slow or fails, so any wait of a unit is a pause of its partition.
    pub is_timed: bool,
}

impl Plan {
    pub fn lay_out_partitions(&mut self) {
        let is_timed = one_in(8);
        if is_timed {
            self.make_quick();
        }
        // These need later messages stored while an earlier one stays unsettled.
        let has_holes = self.role.leaves_units() || self.has_killer();
        self.partitions = Some(Layout {
            count: self.terms.partitions as usize,
            lease: millis(3000..=8000),
            progress: match fastrand::u32(..3) {
                0 => Progress::AtOnce,
                1 if !has_holes => Progress::Cumulative,
                _ => Progress::Late,
            },
            latest_roster: if !is_timed && one_in(3) { 2500 } else { 150 },
            sees_deaths: one_in(2),
            is_silent: one_in(2),
            is_timed,
        });
    }

    pub fn layout(&self) -> Layout {
        self.partitions.expect("a plan with partitions")
    }

    /// A feed without partitions has only partition 0.
    pub fn partition_of(&self, message: usize) -> usize {
        let key = self.units[self.stages.messages[message].start].key;
        key % self.terms.partitions.max(1) as usize
    }

    pub fn number_messages(&self) -> Vec<u64> {
        let mut counts = vec![0; self.terms.partitions.max(1) as usize];
        let offset = |message| {
            let is_own = self.terms.offsets_by_partition;
            let count = &mut counts[self.partition_of(message) * usize::from(is_own)];
            std::mem::replace(count, *count + 1)
        };
        (0..self.stages.messages.len()).map(offset).collect()
    }

    /// Leaves only workers that come and go, with a quick handler and room for all the work.
    fn make_quick(&mut self) {
        let faults = [Fault::Kill, Fault::Stop, Fault::RollingRestart];
        self.faults = faults.into_iter().filter(|_| one_in(2)).collect();
        (self.role, self.waiting, self.rate) = (Role::Daemon, Waiting::default(), None);
        (self.slowest, self.hold, self.stages.dedupes) = (20, 10_000, false);
        (self.batch.size, self.batch.wait) = (100, millis(0..=50));
        self.keeps_notes = false;
        for unit in self.units.iter_mut() {
            if unit.nature != Nature::Filtered {
                unit.nature = Nature::Good;
            }
        }
    }
}
