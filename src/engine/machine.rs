//! The state machine itself, which routes each event to the part that owns it.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Destination};
use super::bounds::Bounds;
use super::conclusion::{Conclusion, Outcome};
use super::connection::Link;
use super::effects::{Effects, Totals};
use super::event::{Event, PartitionEvent};
use super::inventory::Inventory;
use super::job::{Activity, IdleSnapshot, JobEnd};
use super::lifecycle::{Lifecycle, State};
use super::losses;
use super::notice::Notice;
use super::parked::Parked;
use super::partitions::Partitions;
use super::redrive::Redrive;
use super::rules::{OnFailure, Rules};
use super::scheduler::{Aside, Memories, Scheduler};
use super::setup::Setup;
use super::shutdown::Step;
use super::snapshot::Snapshot;
use super::trims::TrimSchedule;
use super::troubles::CallKind;
use crate::feed::{Credit, Failures, FeedError, Limits, Marker, Received, Remedy};

/// Decides everything about one run of a pipeline.
///
/// Call [`poll`](Self::poll) at the start, after each event, and at the [`deadline`](Self::deadline).
pub(crate) struct Engine {
    lifecycle: Lifecycle,
    scheduler: Scheduler,
    job: JobEnd,
    bounds: Bounds,
    partitions: Partitions,
    trims: TrimSchedule,
    redrive: Option<Redrive>,
    rules: Arc<Rules>,
    out: Effects,
}

impl Engine {
    pub fn new(now: Instant, setup: Setup) -> Self {
        let (settings, seed) = (setup.settings, setup.seed);
        let terms = setup.feeds.terms;
        let rules = Arc::new(settings.rules_on(terms));
        let memories = Memories {
            store: (setup.has_store).then_some(settings.durable.lease),
            notes: setup.notes,
        };
        let policy = (Arc::clone(&rules), setup.on_failure, terms);
        let checked = match setup.feeds.dead_letters {
            Some(letters) if letters.partitions > 0 => {
                Err("a feed that has partitions cannot take dead letters".into())
            }
            _ => settings.check(terms, setup.can_dedupe),
        };
        let mut engine = Self {
            partitions: Partitions::new(&setup.feeds, settings.grace, seed),
            lifecycle: Lifecycle::new(&settings, setup.on_failure == OnFailure::DeadLetter, !seed),
            scheduler: Scheduler::new(setup.pipeline, policy, memories, seed),
            bounds: Bounds::new(settings.end.limit),
            job: JobEnd::new(
                now,
                settings.end.clone(),
                setup.feeds,
                rules.order_by.is_some(),
            ),
            rules,
            trims: TrimSchedule::new(now, Totals::default()),
            redrive: setup.redrive,
            out: Effects::default(),
        };
        if let Err(error) = checked {
            engine.job.conclude(Conclusion::Failed(error));
        }
        engine
    }

    pub fn on(&mut self, now: Instant, event: Event) {
        let ends_a_step = match (&event, self.lifecycle.step()) {
            (Event::Trimmed(_), step) => step == Some(Step::Trimming),
            (Event::Panicked(_), step) => step >= Some(Step::Closing),
            (Event::Closed(_) | Event::HandlerCompleted(Ok(())) | Event::HandlerStopped, _) => true,
            _ => false,
        };
        if let Some(conclusion) = self.route(now, event) {
            self.job.conclude(conclusion);
        }
        if ends_a_step {
            self.next_step(now);
        }
    }

    /// Everything that should be done now, in order.
    pub fn poll(&mut self, now: Instant) -> impl Iterator<Item = Action> {
        if let Some(error) = self.partitions.expiry(now) {
            self.on(now, Event::Partition(PartitionEvent::Roster(Err(error))));
        }
        if self.lifecycle.step().is_none() {
            self.poll_working(now);
        }
        if self.job.conclusion().is_some() {
            self.poll_stopping(now);
        }
        self.out.drain()
    }

    /// When `poll` may next have something to do, if no event comes first.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let parts = self.lifecycle.deadlines().chain(self.scheduler.deadlines());
        let all = (parts.chain(self.job.deadlines(now))).chain(self.partitions.deadlines());
        let all = all.chain([
            self.trims.deadline(self.out.totals()),
            self.bounds.deadline(),
        ]);
        // What is due and still undone waits for an event, such as a free handler.
        all.flatten().filter(|due| *due > now).min()
    }

    /// How much more the reader should take.
    pub fn credit(&self, now: Instant) -> Credit {
        (self.bounds).cap(now, self.scheduler.credit(now), self.job.is_idle())
    }

    /// The marker that the verdict rests on.
    pub fn marker(&self) -> Option<&Marker> {
        self.job.marker()
    }

    /// What is held: with an `id`, only that unit.
    pub fn inventory(&self, now: Instant, id: Option<&str>) -> Inventory {
        Inventory::new(now, id, &self.scheduler.gauge(), &self.rules)
    }

    /// The verdict, once nothing is left to do.
    pub fn ended(&self) -> Option<Conclusion> {
        self.lifecycle.step().filter(|step| *step == Step::Ended)?;
        self.job.conclusion()
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        let (gauge, blocked) = (self.scheduler.gauge(), self.scheduler.blocked());
        let (outage, parked) = (gauge.outage(), gauge.parked.map(Parked::counts));
        let has_reached_all = self.lifecycle.link() != Link::Down && parked != Some(None);
        let partitions = self.partitions.owned();
        Snapshot {
            state: match self.lifecycle.state(outage.is_some(), blocked.is_some()) {
                State::Active if partitions == Some(0) => State::Standby,
                state => state,
            },
            partitions,
            trouble: self.lifecycle.trouble().map(|it| it.error.as_str()),
            outage: outage.map(|outage| outage.reason),
            gives_up_at: outage.and_then(|it| self.job.gives_up_on(it, &self.rules)),
            blocked,
            is_connected: has_reached_all || self.lifecycle.is_suspended(),
            parked: parked.flatten(),
            totals: self.out.totals(),
            held: gauge.size(),
            running: gauge.running(),
            concurrency: gauge.dispatcher.limit(),
        }
    }

    /// Gives the event to its parts. Returns a conclusion if it ends the pipeline.
    fn route(&mut self, now: Instant, event: Event) -> Option<Conclusion> {
        let (lifecycle, scheduler, out) = (&mut self.lifecycle, &mut self.scheduler, &mut self.out);
        match event {
            Event::DeadLettersChecked(result) => {
                return lifecycle.dead_letters_checked(result, out);
            }
            Event::HandlerStarted(Ok(())) => lifecycle.handler_started(now, out),
            Event::HandlerStarted(Err(error)) => {
                return lifecycle.handler_failed(now, (Action::StartHandler, error), out);
            }
            Event::Subscribed(Ok(None)) => lifecycle.stand_by(now, out),
            Event::Subscribed(Ok(limits)) => {
                lifecycle.subscribed(now, out);
                self.set_subscription(now, limits);
            }
            Event::Subscribed(Err(error)) => return lifecycle.disconnected(now, &error, out),
            Event::Partition(event) => {
                if let Err(error) = self.partitions.on(now, event, out) {
                    return self.subscription_lost(now, &error);
                }
            }

            Event::Received(Ok(received)) => self.received(now, received),
            Event::Received(Err(error)) => {
                return self.returned(now, CallKind::Reading, Some(&error));
            }
            Event::Stepped(outcomes) => scheduler.stepped(now, outcomes, out),
            Event::Sighted(Ok(seen)) => {
                scheduler.sighted(now, Some(&seen), out);
                lifecycle.call_worked(now, CallKind::Dedupe, out);
            }
            Event::Sighted(Err(error)) => {
                scheduler.sighted(now, None, out);
                return lifecycle.store_failed(now, (CallKind::Dedupe, &error), out);
            }
            Event::Answered(batch, answer, results) => {
                scheduler.answered(now, batch, (answer, results), out)
            }
            Event::Exchanged(Ok(reply)) => {
                scheduler.exchanged(now, Some(reply), out);
                if !(scheduler.gauge().parked).is_some_and(Parked::are_appends_failing) {
                    lifecycle.call_worked(now, CallKind::Store, out);
                }
            }
            Event::Exchanged(Err(error)) => {
                scheduler.exchanged(now, None, out);
                return lifecycle.store_failed(now, (CallKind::Store, &error), out);
            }
            Event::Written(to, unstored) => {
                scheduler.written(now, to, &unstored, out);
                let kind = match to {
                    Destination::DeadLetters => CallKind::Writing,
                    Destination::Output => CallKind::Output,
                };
                return self.returned(now, kind, worst(&unstored.failed));
            }
            Event::Settled(failures) => {
                scheduler.settled(now, &failures, out);
                return self.returned(now, CallKind::Settling, worst(&failures));
            }
            Event::Renewed(failures) => {
                scheduler.renewed(&failures, out);
                // A reader with no credit asks for nothing, so it cannot show that the broker is back.
                if worst(&failures).is_none() && scheduler.credit(now).units == 0 {
                    lifecycle.call_worked(now, CallKind::Reading, out);
                }
                return self.returned(now, CallKind::Renewing, worst(&failures));
            }
            Event::Trimmed(result) => {
                self.trims = TrimSchedule::new(now, out.totals());
                out.log(Notice::TrimFailed(result.err()?));
            }
            Event::Read(result) => {
                let error = result.as_ref().err().cloned();
                self.job.read(now, result, out);
                return self.returned(now, CallKind::EndCheck, error.as_ref());
            }
            Event::UpstreamEnded(name, outcome) => self.job.upstream_ended(&name, outcome),

            Event::Stop => self.stop(now, Conclusion::Stopped, false),
            Event::Abort => self.stop(now, Conclusion::Stopped, true),
            Event::Panicked(panic) => {
                lifecycle.drop_subscription(now, out);
                self.set_subscription(now, None);
                self.stop(now, Conclusion::Failed(panic), true);
            }
            Event::ReaderStopped => scheduler.reader_stopped(),
            Event::Closed(Err(error)) => {
                out.log(Notice::StopIncomplete(format!(
                    "{error}; units may come again"
                )));
            }
            Event::HandlerCompleted(Err(error)) => {
                return lifecycle.handler_failed(now, (Action::CompleteHandler, error), out);
            }
            Event::Closed(Ok(())) | Event::HandlerCompleted(Ok(())) | Event::HandlerStopped => {}
        }
        None
    }

    fn received(&mut self, now: Instant, mut received: Received) {
        let (mut deliveries, out) = (mem::take(&mut received.deliveries), &mut self.out);
        self.lifecycle.call_worked(now, CallKind::Reading, out);
        if let Some(why) = losses::report(&received, out) {
            self.job.entries_were_dropped(why);
        }
        let mut has_taken_all = false;
        if let (Some(from), Some(assignment)) = (received.partition, self.partitions.assignment()) {
            let ends = self.job.ends().zip(deliveries.last());
            if from.is_last {
                assignment.reader_stopped(from.number);
            } else if ends.is_some_and(|(ends, last)| ends.excludes(&last.unit)) {
                self.job.reach_end(from.number);
                assignment.stop_reading(from.number, out);
                has_taken_all = assignment.has_read_all();
            }
        }
        let beyond = self.bounds.select(now, self.job.ends(), &mut deliveries);
        self.scheduler.set_aside(now, beyond, Aside::Beyond);
        out.count().received += deliveries.len() as u64;
        let incarnation = received.partition.map_or(0, |it| it.incarnation);
        self.scheduler.identify(&mut deliveries, incarnation);
        if let Some(redrive) = &mut self.redrive {
            (self.scheduler).set_aside(now, redrive.select(&mut deliveries), Aside::Left);
            if redrive.purges {
                out.count().handled += deliveries.len() as u64;
                return self.scheduler.set_aside(now, deliveries, Aside::Removed);
            }
        }
        self.scheduler.received(now, deliveries, out);
        if has_taken_all || self.bounds.has_taken_all() {
            self.scheduler.feed_drained();
        }
    }

    /// A call on a feed has returned, with its worst error if it had one.
    fn returned(
        &mut self,
        now: Instant,
        kind: CallKind,
        error: Option<&FeedError>,
    ) -> Option<Conclusion> {
        let is_on_subscription = !matches!(
            kind,
            CallKind::Writing | CallKind::Output | CallKind::EndCheck
        );
        match error {
            None => {
                self.lifecycle.call_worked(now, kind, &mut self.out);
                None
            }
            Some(error) if is_on_subscription && error.remedy() != Remedy::Retry => {
                self.subscription_lost(now, error)
            }
            Some(error) => self.lifecycle.call_failed(now, kind, error, &mut self.out),
        }
    }

    fn subscription_lost(&mut self, now: Instant, error: &FeedError) -> Option<Conclusion> {
        (self.bounds).subscription_ended(self.scheduler.gauge().unfinished());
        self.set_subscription(now, None);
        self.lifecycle.disconnected(now, error, &mut self.out)
    }

    fn set_subscription(&mut self, now: Instant, limits: Option<Limits>) {
        self.scheduler.set_subscription(now, limits, &mut self.out);
        (self.partitions).set_subscription(limits.is_some(), &mut self.out);
    }

    fn poll_partitions(&mut self, now: Instant) {
        let (Some(assignment), out) = (self.partitions.assignment(), &mut self.out) else {
            return;
        };
        assignment.poll(now, out);
        if let leaving @ [_, ..] = &assignment.leaving()[..] {
            let unfinished = |it: &Scheduler| match self.rules.is_counted {
                true => it.gauge().unfinished(),
                false => 0,
            };
            let before = unfinished(&self.scheduler);
            for partition in self.scheduler.hand_over(now, leaving, out) {
                assignment.emptied(partition, out);
            }
            (self.bounds).gave_back(before.saturating_sub(unfinished(&self.scheduler)));
        }
        match assignment.failure() {
            Some(error) => drop(
                self.lifecycle
                    .call_failed(now, CallKind::Taking, error, out),
            ),
            None => self.lifecycle.call_worked(now, CallKind::Taking, out),
        }
    }

    fn poll_working(&mut self, now: Instant) {
        self.job.check_dead(self.out.totals());
        if self.job.conclusion().is_some() {
            return;
        }
        if self.job.may_start() || self.lifecycle.is_suspended() {
            self.lifecycle.start(&mut self.out);
        }
        self.lifecycle.poll(now, &mut self.out);
        self.poll_partitions(now);
        self.scheduler.poll(now, &mut self.out);
        if self.lifecycle.is_subscribed() {
            self.trims.poll(now, &mut self.out);
        }
        self.job.check_dead(self.out.totals());
        if !self.job.is_job() || self.lifecycle.is_suspended() {
            return;
        }
        let snapshot = self.idle_snapshot();
        if self.job.observe(now, snapshot, &mut self.out) {
            self.lifecycle.end_check_restarted();
        }
        if self.job.poll(now, &mut self.out) {
            self.scheduler.feed_drained();
            return self.poll_working(now);
        }
        self.job.check_reachable(now, self.lifecycle.failing());
        self.job.check_progress(now, self.out.totals().finished());
        if let Some(outage) = self.scheduler.gauge().outage() {
            self.job.check_handler(now, outage, &self.rules);
        }
        if let Some(reason) = self.scheduler.gauge().evidence.hopeless() {
            self.job.handler_never_recovered(reason);
        }
    }

    fn idle_snapshot(&mut self) -> IdleSnapshot {
        let is_done = (self.redrive.as_ref()).is_some_and(Redrive::has_reached_limit);
        let activity = match self.scheduler.activity() {
            _ if self.lifecycle.link() == Link::Down => Activity::Busy,
            Activity::Idle(left @ 1..) if is_done => Activity::Blocked(left),
            activity => activity,
        };
        IdleSnapshot {
            activity,
            has_reader: self.lifecycle.is_subscribed(),
            received: self.out.totals().received,
            dead_lettered: self.out.totals().dead_lettered,
            is_at_limit: self.bounds.is_at_limit(),
            has_taken_all: self.bounds.has_taken_all(),
        }
    }

    fn stop(&mut self, now: Instant, conclusion: Conclusion, end_grace: bool) {
        self.job.conclude(conclusion);
        self.begin_stop(now);
        self.lifecycle.hurry(now, end_grace);
    }

    fn begin_stop(&mut self, now: Instant) {
        if self.lifecycle.step().is_none() {
            if self.job.conclusion() == Some(Conclusion::Stopped) {
                self.out
                    .log(Notice::Stopping(self.scheduler.gauge().running()));
            }
            self.job.check_not_stale(self.out.totals(), &mut self.out);
            self.lifecycle.begin_stop(now, &mut self.out);
            self.scheduler.stop(&mut self.out);
        }
    }

    fn poll_stopping(&mut self, now: Instant) {
        self.begin_stop(now);
        if self.lifecycle.reader_is_gone(now) {
            self.scheduler.reader_stopped();
        }
        if self.lifecycle.step() > Some(Step::Grace) {
            self.scheduler.grace_ended();
        }
        self.scheduler.poll(now, &mut self.out);
        let work = (
            self.scheduler.is_stopped(),
            self.scheduler.gauge().running(),
        );
        let mut is_over = self.lifecycle.step_is_over(now, work, &mut self.out);
        if self.lifecycle.step() == Some(Step::Completing) {
            self.job.check_reachable(now, self.lifecycle.failing());
            if is_over {
                self.job.completion_was_cut_short();
            }
            is_over = self.job.conclusion() != Some(Conclusion::Completed);
        }
        if is_over {
            self.next_step(now);
        }
        self.lifecycle.poll(now, &mut self.out);
    }

    fn next_step(&mut self, now: Instant) {
        let unsettled = self.scheduler.gauge().size().units;
        if unsettled > 0 {
            self.out.log(Notice::StopIncomplete(format!(
                "the broker did not confirm {unsettled} settlements, so those units will come again"
            )));
        }
        self.set_subscription(now, None);
        let outcome = (self.job.conclusion()).map_or(Outcome::Stopped, |it| it.outcome());
        self.lifecycle.next_step(now, outcome, &mut self.out);
    }
}

/// The failure that asks most of the pipeline. One that concerns a single entry asks nothing.
fn worst(failures: &Failures) -> Option<&FeedError> {
    let errors = failures.iter().map(|(_, error)| error);
    errors
        .filter(|error| error.remedy() != Remedy::Skip)
        .max_by_key(|error| (error.is_fatal(), error.remedy() == Remedy::Reopen))
}
