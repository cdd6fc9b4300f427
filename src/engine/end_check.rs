//! Whether a job has ended. The check says what to read and when; its caller reads.

use std::time::{Duration, Instant};

use crate::feed::{Depth, FeedError};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);

/// A read may be a third of the interval late, but never less than this: a
/// busy machine could otherwise never get through a window of short intervals.
const LEAST_SLACK: Duration = Duration::from_secs(5);

/// An exact count has no window to keep up, so only a stale answer is refused.
const EXACT_PATIENCE: Duration = Duration::from_secs(20);

/// Keeps every deadline within what an `Instant` can hold.
const LONGEST_INTERVAL: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// What the caller of an [`EndCheck`] does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndAction {
    /// Read the end marker, then call [`EndCheck::marker_read`].
    ReadMarker,
    /// Read a depth, then call [`EndCheck::depth_read`].
    ReadDepth(DepthOf),
    /// Receive once, then call [`EndCheck::received`].
    Receive,
    /// Ask again at this time, or with `None` once the open read is answered.
    Wait(Option<Instant>),
    /// The job has ended.
    Ended(EndOutcome),
}

/// Whose depth to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DepthOf {
    /// The feed that the job works through.
    Feed,
    /// The feed that takes its dead letters.
    DeadLetters,
}

/// What reading the end marker gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MarkerRead {
    /// The producer has finished the run with this id.
    Present(String),
    /// The producer has not finished.
    Absent,
    /// The read failed.
    Failed(FeedError),
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndOutcome {
    /// The feed is drained, and there is no dead letter.
    Completed,
    /// The feed is drained, but these dead letters wait.
    Stalled(Depth),
    /// A read failed, and trying again cannot help.
    Failed(FeedError),
}

/// Decides when a job has ended, with no clock or I/O of its own.
///
/// A [`windowed`](Self::windowed) check wants the end marker, then empty reads
/// of the feed all through a window, then the same marker. An
/// [`exact`](Self::exact) check wants one empty read. Both then want a receive
/// that takes nothing, and the dead letters decide between Completed and Stalled.
///
/// Anything doubtful starts the check over: a unit in the feed, a failed read,
/// a gap between reads, a slow answer. Answers that it did not ask for are
/// ignored, and once it has ended it stays ended.
///
/// ```
/// use std::time::{Duration, Instant};
/// use feedmill::{Depth, EndAction, EndCheck, EndOutcome, MarkerRead};
///
/// let start = Instant::now();
/// let mut now = start;
/// let mut check = EndCheck::windowed(Duration::from_secs(30), now);
/// let outcome = loop {
///     match check.next(now) {
///         EndAction::ReadMarker => check.marker_read(now, MarkerRead::Present("monday".into())),
///         EndAction::ReadDepth(_) => check.depth_read(now, Ok(Depth::new("orders", true))),
///         EndAction::Receive => check.received(now, false),
///         EndAction::Wait(until) => now = until.expect("every read was answered"),
///         EndAction::Ended(outcome) => break outcome,
///     }
/// };
/// assert_eq!(outcome, EndOutcome::Completed);
/// assert_eq!(now - start, Duration::from_secs(30));
/// ```
#[derive(Clone, Debug)]
pub struct EndCheck {
    /// `None` where counts are exact.
    window: Option<Duration>,
    interval: Duration,
    step: Step,
    /// When `step` may be asked for.
    due: Instant,
    /// Whether `step` has been asked for and not answered.
    asked: bool,
    /// When the marker or the feed was last asked for.
    last_read: Option<Instant>,
    /// The run whose window is open.
    run: Option<String>,
    /// When that window's first read of the feed was asked for.
    opened: Option<Instant>,
    outcome: Option<EndOutcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Marker,
    Feed,
    Receive,
    DeadLetters,
}

impl EndCheck {
    /// A check for counts that may lag by up to `window`. Its first read is due at `now`.
    pub fn windowed(window: Duration, now: Instant) -> Self {
        Self {
            window: Some(window),
            step: Step::Marker,
            ..Self::exact(now)
        }
    }

    /// A check for exact counts, once the producer has finished. It reads no marker.
    pub fn exact(now: Instant) -> Self {
        Self {
            window: None,
            interval: DEFAULT_INTERVAL,
            step: Step::Feed,
            due: now,
            asked: false,
            last_read: None,
            run: None,
            opened: None,
            outcome: None,
        }
    }

    /// Sets the time between reads, which is 15 s by default.
    ///
    /// In a window, a read is late once a third more than this has passed, or
    /// 5 s more if that is longer. An exact check allows 20 s for an answer.
    #[must_use]
    pub fn with_interval(mut self, interval: Duration) -> Self {
        self.interval = interval.min(LONGEST_INTERVAL);
        self
    }

    /// What to do now. Each read is asked for once.
    pub fn next(&mut self, now: Instant) -> EndAction {
        if let Some(outcome) = &self.outcome {
            return EndAction::Ended(outcome.clone());
        }
        if self.asked {
            return EndAction::Wait(None);
        }
        let reading = matches!(self.step, Step::Marker | Step::Feed);
        if reading && self.opened.is_some() && self.is_late(now) {
            self.start_over();
        }
        if now < self.due {
            return EndAction::Wait(Some(self.due));
        }
        self.asked = true;
        if reading {
            self.last_read = Some(now);
        }
        match self.step {
            Step::Marker => EndAction::ReadMarker,
            Step::Feed => EndAction::ReadDepth(DepthOf::Feed),
            Step::Receive => EndAction::Receive,
            Step::DeadLetters => EndAction::ReadDepth(DepthOf::DeadLetters),
        }
    }

    /// Answers [`EndAction::ReadMarker`].
    pub fn marker_read(&mut self, now: Instant, read: MarkerRead) {
        if !self.take_answer(Step::Marker) {
            return;
        }
        match read {
            MarkerRead::Failed(error) if error.is_fatal() => self.end(EndOutcome::Failed(error)),
            MarkerRead::Present(run) if !self.is_late(now) => {
                if self.run.as_ref() == Some(&run) {
                    self.go(Step::Receive, now);
                } else {
                    self.run = Some(run);
                    self.opened = None;
                    self.go(Step::Feed, now);
                }
            }
            _ => self.start_over(),
        }
    }

    /// Answers [`EndAction::ReadDepth`].
    pub fn depth_read(&mut self, now: Instant, read: Result<Depth, FeedError>) {
        if self.take_answer(Step::Feed) {
            match read {
                Err(error) if error.is_fatal() => self.end(EndOutcome::Failed(error)),
                Ok(depth) if depth.is_empty() && !self.is_late(now) => self.feed_was_empty(now),
                _ => self.start_over(),
            }
        } else if self.take_answer(Step::DeadLetters) {
            match read {
                Ok(depth) if depth.is_empty() => self.end(EndOutcome::Completed),
                Ok(depth) => self.end(EndOutcome::Stalled(depth)),
                Err(error) if error.is_fatal() => self.end(EndOutcome::Failed(error)),
                Err(_) => self.go(Step::DeadLetters, now + self.interval),
            }
        }
    }

    /// Answers [`EndAction::Receive`]. Any receive that `took` a unit restarts the check.
    pub fn received(&mut self, now: Instant, took: bool) {
        if took {
            self.restart(now);
        } else if self.take_answer(Step::Receive) {
            self.go(Step::DeadLetters, now);
        }
    }

    /// Starts over. Call it whenever the worker holds a unit, and drop the reads that are still out.
    ///
    /// An exact check is due again at once, and a windowed one an interval after its last read.
    pub fn restart(&mut self, now: Instant) {
        self.start_over();
        if self.window.is_none() {
            self.due = now;
        }
    }

    /// How the job ended, if it has.
    pub fn outcome(&self) -> Option<&EndOutcome> {
        self.outcome.as_ref()
    }

    fn feed_was_empty(&mut self, now: Instant) {
        let (Some(window), Some(asked)) = (self.window, self.last_read) else {
            return self.go(Step::Receive, now);
        };
        // Only the times of asking count: a slow answer may show an early state.
        let opened = *self.opened.get_or_insert(asked);
        if asked.duration_since(opened) >= window {
            self.go(Step::Marker, now);
        } else {
            self.go(Step::Feed, asked + self.interval);
        }
    }

    fn take_answer(&mut self, step: Step) -> bool {
        self.step == step && std::mem::take(&mut self.asked)
    }

    /// Whether too long has passed since the last read was asked for.
    fn is_late(&self, now: Instant) -> bool {
        let patience = match self.window {
            Some(_) => self.interval + (self.interval / 3).max(LEAST_SLACK),
            None => EXACT_PATIENCE,
        };
        self.last_read
            .is_some_and(|asked| now.duration_since(asked) > patience)
    }

    fn start_over(&mut self) {
        let first = if self.window.is_some() {
            Step::Marker
        } else {
            Step::Feed
        };
        self.go(
            first,
            self.last_read
                .map_or(self.due, |asked| asked + self.interval),
        );
        self.asked = false;
        self.run = None;
        self.opened = None;
    }

    fn go(&mut self, step: Step, due: Instant) {
        self.step = step;
        self.due = due;
    }

    fn end(&mut self, outcome: EndOutcome) {
        self.outcome = Some(outcome);
    }
}

#[cfg(test)]
mod script;
#[cfg(test)]
mod tests;
