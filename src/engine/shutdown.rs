//! The steps by which a pipeline ends, whatever the cause, and the deadline of each.

use std::time::{Duration, Instant};

use super::action::Action;
use super::conclusion::Outcome;
use super::effects::Effects;
use crate::backoff::after;

/// How long a handler may take to end what it was doing.
pub(crate) const CLEAN_UP: Duration = Duration::from_secs(10);
/// After the grace, how long a broker has to take the last settlements, and then to close.
pub(super) const LAST_CALL: Duration = Duration::from_secs(3);
/// The part of the last call that a reader has to stop in, since until then it may take
/// again what is given back. It covers a short poll of SQS.
const LAST_READ: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    /// The reader stops, and what has not started goes back, while running batches finish.
    Grace,
    /// The batches that are left are interrupted, and their units go back too.
    LastCall,
    /// The subscription closes, which makes every settlement last.
    Closing,
    /// A job that has drained its feed applies the retention policy once more.
    Trimming,
    /// The handler acts on Completed, as `forward` does by sealing its target.
    Completing,
    StoppingHandler,
    Ended,
}

pub(super) struct Shutdown {
    step: Step,
    deadline: Option<Instant>,
    /// When units go back even though the reader has not stopped.
    reader_due: Option<Instant>,
    /// A signal has come, so the steps that may be skipped are.
    is_hurried: bool,
}

impl Shutdown {
    pub fn begin(now: Instant, grace: Duration, out: &mut Effects) -> Self {
        out.ask(Action::StopReading);
        Self {
            step: Step::Grace,
            deadline: Some(after(now, grace)),
            reader_due: None,
            is_hurried: false,
        }
    }

    pub fn step(&self) -> Step {
        self.step
    }

    pub fn hurry(&mut self, now: Instant) {
        self.is_hurried = true;
        match self.step {
            Step::Trimming => self.deadline = Some(now),
            Step::Completing => drop(self.deadline.get_or_insert(now + LAST_CALL)),
            _ => {}
        }
    }

    pub fn end_grace(&mut self, now: Instant) {
        if self.step == Step::Grace {
            self.deadline = Some(now);
        }
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|due| due <= now)
    }

    /// Whether the reader has just run out of time to stop in.
    pub fn reader_is_overdue(&mut self, now: Instant) -> bool {
        self.reader_due.take_if(|due| *due <= now).is_some()
    }

    pub fn deadlines(&self) -> [Option<Instant>; 2] {
        [self.deadline, self.reader_due]
    }

    pub fn interrupt(&mut self, now: Instant, is_running: bool, out: &mut Effects) {
        let clean_up = if is_running { CLEAN_UP } else { Duration::ZERO };
        self.reader_due = Some(now + LAST_READ);
        (self.step, self.deadline) = (Step::LastCall, Some(now + clean_up + LAST_CALL));
        out.ask(Action::Interrupt);
    }

    /// Goes on from the present step to the next that `outcome` calls for.
    pub fn advance(&mut self, now: Instant, outcome: Outcome, out: &mut Effects) {
        let is_drained = matches!(outcome, Outcome::Completed | Outcome::Stalled);
        let (step, patience, action) = match self.step {
            Step::Grace => (Step::Closing, None, Action::Close(CLEAN_UP)),
            Step::LastCall => (Step::Closing, None, Action::Close(LAST_CALL)),
            Step::Closing if is_drained && !self.is_hurried => (Step::Trimming, None, Action::Trim),
            Step::Closing | Step::Trimming if outcome == Outcome::Completed => {
                let patience = self.is_hurried.then_some(LAST_CALL);
                (Step::Completing, patience, Action::CompleteHandler)
            }
            Step::Closing | Step::Trimming | Step::Completing => {
                (Step::StoppingHandler, Some(CLEAN_UP), Action::StopHandler)
            }
            Step::StoppingHandler | Step::Ended => {
                (self.step, self.deadline) = (Step::Ended, None);
                return;
            }
        };
        (self.step, self.deadline) = (step, patience.map(|it| now + it));
        out.ask(action);
    }
}
