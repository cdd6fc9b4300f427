//! What is known of a unit that has failed, or that is under suspicion.

use std::time::Instant;

use crate::store::History;
use crate::unit::letter;

/// A reason becomes a header, and brokers limit those.
const LONGEST_REASON: usize = 1000;

/// One unit's record of failure. A time that is a number is a batch's.
#[derive(Debug, Default)]
pub(super) struct FailureRecord {
    attempts: u32,
    /// Those that it came from the store with. No refund reaches them.
    stored_attempts: u32,
    reason: String,
    /// Zero sets no limit.
    batch_limit: usize,
    /// It has failed by itself, and not just with its batch.
    has_failed: bool,
    /// The first batch that can speak against its first failure, and against its last.
    first_failed: u64,
    last_failed: u64,
    /// The run of failures in which an attempt was last counted, and how many were.
    streak: u64,
    in_streak: u32,
    /// How often the handler was unavailable for it, and the first batch after the first time.
    put_off: u32,
    first_put_off: u64,
    due: Option<Instant>,
    waiting_since: Option<Instant>,
    is_given_up: bool,
}

impl FailureRecord {
    pub fn restored(history: History) -> Self {
        Self {
            attempts: history.attempts,
            stored_attempts: history.attempts,
            has_failed: history.attempts > 0,
            put_off: history.put_off,
            batch_limit: history.batch_limit as usize,
            reason: history.reason,
            ..Self::default()
        }
    }

    pub fn history(&self) -> History {
        History {
            attempts: self.attempts,
            put_off: self.put_off,
            batch_limit: self.batch_limit.try_into().unwrap_or(0),
            reason: self.reason.clone(),
        }
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether it came from the store with attempts.
    pub fn is_from_store(&self) -> bool {
        self.stored_attempts > 0
    }

    /// Why it last failed, as far as that may be logged.
    pub fn reason(&self) -> &str {
        letter::without_detail(&self.reason)
    }

    pub fn full_reason(&self) -> &str {
        &self.reason
    }

    /// The largest batch that it may run in, since it may take that batch down.
    pub fn batch_limit(&self) -> Option<usize> {
        Some(self.batch_limit).filter(|limit| *limit > 0)
    }

    pub fn limit_batch(&mut self, size: usize) {
        self.batch_limit = self.batch_limit().map_or(size, |limit| limit.min(size));
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn first_failed(&self) -> u64 {
        self.first_failed
    }

    pub fn last_failed(&self) -> u64 {
        self.last_failed
    }

    /// Notes a failure of the unit or of its batch. A success in batch `evidence_from`
    /// or a later one shows that the handler worked after it.
    pub fn failed(&mut self, evidence_from: u64, next_batch: u64) {
        if self.first_failed == 0 {
            self.first_failed = evidence_from;
        }
        self.last_failed = next_batch;
    }

    /// Notes a failure of its own. Returns whether it is the first.
    pub fn failed_by_itself(&mut self, reason: String, was_alone: bool) -> bool {
        self.explain(reason);
        self.batch_limit = usize::from(was_alone);
        !std::mem::replace(&mut self.has_failed, true)
    }

    pub fn explain(&mut self, mut reason: String) {
        if reason.is_empty() {
            reason.push_str("the handler gave no reason");
        }
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        self.reason = reason;
    }

    pub fn rejected(&mut self, reason: String, attempts: u32) {
        self.attempts = self.attempts.saturating_add(attempts);
        self.explain(reason);
    }

    /// Counts an attempt. Returns whether it is the unit's first in this run of failures.
    pub fn count_attempt(&mut self, streak: u64) -> bool {
        if self.streak != streak {
            (self.streak, self.in_streak) = (streak, 0);
        }
        self.attempts = self.attempts.saturating_add(1);
        self.in_streak += 1;
        self.in_streak == 1
    }

    /// Takes back the attempts of a run of failures that was an outage.
    pub fn refund(&mut self, streak: u64) {
        if self.streak == streak {
            self.attempts -= std::mem::take(&mut self.in_streak).min(self.attempts);
        }
    }

    /// Takes back every attempt that this worker has counted.
    pub fn refund_all(&mut self) {
        (self.attempts, self.in_streak, self.due) = (self.stored_attempts, 0, None);
    }

    /// Leaves it at least one of `attempts`.
    pub fn allow_another_try(&mut self, attempts: u32) {
        self.attempts = self.attempts.min(attempts - 1);
    }

    /// Notes that the handler was unavailable for it.
    pub fn put_off(&mut self, reason: &str, next_batch: u64) {
        if self.put_off == 0 {
            self.first_put_off = next_batch;
        }
        self.put_off = self.put_off.saturating_add(1);
        self.explain(reason.to_owned());
    }

    pub fn times_put_off(&self) -> u32 {
        self.put_off
    }

    /// Whether it was put off before a batch of this number began.
    pub fn was_put_off_before(&self, batch: u64) -> bool {
        self.put_off > 0 && self.first_put_off <= batch
    }

    /// When it may run again, if that is after `now`.
    pub fn due_after(&self, now: Instant) -> Option<Instant> {
        self.due.filter(|due| *due > now)
    }

    pub fn delay(&mut self, until: Instant) {
        self.due = Some(until);
    }

    /// When it first failed or was parked.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    pub fn start_waiting(&mut self, since: Instant) -> Instant {
        *self.waiting_since.get_or_insert(since)
    }

    pub fn give_up(&mut self) {
        self.is_given_up = true;
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }
}
