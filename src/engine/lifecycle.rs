//! Every rule of starting, subscribing, standing by, backing off and stopping.
//!
//! A method that returns a [`Conclusion`] has met something that ends the pipeline.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::action::Action;
use super::conclusion::{Conclusion, Outcome};
use super::connection::{Connection, Link};
use super::effects::Effects;
use super::notice::Notice;
use super::settings::Settings;
use super::shutdown::{LAST_CALL, Shutdown, Step};
use super::troubles::{CallKind, Trouble, Troubles};
use crate::backoff::Backoff;
use crate::feed::FeedError;
use crate::handler::HandlerError;
use crate::store::StoreError;

/// How often a standby asks whether it may take over.
const STANDBY_POLL: Duration = Duration::from_secs(1);

/// What a pipeline is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    /// It has not yet had an answer from both its handler and its broker.
    #[default]
    Starting,
    Active,
    /// Another worker is the active one.
    Standby,
    /// Its settings say that it takes nothing.
    Suspended,
    /// A broker or the handler cannot be reached, and is being retried.
    Reconnecting,
    /// The breaker is open.
    Paused,
    /// Units that cannot run fill `hold`, so no other can come.
    Blocked,
    Stopping,
    Ended,
}

pub(super) struct Lifecycle {
    grace: Duration,
    /// The first call, until it is made.
    first_call: Option<Action>,
    is_suspended: bool,
    connection: Connection,
    troubles: Troubles,
    backoff: Backoff,
    /// The call to make again, and when.
    retry: Option<(Instant, Action)>,
    shutdown: Option<Shutdown>,
}

impl Lifecycle {
    /// It looks for the dead-letter feed first, so that a wrong name fails at once.
    pub fn new(settings: &Settings, has_dead_letters: bool, seed: u64) -> Self {
        Self {
            grace: settings.grace,
            first_call: Some(match has_dead_letters {
                _ if settings.rules.is_suspended => Action::Log(Notice::Suspended),
                true => Action::CheckDeadLetters(LAST_CALL),
                false => Action::StartHandler,
            }),
            is_suspended: settings.rules.is_suspended,
            connection: Connection::default(),
            troubles: Troubles::default(),
            backoff: Backoff::new(seed),
            retry: None,
            shutdown: None,
        }
    }

    /// Only the first call does anything.
    pub fn start(&mut self, out: &mut Effects) {
        self.first_call
            .take()
            .into_iter()
            .for_each(|it| out.ask(it));
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// A dead-letter feed that is merely down does not keep the pipeline from starting.
    pub fn dead_letters_checked(
        &mut self,
        result: Result<(), FeedError>,
        out: &mut Effects,
    ) -> Option<Conclusion> {
        let fatal = result.err().filter(FeedError::is_fatal);
        if fatal.is_none() {
            out.ask(Action::StartHandler);
        }
        fatal.map(Conclusion::failed)
    }

    pub fn handler_started(&mut self, now: Instant, out: &mut Effects) {
        self.troubles.recovered(now, CallKind::Handler, out);
        self.backoff.reset();
        out.ask(Action::Subscribe);
    }

    /// The handler failed to start or to complete. `call` is made again, if that can help.
    pub fn handler_failed(
        &mut self,
        now: Instant,
        (call, error): (Action, HandlerError),
        out: &mut Effects,
    ) -> Option<Conclusion> {
        let HandlerError::Unavailable(error) = error else {
            return Some(Conclusion::failed(error));
        };
        self.troubles.failed(now, CallKind::Handler, error, out);
        self.retry = Some((now + self.backoff.failed(), call));
        None
    }

    pub fn subscribed(&mut self, now: Instant, out: &mut Effects) {
        self.connection.opened(now);
        self.call_worked(now, CallKind::Reading, out);
        out.log(Notice::Subscribed);
    }

    pub fn stand_by(&mut self, now: Instant, out: &mut Effects) {
        self.troubles.recovered(now, CallKind::Reading, out);
        if self.connection.stand_by() {
            out.log(Notice::StandingBy);
        }
        self.retry = Some((now + STANDBY_POLL, Action::Subscribe));
    }

    /// The subscription is gone, or could not be opened.
    pub fn disconnected(
        &mut self,
        now: Instant,
        error: &FeedError,
        out: &mut Effects,
    ) -> Option<Conclusion> {
        let was_on_trial = self.connection.on_trial_until().is_some();
        self.drop_subscription(now, out);
        if self.shutdown.is_none() {
            self.retry = Some((now + self.backoff.failed(), Action::Subscribe));
        }
        // Its trouble had not ended, so `call_failed` does not count it.
        out.count().reconnects += u64::from(was_on_trial);
        self.call_failed(now, CallKind::Reading, error, out)
    }

    pub fn drop_subscription(&mut self, now: Instant, out: &mut Effects) {
        if self.is_subscribed() {
            out.ask(Action::Unsubscribe);
        }
        if self.connection.lost(now) {
            self.backoff.reset();
        }
        use CallKind::{Dedupe, Output, Renewing, Settling, Taking, Writing};
        for kind in [Taking, Renewing, Settling, Writing, Output, Dedupe] {
            self.troubles.forget(kind);
        }
    }

    /// A call failed, and its owner will make it again.
    pub fn call_failed(
        &mut self,
        now: Instant,
        kind: CallKind,
        error: &FeedError,
        out: &mut Effects,
    ) -> Option<Conclusion> {
        if error.is_fatal() {
            return Some(Conclusion::failed(error));
        }
        let is_new = self.troubles.failed(now, kind, error.to_string(), out);
        out.count().reconnects += u64::from(is_new && kind == CallKind::Reading);
        None
    }

    pub fn store_failed(
        &mut self,
        now: Instant,
        (kind, error): (CallKind, &StoreError),
        out: &mut Effects,
    ) -> Option<Conclusion> {
        if error.is_fatal() {
            return Some(Conclusion::failed(error));
        }
        (self.troubles).failed(now, kind, error.to_string(), out);
        None
    }

    pub fn call_worked(&mut self, now: Instant, kind: CallKind, out: &mut Effects) {
        if kind == CallKind::Settling {
            // A settlement is progress, which is more than any read or renewal can show.
            self.connection.settled();
            self.troubles.recovered(now, CallKind::Reading, out);
            self.troubles.recovered(now, CallKind::Renewing, out);
        }
        if kind != CallKind::Reading || self.connection.on_trial_until().is_none() {
            self.troubles.recovered(now, kind, out);
        }
    }

    pub fn end_check_restarted(&mut self) {
        self.troubles.forget(CallKind::EndCheck);
    }

    /// Makes the call that is due, and ends a subscription's trial.
    pub fn poll(&mut self, now: Instant, out: &mut Effects) {
        if let Some((_, call)) = self.retry.take_if(|(due, _)| *due <= now) {
            out.ask(call);
        }
        if self.connection.passed_trial(now) {
            self.troubles.recovered(now, CallKind::Reading, out);
        }
    }

    pub fn begin_stop(&mut self, now: Instant, out: &mut Effects) {
        self.retry = None;
        self.shutdown = Some(Shutdown::begin(now, self.grace, out));
    }

    /// A signal has come. With `end_grace`, running batches are interrupted too.
    pub fn hurry(&mut self, now: Instant, end_grace: bool) {
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.hurry(now);
            if end_grace {
                shutdown.end_grace(now);
            }
        }
    }

    /// Whether units may go back although no reader has said that it stopped.
    pub fn reader_is_gone(&mut self, now: Instant) -> bool {
        let has_none = !self.is_subscribed();
        (self.shutdown.as_mut()).is_some_and(|it| has_none || it.reader_is_overdue(now))
    }

    /// Whether the shutdown's present step is over, given what the scheduler is doing.
    /// At the end of the grace it interrupts the batches instead.
    pub fn step_is_over(
        &mut self,
        now: Instant,
        (is_stopped, running): (bool, usize),
        out: &mut Effects,
    ) -> bool {
        let Some(shutdown) = &mut self.shutdown else {
            return false;
        };
        match shutdown.step() {
            Step::Grace | Step::LastCall if is_stopped => return true,
            Step::Grace if shutdown.is_overdue(now) => shutdown.interrupt(now, running > 0, out),
            _ => {}
        }
        shutdown.is_overdue(now)
    }

    pub fn next_step(&mut self, now: Instant, outcome: Outcome, out: &mut Effects) {
        (self.connection, self.troubles, self.retry) = Default::default();
        self.backoff.reset();
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.advance(now, outcome, out);
        }
    }

    /// `None` until a stop begins.
    pub fn step(&self) -> Option<Step> {
        self.shutdown.as_ref().map(Shutdown::step)
    }

    pub fn link(&self) -> Link {
        self.connection.link()
    }

    pub fn is_subscribed(&self) -> bool {
        matches!(self.link(), Link::Up(_))
    }

    /// Why the pipeline is not ready.
    pub fn trouble(&self) -> Option<&Trouble> {
        self.troubles.oldest(None)
    }

    /// What is known to be failing. A subscription on trial may be well, so it does not count.
    pub fn failing(&self) -> Option<&Trouble> {
        let on_trial = self.connection.on_trial_until();
        self.troubles.oldest(on_trial.map(|_| CallKind::Reading))
    }

    pub fn state(&self, is_paused: bool, is_blocked: bool) -> State {
        match self.link() {
            _ if self.shutdown.is_some() => State::Stopping,
            _ if self.is_suspended => State::Suspended,
            _ if self.trouble().is_some() => State::Reconnecting,
            _ if is_paused => State::Paused,
            _ if is_blocked => State::Blocked,
            Link::Up(_) => State::Active,
            Link::Standby => State::Standby,
            Link::Down => State::Starting,
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let retry = self.retry.as_ref().map(|(due, _)| *due);
        let shutdown = self.shutdown.iter().flat_map(Shutdown::deadlines);
        shutdown.chain([retry, self.connection.on_trial_until()])
    }
}
