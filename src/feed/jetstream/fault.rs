//! What went wrong, before it is known which feed's error it is.

use std::fmt::Display;
use std::time::Duration;

use serde::Deserialize;

use crate::feed::{FeedError, Remedy};

pub(super) type Result<T> = std::result::Result<T, Fault>;

/// How long a connect, or an answer, may take before that is a fault.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// The JetStream API's error codes that change what is done next.
pub(super) mod code {
    pub const NO_CONSUMER: u32 = 10014;
    pub const NO_ENTRY: u32 = 10037;
    pub const NOT_FOR_ACCOUNT: u32 = 10039;
    pub const NO_SEQUENCE: u32 = 10043;
    pub const TOO_LARGE: u32 = 10054;
    pub const DELETE_FAILED: u32 = 10057;
    pub const STREAM_EXISTS: u32 = 10058;
    pub const NO_STREAM: u32 = 10059;
    pub const NOT_ENABLED: u32 = 10076;
    pub const HEADERS_TOO_LARGE: u32 = 10097;
    pub const PURGE_FAILED: u32 = 10110;
    pub const ACK_PENDING_LIMIT: u32 = 10121;
    pub const CONSUMER_EXISTS: [u32; 3] = [10013, 10105, 10148];
    /// The second is a cluster's, while another write of the key is being stored.
    pub const WRONG_REVISION: [u32; 2] = [10071, 10164];
    /// A consumer or stream whose settings the server refuses, though with status 500.
    pub const BAD_SETTINGS: [u32; 2] = [10012, 10052];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Api(u32),
    /// Nothing listens on the subject.
    Unheard,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub remedy: Remedy,
    pub cause: Cause,
    pub message: String,
}

impl Fault {
    pub fn new(remedy: Remedy, message: impl Display) -> Self {
        Self {
            remedy,
            cause: Cause::Other,
            message: message.to_string(),
        }
    }

    pub fn passing(message: impl Display) -> Self {
        Self::new(Remedy::Retry, message)
    }

    pub fn fatal(message: impl Display) -> Self {
        Self::new(Remedy::GiveUp, message)
    }

    pub fn unheard(subject: &str) -> Self {
        Self {
            cause: Cause::Unheard,
            ..Self::passing(format!(
                "nothing answers on `{subject}`: JetStream is off, starting, or electing a leader"
            ))
        }
    }

    pub fn is(&self, code: u32) -> bool {
        self.cause == Cause::Api(code)
    }

    pub fn is_fatal(&self) -> bool {
        self.remedy == Remedy::GiveUp
    }

    pub fn during(mut self, what: impl Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    pub fn of(self, feed: &str) -> FeedError {
        FeedError::new(self.remedy, feed, self.message)
    }
}

/// The `error` of an answer from the API.
#[derive(Deserialize)]
pub(super) struct Refusal {
    #[serde(default)]
    code: u16,
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let number = refusal.err_code;
        let remedy = match number {
            code::TOO_LARGE | code::HEADERS_TOO_LARGE => Remedy::Skip,
            code::NOT_FOR_ACCOUNT | code::NOT_ENABLED | code::PURGE_FAILED => Remedy::GiveUp,
            _ if code::BAD_SETTINGS.contains(&number) => Remedy::GiveUp,
            _ if refusal.code >= 500 || refusal.code == 429 => Remedy::Retry,
            _ => Remedy::GiveUp,
        };
        let text = refusal.description.escape_debug();
        Self {
            remedy,
            cause: Cause::Api(number),
            message: format!("the server says: {text} (error {number})"),
        }
    }
}

/// Turns the refusals that say "there is none" into `None`.
pub(super) fn optional<T>(result: Result<T>, codes: &[u32]) -> Result<Option<T>> {
    match result {
        Err(fault) if codes.iter().any(|&code| fault.is(code)) => Ok(None),
        other => other.map(Some),
    }
}
