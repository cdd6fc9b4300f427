//! How a pipeline ended, and why.

use std::fmt::Display;

use serde::Serialize;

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

/// An outcome and its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Conclusion {
    Completed,
    Stalled(String),
    Stopped,
    /// It has taken and finished as many units as it was allowed.
    AtLimit(u64),
    Failed(String),
}

impl Conclusion {
    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Completed => Outcome::Completed,
            Self::Stalled(_) => Outcome::Stalled,
            Self::Stopped | Self::AtLimit(_) => Outcome::Stopped,
            Self::Failed(_) => Outcome::Failed,
        }
    }
}
