//! The code that batches go to: the trait, and the handlers that a config can name.

mod closure;
mod coprocess;
mod encode;
mod exec;
mod file;
pub(crate) mod forward;
#[cfg(test)]
mod fuzz;
mod http;
mod lambda;
mod mapping;
mod options;
mod placeholder;
mod process;
mod reply;
mod shared;
mod sink;
mod text;

use async_trait::async_trait;

pub(crate) use self::http::{Http, check_header_pattern};
pub use closure::{DecodeError, IntoAnswer, batch, batch_json, decode, each, each_json};
pub(crate) use coprocess::Coprocess;
pub(crate) use exec::Exec;
pub(crate) use file::File;
pub(crate) use file::options::{Compression, FileOptions, Rotation};
pub(crate) use forward::Forward;
pub(crate) use lambda::Lambda;
pub use mapping::{IntoResults, flat_map, map};
pub(crate) use options::{
    CoprocessOptions, ExecFormat, ExecOptions, ExitCodes, FileFormat, HttpFormat, HttpOptions,
    ReplyTo, StatusOverrides,
};
pub(crate) use placeholder::{has_placeholders, stray_placeholder};
pub(crate) use process::Program;
pub(crate) use shared::SharedHandler;
pub(crate) use sink::{after_stdout, before_stdout, stdout_closed, write_stdout};

pub use crate::unit::Results;
use crate::unit::{Answer, Batch};

/// Processes batches.
///
/// Implement it for a handler that holds connections or has work to do at the
/// start or the end. Otherwise a closure is shorter: see [`each`], [`batch`] and [`map`].
///
/// ```
/// use feedmill::{Answer, Batch, Handler, Unit, Verdict};
///
/// struct NoBlanks;
///
/// #[feedmill::async_trait]
/// impl Handler for NoBlanks {
///     async fn handle(&self, batch: &Batch) -> Answer {
///         let judge = |unit: &Unit| match unit.body.is_empty() {
///             true => Verdict::reject("it is blank"),
///             false => Verdict::Done,
///         };
///         batch.units.iter().map(judge).collect()
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let batch = Batch::new("notes", 1, vec![Unit::new("hello"), Unit::new("")]);
/// let second = (1, Verdict::reject("it is blank"));
/// assert_eq!(NoBlanks.handle(&batch).await, Answer::Each(vec![second]));
/// # }
/// ```
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Processes one batch. Up to `concurrency` calls run at once. A panic
    /// counts as [`Answer::Failed`].
    ///
    /// The future is dropped at the handler's timeout and at the end of a
    /// stop's grace; [`interrupted`](Self::interrupted) follows.
    async fn handle(&self, batch: &Batch) -> Answer;

    /// Called in place of [`handle`](Self::handle) by a pipeline that has an output.
    /// By default a handler has no results.
    async fn handle_with_results(&self, batch: &Batch, _results: &mut Results) -> Answer {
        self.handle(batch).await
    }

    /// Gets ready, before the first batch and on a standby too. `job` says
    /// whether the pipeline will end with a verdict. Called again, with backoff,
    /// while it answers [`HandlerError::Unavailable`]. The future is dropped on a stop.
    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        Ok(())
    }

    /// Returns once nothing of this batch runs any more, after its `handle`
    /// future was dropped. It may give a likely cause for a timeout.
    /// The future is dropped after ten seconds.
    async fn interrupted(&self, _batch: &Batch) -> Option<String> {
        None
    }

    /// The job is about to be reported Completed. Called again, with backoff,
    /// while it answers [`HandlerError::Unavailable`]; if it never succeeds the
    /// job has Failed. The future is dropped on a stop.
    async fn completed(&self) -> Result<(), HandlerError> {
        Ok(())
    }

    /// The pipeline has ended, and no batch is running. `start` may follow, if
    /// it is restarted. The future is dropped after ten seconds.
    async fn stop(&self) {}
}

/// Why a handler could not start or complete.
///
/// ```
/// use feedmill::handler::HandlerError;
///
/// fn classify(error: std::io::Error) -> HandlerError {
///     match error.kind() {
///         std::io::ErrorKind::PermissionDenied => HandlerError::Fatal(error.to_string()),
///         _ => HandlerError::Unavailable(error.to_string()),
///     }
/// }
/// # assert!(matches!(classify(std::io::Error::other("x")), HandlerError::Unavailable(_)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandlerError {
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    /// It will not work. The pipeline fails.
    #[error("{0}")]
    Fatal(String),
}
