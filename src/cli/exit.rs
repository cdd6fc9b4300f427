//! How a command ends: the exit codes, and the failures that lead to them.

use std::fmt::Display;
use std::io;

use crate::config::ConfigError;
use crate::daemon::StartError;
use crate::feed::FeedError;
use crate::pipeline::Outcome;
use crate::store::StoreError;

/// The process's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Success = 0,
    Failed = 1,
    /// Wrong usage or configuration. Nothing was consumed.
    Usage = 2,
    Stalled = 3,
    /// A signal or a timeout came before the verdict.
    Stopped = 4,
}

/// The exit code of a job.
impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Completed => Self::Success,
            Outcome::Stalled => Self::Stalled,
            Outcome::Stopped => Self::Stopped,
            Outcome::Failed => Self::Failed,
        }
    }
}

/// Why a command ended early.
#[derive(Debug)]
pub(super) struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self {
            exit,
            message: message.to_string(),
        }
    }

    /// Wrong usage or configuration: exit code 2.
    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// A fatal error: exit code 1.
    pub fn failed(message: impl Display) -> Self {
        Self::new(Exit::Failed, message)
    }

    /// A failed write to stdout. A reader that has left, as `head` does, ends the command quietly.
    pub fn stdout(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::new(Exit::Success, ""),
            _ => Self::failed(format!("cannot write to stdout: {error}")),
        }
    }

    /// Tells the user, in a log line if the command's stderr `is_log`.
    pub fn report(self, is_log: bool) -> Exit {
        if self.exit != Exit::Success {
            super::log::failure(&self.message, is_log);
        }
        self.exit
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<FeedError> for Failure {
    fn from(error: FeedError) -> Self {
        Self::failed(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::failed(error)
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::NoPipelines | StartError::Config(_) => Self::usage(error),
            StartError::Admin(..) => Self::failed(error),
        }
    }
}
