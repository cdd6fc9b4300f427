//! When the next exchange with the store may be made, and what the last one said.

use std::time::{Duration, Instant};

use crate::backoff::{Backoff, after};
use crate::store::{Changes, Counts, Reply};

/// A dead worker's lanes come free within this, whatever the feed's lease.
const LONGEST_LEASE: Duration = Duration::from_secs(15);
const RENEWALS_PER_LEASE: u32 = 4;
/// How often to look for what other workers and operators have changed, while anything is parked and otherwise.
const LOOK: Duration = Duration::from_secs(1);
const LOOK_WHEN_EMPTY: Duration = Duration::from_secs(5);
/// Appends that failed are tried again each second, so after this long there are none to make.
const APPENDS_OVER: Duration = Duration::from_secs(10);
/// After a claim that found nothing.
const CLAIM_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Reading,
    Changing {
        appends: bool,
        claims: bool,
        leaves: bool,
    },
}

pub(super) struct Link {
    worker: u64,
    lease: Duration,
    serial: u64,
    confirmed: u64,
    call: Option<Call>,
    backoff: Backoff,
    /// Set while calls fail.
    retry_at: Option<Instant>,
    /// A store that is full refuses appends, and still lets lanes drain.
    append_failed_at: Option<Instant>,
    renew_at: Option<Instant>,
    look_at: Option<Instant>,
    next_due: Option<Instant>,
    counts: Option<Counts>,
    /// It may have leased lanes since it last gave all of them up.
    may_have_lanes: bool,
    /// Its lanes are of units that it no longer holds, so it must give them up before anything else.
    must_leave: bool,
}

impl Link {
    pub fn new(lease: Duration, rng: &mut fastrand::Rng) -> Self {
        Self {
            worker: rng.u64(..1 << 63),
            lease: lease.min(LONGEST_LEASE),
            serial: 0,
            confirmed: 0,
            call: None,
            backoff: Backoff::new(rng.u64(..)),
            retry_at: None,
            append_failed_at: None,
            renew_at: None,
            look_at: None,
            next_due: None,
            counts: None,
            may_have_lanes: false,
            must_leave: false,
        }
    }

    pub fn may_call(&self, now: Instant) -> bool {
        self.call.is_none() && self.retry_at.is_none_or(|due| due <= now)
    }

    pub fn is_changing(&self) -> bool {
        matches!(self.call, Some(Call::Changing { .. }))
    }

    pub fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn are_appends_failing(&self) -> bool {
        self.append_failed_at.is_some()
    }

    /// Changes that failed may yet arrive. Only newer ones make them void.
    pub fn must_change(&self) -> bool {
        self.confirmed < self.serial
    }

    pub fn may_have_lanes(&self) -> bool {
        self.may_have_lanes
    }

    pub fn must_leave(&self) -> bool {
        self.must_leave
    }

    pub fn units_were_dropped(&mut self) {
        self.must_leave = self.may_have_lanes;
    }

    pub fn should_renew(&self, now: Instant) -> bool {
        self.renew_at.is_some_and(|due| due <= now)
    }

    pub fn should_look(&self, now: Instant) -> bool {
        self.is_failing() || self.look_at.is_none_or(|due| due <= now)
    }

    pub fn has_due_lanes(&self, now: Instant) -> bool {
        self.next_due.is_some_and(|due| due <= now)
    }

    /// `None` until the store has answered.
    pub fn counts(&self) -> Option<Counts> {
        self.counts
    }

    /// Signs the changes of the call that is being made.
    pub fn begin(&mut self, now: Instant, changes: Option<&mut Changes>) {
        self.call = Some(Call::Reading);
        if let Some(changes) = changes {
            self.serial += 1;
            (changes.worker, changes.lease) = (self.worker, self.lease);
            (changes.serial, changes.confirmed) = (self.serial, self.confirmed);
            self.renew_at = Some(now + self.lease / RENEWALS_PER_LEASE);
            let (claims, leaves) = (changes.claim.is_some(), changes.leaves);
            self.may_have_lanes |= claims || changes.appends.iter().any(|it| it.needs_lease);
            let appends = !changes.appends.is_empty();
            self.call = Some(Call::Changing {
                appends,
                claims,
                leaves,
            });
        }
    }

    pub fn answered(&mut self, now: Instant, reply: &Reply) {
        let mut next_due = reply.next_due;
        if let Some(Call::Changing {
            appends,
            claims,
            leaves,
        }) = self.call.take()
        {
            self.append_failed_at.take_if(|_| appends);
            self.confirmed = self.serial;
            if leaves {
                (self.may_have_lanes, self.must_leave) = (false, false);
            }
            if claims && reply.claimed.is_empty() {
                next_due = next_due.map(|due| due.max(CLAIM_PAUSE));
            }
        }
        self.append_failed_at
            .take_if(|at| now >= *at + APPENDS_OVER);
        self.backoff.reset();
        (self.retry_at, self.counts) = (None, Some(reply.counts));
        self.next_due = next_due.map(|due| after(now, due));
        self.look_at = Some(match reply.counts.units {
            0 => now + LOOK_WHEN_EMPTY,
            _ => now + LOOK,
        });
    }

    pub fn failed(&mut self, now: Instant) {
        if let Some(Call::Changing { appends: true, .. }) = self.call {
            self.append_failed_at = Some(now);
        }
        (self.call, self.retry_at) = (None, Some(now + self.backoff.failed()));
    }

    pub fn deadlines(&self, has_claims: bool) -> [Option<Instant>; 4] {
        let renew_at = self.renew_at.filter(|_| has_claims);
        [self.retry_at, renew_at, self.look_at, self.next_due]
    }
}
