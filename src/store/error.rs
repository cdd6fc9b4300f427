//! Store errors, classed by what the caller should do.

use std::fmt::Display;
use std::sync::Arc;

use crate::feed::FeedError;

/// A failed call on a store, as one sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the store: {message}")]
pub struct StoreError {
    is_fatal: bool,
    message: Arc<str>,
}

impl StoreError {
    /// The call may work later: the store is down, busy or full.
    /// The message gives the cause and the likely cure, and holds no secret and no body.
    pub fn retry(message: impl Display) -> Self {
        Self {
            is_fatal: false,
            message: message.to_string().into(),
        }
    }

    /// Trying again cannot help: a refused login, a newer format.
    pub fn fatal(message: impl Display) -> Self {
        Self {
            is_fatal: true,
            ..Self::retry(message)
        }
    }

    /// Whether trying again cannot help.
    pub fn is_fatal(&self) -> bool {
        self.is_fatal
    }

    /// For a read that covers both a feed and its parked units.
    pub(crate) fn of_feed(self, feed: &str) -> FeedError {
        match self.is_fatal {
            true => FeedError::fatal(feed, self),
            false => FeedError::retry(feed, self),
        }
    }
}
