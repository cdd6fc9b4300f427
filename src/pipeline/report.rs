//! How a pipeline ended.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::engine::{Conclusion, End, Outcome, Totals};
use crate::feed::Marker;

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
    /// Units that a filter dropped, or of which a transform made nothing.
    #[serde(skip_serializing_if = "is_zero")]
    pub filtered: u64,
    /// Units that `dedupe` dropped.
    #[serde(skip_serializing_if = "is_zero")]
    pub duplicate: u64,
    /// Offsets of a stream that the broker passed over, though they may hold units.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: u64,
    /// How long it ran.
    pub seconds: f64,
    /// Why it Failed.
    pub error: Option<String>,
    /// Why it Stalled, or that it Stopped at its limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The run whose end marker it last read.
    pub run: Option<String>,
    /// When that marker was written, if its producer said.
    pub sealed_at: Option<Timestamp>,
    /// Whether its input had been published by an earlier start.
    pub resumed: bool,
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
            Conclusion::AtLimit(limit) => {
                (None, Some(format!("it has reached its limit of {limit}")))
            }
            Conclusion::Completed | Conclusion::Stopped => (None, None),
        };
        Self {
            name: name.to_owned(),
            outcome,
            handled: totals.handled,
            retried: totals.retried,
            dead_lettered: totals.dead_lettered,
            filtered: totals.filtered,
            duplicate: totals.duplicate,
            skipped: totals.skipped,
            seconds: took.as_millis() as f64 / 1000.0,
            error,
            reason,
            run: None,
            sealed_at: None,
            resumed: false,
        }
    }

    pub(super) fn of_run(self, marker: Option<&Marker>, end: &End) -> Self {
        Self {
            run: marker.map(|marker| marker.run.clone()),
            sealed_at: marker.and_then(|marker| marker.sealed),
            resumed: end.resumed == Some(true),
            ..self
        }
    }

    /// The report of a pipeline that has not run.
    pub(crate) fn blank(name: &str) -> Self {
        Self::new(name, Conclusion::Stopped, Totals::default(), Duration::ZERO)
    }

    /// This run's ending, with the counts of an earlier one added.
    pub(crate) fn after(self, earlier: &Self) -> Self {
        Self {
            handled: earlier.handled + self.handled,
            retried: earlier.retried + self.retried,
            dead_lettered: earlier.dead_lettered + self.dead_lettered,
            filtered: earlier.filtered + self.filtered,
            duplicate: earlier.duplicate + self.duplicate,
            skipped: earlier.skipped + self.skipped,
            seconds: earlier.seconds + self.seconds,
            ..self
        }
    }
}
