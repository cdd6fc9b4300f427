//! What can go wrong with a feed's files, and what the caller should do about it.

use std::io;
use std::path::Path;

use bytesize::ByteSize;

use crate::feed::{FeedError, Remedy};
use crate::sqlite::{FileError, Location};

pub(super) const FILE: &str = "log.sqlite";

pub(super) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error(transparent)]
    File(#[from] FileError),
    /// A whole sentence for the user. Trying again cannot help.
    #[error("{0}")]
    Refused(String),
    #[error("{} is free, and {} is kept so that workers can drain the feeds", ByteSize(*.free), ByteSize(*.reserve))]
    NearlyFull { free: u64, reserve: u64 },
    #[error("the subscription has ended")]
    Unsubscribed,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::File(error.into())
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::File(error.into())
    }
}

impl StoreError {
    pub fn damaged(what: String) -> Self {
        Self::File(FileError::Damaged(what))
    }

    pub fn explain(&self, feed: &str, folder: &Path) -> FeedError {
        let location = Location {
            folder,
            file: FILE,
            shown: folder,
            cure_for_damage: "restore the folder, or move it away to start an empty feed",
        };
        let (remedy, message) = match self {
            Self::File(error) => match error.explain(&location) {
                (true, message) => (Remedy::GiveUp, message),
                (false, message) => (Remedy::Retry, message),
            },
            Self::NearlyFull { .. } => (
                Remedy::Retry,
                format!(
                    "the disk that holds {} is too full to publish to: {self}; run a worker, purge the feed, or free some space",
                    folder.display()
                ),
            ),
            Self::Refused(_) => (Remedy::GiveUp, self.to_string()),
            Self::Unsubscribed => (Remedy::Reopen, self.to_string()),
        };
        FeedError::new(remedy, feed, message)
    }
}
