//! What can go wrong with an output file, and what to do about it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

pub(super) type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("is held by another worker")]
    Held,
    #[error("is not a regular file")]
    NotRegular,
    #[error("is not empty")]
    Unknown,
    #[error("is gone, with its {0} bytes of results")]
    Removed(u64),
    #[error("has been shortened from {committed} bytes to {found}")]
    Shortened { committed: u64, found: u64 },
    #[error("has been changed or replaced since feedmill wrote it")]
    Changed,
    #[error("has {} bytes at its end that feedmill cannot show to be its own", found - committed)]
    Appended { committed: u64, found: u64 },
    #[error("was touched by another program during a write")]
    Touched,
    #[error("was removed or replaced while this worker used it")]
    JournalRemoved,
    #[error("feedmill did not write it")]
    JournalForeign,
    #[error("has format {0}, which this feedmill does not know")]
    JournalVersion(i32),
}

/// Where the commits of this file are kept.
pub(super) fn journal_of(file: &Path) -> PathBuf {
    file.with_added_extension("feedmill")
}

impl Fault {
    /// Whether trying again cannot help, and a sentence for the user.
    pub fn explain(&self, file: &Path) -> (bool, String) {
        let journal = journal_of(file);
        let (file, journal) = (file.display(), journal.display());
        let retry = |message| (false, message);
        let fatal = |message| (true, message);
        let cure = |cure: &str| fatal(format!("the output file {file} {self}; {cure}"));
        let afresh = format!("move {file} away and remove {journal} to go on in a new file");
        let full = || {
            retry(format!(
                "the disk that holds the output file {file} is full; free some space"
            ))
        };
        let damaged = || fatal(format!("{journal} cannot be read: {self}; {afresh}"));
        match self {
            Self::Io(error) => match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => full(),
                ErrorKind::NotFound => fatal(format!(
                    "cannot write the output file {file}: {self}; create its folder"
                )),
                ErrorKind::InvalidFilename
                | ErrorKind::InvalidInput
                | ErrorKind::NotADirectory
                | ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem => {
                    fatal(format!("cannot write the output file {file}: {self}"))
                }
                _ => retry(format!("cannot write the output file {file}: {self}")),
            },
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => full(),
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => fatal(format!(
                    "another program has {journal} open; stop it, or name another output file"
                )),
                Some(ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory) => retry(format!(
                    "cannot write {journal}: {self}; is the disk full or failing?"
                )),
                Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => {
                    fatal(format!(
                        "cannot write {journal}: {self}; feedmill must be able to create files in that folder"
                    ))
                }
                _ => damaged(),
            },
            Self::Held => cure("stop that one first, or give each worker a file of its own"),
            Self::NotRegular => cure(r#"name a file, or "-" for stdout"#),
            Self::Unknown => fatal(format!(
                "the output file {file} {self}, and there is no {journal} to show that feedmill wrote it; \
                 move the file away or name another, or put {journal} back"
            )),
            Self::Removed(_) => cure(&format!(
                "put it back, or remove {journal} to go on in a new file without them"
            )),
            Self::Shortened { .. } | Self::Changed => {
                cure(&format!("put it back as it was, or {afresh}"))
            }
            Self::Appended { committed, .. } => cure(&format!(
                "save what you need of them and cut the file back with `truncate -s {committed}`, or {afresh}"
            )),
            Self::Touched => retry(format!("the output file {file} {self}")),
            Self::JournalRemoved => fatal(format!(
                "{journal} {self}; move {file} away to go on in a new file"
            )),
            Self::JournalForeign => damaged(),
            Self::JournalVersion(_) => fatal(format!("{journal} {self}; upgrade, or {afresh}")),
        }
    }
}
