//! The file in which a pipeline notes what it is running, for the run that follows a death.
//!
//! It must outlast only the process, and not the machine, so it is never synced.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex as Turns, MutexGuard};

use crate::engine::Notes;

const VERSION: u32 = 1;
/// Workers that share a folder each take the first file that no other has locked.
const MOST_WORKERS: u32 = 256;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A death is blamed on every batch that is on trial, so the pipelines of a folder take turns.
static TURNS: Mutex<BTreeMap<PathBuf, Weak<Turns<()>>>> = Mutex::new(BTreeMap::new());

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    notes: Notes,
}

pub(super) struct NotesFile {
    file: File,
    turns: Arc<Turns<()>>,
    /// The run's last notes are written, and a trial that gets its turn late must not replace them.
    is_ended: AtomicBool,
}

impl NotesFile {
    /// Returns it with the last run's notes. Notes that cannot be read count as none.
    pub fn open(state_dir: &Path, pipeline: &str) -> io::Result<(Self, Notes)> {
        let (folder, name) = (
            state_dir.join("notes"),
            utf8_percent_encode(pipeline, ESCAPED),
        );
        fs::create_dir_all(&folder)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        for worker in 1..=MOST_WORKERS {
            let file = options.open(folder.join(format!("{name}.{worker}")))?;
            if file.try_lock().is_err() {
                continue;
            }
            let mut line = Vec::new();
            BufReader::new(&file).read_until(b'\n', &mut line)?;
            let stored = serde_json::from_slice::<Stored>(&line).ok();
            let notes = stored.filter(|it| it.version == VERSION).map(|it| it.notes);
            let (turns, is_ended) = (turns_of(folder), AtomicBool::new(false));
            return Ok((
                Self {
                    file,
                    turns,
                    is_ended,
                },
                notes.unwrap_or_default(),
            ));
        }
        Err(io::Error::other("every file of notes is locked"))
    }

    /// One write replaces the first line, and what follows that is never read. If it fails,
    /// the pipeline only loses a way to find a unit that kills it.
    pub fn write(&self, notes: Notes) {
        let is_last = !notes.is_running;
        if self.is_ended.fetch_or(is_last, Ordering::Relaxed) {
            return;
        }
        let version = VERSION;
        if let Ok(mut line) = serde_json::to_vec(&Stored { version, notes }) {
            line.push(b'\n');
            if self.file.write_all_at(&line, 0).is_ok() && is_last {
                self.file.set_len(line.len() as u64).ok();
            }
        }
    }

    /// Waits until no other pipeline has a batch on trial, and then writes the notes.
    pub async fn begin_trial(&self, notes: Notes) -> MutexGuard<'_, ()> {
        let turn = self.turns.lock().await;
        self.write(notes);
        turn
    }
}

/// A child process that is between its fork and its exec would keep the lock past the file's closing.
impl Drop for NotesFile {
    fn drop(&mut self) {
        self.file.unlock().ok();
    }
}

fn turns_of(folder: PathBuf) -> Arc<Turns<()>> {
    let mut all = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|_, turns| turns.strong_count() > 0);
    all.get(&folder).and_then(Weak::upgrade).unwrap_or_else(|| {
        let turns = Arc::default();
        all.insert(folder, Arc::downgrade(&turns));
        turns
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"notes":{"is_running":true,"is_trial":true,"batches":{"4":[77]},"suspects":{"77":{"deaths":2,"strikes":1,"batch_limit":1,"starts":0}}}}"#;

    fn notes_after(text: &str) -> Notes {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("notes")).unwrap();
        fs::write(folder.path().join("notes/p.1"), text).unwrap();
        NotesFile::open(folder.path(), "p").unwrap().1
    }

    #[test]
    fn version_1_opens_whole_whatever_follows_its_line() {
        let notes = notes_after(&format!("{VERSION_1}\nthe end of a longer line\n"));
        let stored = serde_json::to_string(&Stored { version: 1, notes });
        assert_eq!(stored.unwrap(), VERSION_1);
    }

    #[test]
    fn notes_that_are_torn_or_newer_count_as_none() {
        for text in [&VERSION_1[..60], &VERSION_1.replacen('1', "2", 1)] {
            assert_eq!(notes_after(text), Notes::default());
        }
    }

    #[test]
    fn a_worker_that_is_alive_keeps_its_notes_to_itself() {
        let folder = tempfile::tempdir().unwrap();
        let open = || NotesFile::open(folder.path(), "../p").unwrap();
        let (first, _) = open();
        first.write(notes_after(VERSION_1));
        assert!(!open().1.is_running);
        drop(first);
        assert!(open().1.is_running);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
