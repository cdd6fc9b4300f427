//! Whose fault a failure is: the unit's, its key's or the whole handler's.
//! It owns the breakers, and moves no unit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::breaker::{CircuitBreaker, Outage, SUSPECTS};
use super::failure::FailureRecord;
use super::failure_share::FailureShare;
use super::key_breakers::{KeyBreakers, KeyPause};
use super::ledger::Entry;
use super::rules::Rules;
use super::running::Probe;
use super::waiting::Barrier;
use crate::backoff::after;

/// While most units fail, those that have failed wait as if they shared this key.
pub(super) const FAILED_UNITS: u64 = 1;
/// Where most units are known to be poison, ten in a row is no sign of anything.
const SUSPECTS_AMONG_POISON: u32 = 100;

/// The batch whose answer is being judged.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub now: Instant,
    pub number: u64,
    /// The first batch that begins after this answer.
    pub next_batch: u64,
    pub probe: Probe,
}

/// What a unit's plain failure is taken for.
pub(super) enum Fault {
    /// Its own, and the attempt has been counted.
    Unit,
    /// The pipeline's breaker is open, or should open now.
    Handler { is_new: bool },
    /// Its key's breaker is open, or has just opened.
    Key { is_new: bool },
    /// Most units are failing.
    MostUnits,
}

pub(super) struct Evidence {
    rules: Arc<Rules>,
    pipeline: CircuitBreaker,
    keys: KeyBreakers,
    share: FailureShare,
    /// The batch in which most units were found to be failing.
    most_failing_in: u64,
    /// How many keys have paused since the last success, and when the first did.
    paused_in_a_row: Option<(u32, Instant)>,
    /// Since when single units or keys have been put off, with no success.
    put_off_since: Option<Instant>,
    /// Why that has lasted too long for a job.
    hopeless: Option<String>,
}

impl Evidence {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            pipeline: CircuitBreaker::default(),
            keys: KeyBreakers::new(rules.retry.backoff),
            share: FailureShare::default(),
            most_failing_in: 0,
            paused_in_a_row: None,
            put_off_since: None,
            hopeless: None,
            rules,
        }
    }

    pub fn pipeline(&self) -> &CircuitBreaker {
        &self.pipeline
    }

    pub fn pipeline_mut(&mut self) -> &mut CircuitBreaker {
        &mut self.pipeline
    }

    pub fn keys_mut(&mut self) -> &mut KeyBreakers {
        &mut self.keys
    }

    pub fn pause_of(&self, key: u64) -> Option<&KeyPause> {
        self.keys.get(key)
    }

    pub fn barrier(&self, now: Instant, entry: &Entry) -> Option<Barrier> {
        if entry.follows_twin {
            return Some(Barrier::Twin);
        }
        if let Some(record) = &entry.failure {
            if let Some(due) = record.due_after(now) {
                return Some(Barrier::Delay(due));
            }
            if record.has_failed() && record.attempts() >= self.rules.retry.attempts {
                return Some(Barrier::Evidence);
            }
        }
        let key = entry.keys.breaker;
        (key != 0 && self.keys.get(key).is_some()).then_some(Barrier::Key(key))
    }

    /// When a unit may run, if a delay or a paused key puts that after `now`.
    pub fn waits_until(&self, now: Instant, entry: &Entry) -> Option<Instant> {
        let probe = self.keys.get(entry.keys.breaker).map(|it| it.next_probe);
        entry.due_after(now).max(probe.filter(|due| *due > now))
    }

    /// Some units of a batch succeeded. Returns whether that closed the pipeline's breaker.
    pub fn batch_succeeded(&mut self, call: Call, units: usize) -> bool {
        (self.paused_in_a_row, self.put_off_since, self.hopeless) = (None, None, None);
        self.pipeline.succeeded(call.number, units)
    }

    /// Whether any single unit's success could tell more than its batch's.
    pub fn wants_each_success(&self) -> bool {
        self.keys.has_any() || self.share.is_counting()
    }

    /// Returns the keys whose breakers this closed.
    pub fn unit_succeeded(&mut self, call: Call, entry: &Entry) -> [Option<u64>; 2] {
        let has_recovered = entry.has(FailureRecord::has_failed);
        if has_recovered {
            self.share.reset();
        }
        [
            Some(entry.keys.breaker),
            has_recovered.then_some(FAILED_UNITS),
        ]
        .map(|key| key.filter(|key| self.keys.succeeded(*key, call.number)))
    }

    /// Judges a failure that may be a sign of an outage. `is_new` says that it
    /// is the unit's first, and that no later unit of its key and batch succeeded.
    pub fn unit_failed(
        &mut self,
        call: Call,
        (key, fingerprint, record): (u64, u64, &mut FailureRecord),
        is_new: bool,
    ) -> Fault {
        if self.pipeline.is_open() {
            return Fault::Handler { is_new: false };
        }
        if self.keys.get(key).is_some_and(|pause| pause.is_plain) {
            self.put_off(call.now, record.reason());
            return Fault::Key { is_new: false };
        }
        if key != 0 && is_new && self.keys.count_suspect(key) {
            let is_new = self.pause_key(call, key, record.reason(), true);
            return Fault::Key { is_new };
        }
        if self.keys.get(FAILED_UNITS).is_some() {
            return Fault::MostUnits;
        }
        let most = match self.share.is_poison() {
            true => SUSPECTS_AMONG_POISON,
            false => SUSPECTS,
        };
        match self
            .pipeline
            .count_attempt(record, (key == 0).then_some(fingerprint))
            >= most
        {
            true => Fault::Handler { is_new: true },
            false => Fault::Unit,
        }
    }

    /// Counts a batch's first failures and its successes. If most units have
    /// now begun to fail, returns the batch from which they have.
    pub fn count_share(&mut self, call: Call, counts: (usize, usize), why: &str) -> Option<u64> {
        let from = self.share.add(call.number, counts.0, counts.1)?;
        let pause = self.keys.pause(call.now, why, true);
        let is_new = self.keys.open(FAILED_UNITS, pause, call.next_batch);
        is_new.then(|| self.most_failing_in = call.number)?;
        Some(from)
    }

    /// Returns whether the wait for most units is over: none of them has recovered while others succeeded.
    pub fn take_poison_after_all(&mut self, now: Instant) -> bool {
        let is_over = self.most_failing_ends().is_some_and(|due| due <= now)
            && self.pipeline.last_success() >= self.most_failing_in;
        if is_over {
            self.keys.close(FAILED_UNITS);
            self.share.found_poison();
        }
        is_over
    }

    /// Whether "unavailable" says more about this unit than about its key or the handler:
    /// it was put off before, and others have succeeded since.
    pub fn is_own_trouble(&self, entry: &Entry, retry_after: Option<Duration>) -> bool {
        match entry.keys.breaker {
            _ if self.pipeline.is_open() => false,
            0 => entry.has(|it| it.was_put_off_before(self.pipeline.last_success())),
            // Nothing of its key can pass it, so there can be no such evidence.
            _ if self.rules.breaks_by_order_key() => false,
            key => {
                let has_resumed = self.keys.get(key).is_none();
                has_resumed && retry_after.is_none() && entry.has(|it| it.times_put_off() > 0)
            }
        }
    }

    /// Opens a key's breaker. Returns whether it was closed.
    pub fn pause_key(&mut self, call: Call, key: u64, reason: &str, is_plain: bool) -> bool {
        self.put_off(call.now, reason);
        let pause = self.keys.pause(call.now, reason, is_plain);
        let is_new = self.keys.open(key, pause, call.next_batch);
        self.paused_in_a_row.get_or_insert((0, call.now)).0 += u32::from(is_new);
        is_new
    }

    /// A single unit or key must wait. A job does not wait for ever on nothing else.
    pub fn put_off(&mut self, now: Instant, reason: &str) {
        let since = *self.put_off_since.get_or_insert(now);
        if let (Some(patience), None) = (self.rules.fail_after(), self.rules.max_age)
            && now >= after(since, patience)
        {
            self.hopeless = Some(reason.to_owned());
        }
    }

    /// Whether a key's probed unit should be given up. If so the next gets as long again.
    pub fn key_gives_up(&mut self, now: Instant, key: u64) -> bool {
        let times = self.keys.get(key).zip(self.rules.give_up_after);
        let is_time = times.is_some_and(|(pause, patience)| now >= after(pause.since, patience));
        if is_time {
            self.keys.restart(now, key);
            (self.put_off_since, self.hopeless) = (None, None);
        }
        is_time
    }

    /// A probe ended, with this `failure` if it was a sign of an outage.
    pub fn probe_ended(&mut self, now: Instant, probe: Probe, failure: Option<&str>) {
        if probe.of_pipeline {
            self.pipeline.probe_ended(now, failure, &self.rules);
        }
        if let Some(key) = probe.of_key {
            self.keys.probe_ended(now, key, failure);
        }
    }

    /// In an outage of the whole handler the broker is the better place to wait. Many keys
    /// that pause in a row are taken for one, until it has lasted too long to keep others waiting.
    pub fn allows_parking(&self, now: Instant) -> bool {
        let patience = self.rules.fail_after().unwrap_or_default();
        let is_every_key = (self.paused_in_a_row)
            .is_some_and(|(count, since)| count >= SUSPECTS && now < after(since, patience));
        !self.is_outage() && !is_every_key
    }

    pub fn is_outage(&self) -> bool {
        self.pipeline.is_open() || self.keys.get(FAILED_UNITS).is_some()
    }

    /// The outage that holds units up. `has_failed_units` says whether any waits because most are failing.
    pub fn outage(&self, has_failed_units: bool) -> Option<Outage<'_>> {
        self.pipeline.outage().or_else(|| {
            let pause = self.keys.get(FAILED_UNITS).filter(|_| has_failed_units)?;
            Some(Outage {
                since: pause.since,
                reason: &pause.reason,
                has_answered: true,
            })
        })
    }

    /// Why a job should stop waiting for the units or keys that are put off.
    pub fn hopeless(&self) -> Option<&str> {
        self.hopeless.as_deref()
    }

    pub fn deadlines(&self) -> [Option<Instant>; 4] {
        let (pause, probe) = (self.pipeline.not_before(), self.pipeline.next_probe());
        [pause, probe, self.keys.deadline(), self.most_failing_ends()]
    }

    fn most_failing_ends(&self) -> Option<Instant> {
        Some(after(
            self.keys.get(FAILED_UNITS)?.since,
            self.rules.fail_after()?,
        ))
    }
}
