//! What can go wrong with a database file, and the likely cure.

use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::ErrorCode;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Damaged(String),
}

/// Where a database is, for an error.
pub struct Location<'a> {
    pub folder: &'a Path,
    pub file: &'a str,
    /// What the user knows it by.
    pub shown: &'a Path,
    pub cure_for_damage: &'a str,
}

impl FileError {
    /// Whether trying again cannot help, and a sentence for the user.
    pub fn explain(&self, location: &Location<'_>) -> (bool, String) {
        let path = location.shown.display();
        let retry = |message| (false, message);
        let fatal = |message| (true, message);
        let full = || {
            retry(format!(
                "the disk that holds {path} is full; free some space"
            ))
        };
        let transient = || retry(format!("cannot read or write {path}: {self}"));
        let unusable = || {
            let cure = "check `state_dir` and its permissions";
            fatal(format!("cannot use {path}: {self}; {cure}"))
        };
        let damaged = || {
            let cure = location.cure_for_damage;
            fatal(format!("{path} is damaged: {self}; {cure}"))
        };
        match self {
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => full(),
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => retry(format!(
                    "another process keeps {path} locked; is it suspended?"
                )),
                Some(ErrorCode::SystemIoFailure) => retry(format!(
                    "cannot read or write {path}: {self}; is the disk full or failing?"
                )),
                Some(ErrorCode::OutOfMemory | ErrorCode::FileLockingProtocolFailed) => transient(),
                // SQLite does not say why, and falls back to reading only if the first try fails.
                Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) if is_writable(location) => {
                    let why = too_many_files();
                    fatal(format!("cannot open {path}, most likely because {why}"))
                }
                Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => {
                    unusable()
                }
                _ => damaged(),
            },
            Self::Io(error) if Errno::from_io_error(error) == Some(Errno::MFILE) => {
                retry(format!("cannot open {path}, because {}", too_many_files()))
            }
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
            Self::Damaged(_) => damaged(),
        }
    }
}

/// Whether the folder and the database's files allow what SQLite needs. It opens nothing.
fn is_writable(location: &Location<'_>) -> bool {
    let Location { folder, file, .. } = location;
    let allows = |path: &Path| access(path, Access::READ_OK | Access::WRITE_OK).is_ok();
    let files = ["", "-wal", "-shm"].map(|suffix| folder.join(format!("{file}{suffix}")));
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
