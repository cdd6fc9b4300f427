//! Owns everything that units pass through. It lends those parts to the rules that start
//! batches, judge answers and park.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Destination;
use super::arrivals::Arrivals;
use super::breaker::Outage;
use super::capacity::Capacity;
use super::crowding::{self, Crowding, Load};
use super::deaths::Deaths;
use super::dispatcher::{Dispatcher, Supply};
use super::effects::Effects;
use super::evidence::{Call, Evidence, FAILED_UNITS};
use super::gauge::Gauge;
use super::held::Held;
use super::identity::Origins;
use super::job::Activity;
use super::judge::Judge;
use super::ledger::Stage;
use super::notes::Notes;
use super::notice::Notice;
use super::outcome::NextSteps;
use super::parked::{Parked, Parts, Pressure};
use super::rules::{BatchLimits, OnFailure, Rules};
use super::selectors::Keys;
use crate::feed::{Credit, Delivery, Failures, Limits, Terms};
use crate::store::{Counts, Reply};
use crate::unit::Answer;

/// A debug build checks about this many units' stages at each poll, so that a test of a deep backlog stays quick.
const CHECKED_PER_POLL: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    /// The reader may still take what is given back, so nothing is yet.
    Stopping,
    GivingBack,
}

/// What outlasts a run.
pub(super) struct Memories {
    /// If there is a store: the feed's terms, and its lease.
    pub store: Option<(Terms, Duration)>,
    pub notes: Option<Notes>,
}

pub(super) struct Scheduler {
    rules: Arc<Rules>,
    on_failure: OnFailure,
    terms: Terms,
    phase: Phase,
    /// The feed is sealed and has nothing more, so a batch need not wait.
    is_drained: bool,
    capacity: Capacity,
    arrivals: Arrivals,
    held: Held,
    dispatcher: Dispatcher,
    evidence: Evidence,
    deaths: Deaths,
    crowding: Crowding,
    parked: Option<Parked>,
    rng: fastrand::Rng,
    polls: usize,
}

impl Scheduler {
    pub fn new(
        pipeline: Arc<str>,
        (rules, on_failure): (Arc<Rules>, OnFailure),
        Memories { store, notes }: Memories,
        seed: u64,
    ) -> Self {
        let (mut rng, dispatcher) = (
            fastrand::Rng::with_seed(seed),
            Dispatcher::new(pipeline, &rules),
        );
        let (policy, limits) = (
            (&*rules, on_failure, false),
            (rules.batch, Limits::default()),
        );
        Self {
            on_failure,
            terms: store.unwrap_or_default().0,
            phase: Phase::Working,
            is_drained: false,
            capacity: Capacity::new(&rules, dispatcher.largest_batch()),
            arrivals: Arrivals::new(&rules, on_failure),
            held: Held::new(policy, limits, std::iter::empty(), &mut rng),
            dispatcher,
            evidence: Evidence::new(Arc::clone(&rules)),
            deaths: Deaths::new(notes),
            crowding: Crowding::default(),
            parked: store.map(|(_, lease)| Parked::new(Arc::clone(&rules), lease, &mut rng)),
            rng,
            polls: 0,
            rules,
        }
    }

    /// A subscription has opened with these limits, or is gone. Either way nothing is
    /// held. Running batches go on, but their answers will change nothing.
    pub fn set_subscription(&mut self, now: Instant, limits: Option<Limits>, out: &mut Effects) {
        self.capacity.set_limits(limits, out);
        (self.arrivals).remember(now, &mut self.held, self.dispatcher.running());
        let limits = limits.unwrap_or_default();
        if let Some(parked) = &mut self.parked {
            let origins = Origins::new(self.terms, limits.incarnation, &mut self.rng);
            parked.set_subscription(now, &self.held.take_finished(), origins);
        }
        let batch = BatchLimits {
            size: self.capacity.batch_size(),
            ..self.rules.batch
        };
        let policy = (&*self.rules, self.on_failure, self.parked.is_some());
        self.held = Held::new(
            policy,
            (batch, limits),
            self.dispatcher.make_stale(),
            &mut self.rng,
        );
        self.deaths.subscription_ended();
    }

    pub fn received(&mut self, now: Instant, deliveries: Vec<Delivery>, out: &mut Effects) {
        self.is_drained &= deliveries.is_empty();
        for delivery in deliveries {
            let slot =
                (self.arrivals).enter(now, delivery, (&mut self.held, &mut self.deaths), out);
            match (slot, &mut self.parked) {
                (Some(slot), None) => self.held.admit(slot),
                (Some(slot), Some(parked)) => parked.arrived(slot, &mut self.held),
                (None, _) => {}
            }
        }
    }

    /// Keeps deliveries that are not for the handler, until the stop gives them back.
    pub fn passed_over(&mut self, now: Instant, deliveries: Vec<Delivery>) {
        for Delivery { unit, receipt, .. } in deliveries {
            let slot = self.held.insert(now, unit, receipt, Keys::default());
            self.held.leave(slot);
        }
    }

    /// Acknowledges deliveries that nothing has handled.
    pub fn remove(&mut self, now: Instant, deliveries: Vec<Delivery>, out: &mut Effects) {
        out.count().handled += deliveries.len() as u64;
        let insert = |it: Delivery| self.held.insert(now, it.unit, it.receipt, Keys::default());
        let slots: Vec<_> = deliveries.into_iter().map(insert).collect();
        self.held.acknowledge_untaken(&slots);
    }

    /// With no answer the batch was cut short, which says nothing about its units.
    pub fn answered(
        &mut self,
        now: Instant,
        number: u64,
        answer: Option<Answer>,
        out: &mut Effects,
    ) {
        let Some(ran) = self.dispatcher.end(number) else {
            return;
        };
        self.deaths.batch_ended(number, answer.is_some());
        let (batch, probe) = (Arc::unwrap_or_clone(ran.batch), ran.probe);
        if !ran.is_stale {
            self.held.take_back(&ran.slots, batch.units);
        }
        let steps = NextSteps::new(answer, ran.slots, &batch.keys);
        steps.log_failure(number, out);
        if ran.is_stale {
            self.held.unlock(&batch.keys);
            return self.evidence.probe_ended(now, probe, None);
        }
        if !steps.done.is_empty() {
            (self.dispatcher).succeeded(
                now,
                (number, ran.began, ran.is_saturating),
                steps.done.len(),
            );
        }
        let next_batch = self.dispatcher.running().next_number();
        self.judge(
            Call {
                now,
                number,
                next_batch,
                probe,
            },
            steps,
            out,
        );
    }

    /// The store has answered, or with no reply the exchange has failed.
    pub fn exchanged(&mut self, now: Instant, reply: Option<Reply>, out: &mut Effects) {
        let passed = self.with_parked(now, out, |parked, parts| parked.returned(parts, reply));
        if let Some(units @ 1..) = passed {
            self.dispatcher.passed_through(now, units);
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
    pub fn stop(&mut self, out: &mut Effects) {
        self.phase = self.phase.max(Phase::Stopping);
        self.held.close_batch();
        self.deaths.stop(out);
    }

    /// The reader has stopped, so what has not started can go back.
    pub fn reader_stopped(&mut self) {
        self.phase = Phase::GivingBack;
    }

    /// Starts every batch and every call that can start now.
    pub fn poll(&mut self, now: Instant, out: &mut Effects) {
        if self.evidence.take_poison_after_all(now) {
            self.held.resume(FAILED_UNITS);
        }
        self.deaths.forget_killers(now, true);
        self.held.fail_expired(now, out);
        self.held.wake_retries(now);
        self.start_batches(now, out);
        let (size, breaker) = (self.held(), self.evidence.pipeline());
        let has_others = self.gauge().expects_answers();
        (self.held).fail_poison(
            now,
            has_others,
            |it, quiet| breaker.is_poison(it, quiet),
            out,
        );
        if self.held() != size {
            // A discarded unit has unlocked its key.
            self.start_batches(now, out);
        }
        if self.phase != Phase::Working {
            self.wind_down(now, out);
        } else if self.evidence.pipeline().is_open() && !self.has_work() {
            self.evidence.pipeline_mut().nothing_to_probe();
        }
        let pressure = self.watch_crowding(now, out);
        if self.parked.is_some() {
            let demand = self
                .gauge()
                .demand(now, pressure, self.phase == Phase::GivingBack);
            self.with_parked(now, out, |parked, parts| parked.poll(parts, demand));
        }
        self.held.make_calls(now, out);
        self.deaths
            .forget_killers(now, self.held.outgoing().is_sending());
        self.deaths.write_notes(out);

        self.polls += 1;
        if cfg!(debug_assertions) && self.polls.is_multiple_of(size.units / CHECKED_PER_POLL + 1) {
            let running =
                (self.dispatcher.running().units()).map(|(slot, _)| (slot, Stage::Running));
            (self.held).assert_stages(running.chain(self.parked.iter().flat_map(Parked::slots)));
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let parked = (self.parked.iter()).flat_map(|it| it.deadlines(self.held.ledger()));
        let own = [
            self.dispatcher.deadline(),
            self.crowding.deadline(),
            self.deaths.deadline(),
        ]
        .into_iter();
        (own.chain(self.evidence.deadlines()).chain(parked)).chain(self.held.deadlines())
    }

    pub fn credit(&self, now: Instant) -> Credit {
        match self.phase {
            Phase::Working => self.gauge().credit(now),
            _ => Credit::default(),
        }
    }

    /// Valid after a poll.
    pub fn activity(&mut self) -> Activity {
        let has_work = self.has_work();
        self.gauge().activity(has_work)
    }

    /// Whether a stop has nothing more to wait for.
    pub fn is_stopped(&self) -> bool {
        let is_empty = self.running() == 0 && self.held().units == 0;
        self.phase == Phase::GivingBack && is_empty && self.parked.iter().all(Parked::is_stopped)
    }

    pub fn held(&self) -> Credit {
        self.held.ledger().size()
    }

    pub fn running(&self) -> usize {
        self.dispatcher.running().len()
    }

    pub fn concurrency(&self) -> usize {
        self.dispatcher.limit()
    }

    pub fn outage(&self) -> Option<Outage<'_>> {
        (self.evidence).outage(self.held.paused().has(FAILED_UNITS) || self.running() > 0)
    }

    /// Why a job should stop waiting for the units or keys that are put off.
    pub fn hopeless(&self) -> Option<&str> {
        self.evidence.hopeless()
    }

    /// What fills `hold`, while that blocks the pipeline.
    pub fn blocked(&self) -> Option<&str> {
        self.crowding.blocked()
    }

    pub fn parked_counts(&self) -> Option<Counts> {
        self.parked.as_ref()?.counts()
    }

    pub fn are_appends_failing(&self) -> bool {
        self.parked.iter().any(Parked::are_appends_failing)
    }

    pub fn has_reached_store(&self) -> bool {
        self.parked.is_none() || self.parked_counts().is_some()
    }

    fn gauge(&self) -> Gauge<'_> {
        Gauge {
            capacity: &self.capacity,
            held: &self.held,
            dispatcher: &self.dispatcher,
            evidence: &self.evidence,
            parked: self.parked.as_ref(),
            is_drained: self.is_drained,
        }
    }

    fn has_work(&mut self) -> bool {
        self.running() > 0 || self.held.has_work()
    }

    fn start_batches(&mut self, now: Instant, out: &mut Effects) {
        let is_full = self.gauge().is_full();
        self.dispatcher.start_batches(&mut Supply {
            now,
            held: &mut self.held,
            evidence: &mut self.evidence,
            deaths: &mut self.deaths,
            out,
            is_stopping: self.phase != Phase::Working,
            is_drained: self.is_drained,
            is_full,
        });
        if is_full && self.phase == Phase::Working && self.gauge().is_idle(now) {
            self.capacity.starved(self.held(), out);
        }
    }

    fn judge(&mut self, call: Call, steps: NextSteps, out: &mut Effects) {
        let is_parking = self.parked.as_ref().is_some_and(Parked::has_room);
        let mut judge = Judge {
            call,
            rules: &self.rules,
            on_failure: self.on_failure,
            batch_size: self.capacity.batch_size(),
            max_delay: self.capacity.max_delay().filter(|_| !is_parking),
            held: &mut self.held,
            evidence: &mut self.evidence,
            memory: self.arrivals.memory(),
            rng: &mut self.rng,
            out,
            resumed: Vec::new(),
        };
        if judge.apply(steps) {
            self.dispatcher.overloaded();
        }
        if let Some(parked) = &mut self.parked {
            parked.resumed(judge.resumed);
        }
    }

    fn wind_down(&mut self, now: Instant, out: &mut Effects) {
        let unsent = self
            .parked
            .as_mut()
            .map(|it| it.wind_down(self.held.ledger()));
        self.held.wind_down(unsent.unwrap_or_default());
        // JetStream redelivers in the order of giving back, and a running batch may yet come back.
        let would_overtake = self.rules.order_by.is_some() && self.running() > 0;
        if self.phase != Phase::GivingBack
            || would_overtake
            || self.parked.iter().any(Parked::is_appending)
        {
            return;
        }
        let mut slots = self.held.take_left();
        self.with_parked(now, out, |parked, parts| {
            parked.keep_at_stop(parts, &mut slots)
        });
        self.held.give_back(&slots, Duration::ZERO, out);
    }

    fn watch_crowding(&mut self, now: Instant, out: &mut Effects) -> Pressure {
        let (has_runnable, mut load) = (self.held.has_runnable(), Load::default());
        if self.phase == Phase::Working {
            load = self.gauge().load(now, has_runnable, out.totals().handled);
        }
        self.crowding.observe(
            now,
            load,
            || crowding::describe(self.held.ledger(), &self.rules),
            out,
        );
        match self.crowding.take_hot_keys() {
            true => Pressure::Hot,
            false if load.has_idle_handler && self.held.has_waits() => Pressure::Waiting,
            false => Pressure::None,
        }
    }

    fn with_parked<T>(
        &mut self,
        now: Instant,
        out: &mut Effects,
        call: impl FnOnce(&mut Parked, &mut Parts<'_>) -> T,
    ) -> Option<T> {
        let mut parts = Parts {
            now,
            held: &mut self.held,
            evidence: &mut self.evidence,
            running: self.dispatcher.running(),
            arrivals: &mut self.arrivals,
            deaths: &mut self.deaths,
            out,
        };
        Some(call(self.parked.as_mut()?, &mut parts))
    }
}

fn log_lapsed(units: usize, out: &mut Effects) {
    if units > 0 {
        out.log(Notice::LeasesLapsed(units));
    }
}
