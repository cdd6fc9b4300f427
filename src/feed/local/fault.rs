//! What can go wrong with a feed's files, and what the caller should do about it.

use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::ErrorCode;

use crate::feed::{FeedError, Remedy};

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Damaged(String),
    /// A whole sentence for the user. Trying again cannot help.
    #[error("{0}")]
    Refused(String),
    #[error("the subscription has ended")]
    Unsubscribed,
}

impl Fault {
    pub fn explain(&self, feed: &str, folder: &Path) -> FeedError {
        let folder = folder.display();
        let full = || {
            (
                Remedy::Retry,
                format!("the disk that holds {folder} is full; free some space"),
            )
        };
        let passing = || {
            (
                Remedy::Retry,
                format!("cannot read or write {folder}: {self}"),
            )
        };
        let unusable = || {
            let cure = "check `state_dir` and its permissions";
            (
                Remedy::GiveUp,
                format!("cannot use {folder}: {self}; {cure}"),
            )
        };
        let damaged = || {
            let cure = "restore the folder, or move it away to start an empty feed";
            (
                Remedy::GiveUp,
                format!("{folder} is damaged: {self}; {cure}"),
            )
        };
        let (remedy, message) = match self {
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => full(),
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => (
                    Remedy::Retry,
                    format!("another process keeps {folder} locked; is it suspended?"),
                ),
                Some(ErrorCode::SystemIoFailure) => (
                    Remedy::Retry,
                    format!("cannot read or write {folder}: {self}; is the disk full or failing?"),
                ),
                Some(ErrorCode::OutOfMemory | ErrorCode::FileLockingProtocolFailed) => passing(),
                Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => {
                    unusable()
                }
                _ => damaged(),
            },
            Self::Io(error) => match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => full(),
                ErrorKind::AlreadyExists
                | ErrorKind::InvalidFilename
                | ErrorKind::InvalidInput
                | ErrorKind::IsADirectory
                | ErrorKind::NotADirectory
                | ErrorKind::NotFound
                | ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem => unusable(),
                _ => passing(),
            },
            Self::Damaged(_) => damaged(),
            Self::Refused(_) => (Remedy::GiveUp, self.to_string()),
            Self::Unsubscribed => (Remedy::Reopen, self.to_string()),
        };
        FeedError::new(remedy, feed, message)
    }
}
