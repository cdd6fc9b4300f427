//! Poison or outage? A failure does not say which, so other units are the evidence.
//!
//! Time here is the batch number. A success speaks against a unit only if its
//! batch began after the unit had failed: an earlier one may predate an outage.

use std::time::{Duration, Instant};

use super::backoff::after;

/// So many different units failing in a row is taken for an outage.
const SUSPECTS: u32 = 10;
/// Work resumes within this long of the handler's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Keeps a `backoff` of zero from becoming a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A handler that has never shown a sign of life is more likely broken than waiting for something.
const NEVER_WORKED: Duration = Duration::from_secs(60);

/// One unit's record of failure.
#[derive(Debug, Default)]
pub(super) struct Blame {
    pub attempts: u32,
    /// Why it last failed.
    pub reason: String,
    /// It takes its whole batch down, so it is retried without company.
    pub alone: bool,
    /// The first batch that ran after its first failure, and after its last.
    first_failed: u64,
    last_failed: u64,
    /// The streak in which it was last charged, and how often.
    streak: u64,
    charged: u32,
}

impl Blame {
    /// Notes a failure, alone or in company. Batches from `witness` on can speak against it.
    pub fn failed(&mut self, witness: u64, next_batch: u64) {
        if self.first_failed == 0 {
            self.first_failed = witness;
        }
        self.last_failed = next_batch;
    }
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
}

#[derive(Debug, Default)]
pub(super) struct Circuit {
    open: Option<Open>,
    /// The newest batch in which a unit succeeded.
    last_success: u64,
    /// Counts the runs of failures; a success or an opening ends one.
    streak: u64,
    suspects: u32,
    has_charged: bool,
    has_answered: bool,
    /// Where a probe last found a good unit. A long run of poison opens the
    /// breaker again and again, and need not be searched from its start each time.
    good_reach: usize,
    /// The handler's own `Retry-After`, which not even a success cuts short.
    not_before: Option<Instant>,
}

impl Circuit {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn reason(&self) -> Option<&str> {
        self.open.as_ref().map(|open| open.reason.as_str())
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

    /// When a job should stop probing.
    pub fn gives_up_at(&self, fail_after: Duration) -> Option<Instant> {
        let patience = if self.has_answered {
            fail_after
        } else {
            fail_after.min(NEVER_WORKED)
        };
        Some(after(self.open.as_ref()?.since, patience))
    }

    /// Another unit has succeeded since this one first failed.
    pub fn is_at_fault(&self, blame: &Blame) -> bool {
        self.last_success >= blame.first_failed
    }

    /// Another unit has succeeded since this one last failed, so no outage began in between.
    pub fn is_proven(&self, blame: &Blame) -> bool {
        self.last_success >= blame.last_failed
    }

    /// Returns whether this closed the breaker.
    pub fn succeeded(&mut self, batch: u64, in_company: bool) -> bool {
        self.last_success = self.last_success.max(batch);
        self.has_answered = true;
        if self.is_open() {
            self.good_reach = self.reach();
        } else if in_company {
            self.good_reach = 0;
        }
        self.close()
    }

    /// Returns whether it was open.
    pub fn close(&mut self) -> bool {
        self.end_streak();
        self.open.take().is_some()
    }

    /// Charges an attempt. Returns whether the failures now look like an outage.
    pub fn charge(&mut self, blame: &mut Blame, may_be_outage: bool) -> bool {
        if blame.streak != self.streak || blame.charged == 0 {
            (blame.streak, blame.charged) = (self.streak, 0);
            self.suspects += u32::from(may_be_outage && !self.is_at_fault(blame));
        }
        blame.attempts += 1;
        blame.charged += 1;
        self.has_charged = true;
        self.suspects >= SUSPECTS
    }

    /// Notes that the handler said it is unavailable.
    pub fn unavailable(&mut self, now: Instant, retry_after: Option<Duration>) {
        self.has_answered = true;
        self.not_before = self
            .not_before
            .max(retry_after.map(|delay| after(now, delay)));
    }

    /// How far the first probe reaches after a run of failures: past the batch in which they lie.
    pub fn reach_past(&self, batch_size: usize) -> usize {
        batch_size.max(SUSPECTS as usize).max(self.good_reach)
    }

    /// Opens, and refunds what `blames` were charged since the last success.
    pub fn open<'a>(
        &mut self,
        now: Instant,
        reason: &str,
        (pause, reach): (Duration, usize),
        blames: impl Iterator<Item = &'a mut Blame>,
    ) {
        if self.has_charged {
            for blame in blames.filter(|blame| blame.streak == self.streak) {
                blame.attempts -= std::mem::take(&mut blame.charged).min(blame.attempts);
            }
        }
        self.end_streak();
        let pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.open = Some(Open {
            since: now,
            reason: reason.to_owned(),
            pause,
            next_probe: Some(now + pause),
            reach,
        });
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
        self.has_charged = false;
    }
}
