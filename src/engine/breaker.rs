//! Poison or outage? A failure does not say which, so other units are the evidence.
//!
//! Time here is the batch number. A success speaks against a unit only if its
//! batch began after the unit had failed: an earlier one may predate an outage.

use std::time::{Duration, Instant};

use super::failure::FailureRecord;
use crate::backoff::after;

/// So many different units failing in a row is taken for an outage.
const SUSPECTS: u32 = 10;
/// Work resumes within this long of the handler's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Keeps a `backoff` of zero from becoming a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// An open breaker, as others see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outage<'a> {
    pub since: Instant,
    pub reason: &'a str,
    /// The handler has succeeded, or said that it is unavailable, at some time.
    pub has_answered: bool,
}

#[derive(Debug)]
struct Open {
    since: Instant,
    reason: String,
    pause: Duration,
    /// `None` while a probe runs.
    next_probe: Option<Instant>,
    /// How far into the waiting units the next probe reaches.
    reach: usize,
    /// There has been no unit to probe with since the last failure, so the handler may be well.
    is_untested: bool,
}

/// Only a success closes it.
#[derive(Debug, Default)]
pub(super) struct CircuitBreaker {
    open: Option<Open>,
    /// The newest batch in which a unit succeeded.
    last_success: u64,
    /// Counts the runs of failures; a success or an opening ends one.
    streak: u64,
    suspects: u32,
    has_counted: bool,
    has_answered: bool,
    /// Where a probe last found a good unit. A long run of poison opens the
    /// breaker again and again, and need not be searched from its start each time.
    good_reach: usize,
    /// The handler's own `Retry-After`, which not even a success cuts short.
    not_before: Option<Instant>,
}

impl CircuitBreaker {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The outage, if it is known to hold units up.
    pub fn outage(&self) -> Option<Outage<'_>> {
        let open = self.open.as_ref().filter(|open| !open.is_untested)?;
        Some(Outage {
            since: open.since,
            reason: &open.reason,
            has_answered: self.has_answered,
        })
    }

    pub fn reach(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.reach)
    }

    pub fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.open.as_ref()?.next_probe
    }

    /// Whether another unit has succeeded since this one's last failure, so that no outage
    /// began in between. With `nothing_else` to try, a success since its first failure will do.
    pub fn is_poison(&self, record: &FailureRecord, nothing_else: bool) -> bool {
        self.last_success >= record.last_failed() || (nothing_else && self.is_at_fault(record))
    }

    /// Returns whether this closed the breaker.
    pub fn succeeded(&mut self, batch: u64, units: usize) -> bool {
        self.last_success = self.last_success.max(batch);
        self.has_answered = true;
        if self.is_open() {
            self.good_reach = self.reach();
        } else if units > 1 {
            self.good_reach = 0;
        }
        self.end_streak();
        self.open.take().is_some()
    }

    /// Counts an attempt, unless the breaker is open. Returns whether it should now open.
    pub fn count_attempt(&mut self, record: &mut FailureRecord, may_be_outage: bool) -> bool {
        if self.is_open() {
            return false;
        }
        let is_new = record.count_attempt(self.streak);
        self.suspects += u32::from(is_new && may_be_outage && !self.is_at_fault(record));
        self.has_counted = true;
        self.suspects >= SUSPECTS
    }

    /// Notes that the handler said it is unavailable.
    pub fn unavailable(&mut self, now: Instant, retry_after: Option<Duration>) {
        self.has_answered = true;
        let until = retry_after.map(|delay| after(now, delay));
        self.not_before = self.not_before.max(until);
    }

    /// How far the first probe reaches after a run of failures: past the batch in which they lie.
    pub fn reach_past(&self, batch_size: usize) -> usize {
        batch_size.max(SUSPECTS as usize).max(self.good_reach)
    }

    /// Opens. Returns the run of failures whose attempts should be refunded, if it had any.
    pub fn open(
        &mut self,
        now: Instant,
        reason: &str,
        pause: Duration,
        reach: usize,
    ) -> Option<u64> {
        let streak = self.has_counted.then_some(self.streak);
        self.end_streak();
        let pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.open = Some(Open {
            since: now,
            reason: reason.to_owned(),
            pause,
            next_probe: Some(now + pause),
            reach,
            is_untested: false,
        });
        streak
    }

    pub fn nothing_to_probe(&mut self) {
        if let Some(open) = &mut self.open {
            open.is_untested = true;
        }
    }

    pub fn probe_started(&mut self) {
        if let Some(open) = &mut self.open {
            open.next_probe = None;
        }
    }

    /// A probe ended without a success. With no `failure` it was rejected or
    /// cut short, which is no sign of an outage, so the next need not wait.
    pub fn probe_ended(&mut self, now: Instant, failure: Option<&str>, hold: usize) {
        let Some(open) = self.open.as_mut().filter(|open| open.next_probe.is_none()) else {
            return;
        };
        open.next_probe = Some(now);
        if let Some(reason) = failure {
            reason.clone_into(&mut open.reason);
            open.is_untested = false;
            open.pause = (open.pause * 2).min(LONGEST_PAUSE);
            open.next_probe = Some(now + open.pause);
            open.reach = if open.reach >= hold {
                1
            } else {
                open.reach.saturating_mul(2).min(hold)
            };
        }
    }

    pub fn end_streak(&mut self) {
        self.streak += 1;
        self.suspects = 0;
        self.has_counted = false;
    }

    /// Whether another unit has succeeded since this one first failed.
    fn is_at_fault(&self, record: &FailureRecord) -> bool {
        self.last_success >= record.first_failed()
    }
}
