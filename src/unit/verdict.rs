//! What a handler says about a unit and about a batch.

use std::fmt::Display;
use std::time::Duration;

/// What a handler says about one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Acknowledge it.
    Done,
    /// Try it again, and dead-letter it when its attempts are used up.
    Retry {
        /// Goes into the log and the dead letter.
        reason: String,
        /// The delay, in place of the pipeline's backoff.
        after: Option<Duration>,
    },
    /// Dead-letter it now.
    Reject {
        /// Goes into the log and the dead letter.
        reason: String,
    },
    /// The handler is unavailable for this unit. As with [`Answer::Unavailable`],
    /// the pipeline or the unit's key pauses, and no attempt is counted.
    Unavailable {
        /// Goes into the log.
        reason: String,
        /// Nothing runs before this much time has passed.
        after: Option<Duration>,
    },
}

impl Verdict {
    /// Try the unit again after the pipeline's backoff.
    pub fn retry(reason: impl Display) -> Self {
        Self::Retry {
            reason: reason.to_string(),
            after: None,
        }
    }

    /// Dead-letter the unit now.
    pub fn reject(reason: impl Display) -> Self {
        Self::Reject {
            reason: reason.to_string(),
        }
    }
}

/// What a handler says about a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Every unit is done.
    Done,
    /// Verdicts by index in the batch. A unit that is not named is done.
    /// An index outside the batch makes this a failure of the whole batch.
    Each(Vec<(usize, Verdict)>),
    /// These units, by index, cannot be given to the handler at all, for the
    /// reasons given. They are dead-lettered. Nothing ran, so the others come
    /// again, with no attempt counted.
    Unfit(Vec<(usize, String)>),
    /// The batch failed. It is halved until the units at fault stand alone,
    /// and those are retried.
    Failed(String),
    /// Some unit can never succeed. The batch is halved until the units at
    /// fault stand alone, and those are dead-lettered.
    Rejected(String),
    /// The handler cannot work now, through no fault of the units. No attempt
    /// is counted; the pipeline pauses and probes.
    Unavailable {
        /// Goes into the log.
        reason: String,
        /// Nothing runs before this much time has passed.
        after: Option<Duration>,
    },
    /// The handler's program broke before it saw any unit. This is `Unavailable`, but
    /// no sign of life: a job whose handler has never shown one gives up within a minute.
    CannotStart(String),
    /// The handler could not be reached at all. This is `Unavailable`, but it
    /// pauses the whole pipeline even where the breaker goes by key.
    Unreachable(String),
}

impl Answer {
    /// The batch failed.
    pub fn failed(reason: impl Display) -> Self {
        Self::Failed(reason.to_string())
    }

    /// The handler cannot work now.
    pub fn unavailable(reason: impl Display) -> Self {
        Self::Unavailable {
            reason: reason.to_string(),
            after: None,
        }
    }
}

/// One verdict for each unit of the batch, in order.
impl FromIterator<Verdict> for Answer {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        let failed: Vec<_> = (0..)
            .zip(verdicts)
            .filter(|(_, v)| *v != Verdict::Done)
            .collect();
        if failed.is_empty() {
            Self::Done
        } else {
            Self::Each(failed)
        }
    }
}
