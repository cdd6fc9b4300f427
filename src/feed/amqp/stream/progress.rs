//! How far a durable has come through a stream, in memory and as a checkpoint. It does no I/O.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::feed::position::StreamPosition;
use crate::unit::Unit;

/// Keeps a checkpoint within its companion's retention. Beyond it, settled units may repeat.
const MAX_OPEN_RANGES: usize = 10_000;
/// More unsettled offsets than any worker can have held.
const MAX_OPEN_OFFSETS: u64 = 50_000_000;
/// How much of a body goes into its fingerprint.
const FINGERPRINTED: usize = 4096;

/// A checkpoint's content. All below `next` is settled, except what is `open`.
/// Listing what is open rather than what is done makes gaps in the offsets free.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    /// One past the newest offset delivered. `None`: start at the oldest entry, whichever that is.
    #[serde(deserialize_with = "Option::deserialize")]
    pub next: Option<u64>,
    /// First and last offsets, ascending.
    pub open: Vec<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<Loss>,
}

/// An entry by which to tell this stream from a later one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness {
    pub offset: u64,
    fingerprint: u32,
}

/// The last offsets that retention removed before they were settled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loss {
    pub first: u64,
    pub last: u64,
    pub noticed: Timestamp,
}

impl Witness {
    pub fn of(offset: u64, unit: &Unit) -> Self {
        let seconds = unit.timestamp.map_or(0, |time| time.as_second());
        let mut crc = crc32fast::Hasher::new();
        crc.update(&seconds.to_be_bytes());
        crc.update(&(unit.body.len() as u64).to_be_bytes());
        crc.update(&unit.body[..unit.body.len().min(FINGERPRINTED)]);
        Self {
            offset,
            fingerprint: crc.finalize(),
        }
    }
}

impl Place {
    /// The oldest offset that is not settled.
    pub fn position(&self) -> Option<u64> {
        self.open.first().map(|&(first, _)| first).or(self.next)
    }

    pub fn open_count(&self) -> u64 {
        self.open.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn is_settled(&self, offset: u64) -> bool {
        let candidate = self
            .open
            .get(self.open.partition_point(|&(_, last)| last < offset));
        Some(offset) < self.next && candidate.is_none_or(|&(first, _)| offset < first)
    }

    /// Whether the ranges are such as feedmill writes.
    pub fn is_sound(&self) -> bool {
        self.open
            .iter()
            .all(|&(first, last)| first <= last && Some(last) < self.next)
            && self.open.windows(2).all(|pair| pair[0].1 < pair[1].0)
            && self.open_count() <= MAX_OPEN_OFFSETS
    }

    /// The same place, or an earlier one, that is small enough to store.
    pub fn storable(mut self) -> Self {
        if let Some(&(first, _)) = self.open.get(MAX_OPEN_RANGES) {
            self.next = Some(first);
            self.open.truncate(MAX_OPEN_RANGES);
        }
        self
    }
}

/// Whether the offsets from `next` up to the `oldest` retained held any message.
/// A segment begins with one entry of the broker's own, which no reader sees.
pub(super) fn was_trimmed(next: u64, oldest: u64) -> bool {
    oldest.saturating_sub(next) > 1
}

/// A [`Place`] that one subscription moves on.
pub(super) struct Progress {
    position: StreamPosition,
    next: Option<u64>,
    /// Unsettled and in nobody's hands: left by an earlier subscription, or given back.
    waiting: BTreeSet<u64>,
    pub witness: Option<Witness>,
    lost: Option<Loss>,
}

impl Progress {
    pub fn new(place: &Place) -> Self {
        let waiting: BTreeSet<_> = place
            .open
            .iter()
            .flat_map(|&(first, last)| first..=last)
            .collect();
        let mut position = StreamPosition::new();
        if let Some(next) = place.next {
            position.advance(next);
        }
        for &offset in &waiting {
            position.track(offset);
        }
        Self {
            position,
            next: place.next,
            waiting,
            witness: place.witness,
            lost: place.lost,
        }
    }

    pub fn position(&self) -> Option<u64> {
        self.position.position()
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
        if let Some(next) = self.next.filter(|&next| was_trimmed(next, oldest)) {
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

    pub fn place(&self) -> Place {
        let mut open: Vec<(u64, u64)> = Vec::new();
        for offset in self.position.pending() {
            match open.last_mut() {
                Some((_, last)) if *last + 1 == offset => *last = offset,
                _ => open.push((offset, offset)),
            }
        }
        Place {
            next: self.next,
            open,
            witness: self.witness,
            lost: self.lost,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(next: u64, open: &[(u64, u64)]) -> Place {
        Place {
            next: Some(next),
            open: open.to_vec(),
            ..Place::default()
        }
    }

    fn pass(place: &Place, gap: Range<u64>, oldest: u64) -> Option<RangeInclusive<u64>> {
        Progress::new(place).pass(gap, oldest, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn the_fingerprint_of_version_1_never_changes() {
        assert_eq!(Witness::of(0, &Unit::new("order")).fingerprint, 583151805);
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

    #[test]
    fn a_checkpoint_too_large_to_store_repeats_rather_than_skips() {
        let open: Vec<_> = (0..15_000).map(|n| (2 * n, 2 * n)).collect();
        let stored = at(30_000, &open).storable();
        assert!(stored.is_sound() && stored.is_settled(1));
        assert!(open.iter().all(|&(offset, _)| !stored.is_settled(offset)));
    }

    proptest! {
        #[test]
        fn the_next_subscription_gets_exactly_what_was_not_settled(
            entries in prop::collection::btree_map(0..200u64, any::<bool>(), 1..100),
        ) {
            let mut first = Progress::new(&Place::default());
            for (&offset, &done) in &entries {
                prop_assert!(first.admit(offset));
                if done {
                    first.settle(offset);
                }
            }
            let place = first.place();
            prop_assert!(place.is_sound());
            let mut second = Progress::new(&place);
            prop_assert_eq!(second.position(), place.position());
            for (&offset, &done) in &entries {
                prop_assert_eq!(place.is_settled(offset), done);
                prop_assert_eq!(second.admit(offset), !done);
            }
        }
    }
}
