//! What can go wrong with the store's file, and what the caller should do about it.

use std::io;
use std::path::Path;

use bytesize::ByteSize;

use crate::sqlite::{FileError, Location};
use crate::store::error::StoreError;

pub const FILE: &str = "store.sqlite";

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} is free, and {} is kept so that workers can finish what is stored", ByteSize(*.free), ByteSize(*.reserve))]
    NearlyFull { free: u64, reserve: u64 },
    #[error(transparent)]
    Explained(#[from] StoreError),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::File(error.into())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::File(error.into())
    }
}

impl Failure {
    pub fn explain(self, folder: &Path) -> StoreError {
        let path = folder.join(FILE);
        let location = Location {
            folder,
            file: FILE,
            shown: &path,
            cure_for_damage: "restore it from a backup, or move it away and lose its parked units",
        };
        match self {
            Self::File(error) => match error.explain(&location) {
                (true, message) => StoreError::fatal(message),
                (false, message) => StoreError::retry(message),
            },
            Self::NearlyFull { .. } => StoreError::retry(format!(
                "the disk that holds {} is too full to park more: {self}; free some space",
                path.display()
            )),
            Self::Explained(error) => error,
        }
    }
}
