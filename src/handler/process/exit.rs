//! How a child ended, and what that means for its batch.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::unit::Answer;

/// `EX_DATAERR` and `EX_TEMPFAIL` of `sysexits.h`.
const REJECT: i32 = 65;
const UNAVAILABLE: i32 = 75;

#[derive(Clone, Default)]
pub struct Exit {
    status: Option<ExitStatus>,
    /// Its last line on stderr, or nothing.
    last_stderr: String,
}

impl Exit {
    pub fn new(status: Option<ExitStatus>, last_stderr: String) -> Self {
        Self {
            status,
            last_stderr,
        }
    }

    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// What the exit means for a batch that the child has not done.
    pub fn failure(&self, when: &str) -> Answer {
        let reason = self.describe(when);
        match self.status.and_then(|status| status.code()) {
            Some(REJECT) => Answer::Rejected(reason),
            Some(UNAVAILABLE) => Answer::unavailable(reason),
            _ => Answer::Failed(reason),
        }
    }

    /// A sentence with the status, then `when`, then the last line on stderr.
    pub fn describe(&self, when: &str) -> String {
        let how = match self.status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("exited with code {code}"),
            Some((_, Some(signal))) => format!("was killed by signal {signal}"),
            _ => "ended".into(),
        };
        let colon = if self.last_stderr.is_empty() {
            ""
        } else {
            ": "
        };
        format!("the handler {how}{when}{colon}{}", self.last_stderr)
    }

    /// A clause for the reason of a timeout.
    pub fn last_stderr(&self) -> Option<String> {
        let words = &self.last_stderr;
        (!words.is_empty()).then(|| format!("its last line on stderr was: {words}"))
    }
}
