//! The `file` handler: appends each batch to a file or to stdout.

pub(super) mod options;

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use super::sink::{self, Content, Sink};
use super::{FileFormat, Handler, HandlerError, encode};
use crate::unit::object::BodyForm;
use crate::unit::{Answer, Batch};
use options::{FileOptions, Rotation};

/// How long the write of an interrupted batch is waited for.
const LAST_WRITE: Duration = Duration::from_secs(2);
/// How long a stop waits for compression. A handler's stop is dropped after ten seconds.
const LAST_ARCHIVE: Duration = Duration::from_secs(8);

pub(crate) struct File {
    format: FileFormat,
    body: BodyForm,
    /// `None` is stdout.
    own: Option<Sink>,
    rotation: Option<Rotation>,
    /// It has started for a job, and has not yet finished the live file at that job's end.
    owes_finish: AtomicBool,
}

impl File {
    pub fn new(options: FileOptions) -> Self {
        Self {
            format: options.format,
            body: options.body,
            own: (options.path.as_os_str() != "-")
                .then(|| Sink::new(Some(options.path), options.rotation)),
            rotation: options.rotation,
            owes_finish: AtomicBool::new(false),
        }
    }

    fn sink(&self) -> &Sink {
        self.own.as_ref().unwrap_or_else(|| sink::stdout())
    }
}

#[async_trait]
impl Handler for File {
    async fn handle(&self, batch: &Batch) -> Answer {
        let encoded = match self.format {
            FileFormat::Lines => encode::lines(batch),
            FileFormat::Jsonl => encode::jsonl(batch, self.body),
        };
        let written = match encoded {
            Ok(lines) => self.sink().write(Content::Lines(lines)).await,
            Err(unfit) => return unfit,
        };
        written.map_or_else(
            |error| Answer::Unreachable(error.to_string()),
            |()| Answer::Done,
        )
    }

    async fn start(&self, job: bool) -> Result<(), HandlerError> {
        self.sink()
            .ready()
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => HandlerError::Fatal(format!("{error}; create its folder")),
                ErrorKind::PermissionDenied
                | ErrorKind::IsADirectory
                | ErrorKind::NotADirectory
                | ErrorKind::Unsupported
                | ErrorKind::ReadOnlyFilesystem => HandlerError::Fatal(error.to_string()),
                _ => HandlerError::Unavailable(error.to_string()),
            })?;
        self.owes_finish.store(job, Ordering::Relaxed);
        let has_no_limit = |it: Rotation| it.bytes.is_none() && it.every.is_none();
        if !job && self.rotation.is_some_and(has_no_limit) {
            tracing::warn!(
                event = "file_not_finished",
                "`compress` acts on finished files, and without `rotate` only the end of a job finishes one"
            );
        }
        Ok(())
    }

    async fn interrupted(&self, _batch: &Batch) -> Option<String> {
        // A write that has begun goes on, and exiting now would tear its last line.
        let _ = tokio::time::timeout(LAST_WRITE, self.sink().ready()).await;
        Some("the disk, or the reader of the pipe, is not taking what is written".into())
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        let drained = self.sink().drain(true).await;
        drained.map_err(|error| HandlerError::Unavailable(error.to_string()))?;
        self.owes_finish.store(false, Ordering::Relaxed);
        Ok(())
    }

    async fn stop(&self) {
        let Some(sink) = &self.own else {
            return;
        };
        let drain = sink.drain(self.owes_finish.swap(false, Ordering::Relaxed));
        let failure = match tokio::time::timeout(LAST_ARCHIVE, drain).await {
            Ok(drained) => drained.err().map(|error| error.to_string()),
            Err(_) => Some("a file is still being compressed".into()),
        };
        if let Some(failure) = failure {
            tracing::warn!(
                event = "file_not_finished",
                "{failure}; its lines are kept, and the next start goes on with it"
            );
        }
        sink.close();
    }
}
