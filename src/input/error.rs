//! Why input is refused. No message quotes its content.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use super::chunk::{At, Place};

/// Input that cannot be read, as a sentence that names the input, the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct InputError {
    message: String,
}

impl InputError {
    pub(super) fn new(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
        }
    }
}

/// The same before the input's name is added. It can travel through readers inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{1}")]
    Content(At, String),
    /// The bytes stopped coming before their end.
    #[error("{0}")]
    NotWhole(String),
    /// The cause lies outside the content, and this says all of it.
    #[error("{0}")]
    Other(String),
}

impl Fault {
    pub fn at(at: At, cause: impl Into<String>) -> Self {
        Self::Content(at, cause.into())
    }

    pub fn line(line: u64, cause: impl Into<String>) -> Self {
        Self::at(At::Line(line), cause)
    }

    /// Our own readers all fail with a fault, so any other error is a decompressor's.
    pub fn reading(at: At, error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            Self::at(
                at,
                format!("the input is compressed, and cannot be unpacked to its end: {error}"),
            )
        })
    }

    pub fn in_input(self, name: &Arc<str>) -> InputError {
        InputError::new(match self {
            Self::Content(at, cause) => format!("{}: {cause}", Place::new(name, at)),
            Self::NotWhole(cause) => format!("{name} is not whole: {cause}"),
            Self::Other(message) => message,
        })
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault)
    }
}
