//! Where the part of a log ends that a job must catch up with.

use crate::feed::Depth;
use crate::unit::Unit;

pub(super) struct Ends {
    /// For each partition, the first offset that is not the job's. A log without partitions has one.
    offsets: Vec<u64>,
    /// For each partition, whether this worker has been given a later unit.
    reached: Vec<bool>,
}

impl Ends {
    pub fn new(offsets: Vec<u64>) -> Self {
        Self {
            reached: vec![false; offsets.len()],
            offsets,
        }
    }

    pub fn excludes(&self, unit: &Unit) -> bool {
        let end = self.offsets.get(unit.partition.unwrap_or(0) as usize);
        unit.offset.zip(end).is_some_and(|(at, end)| at >= *end)
    }

    pub fn reach(&mut self, partition: u32) {
        if let Some(reached) = self.reached.get_mut(partition as usize) {
            *reached = true;
        }
    }

    /// Takes out of the counts each partition that is settled up to its end. A worker that has
    /// `left` units keeps a position from getting there, so for it coming to the end is enough.
    pub fn leave_out(&self, depth: &mut Depth, has_left: bool, has_taken_all: bool) {
        let clear = |depth: &mut Depth, end: u64, is_reached: bool| {
            if end == 0 || depth.position >= Some(end) || (has_left && is_reached) {
                (depth.visible, depth.delayed, depth.in_flight) = (0, 0, 0);
            }
        };
        if let ([], [end]) = (&depth.partitions[..], &self.offsets[..]) {
            return clear(depth, *end, has_taken_all);
        }
        let ends = self.offsets.iter().zip(&self.reached);
        for (partition, (end, is_reached)) in depth.partitions.iter_mut().zip(ends) {
            clear(partition, *end, *is_reached);
        }
        if !depth.partitions.is_empty() {
            let sum = Depth::of_partitions("", std::mem::take(&mut depth.partitions));
            (depth.visible, depth.delayed, depth.in_flight) =
                (sum.visible, sum.delayed, sum.in_flight);
        }
    }
}
