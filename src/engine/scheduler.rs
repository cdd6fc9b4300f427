//! What to fetch, what to run next, and what to do with each answer.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Destination};
use super::adaptive::Adaptive;
use super::breaker::{CircuitBreaker, Outage};
use super::capacity::Capacity;
use super::effects::Effects;
use super::held::Held;
use super::job::Activity;
use super::ledger::Slot;
use super::notice::Notice;
use super::outcome::{Failed, NextSteps, Pause};
use super::pace::{RateLimit, Recent};
use super::rules::{BatchLimits, Breaker, OnFailure, Rules};
use super::running::{Running, RunningBatch};
use crate::backoff::{self, after};
use crate::feed::{Credit, Delivery, Failures, Limits};
use crate::unit::{Answer, Batch};

/// A debug build checks about this many units' stages at each poll, so that a test of a deep backlog stays quick.
const CHECKED_PER_POLL: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    /// The reader may still take what is given back, so nothing is yet.
    Stopping,
    GivingBack,
}

pub(super) struct Scheduler {
    pipeline: Arc<str>,
    rules: Rules,
    on_failure: OnFailure,
    phase: Phase,
    /// The feed is sealed and has nothing more, so a batch need not wait.
    is_drained: bool,
    capacity: Capacity,
    held: Held,
    running: Running,
    breaker: CircuitBreaker,
    concurrency: Adaptive,
    rate: RateLimit,
    recent: Recent,
    rng: fastrand::Rng,
    polls: usize,
}

impl Scheduler {
    pub fn new(pipeline: Arc<str>, rules: Rules, on_failure: OnFailure, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rate = RateLimit::new(rules.rate);
        let (policy, limits) = ((on_failure, false), (rules.batch, Limits::default()));
        Self {
            pipeline,
            on_failure,
            phase: Phase::Working,
            is_drained: false,
            capacity: Capacity::new(rules.hold(), rules.batch.size.min(rate.largest_batch())),
            held: Held::new(policy, limits, std::iter::empty(), &mut rng),
            running: Running::default(),
            breaker: CircuitBreaker::default(),
            concurrency: Adaptive::new(rules.concurrency),
            rate,
            recent: Recent::default(),
            rng,
            polls: 0,
            rules,
        }
    }

    /// A subscription has opened with these limits, or is gone. Either way nothing is
    /// held. Running batches go on, but their answers will change nothing.
    pub fn set_subscription(&mut self, limits: Option<Limits>, out: &mut Effects) {
        self.capacity.set_limits(limits, out);
        let batch = BatchLimits {
            size: self.capacity.batch_size(),
            ..self.rules.batch
        };
        self.held = Held::new(
            (self.on_failure, self.rules.order_by.is_some()),
            (batch, limits.unwrap_or_default()),
            self.running.make_stale(),
            &mut self.rng,
        );
        // Redelivered units lose their failure records, so reset the count.
        self.breaker.end_streak();
    }

    pub fn received(&mut self, now: Instant, deliveries: Vec<Delivery>, out: &mut Effects) {
        self.is_drained &= deliveries.is_empty();
        for delivery in deliveries {
            let order = self.rules.order_by.as_ref();
            let key = order.map_or(0, |order| order.key(&delivery.unit).max(1));
            self.held.receive(now, delivery, key, out);
        }
    }

    pub fn passed_over(&mut self, now: Instant, deliveries: Vec<Delivery>) {
        for delivery in deliveries {
            self.held.pass_over(now, delivery);
        }
    }

    /// Acknowledges deliveries that nothing has handled.
    pub fn remove(&mut self, now: Instant, deliveries: Vec<Delivery>, out: &mut Effects) {
        out.count().handled += deliveries.len() as u64;
        let slots = deliveries.into_iter().map(|it| self.held.insert(now, it));
        let slots: Vec<_> = slots.collect();
        self.held.acknowledge(&slots);
    }

    /// With no answer the batch was cut short, which says nothing about its units.
    pub fn answered(
        &mut self,
        now: Instant,
        batch: Batch,
        answer: Option<Answer>,
        out: &mut Effects,
    ) {
        let Some(mut ran) = self.running.end(batch.number) else {
            return;
        };
        let (number, slots) = (batch.number, mem::take(&mut ran.slots));
        if !ran.is_stale {
            self.held.take_back(&slots, batch.units);
        }
        let steps = match answer {
            Some(answer) => NextSteps::new(answer, slots, &ran.keys),
            None => NextSteps {
                untried: slots,
                ..NextSteps::default()
            },
        };
        if let Some((how, units, reason)) = steps.failure.clone() {
            out.log(Notice::BatchFailed {
                how,
                batch: number,
                units,
                reason,
            });
        }
        let mut setback = None;
        if ran.is_stale {
            self.held.unlock(&ran.keys);
        } else {
            setback = steps.sign_of_outage().map(str::to_owned);
            self.apply(now, (number, &ran), steps, out);
        }
        if ran.is_probe {
            (self.breaker).probe_ended(now, setback.as_deref(), self.rules.hold().units);
        }
    }

    pub fn written(&mut self, now: Instant, to: Destination, failed: &Failures, out: &mut Effects) {
        self.held.written(now, to, failed, out);
    }

    pub fn settled(&mut self, now: Instant, failures: &Failures, out: &mut Effects) {
        let is_stopping = self.phase != Phase::Working;
        log_lapsed(self.held.settled(now, failures, is_stopping), out);
    }

    pub fn renewed(&mut self, failures: &Failures, out: &mut Effects) {
        log_lapsed(self.held.renewed(failures), out);
    }

    /// The feed is sealed, and nothing waits in it.
    pub fn feed_drained(&mut self) {
        self.is_drained = true;
    }

    /// Take no more. The open batch still runs if a handler is free for it now.
    pub fn stop(&mut self) {
        self.phase = self.phase.max(Phase::Stopping);
        self.held.close_batch();
    }

    /// The reader has stopped, so what has not started can go back.
    pub fn reader_stopped(&mut self) {
        self.phase = Phase::GivingBack;
    }

    /// Starts every batch and every call that can start now.
    pub fn poll(&mut self, now: Instant, out: &mut Effects) {
        self.held.wake_retries(now);
        self.start_batches(now, out);
        let size = self.held.size();
        let is_poison = |record: &_, nothing_else| self.breaker.is_poison(record, nothing_else);
        (self.held).fail_poison(now, !self.running.is_empty(), is_poison, out);
        if self.held.size() != size {
            // A discarded unit has unlocked its key.
            self.start_batches(now, out);
        }
        if self.phase != Phase::Working {
            // JetStream redelivers in the order of giving back, and a running batch may yet come back.
            let would_overtake = self.rules.order_by.is_some() && !self.running.is_empty();
            (self.held).wind_down(self.phase == Phase::GivingBack && !would_overtake, out);
        } else if self.breaker.is_open() && !self.has_work() {
            self.breaker.nothing_to_probe();
        }
        self.held.make_calls(now, out);

        self.polls += 1;
        if cfg!(debug_assertions) && self.polls.is_multiple_of(size.units / CHECKED_PER_POLL + 1) {
            self.held.assert_stages(self.running.slots());
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let pauses = [self.rate.not_before(), self.breaker.not_before()];
        let own = pauses.into_iter().chain([self.breaker.next_probe()]);
        own.chain(self.held.deadlines())
    }

    /// How much more to take: what the handlers can start soon, so that workers share a backlog.
    pub fn credit(&self, now: Instant) -> Credit {
        if self.phase != Phase::Working {
            return Credit::default();
        }
        let free = self.concurrency.limit().saturating_sub(self.running.len());
        let batches = self
            .capacity
            .batch_size()
            .saturating_mul(free.saturating_add(1));
        let soon = batches.saturating_add(self.recent.count(now));
        // Units behind a locked key cannot start, so a handler that is still free needs others.
        let is_starved = self.may_start() && !self.is_held_back(now);
        let ready = self.held.ready();
        let waiting = ready.in_batch() + if is_starved { 0 } else { ready.in_lanes() };
        let wanted = soon.max(self.breaker.reach()).saturating_sub(waiting);
        let room = self.room();
        Credit {
            units: wanted.min(room.units),
            bytes: room.bytes,
        }
    }

    /// Valid after a poll.
    pub fn activity(&mut self) -> Activity {
        let (held, outgoing) = (self.held.size().units, self.held.outgoing());
        let is_sending = outgoing.is_writing() || outgoing.is_settling();
        if self.held.ready().in_batch() > 0 && self.may_start() && !self.is_drained {
            Activity::Gathering(held)
        } else if is_sending || self.has_work() {
            Activity::Busy
        } else if self.room().units == 0 && held > 0 {
            Activity::Blocked(held)
        } else {
            Activity::Idle(held)
        }
    }

    /// Whether a stop has nothing more to wait for.
    pub fn is_stopped(&self) -> bool {
        self.phase == Phase::GivingBack && self.running.is_empty() && self.held().units == 0
    }

    pub fn held(&self) -> Credit {
        self.held.size()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.limit()
    }

    pub fn outage(&self) -> Option<Outage<'_>> {
        self.breaker.outage()
    }

    fn room(&self) -> Credit {
        self.capacity.room(self.held.size())
    }

    fn has_work(&mut self) -> bool {
        !self.running.is_empty() || self.held.has_work()
    }

    /// Whether a handler is free and the breaker closed.
    fn may_start(&self) -> bool {
        self.running.len() < self.concurrency.limit() && !self.breaker.is_open()
    }

    fn is_held_back(&self, now: Instant) -> bool {
        self.rate.not_before().max(self.breaker.not_before()) > Some(now)
    }

    fn start_batches(&mut self, now: Instant, out: &mut Effects) {
        while self.running.len() < self.concurrency.limit()
            && !self.is_held_back(now)
            && let Some(slots) = self.next_batch(now, out)
        {
            let (units, keys) = self.held.lend(&slots);
            self.rate.spend(now, slots.len());
            let number = self.running.start(RunningBatch {
                slots,
                keys: keys.clone(),
                began: now,
                is_saturating: self.running.len() + 1 == self.concurrency.limit(),
                is_probe: self.breaker.is_open(),
                is_stale: false,
            });
            out.ask(Action::Run(Batch {
                number,
                pipeline: Arc::clone(&self.pipeline),
                units,
                keys,
            }));
        }
    }

    fn next_batch(&mut self, now: Instant, out: &mut Effects) -> Option<Vec<Slot>> {
        match (self.phase, self.breaker.is_open()) {
            (Phase::Working, false) => self.held.take_rerun().or_else(|| self.gather(now, out)),
            (Phase::Working, true) => {
                self.breaker.next_probe().filter(|due| *due <= now)?;
                let slot = self.held.take_probe(self.breaker.reach())?;
                self.breaker.probe_started();
                Some(vec![slot])
            }
            (_, false) => self.held.take_batch(now, out),
            (_, true) => None,
        }
    }

    /// Fills the open batch, and takes it if it closes.
    fn gather(&mut self, now: Instant, out: &mut Effects) -> Option<Vec<Slot>> {
        self.held.fill_batch();
        let is_freeing_room = !self.running.is_empty() || self.held.outgoing().is_settling();
        let is_full = self.room().units == 0 && !is_freeing_room;
        if self.is_drained || is_full {
            self.held.close_batch();
        }
        let batch = self.held.take_batch(now, out);
        if batch.is_none() && is_full {
            self.capacity.starved(self.held.size(), out);
        }
        batch
    }

    fn apply(
        &mut self,
        now: Instant,
        (number, ran): (u64, &RunningBatch),
        steps: NextSteps,
        out: &mut Effects,
    ) {
        let next_batch = self.running.next_number();
        self.held.put_back(&steps.untried);
        if !steps.split.is_empty() {
            if steps.sign_of_outage().is_some() {
                for slot in &steps.split {
                    self.held.failure(*slot).failed(next_batch, next_batch);
                }
            }
            self.held.split(&steps.split);
        }
        let mut evidence_from = next_batch;
        if !steps.done.is_empty() {
            evidence_from = number;
            self.held.acknowledge(&steps.done);
            out.count().handled += steps.done.len() as u64;
            self.recent.add(now, steps.done.len());
            if ran.is_saturating {
                (self.concurrency).measured(number, now - ran.began, next_batch);
            }
            if self.breaker.succeeded(number, steps.done.len()) {
                out.log(Notice::BreakerClosed);
            }
        }
        for (slot, reason) in steps.rejected {
            self.held.failure(slot).rejected(reason);
            self.held.fail_permanently(slot, out);
        }
        for failed in steps.failed {
            let record = self.held.failure(failed.slot);
            record.failed(evidence_from, next_batch);
            self.unit_failed(now, failed, out);
        }
        if let Some(pause) = steps.pause {
            self.pause(now, pause, out);
        }
    }

    fn unit_failed(&mut self, now: Instant, failed: Failed, out: &mut Effects) {
        let (slot, retry) = (failed.slot, self.rules.retry);
        let wants_evidence =
            self.rules.breaker != Breaker::Off && self.on_failure != OnFailure::StayDead;
        let record = self.held.failure(slot);
        record.explain(failed.reason, failed.alone);
        // A handler that names a delay is working, and putting the unit off on purpose.
        let may_be_outage = wants_evidence && failed.after.is_none();
        if self.breaker.count_attempt(record, may_be_outage) {
            let reason = record.reason().to_owned();
            self.open_breaker(
                now,
                reason,
                self.breaker.reach_past(self.capacity.batch_size()),
                out,
            );
        }

        let attempts = self.held.failure(slot).attempts();
        let delay = if self.breaker.is_open() {
            failed.after.unwrap_or_default()
        } else if attempts < retry.attempts {
            out.count().retried += 1;
            let rng = &mut self.rng;
            let backoff = || backoff::delay(retry.backoff, retry.max_backoff, attempts, rng);
            failed.after.unwrap_or_else(backoff)
        } else if wants_evidence {
            return self.held.await_evidence(slot);
        } else {
            return self.held.fail_permanently(slot, out);
        };
        match self.capacity.max_delay() {
            Some(most) if delay > retry.max_backoff && self.rules.order_by.is_none() => {
                self.held.give_back(&[slot], delay.min(most), out);
            }
            _ => self.held.retry_at(slot, after(now, delay)),
        }
    }

    fn pause(&mut self, now: Instant, pause: Pause, out: &mut Effects) {
        if pause.is_alive {
            self.breaker.unavailable(now, pause.after);
            (self.concurrency).overloaded(self.running.len(), self.running.next_number());
        }
        if !self.breaker.is_open() {
            self.open_breaker(now, pause.reason, 1, out);
        }
    }

    fn open_breaker(&mut self, now: Instant, reason: String, reach: usize, out: &mut Effects) {
        let retry = self.rules.retry;
        let streak = self.breaker.open(now, &reason, retry.backoff, reach);
        self.held.outage_began(now, streak, retry.attempts);
        out.log(Notice::BreakerOpened(reason));
    }
}

fn log_lapsed(units: usize, out: &mut Effects) {
    if units > 0 {
        out.log(Notice::LeasesLapsed(units));
    }
}
