//! What a pipeline asks of the place where its results go.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::feed::{Failures, FeedError};
use crate::handler::HandlerError;
use crate::store::{Scope, Sweep};
use crate::unit::{Origin, Unit};

/// The results of one unit, or those that a batch's units share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parcel {
    /// One for each of the units, if the output is [`exactly_once`](OutputTerms::exactly_once). Else empty.
    pub origins: Vec<Origin>,
    /// The unit's body before any step, if the output is [`with_input`](OutputTerms::with_input).
    pub input: Option<Bytes>,
    /// Never empty. Unless the output is exactly once, they have their keys and ids.
    pub results: Vec<Unit>,
}

/// What a write has not stored. The default says that all is stored, now or earlier.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unstored {
    /// By index among all the results of the write, counted through its parcels. Those whose remedy is
    /// `Skip` get their units dead-lettered, and the others are written again.
    pub failed: Failures,
    /// The units that must run again, since they share a parcel with some whose results were stored
    /// earlier. Nothing of that parcel is written. By index among all the origins of the write.
    pub run_again: Vec<usize>,
}

/// How outputs differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OutputTerms {
    /// It knows units by their origins, and stores no unit's results twice.
    pub exactly_once: bool,
    pub in_input_order: bool,
    pub with_input: bool,
}

/// The run that writes.
#[derive(Clone, Debug)]
pub(crate) struct Writing {
    pub pipeline: Arc<str>,
    /// Whose origins these are. A redrive has the scope of the dead letters.
    pub scope: Scope,
    pub is_job: bool,
    /// What `--run` named, for a marker.
    pub run: Option<String>,
}

/// One run's way to its output. The pipeline makes one write at a time, but a new one may begin
/// while the work of a dropped one still goes on.
#[async_trait]
pub(crate) trait Writer: Send + Sync {
    /// Called just before the handler's `start`, and again in the same cases. A drop changes nothing.
    async fn start(&self) -> Result<(), HandlerError>;

    /// Stores the results in order, and returns once they would outlast a crash. An error stands
    /// for every result. After an error or a drop, any of them may have been stored.
    async fn write(&self, parcels: Vec<Arc<Parcel>>) -> Result<Unstored, FeedError>;

    /// These origins can never come again. Called now and then, and only if it is exactly once.
    async fn sweep(&self, _which: Sweep) {}

    /// Called just after the handler's `completed`, and again in the same cases.
    async fn completed(&self) -> Result<(), HandlerError>;

    /// The run has ended. The future is dropped after ten seconds.
    async fn stop(&self);
}
