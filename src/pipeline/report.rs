//! How a pipeline ended.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;

use crate::engine::Totals;

/// A pipeline's verdict. The order is from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// Every unit of the run was handled.
    Completed,
    /// Units remain that will not be handled without help, such as dead letters.
    Stalled,
    /// It was told to stop before it had a verdict. This is how a daemon ends cleanly.
    Stopped,
    /// It met an error that trying again would not cure.
    Failed,
}

/// What one run of a pipeline did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[must_use = "the job may have Failed or Stalled"]
#[non_exhaustive]
pub struct Report {
    /// The pipeline's name.
    pub name: String,
    /// Its verdict.
    pub outcome: Outcome,
    /// Units that the handler finished.
    pub handled: u64,
    /// Tries that failed and were followed by another.
    pub retried: u64,
    /// Units that were dead-lettered or discarded.
    pub dead_lettered: u64,
    /// Offsets of a stream that the broker passed over, though they may hold units.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: u64,
    /// How long it ran.
    pub seconds: f64,
    /// Why it Failed.
    pub error: Option<String>,
    /// Why it Stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// An outcome and its cause.
#[derive(Clone, Debug)]
pub(super) struct Conclusion {
    pub outcome: Outcome,
    pub cause: Option<String>,
}

impl Conclusion {
    pub const COMPLETED: Self = Self {
        outcome: Outcome::Completed,
        cause: None,
    };
    pub const STOPPED: Self = Self {
        outcome: Outcome::Stopped,
        cause: None,
    };

    pub fn stalled(cause: impl Display) -> Self {
        Self {
            outcome: Outcome::Stalled,
            cause: Some(cause.to_string()),
        }
    }

    pub fn failed(cause: impl Display) -> Self {
        Self {
            outcome: Outcome::Failed,
            cause: Some(cause.to_string()),
        }
    }

    /// The report of a run that took the totals from `before` to `after`.
    pub fn report(self, name: &str, before: Totals, after: Totals, took: Duration) -> Report {
        let cause_of = |outcome| self.cause.clone().filter(|_| self.outcome == outcome);
        Report {
            name: name.to_owned(),
            outcome: self.outcome,
            handled: after.handled - before.handled,
            retried: after.retried - before.retried,
            dead_lettered: after.dead_lettered - before.dead_lettered,
            skipped: after.skipped - before.skipped,
            seconds: took.as_millis() as f64 / 1000.0,
            error: cause_of(Outcome::Failed),
            reason: cause_of(Outcome::Stalled),
        }
    }
}
