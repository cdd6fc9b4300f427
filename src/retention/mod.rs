//! What a log keeps. Policies are pure: they see figures, and touch no clock or feed.
//!
//! A log is trimmed from its oldest end, and trimming stops at the first entry
//! that the policy retains. A feed takes its policy as a [`Keep`].
//!
//! ```
//! use std::time::Duration;
//!
//! use feedmill::retention::{Consumed, Counted, Keep, Or, Policy, Statistics, Timed};
//!
//! // What is still to do, and the newest hundred entries to look back on.
//! let policy = Or(Consumed, Counted(100));
//!
//! // A log of a thousand entries, whose one durable has settled them all.
//! let retains = |range| {
//!     let mut statistics = Statistics::new(jiff::Timestamp::now(), 0..1000, range);
//!     statistics.durables = &[1000];
//!     policy.retain(policy.initial(), &statistics).1
//! };
//! assert!(!retains(0..=899));
//! assert!(retains(900..=900));
//!
//! let keep = Keep::new(Or(policy, Timed(Duration::from_secs(3600))));
//! ```

mod keep;
mod policies;
#[cfg(test)]
mod tests;
mod trim;

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;

pub use keep::Keep;
pub use policies::{And, Consumed, Counted, Not, Or, Permanent, Timed};
pub(crate) use trim::Log;

/// Decides which entries a log retains.
///
/// A feed asks about ranges of at most 1,024 entries, oldest first. When a range
/// is retained it asks again about a shorter one, from the same state, until
/// one entry is left. The state moves on with each range that is dropped and
/// with that last entry. It lives in memory, so each process starts afresh.
pub trait Policy: Send + Sync + 'static {
    /// What the policy remembers from one question to the next.
    type State: Clone + Send + Sync + 'static;

    /// The state before the first question.
    fn initial(&self) -> Self::State;

    /// Returns the next state, and whether any entry of the range must be retained.
    fn retain(&self, state: Self::State, statistics: &Statistics<'_>) -> (Self::State, bool);

    /// Whether the range's entries would get different answers if asked about
    /// one by one. Such a range is never dropped whole, which keeps [`Not`] exact.
    ///
    /// The default compares the first entry with the last. That is enough for a
    /// policy that draws one line through the log.
    fn divides(&self, state: &Self::State, statistics: &Statistics<'_>) -> bool {
        let [first, last] = statistics
            .ends()
            .map(|entry| self.retain(state.clone(), &entry).1);
        first != last
    }
}

/// What a policy is told about a log, and about the range in question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics<'a> {
    /// The current time.
    pub now: Timestamp,
    /// How many entries the log held when this round of questions began.
    pub length: u64,
    /// For each durable, the oldest offset that it has not settled.
    pub durables: &'a [u64],
    /// The offset of the range's oldest entry.
    pub first_offset: u64,
    /// The offset of its newest entry.
    pub last_offset: u64,
    /// When its oldest entry was published.
    pub first_timestamp: Timestamp,
    /// When its newest entry was published.
    pub last_timestamp: Timestamp,
    /// How many entries of the log are newer than the range.
    pub newer: u64,
}

impl Statistics<'_> {
    /// A question about `range` of a log that holds the offsets `log`, for
    /// testing a policy. The entries were published `now`, and there is no durable.
    pub fn new(now: Timestamp, log: Range<u64>, range: RangeInclusive<u64>) -> Self {
        Self {
            now,
            length: log.end.saturating_sub(log.start),
            durables: &[],
            first_offset: *range.start(),
            last_offset: *range.end(),
            first_timestamp: now,
            last_timestamp: now,
            newer: log.end.saturating_sub(*range.end()).saturating_sub(1),
        }
    }

    /// How many offsets the range spans.
    pub fn entries(&self) -> u64 {
        self.last_offset
            .saturating_sub(self.first_offset)
            .saturating_add(1)
    }

    /// The same question about the first entry alone, and about the last.
    fn ends(&self) -> [Self; 2] {
        let first = Self {
            last_offset: self.first_offset,
            last_timestamp: self.first_timestamp,
            newer: self.newer.saturating_add(self.entries() - 1),
            ..*self
        };
        let last = Self {
            first_offset: self.last_offset,
            first_timestamp: self.last_timestamp,
            ..*self
        };
        [first, last]
    }
}
