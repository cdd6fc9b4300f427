//! What can happen to a running pipeline, and what it does about each.

use std::time::{Duration, Instant};

use super::ending::Finding;
use super::intake::{Request, Tally};
use super::report::Conclusion;
use super::run::Worker;
use super::session::Link;
use super::trouble::Source;
use crate::feed::{Delivery, Failures, FeedError, Received, Remedy, Subscription};
use crate::handler::HandlerError;
use crate::unit::{Answer, Batch, letter};

/// How often a standby asks whether it may take over.
const STANDBY_POLL: Duration = Duration::from_secs(1);
/// A subscription that lasted this long was no part of a run of failures.
const STABLE: Duration = Duration::from_secs(5);

/// The result of a call on so many entries.
pub(super) type Bulk = (usize, Result<Failures, FeedError>);

pub(super) enum Event {
    Prepared(Result<(), HandlerError>),
    Subscribed(Result<Option<Subscription>, FeedError>),
    /// With all that the subscription has taken so far.
    Received(Result<Received, FeedError>, Tally),
    ReaderStopped,
    /// With no answer, a stop cut the batch short.
    Answered(Batch, Option<Answer>),
    Settled(Bulk),
    Renewed(Bulk),
    Lettered(Bulk),
    Trimmed(Result<(), FeedError>),
    Found(Finding),
    Crashed(String),
    Stop,
    Abort,
    Tick,
}

impl Worker {
    pub fn on(&mut self, now: Instant, event: Event) {
        match event {
            Event::Prepared(result) => self.prepared(now, result),
            Event::Subscribed(result) => self.subscribed(now, result),
            Event::Received(Ok(received), taken) => self.received(now, received, taken),
            Event::Received(Err(error), _) => self.feed_failed(now, Source::Reading, &error),
            Event::ReaderStopped => self.engine.reader_stopped(),
            Event::Answered(batch, Some(answer)) => {
                self.journal.answered(&batch, &answer);
                self.engine.answered(now, batch, answer);
            }
            Event::Answered(batch, None) => self.engine.abandoned(now, batch),
            Event::Settled(result) => {
                let failures = each_entry(result);
                self.engine.settled(now, &failures);
                match worst(&failures) {
                    Some(error) => self.feed_failed(now, Source::Settling, error),
                    None => {
                        self.troubles.recovered(now, Source::Settling);
                        self.troubles.recovered(now, Source::Reading);
                    }
                }
            }
            Event::Renewed(result) => {
                let failures = each_entry(result);
                self.engine.renewed(&failures);
                match worst(&failures) {
                    Some(error) => self.feed_failed(now, Source::Reading, error),
                    None => self.troubles.recovered(now, Source::Reading),
                }
            }
            Event::Lettered(result) => {
                let failures = each_entry(result);
                self.engine.lettered(now, &failures);
                self.noted(now, Source::DeadLetters, worst(&failures));
            }
            Event::Trimmed(result) => {
                self.trimmed = Some((now, self.engine.totals.received));
                if let Err(error) = result {
                    self.journal.warn("trim_failed", error);
                }
            }
            Event::Found(finding) => self.found(now, finding),
            Event::Crashed(panic) => {
                self.unsubscribe();
                self.conclude(now, Conclusion::failed(panic));
                self.abort(now);
            }
            Event::Stop => self.conclude(now, Conclusion::STOPPED),
            Event::Abort => {
                if self.ending.is_none() {
                    self.conclude(now, Conclusion::STOPPED);
                }
                self.abort(now);
            }
            Event::Tick => {}
        }
    }

    fn prepared(&mut self, now: Instant, result: Result<(), HandlerError>) {
        match result {
            Ok(()) => {
                self.troubles.recovered(now, Source::Handler);
                self.backoff.reset();
                self.subscribe(Duration::ZERO);
            }
            Err(HandlerError::Unavailable(error)) => {
                self.troubles.failed(now, Source::Handler, error);
                let delay = self.backoff.failed();
                self.prepare(delay);
            }
            Err(HandlerError::Fatal(error)) => self.conclude(now, Conclusion::failed(error)),
        }
    }

    fn subscribed(&mut self, now: Instant, result: Result<Option<Subscription>, FeedError>) {
        self.noted(now, Source::Reading, result.as_ref().err());
        match result {
            Ok(Some(subscription)) => {
                self.journal.subscribed();
                self.open(now, subscription);
            }
            Ok(None) => {
                if !matches!(self.link, Link::Standby) {
                    self.journal.standing_by();
                }
                self.link = Link::Standby;
                self.subscribe(STANDBY_POLL);
            }
            Err(error) if error.is_fatal() => {}
            Err(_) => {
                self.link = Link::Down;
                let delay = self.backoff.failed();
                self.subscribe(delay);
            }
        }
    }

    fn received(&mut self, now: Instant, received: Received, taken: Tally) {
        self.troubles.recovered(now, Source::Reading);
        if let Link::Up(session) = &mut self.link {
            session.taken = taken;
        }
        if let Some(offsets) = received.dropped {
            self.engine.totals.dropped += offsets.end().saturating_sub(*offsets.start()) + 1;
            self.dropped = Some(self.journal.dropped(&offsets));
        }
        for offsets in &received.skipped {
            self.engine.totals.skipped += offsets.end().saturating_sub(*offsets.start()) + 1;
            self.journal.skipped(offsets);
        }
        let mut deliveries = received.deliveries;
        if let Some(redrive) = &mut self.pipeline.redrive {
            let is_passed_over = |delivery: &mut Delivery| {
                if redrive.limit == Some(0) || !redrive.selection.matches(&delivery.unit) {
                    return true;
                }
                redrive.limit = redrive.limit.map(|limit| limit - 1);
                delivery.refused = None;
                letter::restore(&mut delivery.unit);
                false
            };
            let others = deliveries.extract_if(.., is_passed_over).collect();
            self.engine.passed_over(now, others);
        }
        self.engine.received(now, deliveries);
    }

    fn found(&mut self, now: Instant, finding: Finding) {
        let current = *self.moment.borrow();
        match finding {
            Finding::Probe(answer) => match &self.link {
                Link::Up(session) => drop(session.requests.send(Request::Probe(answer))),
                Link::Standby => drop(answer.send(true)),
                Link::Down => {}
            },
            Finding::Read(result) => self.noted(now, Source::EndCheck, result.as_ref().err()),
            Finding::Drained(moment) if moment == current => self.engine.feed_drained(),
            Finding::Ended(moment, conclusion) if moment == current => {
                self.conclude(now, conclusion)
            }
            Finding::Drained(_) | Finding::Ended(..) => {}
        }
    }

    /// A call on the subscription failed.
    fn feed_failed(&mut self, now: Instant, source: Source, error: &FeedError) {
        if error.remedy() == Remedy::Retry {
            return self.noted(now, source, Some(error));
        }
        if matches!(&self.link, Link::Up(session) if now >= session.since + STABLE) {
            self.backoff.reset();
        }
        self.unsubscribe();
        self.noted(now, Source::Reading, Some(error));
        if self.ending.is_none() {
            let delay = self.backoff.failed();
            self.subscribe(delay);
        }
    }

    /// Keeps track of whether one kind of call works.
    fn noted(&mut self, now: Instant, source: Source, error: Option<&FeedError>) {
        match error {
            None => self.troubles.recovered(now, source),
            Some(error) if error.is_fatal() => self.conclude(now, Conclusion::failed(error)),
            Some(error) => {
                let is_new = self.troubles.failed(now, source, error.to_string());
                self.engine.totals.reconnects += u64::from(is_new && source == Source::Reading);
            }
        }
    }
}

/// A call that failed as a whole has failed for each of its entries.
fn each_entry((entries, result): Bulk) -> Failures {
    result.unwrap_or_else(|error| (0..entries).map(|index| (index, error.clone())).collect())
}

/// The failure that asks most of the pipeline. One that concerns a single entry asks nothing.
fn worst(failures: &Failures) -> Option<&FeedError> {
    let errors = failures.iter().map(|(_, error)| error);
    errors
        .filter(|error| error.remedy() != Remedy::Skip)
        .max_by_key(|error| (error.is_fatal(), error.remedy() == Remedy::Reopen))
}
