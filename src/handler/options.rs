//! The settings of the handlers that a config can name, as plain data.

use std::path::PathBuf;

use super::Program;
use crate::unit::object::BodyForm;
use crate::{Secret, Tls};

/// The settings of an `exec` handler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ExecOptions {
    pub program: Program,
    pub format: ExecFormat,
    /// For [`ExecFormat::Jsonl`].
    pub body: BodyForm,
}

/// What an `exec` handler's process gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ExecFormat {
    /// One unit's body. Batches must be of one unit.
    #[default]
    Raw,
    /// A batch, one body a line.
    Lines,
    /// A batch, one unit object a line.
    Jsonl,
}

/// The settings of a `coprocess` handler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CoprocessOptions {
    pub program: Program,
    pub body: BodyForm,
}

/// The settings of a `file` handler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FileOptions {
    /// Exactly `-` is stdout.
    pub path: PathBuf,
    pub format: FileFormat,
    /// For [`FileFormat::Jsonl`].
    pub body: BodyForm,
}

/// What a `file` handler writes on each line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FileFormat {
    /// A body.
    #[default]
    Lines,
    /// A unit object.
    Jsonl,
}

/// The settings of an `http` handler.
#[derive(Clone, Debug)]
pub(crate) struct HttpOptions {
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    pub format: HttpFormat,
    /// For [`HttpFormat::Batch`].
    pub body: BodyForm,
    pub status: StatusOverrides,
    pub tls: Option<Tls>,
}

/// What an `http` handler posts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum HttpFormat {
    /// One unit's body. Batches must be of one unit.
    #[default]
    Raw,
    /// The batch object.
    Batch,
    /// AWS Lambda's SQS event.
    Lambda,
}

/// HTTP statuses that mean something other than their default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StatusOverrides {
    pub done: Vec<u16>,
    pub reject: Vec<u16>,
    /// A plain failure.
    pub retry: Vec<u16>,
    pub unavailable: Vec<u16>,
}
