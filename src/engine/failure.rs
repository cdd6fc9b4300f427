//! What is known of a unit that has failed.

/// A reason becomes a header, and brokers limit those.
const LONGEST_REASON: usize = 1000;

/// One unit's record of failure. Its times are batch numbers.
#[derive(Debug, Default)]
pub(super) struct FailureRecord {
    attempts: u32,
    reason: String,
    runs_alone: bool,
    /// The first batch that can speak against its first failure, and against its last.
    first_failed: u64,
    last_failed: u64,
    /// The run of failures in which an attempt was last counted, and how many were.
    streak: u64,
    in_streak: u32,
}

impl FailureRecord {
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Why it last failed.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// It takes its whole batch down, so it is retried in a batch of its own.
    pub fn runs_alone(&self) -> bool {
        self.runs_alone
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

    pub fn explain(&mut self, mut reason: String, runs_alone: bool) {
        if reason.is_empty() {
            reason.push_str("the handler gave no reason");
        }
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        (self.reason, self.runs_alone) = (reason, runs_alone);
    }

    pub fn rejected(&mut self, reason: String) {
        self.attempts += 1;
        self.explain(reason, false);
    }

    /// Counts an attempt. Returns whether it is the unit's first in this run of failures.
    pub fn count_attempt(&mut self, streak: u64) -> bool {
        if self.streak != streak {
            (self.streak, self.in_streak) = (streak, 0);
        }
        self.attempts += 1;
        self.in_streak += 1;
        self.in_streak == 1
    }

    /// Takes back the attempts of a run of failures that was an outage.
    pub fn refund(&mut self, streak: u64) {
        if self.streak == streak {
            self.attempts -= std::mem::take(&mut self.in_streak).min(self.attempts);
        }
    }

    /// Leaves it at least one of `attempts`.
    pub fn allow_another_try(&mut self, attempts: u32) {
        self.attempts = self.attempts.min(attempts - 1);
    }
}
