//! The reads that show a job's feed to be finished: the [`EndCheck`]'s own, and those around it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::action::{Action, Read};
use super::effects::Effects;
use super::end_check::{DepthOf, EndAction, EndCheck, EndOutcome, MarkerRead};
use super::ends::Ends;
use super::event::Reading;
use super::notice::Notice;
use crate::backoff::after;
use crate::feed::{Depth, FeedError, Lag, Marker, Shortfall};

/// How often exact counts and their marker are read, so that a job ends within a second of both.
const POLL: Duration = Duration::from_millis(250);
/// A worker between two receives is idle too, and not worth a read.
const LEAST_IDLE: Duration = Duration::from_millis(10);
/// A wait shorter than this is not logged, and a longer one is logged again every minute.
const WORTH_LOGGING: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(60);

/// What is to be read, and how far it can be trusted.
#[derive(Clone, Copy)]
pub(super) struct Sources {
    pub needs_marker: bool,
    pub lag: Option<Lag>,
    pub locks_keys: bool,
    pub is_ordered: bool,
    pub has_letters: bool,
    pub letters_lag: Option<Lag>,
    /// A marker from before this time does not count.
    pub oldest_marker: Option<Timestamp>,
}

/// What the reads should find out.
#[derive(Clone, Copy)]
pub(super) enum Question {
    /// Is the feed sealed, with nothing in it beyond the units that this worker holds?
    IsDrained { held: u64 },
    /// Is everything settled, but for the units that this worker has `left`?
    /// Only a job that `may_complete` waits for dead letters whose count lags.
    /// One that `has_taken_all` gets no more units, whatever the feed has.
    IsFinished {
        left: u64,
        may_complete: bool,
        has_taken_all: bool,
    },
}

/// What the reads have shown.
pub(super) enum Finding {
    Drained,
    /// Not yet. The reads go on.
    Unfinished,
    Finished {
        letters: Option<Depth>,
        shortfall: Option<Shortfall>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    DrainedMarker,
    DrainedDepth,
    /// An exact check reads no marker, so the same one must stand before and after it.
    MarkerBefore,
    Check,
    /// Dead letters whose count lags are watched during the feed's own window.
    LettersDuring,
    MarkerAfter,
    Audit,
    /// The rest of their window, if the feed's was shorter.
    LettersAfter,
}

/// What one pass has read so far.
#[derive(Default)]
struct Pass {
    marker_before: Option<MarkerRead>,
    /// Since when the feed, and dead letters whose count lags, have read empty.
    empty_since: Option<Instant>,
    late_letters: Option<Depth>,
}

pub(super) struct EndReads {
    sources: Sources,
    check: EndCheck,
    marker: Option<Marker>,
    /// For a job that ends when it has caught up.
    ends: Option<Ends>,
    /// The run whose marker has yet to be seen.
    awaited: Option<String>,
    question: Option<Question>,
    step: Step,
    due: Instant,
    /// The read that is out, and when it was asked for.
    asked: Option<(Read, Instant)>,
    pass: Pass,
    finding: Option<Finding>,
    log_at: Instant,
}

impl EndReads {
    pub fn new(now: Instant, sources: Sources, awaited: Option<String>) -> Self {
        Self {
            sources,
            check: new_check(now, sources.lag),
            marker: None,
            ends: None,
            awaited,
            question: None,
            step: Step::Check,
            due: now,
            asked: None,
            pass: Pass::default(),
            finding: None,
            log_at: now,
        }
    }

    pub fn set_ends(&mut self, offsets: Vec<u64>) {
        self.ends = Some(Ends::new(offsets));
    }

    pub fn ends(&self) -> Option<&Ends> {
        self.ends.as_ref()
    }

    pub fn reach_end(&mut self, partition: u32) {
        self.ends.iter_mut().for_each(|ends| ends.reach(partition));
    }

    /// The last marker that was read and counted.
    pub fn marker(&self) -> Option<&Marker> {
        self.marker.as_ref()
    }

    /// Forgets what has been read, and turns to another question or to none.
    pub fn restart(&mut self, now: Instant, question: Option<Question>, out: &mut Effects) {
        if self.asked.take().is_some() {
            out.ask(Action::CancelRead);
        }
        if self.check.outcome().is_some() {
            self.check = new_check(now, self.sources.lag);
        }
        self.check.restart(now);
        (self.question, self.pass, self.finding) = (question, Pass::default(), None);
        self.log_at = self.log_at.max(now + WORTH_LOGGING);
        (self.step, self.due) = match question {
            Some(Question::IsDrained { .. }) => (Step::DrainedMarker, self.next_look(now)),
            _ => (self.first_step(), now + LEAST_IDLE),
        };
    }

    /// Asks for the read that is due, or gives the finding. Where there is
    /// nothing to read, such as no reader to receive with, it answers itself.
    pub fn poll(&mut self, now: Instant, has_reader: bool, out: &mut Effects) -> Option<Finding> {
        while self.deadline().is_some_and(|due| due <= now) {
            let Some(read) = self.next_read(now) else {
                continue;
            };
            self.asked = Some((read.clone(), now));
            let reading = match read {
                Read::Marker if !self.sources.needs_marker => Reading::Marker(None),
                Read::DeadLetters if !self.sources.has_letters => {
                    Reading::Depth(Depth::new("", false))
                }
                Read::Receive if !has_reader || self.ends.is_some() => {
                    Reading::Receive { took: false }
                }
                read => {
                    out.ask(Action::Read(read));
                    break;
                }
            };
            self.read(now, Ok(reading), out);
        }
        self.finding.take()
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.question.is_some() && self.asked.is_none()).then_some(self.due)
    }

    /// Takes the answer to the read that is out. An error is one that is worth another try.
    pub fn read(&mut self, now: Instant, result: Result<Reading, FeedError>, out: &mut Effects) {
        let Some((read, asked)) = self.asked.take() else {
            return;
        };
        match (read, result) {
            (_, Ok(Reading::Marker(marker))) => {
                let read = self.judge_marker(now, marker, out);
                self.marker_read(now, read);
            }
            (Read::Marker, Err(error)) => self.marker_read(now, MarkerRead::Failed(error)),
            (Read::Depth, Ok(Reading::Depth(depth))) => self.depth_read(now, Ok(depth), out),
            (Read::Depth, Err(error)) => self.depth_read(now, Err(error), out),
            (_, Ok(Reading::Depth(depth))) => self.letters_read(now, asked, Ok(depth)),
            (Read::DeadLetters, Err(error)) => self.letters_read(now, asked, Err(error)),
            (_, Ok(Reading::Receive { took })) => {
                self.check.received(now, took);
                self.due = if took { now + POLL } else { now };
            }
            (_, Ok(Reading::Audit(shortfall))) => self.audited(shortfall),
            (Read::End | Read::Receive | Read::Audit(_), Err(_)) | (_, Ok(Reading::End(_))) => {
                self.start_another_pass(now)
            }
        }
    }

    /// `None` if it has only moved on, or has set a later time.
    fn next_read(&mut self, now: Instant) -> Option<Read> {
        match self.step {
            Step::DrainedMarker | Step::MarkerBefore | Step::MarkerAfter => Some(Read::Marker),
            Step::DrainedDepth => Some(Read::Depth),
            Step::LettersDuring | Step::LettersAfter => Some(Read::DeadLetters),
            Step::Audit => Some(Read::Audit(self.marker.clone())),
            Step::Check => match self.check.next(now) {
                EndAction::ReadMarker => Some(Read::Marker),
                EndAction::ReadDepth(DepthOf::Feed) => Some(Read::Depth),
                EndAction::ReadDepth(DepthOf::DeadLetters) => Some(Read::DeadLetters),
                EndAction::Receive => Some(Read::Receive),
                EndAction::Wait(until) => {
                    self.due = until.unwrap_or(now + POLL);
                    None
                }
                EndAction::Ended(_) => {
                    self.step = self.sources.lag.map_or(Step::MarkerAfter, |_| Step::Audit);
                    None
                }
            },
        }
    }

    fn judge_marker(
        &mut self,
        now: Instant,
        marker: Option<Marker>,
        out: &mut Effects,
    ) -> MarkerRead {
        if !self.sources.needs_marker {
            return MarkerRead::Present(String::new());
        }
        let oldest = self.sources.oldest_marker;
        let is_too_old = marker
            .as_ref()
            .is_some_and(|it| it.sealed.or(it.started) < oldest);
        let run = marker.as_ref().map(|marker| marker.run.clone());
        self.awaited.take_if(|it| Some(&*it) == run.as_ref());
        self.marker = marker.filter(|_| !is_too_old && self.awaited.is_none());
        let why = match (&self.awaited, run) {
            (None, Some(run)) if is_too_old => {
                format!("the end marker of run {run:?} is older than `sealed_within` allows")
            }
            (None, Some(run)) => return MarkerRead::Present(run),
            (None, None) => "the feed has no end marker".to_owned(),
            (Some(run), _) => format!("the feed has no end marker of run {run:?}"),
        };
        self.still_waiting(now, why, out);
        MarkerRead::Absent
    }

    fn marker_read(&mut self, now: Instant, read: MarkerRead) {
        let is_present = matches!(read, MarkerRead::Present(_));
        match self.step {
            Step::Check => self.check.marker_read(now, read),
            Step::DrainedMarker if is_present => self.step = Step::DrainedDepth,
            Step::DrainedMarker => self.due = self.next_look(now),
            Step::MarkerBefore if is_present => {
                (self.pass.marker_before, self.step) = (Some(read), Step::Check);
            }
            Step::MarkerAfter if self.pass.marker_before == Some(read) => self.step = Step::Audit,
            _ => self.start_another_pass(now),
        }
    }

    fn depth_read(&mut self, now: Instant, mut read: Result<Depth, FeedError>, out: &mut Effects) {
        match (self.question, &mut read) {
            (Some(Question::IsDrained { held }), Ok(it))
                if it.visible == 0 || it.total() <= held =>
            {
                return self.found(Finding::Drained);
            }
            (
                Some(Question::IsFinished {
                    left,
                    has_taken_all,
                    ..
                }),
                Ok(depth),
            ) => {
                if let Some(ends) = &self.ends {
                    ends.leave_out(depth, left > 0, has_taken_all);
                }
                // With units left the job cannot Complete, so erring toward empty is safe.
                if left > 0 && self.sources.is_ordered {
                    depth.parked = 0;
                }
                if (left > 0 && self.sources.locks_keys) || depth.total() <= left {
                    (depth.visible, depth.delayed, depth.in_flight, depth.parked) = (0, 0, 0, 0);
                    if self.sources.letters_lag.is_some() && self.pass.late_letters.is_none() {
                        self.step = Step::LettersDuring;
                    }
                } else {
                    self.still_waiting(now, describe(depth), out);
                }
            }
            (Some(Question::IsFinished { .. }), Err(_)) => self.forget_letters(),
            _ => return (self.step, self.due) = (Step::DrainedMarker, self.next_look(now)),
        }
        self.check.depth_read(now, read);
    }

    fn letters_read(&mut self, now: Instant, asked: Instant, read: Result<Depth, FeedError>) {
        let (Some(lag), false) = (self.sources.letters_lag, self.step == Step::Check) else {
            return self.check.depth_read(now, read);
        };
        match read {
            Ok(depth) if depth.is_empty() => drop(self.pass.empty_since.get_or_insert(asked)),
            Ok(depth) => self.pass.late_letters = Some(depth),
            Err(_) => self.pass.empty_since = None,
        }
        let is_over =
            (self.pass.empty_since).is_some_and(|since| after(since, lag.window) <= asked);
        if self.step == Step::LettersDuring {
            self.step = Step::Check;
        } else if is_over || self.pass.late_letters.is_some() {
            self.finished(self.pass.late_letters.clone(), None);
        } else {
            self.due = after(now, lag.interval);
        }
    }

    fn audited(&mut self, shortfall: Option<Shortfall>) {
        let letters = match self.check.outcome() {
            Some(EndOutcome::Stalled(letters)) => Some(letters.clone()),
            _ => None,
        };
        let may_complete = matches!(self.question, Some(Question::IsFinished { may_complete, .. }) if may_complete);
        if letters.is_some() || shortfall.is_some() || !may_complete {
            self.finished(letters, shortfall);
        } else if self.sources.letters_lag.is_none() || self.pass.late_letters.is_some() {
            self.finished(self.pass.late_letters.clone(), None);
        } else {
            self.step = Step::LettersAfter;
        }
    }

    fn finished(&mut self, letters: Option<Depth>, shortfall: Option<Shortfall>) {
        self.found(Finding::Finished { letters, shortfall });
    }

    fn found(&mut self, finding: Finding) {
        (self.finding, self.question) = (Some(finding), None);
    }

    fn start_another_pass(&mut self, now: Instant) {
        (self.step, self.due) = (self.first_step(), self.next_look(now));
        (self.check, self.pass) = (new_check(now, self.sources.lag), Pass::default());
    }

    fn first_step(&self) -> Step {
        self.sources.lag.map_or(Step::MarkerBefore, |_| Step::Check)
    }

    fn next_look(&self, now: Instant) -> Instant {
        after(now, self.sources.lag.map_or(POLL, |lag| lag.interval))
    }

    fn forget_letters(&mut self) {
        (self.pass.empty_since, self.pass.late_letters) = (None, None);
    }

    fn still_waiting(&mut self, now: Instant, why: String, out: &mut Effects) {
        self.forget_letters();
        self.finding = Some(Finding::Unfinished);
        if now >= self.log_at {
            self.log_at = now + REMINDER;
            out.log(Notice::JobWaiting(why));
        }
    }
}

fn new_check(now: Instant, lag: Option<Lag>) -> EndCheck {
    match lag {
        Some(lag) => EndCheck::windowed(lag.window, now).with_interval(lag.interval),
        None => EndCheck::exact(now).with_interval(POLL),
    }
}

/// Such as "3 waiting, 1 held by workers".
pub(super) fn describe(depth: &Depth) -> String {
    let counts = [
        (depth.visible, "waiting"),
        (depth.delayed, "delayed"),
        (depth.in_flight, "held by workers"),
        (depth.parked, "parked"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let parts = counts.map(|(count, state)| format!("{count} {state}"));
    let parts: Vec<_> = parts.chain(depth.note.clone()).collect();
    parts.join(", ")
}
