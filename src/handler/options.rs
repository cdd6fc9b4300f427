//! The settings of the handlers that a config can name, as plain data.

use http::Method;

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
    /// Whether placeholders are filled in. For [`ExecFormat::Raw`].
    pub template: bool,
    pub exit_codes: ExitCodes,
}

/// What the exit codes of an `exec` handler's process mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ExitCodes {
    /// 65 rejects, and 75 is "unavailable".
    #[default]
    Sysexits,
    /// Every code but 0 is a failure.
    Plain,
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
    pub reply: ReplyTo,
}

/// Where a coprocess writes its replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReplyTo {
    #[default]
    Stdout,
    /// The descriptor that `FEEDMILL_REPLY_FD` names.
    Fd,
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
    pub method: Method,
    /// Whether the URL's placeholders are filled in. For [`HttpFormat::Raw`].
    pub template: bool,
    /// Names, each perhaps with a `*` at its end. For [`HttpFormat::Raw`].
    pub pass_headers: Vec<String>,
    /// Whether the body of a success may be a reply object.
    pub reply: bool,
    /// Whether a dead letter gets the start of an error response.
    pub error_text: bool,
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
