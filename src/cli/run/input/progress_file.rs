//! How far `--input` has got with a feed, kept under `state_dir`. Losing it costs only duplicates.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cli::Failure;
use crate::cli::run::report::replace;

const VERSION: u64 = 1;
const LOCK_POLL: Duration = Duration::from_millis(100);

/// A run that has not Completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct InputProgress {
    version: u64,
    /// Of the input's units.
    pub digest: String,
    pub run: String,
    pub started: Timestamp,
    /// The first units, which a new start may skip. Zero once the run is sealed.
    pub confirmed: u64,
}

impl InputProgress {
    pub fn new(digest: &str, run: String) -> Self {
        Self {
            version: VERSION,
            digest: digest.into(),
            run,
            started: Timestamp::now(),
            confirmed: 0,
        }
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        super::versioned::parse(text, VERSION)
    }
}

/// One feed's progress. Where it cannot be written, as on a read-only disk, it says so once and holds nothing.
pub(super) struct ProgressFile {
    path: PathBuf,
    /// `None` while the file is not in use.
    lock: Option<File>,
}

impl ProgressFile {
    /// Waits until no other process is publishing input to this feed.
    /// A file that is not `needed` gives no warning where it cannot be written.
    pub async fn open(state_dir: &Path, feed: &str, needed: bool) -> Self {
        let folder = state_dir.join("inputs");
        let mut saved = Self {
            path: folder.join(format!("{feed}.json")),
            lock: None,
        };
        match lock(&folder, feed).await {
            Ok(lock) => saved.lock = Some(lock),
            Err(error) if needed => saved.give_up(&error),
            Err(_) => {}
        }
        saved
    }

    pub fn read(&self) -> Result<Option<InputProgress>, Failure> {
        let progress = match fs::read(&self.path) {
            _ if self.lock.is_none() => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.to_string()),
            Ok(text) => InputProgress::parse(&text),
        };
        progress.map(Some).map_err(|cause| {
            let path = self.path.display();
            Failure::failed(format!(
                "cannot read {path}: {cause}; remove it to publish the input from its start"
            ))
        })
    }

    pub fn write(&mut self, progress: &InputProgress) {
        let write = || replace(&self.path, &serde_json::to_vec(progress)?);
        if self.lock.is_some()
            && let Err(error) = write()
        {
            self.give_up(&error);
        }
    }

    pub fn clear(&self) {
        let _ = fs::remove_file(&self.path);
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Takes the lock again, unless another process has it.
    pub fn try_lock(&self) -> bool {
        (self.lock.as_ref()).is_some_and(|lock| lock.try_lock().is_ok())
    }

    /// Lets the next process in.
    pub fn unlock(&self) {
        let _ = self.lock.as_ref().map(File::unlock);
    }

    /// Removes this run's progress.
    pub fn forget(&self, run: &str) -> io::Result<()> {
        match self.read() {
            Ok(Some(progress)) if progress.run == run => fs::remove_file(&self.path),
            _ => Ok(()),
        }
    }

    fn give_up(&mut self, error: &io::Error) {
        self.lock = None;
        let _ = fs::remove_file(&self.path);
        tracing::warn!(
            event = "input_journal_off",
            path = %self.path.display(),
            "cannot note the input's progress ({}), so a new start may publish it again",
            error.kind()
        );
    }
}

async fn lock(folder: &Path, feed: &str) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(format!("{feed}.lock")))?;
    let mut logged = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if logged => tokio::time::sleep(LOCK_POLL).await,
            Err(TryLockError::WouldBlock) => {
                tracing::info!(
                    event = "input_waiting",
                    feed,
                    "another process is publishing input to this feed"
                );
                logged = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#"{"version":1,"digest":"ab","run":"r1","started":"2026-01-05T10:00:00Z","confirmed":4000}"#;

    #[test]
    fn a_progress_file_of_version_1_opens() {
        let progress = InputProgress::parse(SAMPLE.as_bytes()).unwrap();
        assert_eq!(
            (&*progress.digest, &*progress.run, progress.confirmed),
            ("ab", "r1", 4000)
        );
        assert_eq!(serde_json::to_string(&progress).unwrap(), SAMPLE);
    }

    #[test]
    fn a_later_or_cut_off_progress_file_is_refused() {
        assert!(
            InputProgress::parse(br#"{"version":2}"#)
                .unwrap_err()
                .contains("version 2")
        );
        assert_eq!(
            InputProgress::parse(&SAMPLE.as_bytes()[..30]).unwrap_err(),
            "it is damaged"
        );
    }
}
