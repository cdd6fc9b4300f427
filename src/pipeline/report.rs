//! How a pipeline ended.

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

/// What one run of a pipeline did.
#[derive(Clone, Debug, PartialEq, Serialize)]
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
    /// How long it ran.
    pub seconds: f64,
    /// Why it Failed.
    pub error: Option<String>,
    /// Why it Stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
