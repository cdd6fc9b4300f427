//! Poison or outage? A failure does not say which, so other units are the evidence.
//!
//! Time here is the batch number. A success speaks against a unit only if its
//! batch began after the unit had failed: an earlier one may predate an outage.

use std::time::{Duration, Instant};

use super::failure::FailureRecord;
use super::rules::Rules;
use crate::backoff::after;

/// So many different units failing in a row is taken for an outage.
pub(super) const SUSPECTS: u32 = 10;
/// Batches that are halved to find a unit may be unavailable this often in a row. More is an outage.
const HALVINGS: u32 = 24;
/// Work resumes within this long of the handler's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Keeps a `backoff` of zero from becoming a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// The time to the next probe, after so many have failed.
pub(super) fn probe_interval(first: Duration, failed: u32) -> Duration {
    let first = first.max(SHORTEST_PAUSE);
    (first.saturating_mul(2u32.saturating_pow(failed))).min(LONGEST_PAUSE)
}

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
    /// A unit that has not been put off may be tried at once, since the others may be the cause.
    is_eager: bool,
    /// The log has named a unit that was the only one to probe with.
    has_named_unit: bool,
}

/// The pipeline's own breaker.
#[derive(Debug, Default)]
pub(super) struct CircuitBreaker {
    open: Option<Open>,
    /// The newest batch in which a unit succeeded.
    last_success: u64,
    /// Counts the runs of failures; a success or an opening ends one.
    streak: u64,
    /// The fingerprints of the units that have failed in this run.
    suspects: Vec<u64>,
    halvings: u32,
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

    pub fn is_eager(&self) -> bool {
        (self.open.as_ref()).is_some_and(|open| open.is_eager && open.next_probe.is_some())
    }

    pub fn last_success(&self) -> u64 {
        self.last_success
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
        self.close()
    }

    /// Returns whether it was open.
    pub fn close(&mut self) -> bool {
        self.end_streak();
        self.open.take().is_some()
    }

    /// Counts an attempt, with the unit's fingerprint if it may be a sign of an outage.
    /// Returns how many different units have now failed in a row.
    pub fn count_attempt(&mut self, record: &mut FailureRecord, suspect: Option<u64>) -> u32 {
        let is_new = record.count_attempt(self.streak) && !self.is_at_fault(record);
        // A record from the store does not say in which run its unit failed.
        let is_back = |unit: &u64| record.is_from_store() && self.suspects.contains(unit);
        let suspect = suspect.filter(|unit| is_new && !is_back(unit));
        self.suspects.extend(suspect);
        self.has_counted = true;
        self.suspects.len() as u32
    }

    /// Counts a batch that was unavailable and is halved. Returns whether that is still worth it.
    pub fn count_halving(&mut self) -> bool {
        self.halvings += 1;
        self.halvings <= HALVINGS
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
        (reach, is_eager): (usize, bool),
    ) -> Option<u64> {
        let streak = self.has_counted.then_some(self.streak);
        self.end_streak();
        let pause = probe_interval(pause, 0);
        self.open = Some(Open {
            since: now,
            reason: reason.to_owned(),
            pause,
            next_probe: Some(now + pause),
            reach,
            is_untested: false,
            is_eager,
            has_named_unit: false,
        });
        streak
    }

    pub fn nothing_to_probe(&mut self) {
        if let Some(open) = &mut self.open {
            open.is_untested = true;
        }
    }

    pub fn probe_started(&mut self, was_due: bool) {
        if let Some(open) = &mut self.open {
            open.is_eager &= !was_due;
            open.next_probe = None;
        }
    }

    /// A probe ended without a success. With no `failure` it was rejected or
    /// cut short, which is no sign of an outage, so the next need not wait.
    pub fn probe_ended(&mut self, now: Instant, failure: Option<&str>, rules: &Rules) {
        let Some(open) = self.open.as_mut().filter(|open| open.next_probe.is_none()) else {
            return;
        };
        open.next_probe = Some(now);
        let Some(reason) = failure else { return };
        reason.clone_into(&mut open.reason);
        open.is_untested = false;
        if !std::mem::take(&mut open.is_eager) {
            open.pause = probe_interval(open.pause, 1);
        }
        let give_up = rules.give_up_after.map(|it| after(open.since, it));
        let give_up = give_up.filter(|at| *at > now);
        open.next_probe = give_up.into_iter().chain([now + open.pause]).min();
        let hold = rules.hold().units;
        open.reach = match open.reach >= hold {
            true => 1,
            false => open.reach.saturating_mul(2).min(hold),
        };
    }

    /// The only unit to probe with has failed. Returns whether the log has yet to name it.
    pub fn name_unit(&mut self) -> bool {
        (self.open.as_mut()).is_some_and(|it| !std::mem::replace(&mut it.has_named_unit, true))
    }

    /// Whether the probed unit should be given up. If so the next is probed at once, and gets as long again.
    pub fn gives_up(&mut self, now: Instant, rules: &Rules) -> bool {
        let (Some(open), Some(patience)) = (&mut self.open, rules.give_up_after) else {
            return false;
        };
        if now < after(open.since, patience) {
            return false;
        }
        (open.since, open.next_probe, open.has_named_unit) = (now, Some(now), false);
        open.pause = probe_interval(rules.retry.backoff, 0);
        true
    }

    fn end_streak(&mut self) {
        self.streak += 1;
        self.suspects.clear();
        (self.halvings, self.has_counted) = (0, false);
    }

    /// Whether another unit has succeeded since this one first failed.
    fn is_at_fault(&self, record: &FailureRecord) -> bool {
        self.last_success >= record.first_failed()
    }
}
