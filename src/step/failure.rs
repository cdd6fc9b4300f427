//! Why a step could not handle a unit.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StepFailure {
    /// It holds nothing of the unit, so it may be logged.
    pub reason: String,
    /// It may quote the unit, so it goes only into the dead letter.
    pub detail: Option<String>,
}

impl StepFailure {
    pub(super) fn new(reason: impl Display) -> Self {
        Self {
            reason: reason.to_string(),
            detail: None,
        }
    }

    pub(super) fn with_detail(reason: impl Display, detail: impl Display) -> Self {
        Self {
            detail: Some(detail.to_string()),
            ..Self::new(reason)
        }
    }

    /// Names the step in the reason.
    pub(super) fn of(self, step: &str) -> Self {
        Self {
            reason: format!("{step}: {}", self.reason),
            ..self
        }
    }
}
