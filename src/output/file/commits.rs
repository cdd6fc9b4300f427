//! Keeps the file and its journal in step. Every call blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checksums::{Intent, Prefix};
use super::data::{DataFile, Stamp};
use super::error::{Fault, Result};
use super::journal::Journal;
use super::selection::Selection;
use crate::output::contract::{Parcel, Unstored};
use crate::store::{Scope, Sweep};

/// A file up to this size is read through even if its stamp is unchanged, since the
/// clock of some file systems is too coarse to show every change.
const ALWAYS_READ: u64 = 64 << 20;

pub(super) struct Commits {
    path: PathBuf,
    /// Closed first, so that whoever gets the file's lock finds the journal free.
    journal: Journal,
    data: DataFile,
    committed: Prefix,
    /// The file's stamp when it was last known to hold just what is committed.
    stamp: Option<Stamp>,
    /// The journal has no intent, and agrees with `committed`.
    is_settled: bool,
    /// The bytes that an earlier worker left unfinished, until someone asks.
    cut_off: u64,
}

impl Commits {
    /// Takes the file, and finishes or undoes a commit that a crash cut short.
    pub fn open(path: &Path) -> Result<Self> {
        if Stamp::at(path)?.is_none()
            && let Some(journal) = Journal::open(path)?
            && let length @ 1.. = journal.read()?.committed.length
        {
            return Err(Fault::Removed(length));
        }
        Self::with(path, DataFile::open(path)?)
    }

    fn with(path: &Path, data: DataFile) -> Result<Self> {
        let journal = match Journal::open(path)? {
            Some(journal) => journal,
            None if data.stamp()?.length() == 0 => Journal::create(path)?,
            None => return Err(Fault::Unknown),
        };
        let mut commits = Self {
            path: path.to_owned(),
            journal,
            data,
            committed: Prefix::default(),
            stamp: None,
            is_settled: false,
            cut_off: 0,
        };
        commits.verify()?;
        Ok(commits)
    }

    /// Empties a file that holds only what feedmill wrote, and forgets its commits.
    pub fn replace(path: &Path) -> Result<()> {
        if Stamp::at(path)?.is_none() {
            return Journal::remove(path);
        }
        let mut data = DataFile::open(path)?;
        if data.stamp()?.length() > 0 {
            data = Self::with(path, data)?.data;
            data.cut(0)?;
        }
        Journal::remove(path)
    }

    /// Appends the results of the units that have none in the file yet.
    pub fn commit(&mut self, scope: &Scope, parcels: &[Arc<Parcel>]) -> Result<Unstored> {
        if !self.is_untouched()? {
            self.verify()?;
        }
        self.settle()?;
        let origins = parcels.iter().flat_map(|parcel| &parcel.origins);
        let stored = self.journal.find(scope, origins.copied().collect())?;
        let selection = Selection::new(parcels, stored);
        if !selection.lines.is_empty() {
            let intent = Intent::new(self.committed, &selection.lines);
            self.is_settled = false;
            self.journal.begin(&intent, scope, selection.origins)?;
            self.append(&selection.lines, intent.end())?;
            self.settle()?;
        }
        Ok(selection.unstored)
    }

    /// How many bytes of torn writes have been cut off since the last call.
    pub fn take_cut_off(&mut self) -> u64 {
        std::mem::take(&mut self.cut_off)
    }

    pub fn sweep(&self, scope: &Scope, which: Sweep) -> Result<()> {
        self.journal.sweep(scope, which)
    }

    /// Compares the file with the journal, and resolves any intent by what the file holds.
    pub fn verify(&mut self) -> Result<()> {
        self.stamp = None;
        self.journal.check_in_place()?;
        let recorded = self.journal.read()?;
        let mut committed = recorded.committed;
        let at_path = Stamp::at(&self.path)?.ok_or(Fault::Removed(committed.length))?;
        if !at_path.is_same_file(self.data.stamp()?) {
            self.data = DataFile::open(&self.path)?;
        }
        let mut stamp = self.data.stamp()?;
        let found = stamp.length();
        if found < committed.length {
            let committed = committed.length;
            return Err(Fault::Shortened { committed, found });
        }
        let is_trusted = found > ALWAYS_READ && recorded.stamp == stamp.text();
        if !is_trusted && self.data.read_on(Prefix::default(), committed.length)? != committed {
            return Err(Fault::Changed);
        }
        if let Some(intent) = recorded.intent {
            let written = (self.data).read_on(committed, found.min(intent.end().length))?;
            if written == intent.end() {
                self.data.sync()?;
                committed = written;
            } else if intent.was_torn_at(written) {
                stamp = self.cut_back(stamp, committed)?;
                self.cut_off += written.length - committed.length;
            }
        }
        if stamp.length() > committed.length {
            let committed = committed.length;
            return Err(Fault::Appended { committed, found });
        }
        (self.committed, self.stamp, self.is_settled) = (committed, Some(stamp), false);
        self.settle()
    }

    fn is_untouched(&self) -> Result<bool> {
        self.journal.check_in_place()?;
        Ok(self.stamp.is_some() && Stamp::at(&self.path)? == self.stamp)
    }

    fn settle(&mut self) -> Result<()> {
        if !self.is_settled {
            let stamp = self.stamp.ok_or(Fault::Touched)?;
            self.journal.settle(self.committed, stamp)?;
            self.is_settled = true;
        }
        Ok(())
    }

    /// After an error the lines are cut off again, unless someone else has touched the file.
    /// Then `stamp` no longer matches, so the next commit verifies it.
    fn append(&mut self, lines: &[u8], end: Prefix) -> Result<()> {
        if !self.is_untouched()? {
            return Err(Fault::Touched);
        }
        self.stamp = None;
        let mut length = self.committed.length;
        let appended = self.data.append(lines, &mut length);
        let stamp = self.data.stamp()?;
        if stamp.length() != length {
            return Err(Fault::Touched);
        }
        if let Err(error) = appended.and_then(|()| self.data.sync()) {
            self.stamp = Some(self.cut_back(stamp, self.committed)?);
            return Err(error.into());
        }
        (self.committed, self.stamp) = (end, Some(stamp));
        // Lines that went to a file which was removed meanwhile must not count as stored.
        self.is_untouched()?.then_some(()).ok_or(Fault::Touched)
    }

    /// Cuts off bytes that were shown to be ours when the file had this stamp.
    fn cut_back(&self, shown_at: Stamp, to: Prefix) -> Result<Stamp> {
        if self.data.stamp()? != shown_at {
            return Err(Fault::Touched);
        }
        self.data.cut(to.length)?;
        let stamp = self.data.stamp()?;
        (stamp.length() == to.length)
            .then_some(stamp)
            .ok_or(Fault::Touched)
    }
}

#[cfg(test)]
mod tests;
