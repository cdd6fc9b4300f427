//! How far a durable has come through a stream, as one subscription knows it. It does no I/O.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;

use super::checkpoint::{CheckpointData, Holder, Loss, StreamFingerprint};
use super::gaps::is_gap;
use crate::feed::position::StreamPosition;

/// A checkpoint that moves as entries arrive and are settled.
pub(super) struct Progress {
    position: StreamPosition,
    next: Option<u64>,
    /// Unsettled, and not held by the pipeline: left by an earlier subscription, or given back.
    waiting: BTreeSet<u64>,
    fingerprint: Option<StreamFingerprint>,
    lost: Option<Loss>,
    incarnation: Option<u64>,
    start: Option<String>,
    partitions: Option<u32>,
    holder: Option<Holder>,
}

impl Progress {
    pub fn new(checkpoint: &CheckpointData) -> Self {
        let waiting: BTreeSet<_> = checkpoint
            .open
            .iter()
            .flat_map(|&(first, last)| first..=last)
            .collect();
        let mut position = StreamPosition::new();
        if let Some(next) = checkpoint.next {
            position.advance(next);
        }
        for &offset in &waiting {
            position.track(offset);
        }
        Self {
            position,
            next: checkpoint.next,
            waiting,
            fingerprint: checkpoint.fingerprint,
            lost: checkpoint.lost,
            incarnation: checkpoint.incarnation,
            start: checkpoint.start.clone(),
            partitions: checkpoint.partitions,
            holder: checkpoint.holder.clone(),
        }
    }

    pub fn position(&self) -> Option<u64> {
        self.position.position()
    }

    /// One past the newest offset that was delivered or passed.
    pub fn next(&self) -> Option<u64> {
        self.next
    }

    pub fn fingerprint(&self) -> Option<StreamFingerprint> {
        self.fingerprint
    }

    pub fn set_fingerprint(&mut self, fingerprint: StreamFingerprint) {
        self.fingerprint = Some(fingerprint);
    }

    /// Says that no unit is in a handler any more, so the next worker need not wait for a lease.
    pub fn release(&mut self) {
        self.holder = None;
    }

    /// How many units the pipeline holds.
    pub fn in_flight(&self) -> u64 {
        (self.position.pending().len() - self.waiting.len()) as u64
    }

    /// Records that an entry arrived, and says whether it still needs handling.
    pub fn admit(&mut self, offset: u64) -> bool {
        if Some(offset) < self.next {
            return self.waiting.remove(&offset);
        }
        self.next = Some(offset.saturating_add(1));
        self.position.track(offset);
        true
    }

    pub fn settle(&mut self, offset: u64) {
        if let Some(ticket) = self.position.ticket(offset) {
            self.position.settle(ticket);
            self.waiting.remove(&offset);
        }
    }

    pub fn give_back(&mut self, offset: u64) {
        if self.position.ticket(offset).is_some() {
            self.waiting.insert(offset);
        }
    }

    /// Passes offsets that the broker skipped, and returns the span of those
    /// that were unsettled messages. `oldest` is the oldest offset retained.
    pub fn pass(
        &mut self,
        gap: Range<u64>,
        oldest: u64,
        now: Timestamp,
    ) -> Option<RangeInclusive<u64>> {
        let mut gone: Vec<u64> = self.waiting.range(gap.clone()).copied().collect();
        gone.iter().for_each(|&offset| self.settle(offset));
        let oldest = oldest.min(gap.end);
        if let Some(next) = self.next.filter(|&next| is_gap(next, oldest)) {
            gone.extend([next, oldest - 1]);
        }
        self.next = self.next.max(Some(gap.end));
        self.position.advance(gap.end);
        let (first, last) = (*gone.first()?, *gone.last()?);
        self.lost = Some(Loss {
            first,
            last,
            noticed: now,
        });
        Some(first..=last)
    }

    pub fn checkpoint(&self) -> CheckpointData {
        let mut open: Vec<(u64, u64)> = Vec::new();
        for offset in self.position.pending() {
            match open.last_mut() {
                Some((_, last)) if *last + 1 == offset => *last = offset,
                _ => open.push((offset, offset)),
            }
        }
        CheckpointData {
            next: self.next,
            open,
            fingerprint: self.fingerprint,
            lost: self.lost,
            incarnation: self.incarnation,
            start: self.start.clone(),
            partitions: self.partitions,
            holder: self.holder.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(next: u64, open: &[(u64, u64)]) -> CheckpointData {
        CheckpointData {
            next: Some(next),
            open: open.to_vec(),
            ..CheckpointData::default()
        }
    }

    fn pass(
        checkpoint: &CheckpointData,
        gap: Range<u64>,
        oldest: u64,
    ) -> Option<RangeInclusive<u64>> {
        Progress::new(checkpoint).pass(gap, oldest, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_gap_is_a_loss_only_below_the_oldest_entry() {
        assert_eq!(pass(&at(10, &[]), 10..15, 0), None);
        assert_eq!(pass(&at(10, &[]), 10..11, 11), None);
        assert_eq!(pass(&at(10, &[]), 10..15, 15), Some(10..=14));
    }

    #[test]
    fn retention_loses_only_what_was_not_settled() {
        assert_eq!(pass(&at(50, &[(3, 4), (40, 40)]), 3..20, 20), Some(3..=4));
    }

    proptest! {
        #[test]
        fn the_next_subscription_gets_exactly_what_was_not_settled(
            entries in prop::collection::btree_map(0..200u64, any::<bool>(), 1..100),
        ) {
            let mut first = Progress::new(&CheckpointData::default());
            for (&offset, &done) in &entries {
                prop_assert!(first.admit(offset));
                if done {
                    first.settle(offset);
                }
            }
            let checkpoint = first.checkpoint();
            prop_assert!(checkpoint.is_valid());
            let mut second = Progress::new(&checkpoint);
            prop_assert_eq!(second.position(), checkpoint.position());
            for (&offset, &done) in &entries {
                prop_assert_eq!(checkpoint.is_settled(offset), done);
                prop_assert_eq!(second.admit(offset), !done);
            }
        }
    }
}
