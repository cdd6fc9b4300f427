//! What can go wrong with a feed's files, and what the caller should do about it.

use std::io::{self, ErrorKind};
use std::path::Path;

use bytesize::ByteSize;
use rusqlite::ErrorCode;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::feed::{FeedError, Remedy};

pub(super) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Damaged(String),
    /// A whole sentence for the user. Trying again cannot help.
    #[error("{0}")]
    Refused(String),
    #[error("{} is free, and {} is kept so that workers can drain the feeds", ByteSize(*.free), ByteSize(*.reserve))]
    NearlyFull { free: u64, reserve: u64 },
    #[error("the subscription has ended")]
    Unsubscribed,
}

impl StoreError {
    pub fn explain(&self, feed: &str, folder: &Path) -> FeedError {
        let (path, folder) = (folder, folder.display());
        let full = || {
            (
                Remedy::Retry,
                format!("the disk that holds {folder} is full; free some space"),
            )
        };
        let transient = || {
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
                Some(ErrorCode::OutOfMemory | ErrorCode::FileLockingProtocolFailed) => transient(),
                // SQLite does not say why, and falls back to reading only if the first try fails.
                Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) if is_writable(path) => (
                    Remedy::GiveUp,
                    format!(
                        "cannot open {folder}, most likely because {}",
                        too_many_files()
                    ),
                ),
                Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => {
                    unusable()
                }
                _ => damaged(),
            },
            Self::Io(error) if Errno::from_io_error(error) == Some(Errno::MFILE) => (
                Remedy::Retry,
                format!("cannot open {folder}, because {}", too_many_files()),
            ),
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
                _ => transient(),
            },
            Self::NearlyFull { .. } => (
                Remedy::Retry,
                format!(
                    "the disk that holds {folder} is too full to publish to: {self}; run a worker, purge the feed, or free some space"
                ),
            ),
            Self::Damaged(_) => damaged(),
            Self::Refused(_) => (Remedy::GiveUp, self.to_string()),
            Self::Unsubscribed => (Remedy::Reopen, self.to_string()),
        };
        FeedError::new(remedy, feed, message)
    }
}

/// Whether the folder and the database's files allow what SQLite needs. It opens nothing.
fn is_writable(folder: &Path) -> bool {
    let allows = |path: &Path| access(path, Access::READ_OK | Access::WRITE_OK).is_ok();
    let files = ["log.sqlite", "log.sqlite-wal", "log.sqlite-shm"].map(|name| folder.join(name));
    allows(folder)
        && files
            .iter()
            .all(|file| !file.exists() || (file.is_file() && allows(file)))
}

fn too_many_files() -> String {
    let limit = getrlimit(Resource::Nofile);
    let kind = if limit.current == limit.maximum {
        "hard"
    } else {
        "soft"
    };
    format!(
        "the process has reached its {kind} limit of {} open files; raise it with `ulimit -n`, \
         or with LimitNOFILE in a systemd unit",
        limit.current.unwrap_or(u64::MAX)
    )
}
