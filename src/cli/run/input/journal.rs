//! What `--input` has published to a feed since the last `--restart`, kept under `state_dir`.
//!
//! No success is recorded. A unit has succeeded if it was published and is no longer waiting, parked
//! or dead. So a unit is marked as owed before anything else takes it out of a feed.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::records::{DRAFT, EXTENSION, Part, PartWriter, Record};
use crate::cli::Failure;
use crate::cli::run::report::replace;
use crate::config::Config;

const VERSION: u64 = 1;
const INDEX: &str = "index.json";
const ABANDONED: Duration = Duration::from_hours(24);

/// Runs that never resume would fill the disk. Forgetting a success only makes a unit run again.
const MOST_COMPLETED_PARTS: usize = 100;
const MOST_COMPLETED_UNITS: u64 = 2_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Index {
    version: u64,
    /// The config file whose input this is.
    pub config: String,
    pub run: String,
    /// A restart has begun, and has yet to clear away what came before it.
    pub is_restarting: bool,
    pub restarted: Option<Timestamp>,
    /// When the oldest run began that has not Completed.
    pub open_since: Option<Timestamp>,
    /// For each dead-letter log, the first offset that counts.
    pub letters_from: BTreeMap<String, u64>,
    /// The offset after the last unit published, or the sum of those of the partitions.
    pub end: Option<u64>,
    pub id_from: Option<String>,
    /// Why it cannot be known which units have succeeded.
    pub doubt: Option<String>,
    pub parts: Vec<Part>,
}

impl Index {
    pub fn new(config: &Config) -> Self {
        Self {
            version: VERSION,
            config: absolute(config).to_string_lossy().into_owned(),
            ..Self::default()
        }
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        super::versioned::parse(text, VERSION)
    }

    /// Whether another config has published this. One that is gone may have been renamed to ours.
    pub fn is_foreign_to(&self, config: &Config) -> bool {
        let (theirs, ours) = (Path::new(&self.config), absolute(config));
        theirs != ours
            && theirs.is_file()
            && (theirs.canonicalize().ok()).is_some_and(|it| Some(it) != ours.canonicalize().ok())
    }

    /// Adds an input that is published whole, in place of the parts that it makes needless.
    pub fn add_whole(&mut self, part: Part) {
        let (mut parts, mut units) = (0, 0);
        self.parts.reverse();
        self.parts.retain(|old| {
            if old.whole == part.whole && (old.is_completed || !old.is_confirmed) {
                return false;
            }
            if old.is_completed {
                (parts, units) = (parts + 1, units + old.units);
            }
            !old.is_completed || (parts <= MOST_COMPLETED_PARTS && units <= MOST_COMPLETED_UNITS)
        });
        self.parts.reverse();
        self.parts.push(part);
    }
}

fn absolute(config: &Config) -> PathBuf {
    std::path::absolute(&config.path).unwrap_or_else(|_| config.path.clone())
}

/// One feed's journal. Whoever writes it holds the lock of the feed's progress file.
pub(super) struct Journal {
    folder: PathBuf,
}

impl Journal {
    pub fn of(config: &Config, feed: &str) -> Self {
        Self {
            folder: config.state_dir.join(format!("inputs/{feed}.journal")),
        }
    }

    pub fn read(&self) -> Result<Option<Index>, Failure> {
        let path = self.folder.join(INDEX);
        if !path.exists() {
            return Ok(None);
        }
        let text = fs::read(&path).map_err(|error| error.to_string());
        let index = text.and_then(|text| Index::parse(&text));
        index.map(Some).map_err(|cause| unreadable(&path, &cause))
    }

    /// Every record, the oldest first.
    pub fn records(&self, index: &Index) -> Result<Vec<Record>, Failure> {
        let mut records = Vec::new();
        for (number, part) in index.parts.iter().enumerate() {
            part.read(&self.folder, number, &mut records)
                .map_err(|error| unreadable(&self.folder.join(&part.file), &error))?;
        }
        Ok(records)
    }

    pub fn writer(&self) -> io::Result<PartWriter> {
        PartWriter::new(&self.folder)
    }

    pub fn write_part(&self, records: impl Iterator<Item = Record>) -> io::Result<Part> {
        let mut writer = self.writer()?;
        records.for_each(|record| writer.push(&record));
        writer.finish()
    }

    /// A power cut may bring the index before it back.
    pub fn write(&self, index: &Index) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        replace(&self.folder.join(INDEX), &serde_json::to_vec(index)?)
    }

    /// For an index on the strength of which units are taken out of a feed.
    pub fn commit(&self, index: &Index) -> Result<(), Failure> {
        let written = self
            .write(index)
            .and_then(|()| File::open(&self.folder)?.sync_all());
        written.map_err(|error| self.unwritable(&error))
    }

    /// Writes the first index, which records no success and so is not worth a sync. False if there is one.
    pub fn begin(&self, index: &Index) -> io::Result<bool> {
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.folder)?;
        draft.write_all(&serde_json::to_vec(index)?)?;
        Ok(draft.persist_noclobber(self.folder.join(INDEX)).is_ok())
    }

    /// Removes the parts that the index no longer names, and any that a crash has left.
    pub fn tidy(&self, index: &Index) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_unused =
                name.ends_with(EXTENSION) && index.parts.iter().all(|it| it.file != name);
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_unused || (name.ends_with(DRAFT) && age() > Some(ABANDONED)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// For a journal that cannot be kept up.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    pub fn unwritable(&self, error: &io::Error) -> Failure {
        let folder = self.folder.display();
        Failure::failed(format!(
            "cannot write the input's journal in {folder}: {error}"
        ))
    }
}

pub(in crate::cli) fn has_journal(config: &Config, feed: &str) -> bool {
    Journal::of(config, feed).folder.join(INDEX).exists()
}

fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> Failure {
    let path = path.display();
    cannot_resume(format!(
        "cannot read {path}: {cause}; `--restart` does all again"
    ))
}

pub(super) fn cannot_resume(why: impl std::fmt::Display) -> Failure {
    Failure::usage(format!(
        "`--resume` cannot tell which units have succeeded: {why}"
    ))
}
