//! The `file` handler: appends each batch to a file or to stdout.

pub(super) mod options;

use std::io::ErrorKind;
use std::time::Duration;

use async_trait::async_trait;

use super::sink::{self, Content, Sink};
use super::{FileFormat, FileOptions, Handler, HandlerError, encode};
use crate::unit::object::BodyForm;
use crate::unit::{Answer, Batch};

/// How long the write of an interrupted batch is waited for.
const LAST_WRITE: Duration = Duration::from_secs(2);

pub(crate) struct File {
    format: FileFormat,
    body: BodyForm,
    /// `None` is stdout.
    own: Option<Sink>,
}

impl File {
    pub fn new(options: FileOptions) -> Self {
        Self {
            format: options.format,
            body: options.body,
            own: (options.path.as_os_str() != "-").then(|| Sink::new(Some(options.path))),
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

    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.sink()
            .ready()
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => HandlerError::Fatal(format!("{error}; create its folder")),
                ErrorKind::PermissionDenied
                | ErrorKind::IsADirectory
                | ErrorKind::NotADirectory
                | ErrorKind::ReadOnlyFilesystem => HandlerError::Fatal(error.to_string()),
                _ => HandlerError::Unavailable(error.to_string()),
            })
    }

    async fn interrupted(&self, _batch: &Batch) -> Option<String> {
        // A write that has begun goes on, and exiting now would tear its last line.
        let _ = tokio::time::timeout(LAST_WRITE, self.sink().ready()).await;
        Some("the disk, or the reader of the pipe, is not taking what is written".into())
    }

    async fn stop(&self) {
        if let Some(sink) = &self.own {
            sink.close();
        }
    }
}
