//! Owns everything that units pass through. It lends those parts to the rules that start
//! batches, judge answers and park.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Destination;
use super::arrivals::{Arrivals, Entrance};
use super::assignment::Leaving;
use super::capacity::Capacity;
use super::crowding::{self, Crowding, Load};
use super::deaths::Deaths;
use super::dispatcher::{Dispatcher, Supply};
use super::effects::Effects;
use super::evidence::{Call, Evidence, FAILED_UNITS};
use super::gauge::Gauge;
use super::handover;
use super::held::Held;
use super::identity::Origins;
use super::job::Activity;
use super::judge::Judge;
use super::notes::Notes;
use super::notice::Notice;
use super::outcome::NextSteps;
use super::parked::{Parked, Parts, Pressure};
use super::phase::Phase;
use super::policy::Policy;
use super::rules::{BatchLimits, OnFailure, Rules};
use super::selectors::Keys;
use super::wind_down::{self, Lent};
use crate::feed::{Credit, Delivery, Failures, Limits, Terms};
use crate::output::Unstored;
use crate::step::Stepped;
use crate::store::Reply;
use crate::unit::{Answer, Results};

/// A debug build checks about this many units' stages at each poll, so that a test of a deep backlog stays quick.
const CHECKED_PER_POLL: usize = 32;

/// What becomes of a delivery that is not for the handler.
#[derive(Clone, Copy)]
pub(super) enum Aside {
    /// It is kept until the stop gives it back, and a job cannot Complete.
    Left,
    /// It is kept likewise, but is no part of the job.
    Beyond,
    /// It is acknowledged.
    Removed,
}

/// What outlasts a run.
pub(super) struct Memories {
    /// If there is a store, the feed's lease.
    pub store: Option<Duration>,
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
        (rules, on_failure, terms): (Arc<Rules>, OnFailure, Terms),
        Memories { store, notes }: Memories,
        seed: u64,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy = Policy {
            pipeline: &pipeline,
            rules: &rules,
            on_failure,
            has_store: store.is_some(),
            origins: Origins::default(),
        };
        let (dispatcher, limits) = (
            Dispatcher::new(Arc::clone(&pipeline), &rules),
            (rules.batch, Limits::default()),
        );
        Self {
            on_failure,
            terms,
            phase: Phase::default(),
            is_drained: false,
            capacity: Capacity::new(&rules, dispatcher.largest_batch()),
            arrivals: Arrivals::new(&policy),
            held: Held::new(&policy, limits, std::iter::empty(), &mut rng),
            dispatcher,
            evidence: Evidence::new(Arc::clone(&rules)),
            deaths: Deaths::new(notes),
            crowding: Crowding::default(),
            parked: store.map(|lease| Parked::new(Arc::clone(&rules), lease, &mut rng)),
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
        let policy = Policy {
            pipeline: &Arc::clone(self.dispatcher.pipeline()),
            rules: &self.rules,
            on_failure: self.on_failure,
            has_store: self.parked.is_some(),
            origins: Origins::new(self.terms, limits.incarnation, &mut self.rng),
        };
        if let Some(parked) = &mut self.parked {
            parked.set_subscription(now, &self.held.take_finished(), policy.origins);
        }
        let batch = BatchLimits {
            size: self.capacity.batch_size(),
            ..self.rules.batch
        };
        let locked = self.dispatcher.make_stale();
        self.held = Held::new(&policy, (batch, limits), locked, &mut self.rng);
        self.arrivals.set_subscription(&policy);
        self.deaths.subscription_ended();
    }

    /// Call it on deliveries before anything else.
    pub fn identify(&mut self, deliveries: &mut [Delivery], incarnation: u64) {
        self.arrivals.identify(deliveries, incarnation);
    }

    pub fn received(&mut self, now: Instant, deliveries: Vec<Delivery>, out: &mut Effects) {
        self.is_drained &= deliveries.is_empty();
        self.let_in(now, out, |arrivals, at| {
            (deliveries.into_iter()).for_each(|delivery| arrivals.enter(delivery, at));
        });
    }

    pub fn stepped(&mut self, now: Instant, outcomes: Vec<Stepped>, out: &mut Effects) {
        let dropped = self.let_in(now, out, |arrivals, at| arrivals.stepped(outcomes, at));
        self.dispatcher.passed_through(now, dropped);
    }

    /// The store has said which values it has seen, or with no answer the call has failed.
    pub fn sighted(&mut self, now: Instant, seen: Option<&[bool]>, out: &mut Effects) {
        let duplicates = self.held.sighted(now, seen);
        out.count().duplicate += duplicates as u64;
        self.dispatcher.passed_through(now, duplicates);
    }

    /// Deals with deliveries that are not for the handler.
    pub fn set_aside(&mut self, now: Instant, deliveries: Vec<Delivery>, how: Aside) {
        for Delivery { unit, receipt, .. } in deliveries {
            let slot = (self.held.ledger_mut()).insert(unit, receipt, Keys::default(), now);
            match how {
                Aside::Left => self.held.leave(slot),
                Aside::Beyond => self.held.leave_beyond(slot),
                Aside::Removed => self.held.acknowledge_untaken(&[slot]),
            }
        }
    }

    /// With no answer the batch was cut short, which says nothing about its units.
    pub fn answered(
        &mut self,
        now: Instant,
        number: u64,
        (answer, results): (Option<Answer>, Results),
        out: &mut Effects,
    ) {
        let Some(ran) = self.dispatcher.end(number) else {
            return;
        };
        self.deaths.batch_ended(number, answer.is_some());
        let (batch, probe) = (Arc::unwrap_or_clone(ran.batch), ran.probe);
        for (slot, unit) in ran
            .slots
            .iter()
            .zip(batch.units)
            .take_while(|_| !ran.is_stale)
        {
            self.held.ledger_mut()[*slot].unit = unit;
        }
        let steps = NextSteps::new(answer, results, ran.slots, &batch.keys);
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
        self.dispatcher.passed_through(now, passed.unwrap_or(0));
    }

    pub fn written(&mut self, now: Instant, to: Destination, rest: &Unstored, out: &mut Effects) {
        self.held.written(now, to, rest, out);
    }

    pub fn settled(&mut self, now: Instant, failures: &Failures, out: &mut Effects) {
        let is_stopping = !self.phase.is_working();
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
        self.phase.stop();
        self.held.waiting_mut().0.close_batch();
        self.deaths.stop(out);
    }

    /// The reader has stopped, so what has not started can go back.
    pub fn reader_stopped(&mut self) {
        self.phase.reader_stopped();
    }

    /// The grace is over, so nothing more may start.
    pub fn grace_ended(&mut self) {
        self.phase.stop_finishing();
    }

    /// Call it before each poll, so that none of the units that must go can start. Returns the partitions that are empty.
    pub fn hand_over(&mut self, now: Instant, leaving: &[Leaving], out: &mut Effects) -> Vec<u32> {
        let is_counted = self.rules.is_counted;
        let (parts, parked, _) = self.lend(now, out);
        handover::empty(leaving, is_counted, (parts, parked))
    }

    /// Starts every batch and every call that can start now.
    pub fn poll(&mut self, now: Instant, out: &mut Effects) {
        if self.evidence.take_poison_after_all(now) {
            self.held.resume(FAILED_UNITS);
        }
        self.deaths.forget_killers(now, true);
        self.held.fail_expired(now, out);
        let (waiting, ledger) = self.held.waiting_mut();
        waiting.wake_retries(now, ledger);
        if self.phase.is_finishing() {
            wind_down::leave_unwanted(self.lend(now, out));
        }
        self.start_batches(now, out);
        let (size, has_others) = (self.gauge().size(), self.gauge().expects_answers());
        let ((waiting, ledger), breaker) = (self.held.waiting_mut(), self.evidence.pipeline());
        for slot in waiting.take_poison((now, ledger), has_others, |it, quiet| {
            breaker.is_poison(it, quiet)
        }) {
            self.held.fail_permanently(slot, out);
        }
        if self.gauge().size() != size || self.held.twins().is_some() {
            // A discarded unit has unlocked its key, or one that was given up has let its twin go.
            self.start_batches(now, out);
        }
        if !self.phase.is_working() {
            self.wind_down(now, out);
        } else if self.evidence.pipeline().is_open() && !self.has_work() {
            self.evidence.pipeline_mut().nothing_to_probe();
        }
        let pressure = self.watch_crowding(now, out);
        if self.parked.is_some() {
            let demand = self
                .gauge()
                .demand(now, pressure, self.phase.is_giving_back());
            self.with_parked(now, out, |parked, parts| parked.poll(parts, demand));
        }
        let is_more_to_come = self.phase.is_working() && self.gauge().expects_acknowledgements();
        self.held.make_calls(now, is_more_to_come, out);
        self.arrivals.poll(&self.held, out);
        let may_return =
            self.held.outgoing().is_sending() || self.held.exits().splits().has_failures();
        self.deaths.forget_killers(now, may_return);
        self.deaths.write_notes(out);

        self.polls += 1;
        if cfg!(debug_assertions) && self.polls.is_multiple_of(size.units / CHECKED_PER_POLL + 1) {
            self.gauge().assert_stages();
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
        match self.phase.is_working() {
            true => self.gauge().credit(now),
            false => Credit::default(),
        }
    }

    /// Valid after a poll.
    pub fn activity(&mut self) -> Activity {
        let has_work = self.has_work();
        self.gauge().activity(has_work)
    }

    /// Whether a stop has nothing more to wait for.
    pub fn is_stopped(&self) -> bool {
        let is_empty = self.gauge().running() == 0 && self.gauge().size().units == 0;
        self.phase.is_giving_back() && is_empty && self.parked.iter().all(Parked::is_stopped)
    }

    /// What fills `hold`, while that blocks the pipeline.
    pub fn blocked(&self) -> Option<&str> {
        self.crowding.blocked()
    }

    pub fn gauge(&self) -> Gauge<'_> {
        Gauge {
            capacity: &self.capacity,
            stepping: self.arrivals.stepping(),
            held: &self.held,
            dispatcher: &self.dispatcher,
            evidence: &self.evidence,
            parked: self.parked.as_ref(),
            is_drained: self.is_drained,
        }
    }

    fn has_work(&mut self) -> bool {
        self.gauge().running() > 0 || self.held.has_work()
    }

    fn start_batches(&mut self, now: Instant, out: &mut Effects) {
        if self.gauge().has_too_many_results() {
            return;
        }
        let is_full = self.gauge().is_full();
        self.dispatcher.start_batches(&mut Supply {
            now,
            held: &mut self.held,
            evidence: &mut self.evidence,
            deaths: &mut self.deaths,
            out,
            is_stopping: !self.phase.is_working(),
            is_finishing: self.phase.is_finishing(),
            is_drained: self.is_drained,
            is_full,
        });
        if is_full && self.phase.is_working() && self.gauge().is_idle(now) {
            (self.capacity).starved(
                self.gauge().size().units - self.held.exits().splits().parts(),
                out,
            );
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
            last_delay: None,
        };
        if judge.apply(steps) {
            self.dispatcher.overloaded();
        }
        if let Some(parked) = &mut self.parked {
            parked.resumed(judge.resumed);
        }
    }

    fn wind_down(&mut self, now: Instant, out: &mut Effects) {
        wind_down::leave_unwanted(self.lend(now, out));
        if self.phase.is_finishing() {
            self.start_batches(now, out);
        }
        let is_ordered = self.rules.order_by.is_some() || self.rules.is_in_input_order();
        wind_down::give_back(is_ordered, self.lend(now, out));
    }

    fn watch_crowding(&mut self, now: Instant, out: &mut Effects) -> Pressure {
        let (has_runnable, mut load) = (self.held.waiting_mut().0.has_runnable(), Load::default());
        if self.phase.is_working() {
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
            false if load.has_idle_handler && self.held.waiting().has_waits() => Pressure::Waiting,
            false => Pressure::None,
        }
    }

    /// Lets `Arrivals` enter units, and moves those on that come through.
    fn let_in<T>(
        &mut self,
        now: Instant,
        out: &mut Effects,
        call: impl FnOnce(&mut Arrivals, &mut Entrance<'_>) -> T,
    ) -> T {
        let mut entrance = Entrance {
            now,
            held: &mut self.held,
            deaths: &mut self.deaths,
            out,
            entered: Vec::new(),
        };
        let result = call(&mut self.arrivals, &mut entrance);
        for slot in entrance.entered {
            match &mut self.parked {
                Some(parked) => parked.arrived(slot, &mut self.held),
                None => self.held.admit(slot),
            }
        }
        result
    }

    fn with_parked<T>(
        &mut self,
        now: Instant,
        out: &mut Effects,
        call: impl FnOnce(&mut Parked, &mut Parts<'_>) -> T,
    ) -> Option<T> {
        let (mut parts, parked, _) = self.lend(now, out);
        Some(call(parked?, &mut parts))
    }

    fn lend<'a>(&'a mut self, now: Instant, out: &'a mut Effects) -> Lent<'a> {
        let parts = Parts {
            now,
            held: &mut self.held,
            evidence: &mut self.evidence,
            running: self.dispatcher.running(),
            arrivals: &mut self.arrivals,
            deaths: &mut self.deaths,
            out,
        };
        (parts, self.parked.as_mut(), &mut self.phase)
    }
}

fn log_lapsed(units: usize, out: &mut Effects) {
    if units > 0 {
        out.log(Notice::LeasesLapsed(units));
    }
}
