//! Does the reads that the end check asks for, while the worker has nothing to do.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, sleep_until};
use tracing::info;

use super::calls::{now, on_feed};
use super::report::Conclusion;
use super::{DeadLetters, Outcome, Pipeline, Until};
use crate::engine::{Activity, DepthOf, EndAction, EndCheck, EndOutcome, MarkerRead, after};
use crate::feed::{Depth, Durable, Feed, FeedError, Lag, Marker, Shortfall};

/// How often exact counts and their marker are read, so that a job ends within a second of both.
const POLL: Duration = Duration::from_millis(250);
/// A worker between two receives is idle too, and not worth a read.
const SETTLE: Duration = Duration::from_millis(10);
/// A wait shorter than this is not logged, and a longer one is logged again every minute.
const WORTH_TELLING: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(60);

/// What the worker is doing. Any change starts the check over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    pub activity: Activity,
    /// Grows with each unit and each subscription, so that two idle spells differ.
    pub generation: u64,
    /// Units that this run has dead-lettered or discarded.
    pub buried: u64,
}

impl Moment {
    pub const BUSY: Self = Self {
        activity: Activity::Busy,
        generation: 0,
        buried: 0,
    };
}

/// What the checker tells the worker. A finding holds only for its moment.
pub(super) enum Finding {
    /// Receive once, and answer whether nothing came.
    Probe(oneshot::Sender<bool>),
    Read(Result<(), FeedError>),
    /// The feed is sealed, and nothing waits in it.
    Drained(Moment),
    Ended(Moment, Conclusion),
}

pub(super) struct Checker {
    pipeline: Pipeline,
    findings: mpsc::UnboundedSender<Finding>,
    lag: Option<Lag>,
    check: EndCheck,
    marker: Option<Marker>,
    /// The run whose marker has yet to be seen.
    awaited: Option<String>,
    /// Since when the feed, and dead letters whose counts lag, have read empty.
    empty_since: Option<Instant>,
    letters_seen: Option<Depth>,
    tell_at: Instant,
}

impl Checker {
    pub fn new(pipeline: Pipeline, findings: mpsc::UnboundedSender<Finding>) -> Self {
        let lag = lag_of(&pipeline, &*pipeline.feed);
        Self {
            awaited: pipeline.settings.end.run.clone(),
            pipeline,
            findings,
            lag,
            check: new_check(lag),
            marker: None,
            empty_since: None,
            letters_seen: None,
            tell_at: now() + WORTH_TELLING,
        }
    }

    pub async fn run(mut self, mut moments: watch::Receiver<Moment>) {
        loop {
            let moment = *moments.borrow_and_update();
            tokio::select! {
                biased;
                changed = moments.changed() => if changed.is_err() { return },
                () = self.watch(moment) => {}
            }
            if self.check.outcome().is_some() {
                self.check = new_check(self.lag);
            }
            self.check.restart(now());
            self.forget_reads();
            self.tell_at = self.tell_at.max(now() + WORTH_TELLING);
        }
    }

    /// Never returns: it is dropped when the moment passes.
    async fn watch(&mut self, moment: Moment) {
        let finding = match moment.activity {
            Activity::Busy => return std::future::pending().await,
            Activity::Gathering(held) => self
                .until_drained(held)
                .await
                .map(|()| Finding::Drained(moment)),
            Activity::Idle(left) => {
                let conclusion = self.until_ended(left as u64, moment.buried).await;
                conclusion.map(|conclusion| Finding::Ended(moment, conclusion))
            }
            Activity::Jammed(left) => Ok(Finding::Ended(moment, self.left_behind(left as u64))),
        };
        let failed = |error| Finding::Ended(moment, Conclusion::failed(error));
        self.findings.send(finding.unwrap_or_else(failed)).ok();
        std::future::pending().await
    }

    async fn until_drained(&mut self, held: usize) -> Result<(), FeedError> {
        self.after_upstream().await;
        loop {
            sleep(self.lag.map_or(POLL, |lag| lag.interval)).await;
            if let MarkerRead::Present(_) = self.read_marker().await? {
                let depth = tolerate(self.read_depth().await)?;
                if depth.is_some_and(|depth| depth.visible == 0 || depth.total() <= held as u64) {
                    return Ok(());
                }
            }
        }
    }

    async fn until_ended(&mut self, left: u64, buried: u64) -> Result<Conclusion, FeedError> {
        sleep(SETTLE).await;
        let upstream = self.after_upstream().await;
        loop {
            if let Some(conclusion) = self.round(left, buried).await? {
                let is_clean = conclusion.outcome == Outcome::Completed;
                return Ok(upstream.filter(|_| is_clean).unwrap_or(conclusion));
            }
            sleep(self.lag.map_or(POLL, |lag| lag.interval)).await;
            self.check = new_check(self.lag);
            self.forget_reads();
        }
    }

    /// One pass of the end check, and of all that can still deny Completed. `None`: try again.
    async fn round(&mut self, left: u64, buried: u64) -> Result<Option<Conclusion>, FeedError> {
        // An exact check reads no marker, so the same one must stand before and after it.
        let is_exact = self.lag.is_none();
        let before = if is_exact {
            Some(self.read_marker().await?)
        } else {
            None
        };
        if matches!(before, Some(MarkerRead::Absent | MarkerRead::Failed(_))) {
            return Ok(None);
        }
        let outcome = self.drive_check(left).await?;
        if is_exact && before != Some(self.read_marker().await?) {
            return Ok(None);
        }
        let Pipeline { feed, settings, .. } = &self.pipeline;
        let audit = on_feed(
            feed.name(),
            feed.audit(&settings.durable, self.marker.as_ref()),
        )
        .await;
        let Some(shortfall) = tolerate(self.report(audit))? else {
            return Ok(None);
        };
        Ok(Some(match (outcome, shortfall) {
            (EndOutcome::Failed(error), _) => return Err(error),
            (_, Some(Shortfall::Dropped(why))) => Conclusion::failed(why),
            (EndOutcome::Stalled(letters), _) => letters_wait(&letters),
            (_, Some(Shortfall::SetAside(why))) => Conclusion::stalled(why),
            _ if left > 0 => self.left_behind(left),
            _ if buried > 0 => {
                Conclusion::stalled(format!("{} could not be handled", units(buried)))
            }
            _ => self
                .watch_letters()
                .await?
                .as_ref()
                .map_or(Conclusion::COMPLETED, letters_wait),
        }))
    }

    async fn drive_check(&mut self, left: u64) -> Result<EndOutcome, FeedError> {
        loop {
            match self.check.next(now()) {
                EndAction::ReadMarker => {
                    let read = self.read_marker().await?;
                    self.check.marker_read(now(), read);
                }
                EndAction::ReadDepth(DepthOf::Feed) => {
                    let read = self
                        .read_depth()
                        .await
                        .map(|depth| self.without(depth, left));
                    let waiting = read
                        .as_ref()
                        .ok()
                        .map(|depth| (!depth.is_empty()).then(|| describe(depth)));
                    self.check.depth_read(now(), read);
                    match waiting {
                        Some(None) => self.glance_at_letters().await?,
                        Some(Some(why)) => self.still_waiting(&why),
                        None => self.forget_reads(),
                    }
                }
                EndAction::ReadDepth(DepthOf::DeadLetters) => {
                    let read = self.read_letters().await;
                    self.check.depth_read(now(), read);
                }
                EndAction::Receive => {
                    let (answer, is_empty) = oneshot::channel();
                    self.findings.send(Finding::Probe(answer)).ok();
                    let took = is_empty.await != Ok(true);
                    self.check.received(now(), took);
                    if took {
                        sleep(POLL).await;
                    }
                }
                EndAction::Wait(until) => sleep_until(until.unwrap_or(now() + POLL).into()).await,
                EndAction::Ended(outcome) => return Ok(outcome),
            }
        }
    }

    /// Waits for the pipelines that feed this one. Returns the verdict that they force, if any.
    async fn after_upstream(&mut self) -> Option<Conclusion> {
        let mut forced = None;
        for upstream in &mut self.pipeline.upstream {
            let outcome = upstream
                .outcome
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|o| *o);
            if outcome != Some(Outcome::Completed) {
                let why = format!(
                    "pipeline `{}`, which feeds this one, did not Complete",
                    upstream.name
                );
                forced = Some(Conclusion::stalled(why));
            }
        }
        forced
    }

    /// Only a fatal error is an `Err`.
    async fn read_marker(&mut self) -> Result<MarkerRead, FeedError> {
        let Pipeline {
            feed,
            settings,
            upstream,
            ..
        } = &self.pipeline;
        if settings.end.when == Until::Empty || !upstream.is_empty() {
            return Ok(MarkerRead::Present(String::new()));
        }
        self.marker = match self.report(on_feed(feed.name(), feed.marker()).await) {
            Ok(marker) => marker,
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => return Ok(MarkerRead::Failed(error)),
        };
        let run = self.marker.as_ref().map(|marker| marker.run.clone());
        self.awaited
            .take_if(|awaited| Some(&*awaited) == run.as_ref());
        match (&self.awaited, run) {
            (None, Some(run)) => return Ok(MarkerRead::Present(run)),
            (None, None) => self.still_waiting("the feed has no end marker"),
            (Some(run), _) => {
                self.still_waiting(&format!("the feed has no end marker of run {run:?}"))
            }
        }
        Ok(MarkerRead::Absent)
    }

    async fn read_depth(&self) -> Result<Depth, FeedError> {
        let Pipeline { feed, settings, .. } = &self.pipeline;
        self.report(on_feed(feed.name(), feed.depth(&settings.durable)).await)
    }

    /// Takes out the units that this worker holds and will never handle. With
    /// any of those the job cannot Complete, so erring toward empty is safe.
    fn without(&self, mut depth: Depth, left: u64) -> Depth {
        let hides_others = left > 0 && self.pipeline.feed.terms().locks_keys;
        if hides_others || depth.total() <= left {
            (depth.visible, depth.delayed, depth.in_flight) = (0, 0, 0);
        }
        depth
    }

    async fn read_letters(&self) -> Result<Depth, FeedError> {
        let DeadLetters::Feed(dead) = &self.pipeline.dead_letters else {
            return Ok(Depth::new(self.pipeline.feed.name(), false));
        };
        self.report(on_feed(dead.name(), dead.depth(&Durable::new(Durable::REDRIVE))).await)
    }

    fn letters_lag(&self) -> Option<Lag> {
        match &self.pipeline.dead_letters {
            DeadLetters::Feed(dead) => lag_of(&self.pipeline, &**dead),
            _ => None,
        }
    }

    /// One read of the window in which dead letters that lag are watched.
    async fn glance_at_letters(&mut self) -> Result<(), FeedError> {
        if self.letters_lag().is_some() && self.letters_seen.is_none() {
            let asked = now();
            match tolerate(self.read_letters().await)? {
                Some(depth) if depth.is_empty() => drop(self.empty_since.get_or_insert(asked)),
                Some(depth) => self.letters_seen = Some(depth),
                None => self.empty_since = None,
            }
        }
        Ok(())
    }

    /// Finishes that window, if the feed's own was shorter. Returns the letters that it showed.
    async fn watch_letters(&mut self) -> Result<Option<Depth>, FeedError> {
        let Some(lag) = self.letters_lag() else {
            return Ok(None);
        };
        loop {
            let asked = now();
            self.glance_at_letters().await?;
            let is_over = self
                .empty_since
                .is_some_and(|since| after(since, lag.window) <= asked);
            if is_over || self.letters_seen.is_some() {
                return Ok(self.letters_seen.take());
            }
            sleep(lag.interval).await;
        }
    }

    fn left_behind(&self, left: u64) -> Conclusion {
        let feed = self.pipeline.feed.name();
        Conclusion::stalled(format!("{} left unhandled in feed `{feed}`", units(left)))
    }

    fn forget_reads(&mut self) {
        (self.empty_since, self.letters_seen) = (None, None);
    }

    fn still_waiting(&mut self, why: &str) {
        self.forget_reads();
        if now() >= self.tell_at {
            self.tell_at = now() + REMINDER;
            let (pipeline, feed) = (&*self.pipeline.name, self.pipeline.feed.name());
            info!(
                event = "job_waiting",
                pipeline, feed, "not ended yet: {why}"
            );
        }
    }

    /// Tells the worker whether the broker answers.
    fn report<T>(&self, read: Result<T, FeedError>) -> Result<T, FeedError> {
        let result = read.as_ref().map(drop).map_err(FeedError::clone);
        if !result.as_ref().is_err_and(FeedError::is_fatal) {
            self.findings.send(Finding::Read(result)).ok();
        }
        read
    }
}

fn lag_of(pipeline: &Pipeline, feed: &dyn Feed) -> Option<Lag> {
    let end = &pipeline.settings.end;
    feed.terms().lag.map(|lag| Lag {
        window: end.window.unwrap_or(lag.window),
        interval: end.interval.unwrap_or(lag.interval),
    })
}

fn new_check(lag: Option<Lag>) -> EndCheck {
    match lag {
        Some(lag) => EndCheck::windowed(lag.window, now()).with_interval(lag.interval),
        None => EndCheck::exact(now()).with_interval(POLL),
    }
}

/// Turns an error that is worth another try into `None`.
fn tolerate<T>(read: Result<T, FeedError>) -> Result<Option<T>, FeedError> {
    match read {
        Err(error) if error.is_fatal() => Err(error),
        other => Ok(other.ok()),
    }
}

fn letters_wait(letters: &Depth) -> Conclusion {
    Conclusion::stalled(format!(
        "dead letters in feed `{}`: {}",
        letters.name,
        describe(letters)
    ))
}

fn describe(depth: &Depth) -> String {
    let counts = [
        (depth.visible, "waiting"),
        (depth.delayed, "delayed"),
        (depth.in_flight, "held by workers"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = counts
        .map(|(count, state)| format!("{count} {state}"))
        .chain(depth.note.clone())
        .collect();
    parts.join(", ")
}

fn units(count: u64) -> String {
    format!("{count} unit{}", if count == 1 { "" } else { "s" })
}
