//! The output file itself, open and locked.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::checksums::Prefix;
use super::error::{Fault, Result};

/// A worker that has just been killed or stopped may need a moment to let go.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const READ_BYTES: u64 = 256 << 10;
/// Well below the most that one system call takes, and a multiple of any sector.
const WRITE_BYTES: u64 = 64 << 20;

/// What the file system says of a file. Any change to the file changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    identity: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// `None` if there is no such file.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        Ok(unless_missing(fs::metadata(path))?.as_ref().map(Self::of))
    }

    fn of(file: &Metadata) -> Self {
        Self {
            identity: (file.dev(), file.ino()),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn length(self) -> u64 {
        self.length
    }

    pub fn is_same_file(self, other: Self) -> bool {
        self.identity == other.identity
    }

    /// The form in which the journal keeps it.
    pub fn text(self) -> String {
        let ((device, inode), (seconds, nanoseconds)) = (self.identity, self.changed);
        format!("{device} {inode} {} {seconds} {nanoseconds}", self.length)
    }
}

pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) struct DataFile(File);

impl DataFile {
    /// Creates it if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        if unless_missing(fs::metadata(path))?.is_some_and(|it| !it.is_file()) {
            return Err(Fault::NotRegular);
        }
        // In append mode, not even a race can overwrite what someone else has added.
        let file = (File::options().read(true).append(true).create(true)).open(path)?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(Fault::Held);
                }
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PATIENCE / 50),
            }
        }
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp::of(&self.0.metadata()?))
    }

    /// Reads on from the end of `prefix`, up to this length.
    pub fn read_on(&self, mut prefix: Prefix, length: u64) -> io::Result<Prefix> {
        let mut buffer = Vec::new();
        while prefix.length < length {
            buffer.resize((length - prefix.length).min(READ_BYTES) as usize, 0);
            self.0.read_exact_at(&mut buffer, prefix.length)?;
            prefix = prefix.extended(&buffer);
        }
        Ok(prefix)
    }

    /// Appends to a file of this `length`, and counts it up as bytes go out.
    pub fn append(&self, mut bytes: &[u8], length: &mut u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let piece = bytes
                .len()
                .min((WRITE_BYTES - *length % WRITE_BYTES) as usize);
            let written = (&self.0).write(&bytes[..piece])?;
            *length += written as u64;
            // Under `ulimit -f`, a second try would kill the process before it could cut these back.
            if written < piece {
                return Err(ErrorKind::StorageFull.into());
            }
            bytes = &bytes[piece..];
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    pub fn cut(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)?;
        self.sync()
    }
}

/// A child that is being started shares the descriptor for a moment, so closing it is not enough.
impl Drop for DataFile {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
