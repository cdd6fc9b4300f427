//! How a pipeline ended.

use std::time::Duration;

use serde::Serialize;

use crate::engine::{Conclusion, Outcome, Totals};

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

impl Report {
    pub(crate) fn new(name: &str, conclusion: Conclusion, totals: Totals, took: Duration) -> Self {
        let outcome = conclusion.outcome();
        let (error, reason) = match conclusion {
            Conclusion::Failed(error) => (Some(error), None),
            Conclusion::Stalled(reason) => (None, Some(reason)),
            Conclusion::Completed | Conclusion::Stopped => (None, None),
        };
        Self {
            name: name.to_owned(),
            outcome,
            handled: totals.handled,
            retried: totals.retried,
            dead_lettered: totals.dead_lettered,
            skipped: totals.skipped,
            seconds: took.as_millis() as f64 / 1000.0,
            error,
            reason,
        }
    }
}
