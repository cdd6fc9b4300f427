//! The loop: wait for an event, tell the engine, start what it asks for.
//!
//! The loop itself never waits on a broker or a handler.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::calls::{self, Undertaker, now, on_feed};
use super::ending::{Checker, Finding, Moment};
use super::events::Event;
use super::journal::Journal;
use super::monitor::{HEARTBEAT, State};
use super::report::Conclusion;
use super::session::Link;
use super::stop::{LAST_CALL, Stop};
use super::trouble::{Source, Troubles};
use super::{DeadLetters, Pipeline, Report};
use crate::engine::{Action, Activity, Backoff, Engine, Fate, Setup, Totals};
use crate::handler::HandlerError;
use crate::unit::Batch;

pub(super) struct Worker {
    pub pipeline: Pipeline,
    pub engine: Engine,
    pub link: Link,
    pub backoff: Backoff,
    pub troubles: Troubles,
    pub journal: Journal,
    pub ending: Option<Stop>,
    pub moment: watch::Sender<Moment>,
    /// Why a job can no longer Complete.
    pub dropped: Option<String>,
    /// When retention last ran, and after how many units. `None` while it runs.
    pub trimmed: Option<(Instant, u64)>,
    before: Totals,
    pub subscriptions: u64,
    /// When the count of finished units last changed, and to what.
    pub progressed: (Instant, u64),
    lag: Duration,
    undertaker: Option<Arc<Undertaker>>,
    pub interrupt: CancellationToken,
    pub batches: JoinSet<Event>,
    /// Starting, subscribing, trimming and the end check: all that a stop can simply drop.
    pub chores: JoinSet<Event>,
    findings: mpsc::UnboundedReceiver<Finding>,
}

pub(super) async fn run(pipeline: Pipeline, stop: CancellationToken) -> Report {
    let began = now();
    let mut worker = Worker::new(pipeline, began);
    worker.journal.started(worker.pipeline.settings.is_job());
    match worker.pipeline.settings.check() {
        Ok(()) => worker.prepare(Duration::ZERO),
        Err(error) => worker.conclude(began, Conclusion::failed(error)),
    }
    let conclusion = worker.work(&stop).await;
    let conclusion = worker.close(conclusion, &stop).await;

    let Worker {
        pipeline,
        engine,
        journal,
        before,
        ..
    } = worker;
    let report = conclusion.report(&pipeline.name, before, engine.totals, now() - began);
    journal.ended(&report);
    pipeline.monitor.status.send_modify(|status| {
        (status.state, status.turned, status.trouble) = (State::Ended, None, report.error.clone());
        (status.held_units, status.held_bytes, status.running) = (0, 0, 0);
    });
    report
}

impl Worker {
    fn new(pipeline: Pipeline, now: Instant) -> Self {
        let setup = Setup {
            pipeline: Arc::clone(&pipeline.name),
            rules: pipeline.settings.rules_on(pipeline.feed.terms()),
            fate: match pipeline.dead_letters {
                DeadLetters::Feed(_) => Fate::DeadLetter,
                DeadLetters::Discard => Fate::Discard,
                DeadLetters::Stay if pipeline.redrive.is_some() => Fate::StayDead,
                DeadLetters::Stay => Fate::Stay,
            },
            job: pipeline.settings.is_job(),
            seed: fastrand::u64(..),
        };
        let before = pipeline.monitor.status.borrow().totals;
        let mut engine = Engine::new(setup, now);
        engine.totals = before;

        let moment = watch::Sender::new(Moment::BUSY);
        let (found, findings) = mpsc::unbounded_channel();
        let mut chores = JoinSet::new();
        if pipeline.settings.is_job() {
            let checker = Checker::new(pipeline.clone(), found).run(moment.subscribe());
            chores.spawn(async {
                checker.await;
                Event::Tick
            });
        }
        Self {
            engine,
            link: Link::Down,
            backoff: Backoff::new(fastrand::u64(..)),
            troubles: Troubles::new(&pipeline.name, pipeline.feed.name()),
            journal: Journal::new(&pipeline, now, before),
            ending: None,
            moment,
            dropped: None,
            trimmed: Some((now, before.received)),
            before,
            subscriptions: 0,
            progressed: (now, before.handled + before.dead_lettered),
            lag: Duration::ZERO,
            undertaker: Undertaker::of(&pipeline),
            interrupt: CancellationToken::new(),
            batches: JoinSet::new(),
            chores,
            findings,
            pipeline,
        }
    }

    async fn work(&mut self, stop: &CancellationToken) -> Conclusion {
        let abort = self.pipeline.abort.clone();
        let (mut stop, mut abort) = (pin!(stop.cancelled()), pin!(abort.cancelled()));
        let mut timer = pin!(sleep(HEARTBEAT));
        loop {
            let turn = now();
            self.keep_time(turn);
            while let Some(action) = self.engine.poll(turn) {
                self.perform(turn, action);
            }
            self.publish(turn);
            if let Some(ending) = &self.ending {
                // A grace of zero is over as it begins, and the last call is still to come.
                let is_out_of_time = self.interrupt.is_cancelled() && ending.deadline <= turn;
                if self.engine.is_stopped() || is_out_of_time {
                    return ending.conclusion.clone();
                }
            }
            // Moving a timer costs more than waking early once.
            let deadline = self.deadline(turn).into();
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            let joined = |result: Result<Event, tokio::task::JoinError>| match result {
                Err(error) if error.is_panic() => Event::Crashed(error.to_string()),
                other => other.unwrap_or(Event::Tick),
            };
            let event = tokio::select! {
                biased;
                () = &mut abort, if !self.interrupt.is_cancelled() => Event::Abort,
                () = &mut stop, if self.ending.is_none() => Event::Stop,
                Some(result) = self.batches.join_next() => joined(result),
                Some(result) = self.link.next() => joined(result),
                Some(result) = self.chores.join_next() => joined(result),
                Some(finding) = self.findings.recv(), if self.ending.is_none() => Event::Found(finding),
                () = &mut timer => Event::Tick,
            };
            self.on(now(), event);
        }
    }

    fn perform(&mut self, now: Instant, action: Action) {
        let feed = Arc::clone(&self.pipeline.feed);
        match (action, &mut self.link) {
            (Action::Run(batch), _) => self.run_batch(batch),
            (Action::Tell(notice), _) => self.journal.notice(now, notice),
            (Action::GiveUp(reason), _) => {
                let cause = format!("the handler has not been working: {reason}");
                self.conclude(now, Conclusion::failed(cause));
            }
            (Action::Settle(how, receipts), Link::Up(session)) => {
                let settler = Arc::clone(&session.settler);
                session.calls.spawn(async move {
                    let result = on_feed(feed.name(), settler.settle(&how, &receipts)).await;
                    Event::Settled((receipts.len(), result))
                });
            }
            (Action::Renew(receipts), Link::Up(session)) => {
                let settler = Arc::clone(&session.settler);
                session.calls.spawn(async move {
                    let result = on_feed(feed.name(), settler.renew(&receipts)).await;
                    Event::Renewed((receipts.len(), result))
                });
            }
            (Action::DeadLetter(letters), Link::Up(session)) => {
                if let Some(undertaker) = self.undertaker.clone() {
                    session.calls.spawn(async move {
                        Event::Lettered((letters.len(), undertaker.publish(letters).await))
                    });
                }
            }
            // With no subscription the engine holds nothing, and asks for none of these.
            (_, Link::Down | Link::Standby) => {}
        }
    }

    fn run_batch(&mut self, batch: Batch) {
        let published = batch.units.first().and_then(|unit| unit.timestamp);
        let age = published.and_then(|at| Timestamp::now().duration_since(at).try_into().ok());
        self.lag = age.unwrap_or_default();
        let Pipeline {
            handler,
            monitor,
            settings,
            ..
        } = &self.pipeline;
        let (handler, monitor, limit) =
            (Arc::clone(handler), Arc::clone(monitor), settings.timeout);
        let interrupt = self.interrupt.clone();
        self.batches.spawn(async move {
            let began = now();
            let answer = calls::handle(&*handler, &batch, limit, &interrupt).await;
            monitor.batch_size.observe(batch.units.len() as f64);
            monitor
                .handler_seconds
                .observe((now() - began).as_secs_f64());
            Event::Answered(batch, answer)
        });
    }

    /// Starts the handler, and looks for the dead-letter feed so that a wrong name fails now.
    pub fn prepare(&mut self, delay: Duration) {
        let (handler, job) = (
            Arc::clone(&self.pipeline.handler),
            self.pipeline.settings.is_job(),
        );
        let undertaker = self.undertaker.clone();
        self.chores.spawn(async move {
            sleep(delay).await;
            if let Some(undertaker) = undertaker
                && let Ok(Err(error)) = timeout(LAST_CALL, undertaker.publish(Vec::new())).await
                && error.is_fatal()
            {
                return Event::Prepared(Err(HandlerError::Fatal(error.to_string())));
            }
            Event::Prepared(calls::on_handler(handler.start(job)).await)
        });
    }

    /// Tells the reader, the end check, the log and the monitor where things stand.
    fn publish(&mut self, now: Instant) {
        if let Link::Up(session) = &self.link {
            set_if_changed(
                &session.granted,
                session.taken.plus(self.engine.credit(now)),
            );
        }
        let moment = self.current_moment();
        if set_if_changed(&self.moment, moment) {
            self.troubles.forget(Source::EndCheck);
        }
        let (held, totals, paused) = (self.engine.held(), self.engine.totals, self.engine.paused());
        self.journal.progress(now, totals, held.units);
        if let Some(reason) = paused {
            self.journal.paused(now, reason);
        }
        let state = match &self.link {
            _ if self.ending.is_some() => State::Stopping,
            _ if self.troubles.error().is_some() => State::Reconnecting,
            _ if paused.is_some() => State::Paused,
            Link::Up(_) => State::Active,
            Link::Standby => State::Standby,
            Link::Down => State::Starting,
        };
        self.pipeline.monitor.status.send_if_modified(|status| {
            status.trouble = self.troubles.error().or(paused).map(str::to_owned);
            status.started |= !matches!(self.link, Link::Down);
            status.turned = Some(now.into());
            status.totals = totals;
            (status.held_units, status.held_bytes) = (held.units, held.bytes);
            (status.running, status.concurrency) =
                (self.engine.running(), self.engine.concurrency());
            status.lag = if held.units == 0 {
                Duration::ZERO
            } else {
                self.lag
            };
            std::mem::replace(&mut status.state, state) != state
        });
    }

    fn current_moment(&mut self) -> Moment {
        let has_reached_limit = self
            .pipeline
            .redrive
            .as_ref()
            .is_some_and(|r| r.limit == Some(0));
        let activity = match (self.engine.activity(), &self.link) {
            (Activity::Busy, _) | (_, Link::Down) => return Moment::BUSY,
            (Activity::Idle(left), _) if left > 0 && has_reached_limit => Activity::Jammed(left),
            (activity, _) => activity,
        };
        Moment {
            activity,
            generation: self.engine.totals.received + self.subscriptions,
            buried: self.engine.totals.dead_lettered - self.before.dead_lettered,
        }
    }
}

fn set_if_changed<T: Copy + PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|current| std::mem::replace(current, value) != value)
}
