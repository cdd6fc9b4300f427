//! What a checkpoint says about a durable. The field names are stored, so they never change.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::unit::Unit;

/// Keeps a checkpoint within its companion's retention. Beyond it, settled units may repeat.
const MAX_OPEN_RANGES: usize = 10_000;
/// More unsettled offsets than any worker can have held.
const MAX_OPEN_OFFSETS: u64 = 50_000_000;
/// How much of a body goes into its fingerprint.
const FINGERPRINTED: usize = 4096;

/// A checkpoint's content. All below `next` is settled, except what is `open`.
/// Listing what is open rather than what is done means that gaps in the offsets take no room.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct CheckpointData {
    /// One past the newest offset delivered. `None`: start at the oldest entry, whichever that is.
    #[serde(deserialize_with = "Option::deserialize")]
    pub next: Option<u64>,
    /// First and last offsets, ascending.
    pub open: Vec<(u64, u64)>,
    #[serde(rename = "witness", skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<StreamFingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<Loss>,
    /// Drawn by the first subscription after the durable was made or moved. A stream that is
    /// made again needs a `seek`, so this tells its entries from the old ones at their offsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incarnation: Option<u64>,
    /// The `start` that was configured when the durable was made or last moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
    /// In a super stream, how many partitions it had when the durable was made or last moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// In a super stream, the worker that took this partition and has not given it up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Holder>,
}

/// One membership of one worker of a super stream's durable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in super::super) struct Holder {
    pub worker: String,
    /// Drawn at each join. It names the membership's queues.
    pub token: u32,
    pub lease_ms: u32,
}

/// An entry by which to tell this stream from a later one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamFingerprint {
    pub offset: u64,
    #[serde(rename = "fingerprint")]
    crc: u32,
}

/// The last offsets that retention removed before they were settled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loss {
    pub first: u64,
    pub last: u64,
    pub noticed: Timestamp,
}

impl StreamFingerprint {
    pub fn of(offset: u64, unit: &Unit) -> Self {
        let seconds = unit.timestamp.map_or(0, |time| time.as_second());
        let mut crc = crc32fast::Hasher::new();
        crc.update(&seconds.to_be_bytes());
        crc.update(&(unit.body.len() as u64).to_be_bytes());
        crc.update(&unit.body[..unit.body.len().min(FINGERPRINTED)]);
        Self {
            offset,
            crc: crc.finalize(),
        }
    }
}

impl CheckpointData {
    /// The oldest offset that is not settled.
    pub fn position(&self) -> Option<u64> {
        self.open.first().map(|&(first, _)| first).or(self.next)
    }

    /// Draws an incarnation if there is none, from the numbers that any JSON reader keeps exact.
    pub fn ensure_incarnation(&mut self) {
        self.incarnation
            .get_or_insert_with(|| fastrand::u64(1..1 << 53));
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
    pub fn is_valid(&self) -> bool {
        self.open
            .iter()
            .all(|&(first, last)| first <= last && Some(last) < self.next)
            && self.open.windows(2).all(|pair| pair[0].1 < pair[1].0)
            && self.open_count() <= MAX_OPEN_OFFSETS
    }

    /// The same checkpoint, or an earlier one, that is small enough to store.
    pub fn storable(mut self) -> Self {
        if let Some(&(first, _)) = self.open.get(MAX_OPEN_RANGES) {
            self.next = Some(first);
            self.open.truncate(MAX_OPEN_RANGES);
        }
        self
    }
}

/// One past the offset of a stream's newest entry.
pub(super) fn end(newest: Option<StreamFingerprint>) -> u64 {
    newest.map_or(0, |newest| newest.offset.saturating_add(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fingerprint_of_version_1_never_changes() {
        assert_eq!(StreamFingerprint::of(0, &Unit::new("order")).crc, 583151805);
    }

    #[test]
    fn a_checkpoint_too_large_to_store_repeats_rather_than_skips() {
        let open: Vec<_> = (0..15_000).map(|n| (2 * n, 2 * n)).collect();
        let whole = CheckpointData {
            next: Some(30_000),
            open: open.clone(),
            ..CheckpointData::default()
        };
        let stored = whole.storable();
        assert!(stored.is_valid() && stored.is_settled(1));
        assert!(open.iter().all(|&(offset, _)| !stored.is_settled(offset)));
    }
}
