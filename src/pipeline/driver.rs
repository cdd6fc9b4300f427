//! The loop: wait for an event, tell the engine, and start what it asks for.
//!
//! The loop itself never waits on a broker or a handler: those calls are tasks.

use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::calls::{self, now};
use super::dead_letters::DeadLetterPublisher;
use super::job::Job;
use super::log::Log;
use super::monitor::{HEARTBEAT, Monitor, StatusWriter};
use super::notes::NotesFile;
use super::report::Report;
use super::session::{Opened, Session};
use super::task::Task;
use super::work::Work;
use crate::engine::{Action, Engine, Event, Notes, Read, Settings, Write};
use crate::feed::{FeedError, Subscribe};
use crate::unit::{Batch, Results};

/// A sweep reads the feed's position, which costs some brokers more than a trim does.
const SWEEP: Duration = Duration::from_secs(10);

pub(super) struct Driver {
    job: Arc<Job>,
    request: Subscribe,
    work: Arc<Work>,
    /// When the commits of an output that keeps them are next swept.
    next_sweep: Option<Instant>,
    timeout: Duration,
    dead_letters: Option<Arc<DeadLetterPublisher>>,
    notes: Option<Arc<NotesFile>>,
    log: Log,
    status: StatusWriter,

    session: Option<Session>,
    batches: JoinSet<Event>,
    interrupt: CancellationToken,
    subscribing: Task<Result<Option<Opened>, FeedError>>,
    /// The other steps of a start and of a stop, which come one at a time.
    step: Task<Event>,
    /// It outlives a subscription, since the next must not read the store before it has ended.
    exchange: Task<Event>,
    trim: Task<Event>,
    read: Task<Event>,
}

/// Turns the two signals into events.
pub(super) fn signals(stop: CancellationToken, abort: CancellationToken) -> JoinSet<Event> {
    let pairs = [(stop, Event::Stop), (abort, Event::Abort)].into_iter();
    (pairs.map(|(token, event)| token.cancelled_owned().map(|()| event))).collect()
}

impl Driver {
    pub fn new(job: Job, work: Work, settings: &Settings, monitor: Arc<Monitor>) -> Self {
        let publisher = |dead| Arc::new(DeadLetterPublisher::new(&job.name, job.feed.name(), dead));
        Self {
            request: settings.subscription(),
            work: Arc::new(work),
            next_sweep: (settings.rules.output)
                .and_then(|it| it.exactly_once.then(|| now() + SWEEP)),
            timeout: settings.timeout,
            dead_letters: job.dead_letters.as_ref().map(publisher),
            notes: None,
            log: Log::new(&job.name, job.feed.name(), now()),
            status: StatusWriter::new(monitor),
            job: Arc::new(job),
            session: None,
            batches: JoinSet::new(),
            interrupt: CancellationToken::new(),
            subscribing: Task::NONE,
            step: Task::NONE,
            exchange: Task::NONE,
            trim: Task::NONE,
            read: Task::NONE,
        }
    }

    pub fn with_notes(mut self, notes: Option<NotesFile>) -> Self {
        self.notes = notes.map(Arc::new);
        self
    }

    /// Runs the engine to its verdict. `outside` gives the events that are not answers to its calls.
    pub async fn run(mut self, mut engine: Engine, mut outside: JoinSet<Event>) -> Report {
        let began = now();
        self.log.started(self.request.job);
        let mut questions = self.status.take_questions();
        let mut timer = pin!(sleep(HEARTBEAT));
        let conclusion = loop {
            let turn = now();
            for action in engine.poll(turn) {
                self.perform(turn, action);
            }
            if let Some(conclusion) = engine.ended() {
                break conclusion;
            }
            if let Some(session) = &self.session {
                session.grant(engine.credit(turn));
            }
            let snapshot = engine.snapshot();
            self.log.turned(turn, &snapshot);
            self.status.turned(turn, &snapshot);

            // Moving a timer costs more than waking early once.
            let heartbeat = turn + HEARTBEAT;
            let deadline = engine
                .deadline(turn)
                .map_or(heartbeat, |it| it.min(heartbeat));
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }
            let joined = tokio::select! {
                biased;
                Some(joined) = outside.join_next() => joined,
                Some((id, answer)) = questions.recv() => {
                    answer.send(engine.inventory(now(), id.as_deref())).ok();
                    continue;
                }
                Some(joined) = self.next() => joined,
                () = &mut timer => continue,
            };
            match joined {
                Ok(event) => engine.on(now(), event),
                Err(error) => engine.on(now(), Event::Panicked(error.to_string())),
            }
        };
        let totals = engine.snapshot().totals;
        let report = Report::new(&self.job.name, conclusion, totals, now() - began)
            .of_run(engine.marker(), &self.job.end);
        self.log.ended(&report);
        self.status.ended(totals, report.error.clone());
        report
    }

    /// The next answer to a call. Units come before the end check's reads, which they would make void.
    async fn next(&mut self) -> Option<Result<Event, JoinError>> {
        Some(tokio::select! {
            biased;
            Some(joined) = self.batches.join_next() => joined,
            Some(joined) = self.exchange.next() => joined,
            Some(joined) = async { self.session.as_mut()?.next().await } => joined,
            Some(joined) = self.subscribing.next() => joined.map(|result| self.subscribed(result)),
            Some(joined) = self.step.next() => joined,
            Some(joined) = self.trim.next() => joined,
            Some(joined) = self.read.next() => joined,
            else => return None,
        })
    }

    fn subscribed(&mut self, result: Result<Option<Opened>, FeedError>) -> Event {
        let open = |opened: Opened| {
            let limits = opened.subscription.limits;
            self.session = Some(Session::new(&self.job.feed, opened));
            limits
        };
        Event::Subscribed(result.map(|subscription| subscription.map(open)))
    }

    fn perform(&mut self, now: Instant, action: Action) {
        let (job, work) = (Arc::clone(&self.job), Arc::clone(&self.work));
        match (action, &mut self.session) {
            (Action::Run(batch), _) => self.run_batch(batch, None),
            (Action::RunOnTrial(batch, notes), _) => self.run_batch(batch, Some(notes)),
            (Action::Note(notes), _) => {
                self.notes.iter().for_each(|file| file.write(notes.clone()))
            }
            (Action::Exchange(request), _) => {
                (self.exchange)
                    .start(async move { Event::Exchanged(job.exchange(*request).await) });
            }
            (Action::Log(notice), _) => self.log.notice(now, notice),
            (Action::Settle(how, receipts), Some(session)) => session.settle(how, receipts),
            (Action::Renew(receipts), Some(session)) => session.renew(receipts),
            (Action::Write(Write::DeadLetters(letters)), Some(session)) => {
                if let Some(publisher) = self.dead_letters.clone() {
                    session.dead_letter(publisher, letters);
                }
            }
            (Action::Write(Write::Results(parcels)), Some(session)) => {
                if let Some(output) = work.output.clone() {
                    session.store(output, parcels);
                }
            }
            (Action::Step(units, room), Some(session)) => {
                session.call(async move { work.step(&job.name, units, room).await });
            }
            (Action::Sight(request), Some(session)) => {
                session.call(async move { work.sight(request).await });
            }
            (Action::Partition(call), Some(session)) => session.on_partitions(call),
            // With no subscription the engine holds nothing, and asks for none of these.
            (Action::Settle(..) | Action::Renew(_) | Action::Write(_), None) => {}
            (Action::Step(..) | Action::Sight(_) | Action::Partition(_), None) => {}

            (Action::Read(Read::Receive), Some(session)) => self.read.start(session.receive_once()),
            (Action::Read(read), _) => {
                (self.read).start(async move { Event::Read(job.read(read).await) });
            }
            (Action::CancelRead, _) => self.read.cancel(),
            (Action::Trim, session) => {
                // With no subscription this is a job's last trim.
                let sweep =
                    (self.next_sweep.as_mut()).filter(|due| **due <= now || session.is_none());
                let output = sweep.map(|due| *due = now + SWEEP).and(work.output.clone());
                (self.trim).start(async move { Event::Trimmed(job.trim(output).await) });
            }

            (Action::CheckDeadLetters(patience), _) => {
                if let Some(dead) = self.dead_letters.clone() {
                    let check = async move { dead.check(patience).await };
                    (self.step).start(async { Event::DeadLettersChecked(check.await) });
                }
            }
            (Action::StartHandler, _) => {
                let is_job = self.request.job;
                self.step.start(async move { work.start(is_job).await });
            }
            (Action::Subscribe, _) => {
                let request = self.request.clone();
                (self.subscribing).start(Opened::open(Arc::clone(&job.feed), request));
            }
            (Action::Unsubscribe, session) => *session = None,

            (Action::StopReading, session) => {
                session.iter().for_each(Session::stop_reader);
                self.subscribing.cancel();
                self.step.cancel();
                self.trim.cancel();
                self.read.cancel();
            }
            (Action::Interrupt, _) => self.interrupt.cancel(),
            (Action::Close(patience), session) => {
                let (session, mut batches) = (session.take(), mem::take(&mut self.batches));
                self.step.start(async move {
                    batches.shutdown().await;
                    Event::Closed(match session {
                        Some(session) => session.close(patience).await,
                        None => Ok(()),
                    })
                });
            }
            (Action::CompleteHandler, _) => self.step.start(async move { work.complete().await }),
            (Action::StopHandler, _) => self.step.start(async move { work.stop().await }),
        }
    }

    fn run_batch(&mut self, batch: Arc<Batch>, trial: Option<Notes>) {
        let Some(handler) = self.work.handler.clone() else {
            return;
        };
        let monitor = self.status.batch_began(now(), &batch);
        let (limit, interrupt) = (self.timeout, self.interrupt.clone());
        let mut results = self.work.output.is_some().then(Results::default);
        let trial = trial.and_then(|notes| Some((self.notes.clone()?, Box::new(notes))));
        self.batches.spawn(async move {
            let (file, notes) = trial.unzip();
            let turn = file
                .as_ref()
                .zip(notes)
                .map(|(file, notes)| file.begin_trial(*notes));
            let Some(_turn) = interrupt
                .run_until_cancelled(OptionFuture::from(turn))
                .await
            else {
                return Event::Answered(batch.number, None, Results::default());
            };
            let began = now();
            let answer =
                calls::handle(&*handler, (&batch, results.as_mut()), limit, &interrupt).await;
            monitor.batch_ended(batch.units.len(), now() - began);
            Event::Answered(batch.number, answer, results.unwrap_or_default())
        });
    }
}
