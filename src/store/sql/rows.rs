//! What the tables hold. Numbers are signed, as they are in both databases.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest as _, Sha256};

use crate::store::error::StoreError;
use crate::store::record::{Counts, Key, Wait, Why};

/// The format of the tables, and of all that is packed in them.
pub const VERSION: i32 = 1;

pub fn check_version(found: i64, place: impl Display) -> Result<(), StoreError> {
    if found == i64::from(VERSION) {
        return Ok(());
    }
    Err(StoreError::fatal(format!(
        "{place} has format version {found}, and this feedmill reads only {VERSION}; use a newer feedmill"
    )))
}

pub fn damaged(what: &str) -> StoreError {
    StoreError::fatal(format!(
        "a record of {what} is damaged; restore the store from a backup"
    ))
}

pub fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn unsigned(number: i64) -> u64 {
    number.try_into().unwrap_or(0)
}

/// Microseconds since the Unix epoch, by the store's clock.
pub type Time = i64;

pub fn after(now: Time, duration: Duration) -> Time {
    // Rounded up, so that nothing comes due early.
    now.saturating_add(signed(duration.as_nanos().div_ceil(1000)))
}

pub fn before(now: Time, duration: Duration) -> Time {
    now.saturating_sub(signed(duration.as_micros()))
}

/// Zero if `to` is the earlier.
pub fn between(from: Time, to: Time) -> Duration {
    Duration::from_micros(unsigned(to.saturating_sub(from)))
}

/// Stands for a key in an index, whose entries must be short.
pub type Digest = Bytes;

/// A key that is shorter than a hash stands for itself, so the two kinds never meet.
pub fn digest(key: &Key) -> Digest {
    match key.len() < Sha256::output_size() {
        true => key.clone(),
        false => Bytes::copy_from_slice(&Sha256::digest(key)),
    }
}

/// The row of a scope.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub units: i64,
    pub bytes: i64,
    pub keys: i64,
    pub tombstone_groups: i64,
    /// The highest number that a lane has had.
    pub last_lane: i64,
}

impl Totals {
    pub fn counts(&self) -> Counts {
        Counts {
            units: unsigned(self.units),
            bytes: unsigned(self.bytes),
            keys: unsigned(self.keys),
            has_tombstones: self.tombstone_groups > 0,
        }
    }
}

/// A lane without its key and its wait, which may be long.
pub struct LaneState {
    pub lane: i64,
    pub digest: Option<Digest>,
    pub units: i64,
    /// The highest position that a unit has had.
    pub positions: i64,
    /// The position of its last unit.
    pub last: i64,
    pub worker: Option<i64>,
}

/// A lane as a claim or an operator sees it.
pub struct Lane {
    pub lane: i64,
    pub key: Option<Key>,
    pub units: i64,
    pub last: i64,
    pub wait: StoredWait,
}

pub struct NewLane {
    pub lane: i64,
    pub key: Option<Key>,
    pub digest: Option<Digest>,
    pub units: i64,
    pub lease: Option<Lease>,
    pub wait: StoredWait,
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub worker: i64,
    /// The try that took it.
    pub serial: i64,
}

/// A [`Wait`], in times that need no change as they pass.
pub struct StoredWait {
    pub why: i64,
    pub due: Time,
    pub not_before: Time,
    /// Bytes, since PostgreSQL's text cannot hold a NUL.
    pub reason: Vec<u8>,
    pub paused_key: Option<Key>,
    pub probes: i64,
    pub paused_since: Option<Time>,
}

/// The stored number of a [`Why`].
pub fn why_number(why: Why) -> i64 {
    match why {
        Why::Turn => 0,
        Why::Retry => 1,
        Why::Unavailable => 2,
        Why::Failing => 3,
        Why::Operator => 4,
    }
}

impl StoredWait {
    pub fn new(wait: Wait, now: Time) -> Self {
        let is_paused = wait.paused_key.is_some() || !wait.paused_for.is_zero();
        Self {
            why: why_number(wait.why),
            due: after(now, wait.due),
            not_before: after(now, wait.not_before),
            reason: wait.reason.into_bytes(),
            paused_key: wait.paused_key,
            probes: wait.probes.into(),
            paused_since: is_paused.then(|| before(now, wait.paused_for)),
        }
    }

    pub fn why(&self) -> Why {
        [Why::Retry, Why::Unavailable, Why::Failing, Why::Operator]
            .into_iter()
            .find(|why| why_number(*why) == self.why)
            .unwrap_or(Why::Turn)
    }

    pub fn paused_digest(&self) -> Option<Digest> {
        self.paused_key.as_ref().map(digest)
    }

    pub fn at(self, now: Time) -> Wait {
        Wait {
            why: self.why(),
            due: between(now, self.due),
            not_before: between(now, self.not_before),
            reason: String::from_utf8_lossy(&self.reason).into_owned(),
            paused_key: self.paused_key,
            probes: self.probes.try_into().unwrap_or(u32::MAX),
            paused_for: between(self.paused_since.unwrap_or(now), now),
        }
    }
}

/// Some units of one lane, in order. The ranges of a lane's chunks do not overlap.
pub struct Chunk {
    pub lane: i64,
    pub first: i64,
    pub last: i64,
    pub units: i64,
    pub bytes: i64,
    pub data: Vec<u8>,
}

/// Tombstones whose numbers are near each other.
pub struct TombstoneGroup {
    pub lowest: i64,
    pub highest: i64,
    pub data: Vec<u8>,
}
