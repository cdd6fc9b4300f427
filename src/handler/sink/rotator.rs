//! Decides when the live file is finished, and moves it away.
//!
//! Both decisions rest on the file's length and time of change alone, so they hold across
//! restarts, and among all workers that write to it.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{Access, access};

use super::archiver::{Archiver, Done};
use super::names::{Names, Pending, Stage, Stamp};
use super::{archive, folder};
use crate::handler::file::options::Rotation;

/// How soon a clock that was set is noticed, and a rename that failed is tried again.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Rotator {
    rotation: Rotation,
    names: Names,
    archiver: Archiver,
    /// Names keep their order even if the clock is set back.
    last_stamp: Stamp,
}

impl Rotator {
    pub fn start(live: &Path, rotation: Rotation) -> io::Result<Self> {
        let names = Names::new(live);
        if live.symlink_metadata().is_ok_and(|it| !it.is_file()) {
            let cause = "`rotate` and `compress` need a regular file, and not a link to one";
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        access(names.folder(), Access::READ_OK | Access::WRITE_OK).map_err(|errno| {
            let error = io::Error::from(errno);
            let cause = format!("cannot list and rename the files in its folder: {error}");
            io::Error::new(error.kind(), cause)
        })?;
        Ok(Self {
            rotation,
            archiver: Archiver::start(names.clone())?,
            names,
            last_stamp: 0,
        })
    }

    /// Whether the file must be finished before `more` bytes are added to it.
    pub fn is_due(&self, file: &Metadata, more: usize, now: SystemTime) -> bool {
        let is_full = |most| file.len() >= most || file.len() + more as u64 > most;
        let is_old = |every: Duration| {
            let period = |time| since_1970(time).as_nanos() / every.as_nanos();
            file.modified().is_ok_and(|at| period(at) != period(now))
        };
        let Rotation { bytes, every, .. } = self.rotation;
        file.len() > 0 && (bytes.is_some_and(is_full) || every.is_some_and(is_old))
    }

    /// How long until the file may be due with nothing written.
    pub fn wait(&self) -> Duration {
        let rest = |every: Duration| {
            let spent = since_1970(SystemTime::now()).as_nanos() % every.as_nanos();
            every.saturating_sub(Duration::from_nanos(spent as u64))
        };
        let rest = self.rotation.every.map(rest);
        rest.map_or(LONGEST_WAIT, |rest| rest.min(LONGEST_WAIT))
    }

    /// Moves the live file away. The caller holds its lock, and has synced it.
    pub fn finish(&mut self, last_written: SystemTime) -> io::Result<()> {
        let names = &self.names;
        let name = |stamp| match self.rotation.compress {
            Some(compression) => names.pending(Pending { stamp, compression }, Stage::Plain),
            None => names.finished(stamp, None),
        };
        let mut stamp = (since_1970(last_written).as_millis() as Stamp).max(self.last_stamp + 1);
        // Lines under the stamp of a whole archive would be taken for its lines, and be removed.
        while let Some(compression) = self.rotation.compress
            && is_pending(names, Pending { stamp, compression })?
        {
            stamp += 1;
        }
        self.last_stamp = folder::rename_to_free(names.live(), stamp, name)?;
        folder::sync(names.folder());
        match self.rotation.compress {
            Some(_) => self.archiver.wake(None),
            None => archive::log_finished(&name(self.last_stamp)),
        }
        Ok(())
    }

    /// Tells `done` once every file that was moved away has its final name.
    pub fn when_archived(&self, done: Done) {
        self.archiver.wake(Some(done));
    }
}

/// Looks in the order in which the stages come, so that it cannot miss a file that moves on.
fn is_pending(names: &Names, pending: Pending) -> io::Result<bool> {
    Ok(names.pending(pending, Stage::Plain).try_exists()?
        || names.pending(pending, Stage::Whole).try_exists()?)
}

/// Finishes what a worker left from a time when this path was rotated.
pub(super) fn finish_leftovers(live: &Path) {
    let names = Names::new(live);
    if names.all_pending().is_ok_and(|all| !all.is_empty()) {
        let _ = Archiver::start(names);
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}
