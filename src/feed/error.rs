//! Feed errors, classed by what the caller should do.

use std::fmt::{self, Display};
use std::sync::Arc;

/// What to do about a [`FeedError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Make the same call again later. Receipts stay valid.
    Retry,
    /// The subscription or publisher is gone, and its receipts with it. Open another.
    Reopen,
    /// This one entry can never succeed: a unit that is too large to publish,
    /// or a receipt whose lease has ended. The others are not affected.
    Skip,
    /// Trying again cannot help: a missing queue, a refused login.
    GiveUp,
}

/// A failed call on a feed, as one sentence that names the feed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FeedError {
    remedy: Remedy,
    feed: Arc<str>,
    message: Arc<str>,
}

/// An error of an output file has no feed to name.
impl Display for FeedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.feed {
            "" => f.write_str(&self.message),
            feed => write!(f, "feed `{feed}`: {}", self.message),
        }
    }
}

impl FeedError {
    /// An error of the named feed. The message gives the cause and the likely
    /// cure, and holds no secret and no body.
    pub fn new(remedy: Remedy, feed: &str, message: impl Display) -> Self {
        Self {
            remedy,
            feed: feed.into(),
            message: message.to_string().into(),
        }
    }

    /// An error with [`Remedy::Retry`].
    pub fn retry(feed: &str, message: impl Display) -> Self {
        Self::new(Remedy::Retry, feed, message)
    }

    /// An error with [`Remedy::Reopen`].
    pub fn reopen(feed: &str, message: impl Display) -> Self {
        Self::new(Remedy::Reopen, feed, message)
    }

    /// An error with [`Remedy::Skip`].
    pub fn skip(feed: &str, message: impl Display) -> Self {
        Self::new(Remedy::Skip, feed, message)
    }

    /// An error with [`Remedy::GiveUp`].
    pub fn fatal(feed: &str, message: impl Display) -> Self {
        Self::new(Remedy::GiveUp, feed, message)
    }

    /// What the caller should do.
    pub fn remedy(&self) -> Remedy {
        self.remedy
    }

    /// Whether trying again cannot help.
    pub fn is_fatal(&self) -> bool {
        self.remedy == Remedy::GiveUp
    }
}

/// The entries of a bulk call that failed, by index. All others succeeded.
pub type Failures = Vec<(usize, FeedError)>;
