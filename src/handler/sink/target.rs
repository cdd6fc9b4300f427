//! The blocking side of a sink: opens, locks, appends and rotates.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use super::archiver::Done;
use super::open::Open;
use super::rotator::{self, Rotator};
use crate::handler::file::options::Rotation;

static BEFORE_STDOUT: OnceLock<fn()> = OnceLock::new();
static AFTER_STDOUT: OnceLock<fn(bool)> = OnceLock::new();

/// Has `hook` called before each piece that goes to stdout, so that a progress bar can make way.
pub(crate) fn before_stdout(hook: fn()) {
    let _ = BEFORE_STDOUT.set(hook);
}

/// Has `hook` called after each such piece, with whether it is known to have ended a line.
pub(crate) fn after_stdout(hook: fn(bool)) {
    let _ = AFTER_STDOUT.set(hook);
}

/// One piece to write.
pub enum Content {
    /// Whole lines. In a regular file they start on a new line, and are synced.
    Lines(Vec<u8>),
    /// A child's output, passed on as it is.
    Output(Vec<u8>),
    /// The same, in a temporary file.
    Spilled(std::fs::File),
}

pub(super) struct Target {
    /// `None` is stdout.
    path: Option<PathBuf>,
    rotation: Option<Rotation>,
    /// Made before the file is first opened.
    rotator: Option<Rotator>,
    /// After an error the file is closed, which also unlocks it, and the next piece opens it again.
    open: Option<Open>,
}

impl Target {
    pub fn new(path: Option<PathBuf>, rotation: Option<Rotation>) -> Self {
        if let (Some(path), None) = (&path, rotation) {
            rotator::finish_leftovers(path);
        }
        Self {
            path,
            rotation,
            rotator: None,
            open: None,
        }
    }

    pub fn write(&mut self, content: Content) -> io::Result<()> {
        let open = self.open()?;
        if matches!(&content, Content::Output(bytes) if bytes.is_empty()) {
            self.open = Some(open);
            // An earlier worker may have left a file that is due. This also tries the lock.
            return self.finish_live(false);
        }
        if self.path.is_some() {
            return self.put(open, content);
        }
        let ends_line = match &content {
            Content::Lines(bytes) | Content::Output(bytes) => bytes.ends_with(b"\n"),
            Content::Spilled(_) => false,
        };
        if let Some(hook) = BEFORE_STDOUT.get() {
            hook();
        }
        let result = self.put(open, content);
        if let Some(hook) = AFTER_STDOUT.get() {
            hook(ends_line && result.is_ok());
        }
        result
    }

    fn put(&mut self, mut open: Open, content: Content) -> io::Result<()> {
        match (content, self.path.clone()) {
            (Content::Lines(lines), Some(path)) if open.is_regular() => {
                return self.append(open, &path, &lines);
            }
            (Content::Lines(lines), None) if open.is_regular() => {
                open.append(Path::new("/dev/stdout"), &lines)?;
            }
            (Content::Lines(bytes) | Content::Output(bytes), _) => open.put(&bytes)?,
            (Content::Spilled(file), _) => open.copy(file)?,
        }
        self.open = Some(open);
        Ok(())
    }

    /// How long until [`Self::finish_if_due`] should be called, if no piece comes.
    pub fn wait(&self) -> Duration {
        self.rotator.as_ref().map_or(Duration::MAX, Rotator::wait)
    }

    /// No batch waits for this, so a failure is only logged. The next batch meets it too.
    pub fn finish_if_due(&mut self) {
        if let (Err(error), Some(path)) = (self.finish_live(false), &self.path) {
            tracing::warn!(
                event = "file_not_finished",
                path = &*path.to_string_lossy(),
                "{error}; its lines are kept, and it is tried again"
            );
        }
    }

    /// Tells `done` once the files that were rotated have their final names, and the live one too if `with_live`.
    pub fn drain(&mut self, with_live: bool, done: Done) {
        match (self.finish_live(with_live), &self.rotator) {
            (Ok(()), Some(rotator)) => rotator.when_archived(done),
            (result, _) => drop(done.send(result)),
        }
    }

    fn open(&mut self) -> io::Result<Open> {
        let path = self.path.as_deref();
        if let (Some(path), Some(rotation), None) = (path, self.rotation, &self.rotator) {
            self.rotator = Some(Rotator::start(path, rotation)?);
        }
        let current = self.open.take();
        let current = current.filter(|open| path.is_none_or(|path| open.is_at(path)));
        current.map_or_else(|| Open::new(path), Ok)
    }

    /// Locks the file that is at the path, which another worker may rotate while we wait for it.
    fn lock(&mut self, mut open: Open, path: &Path) -> io::Result<Open> {
        loop {
            match open.file().lock() {
                Ok(()) if open.is_at(path) => return Ok(open),
                Ok(()) => open = self.open()?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Some network file systems have no locks, and one worker that only appends needs none.
                Err(_) if self.rotation.is_none() => return Ok(open),
                Err(error) => {
                    let cause = format!("`rotate` and `compress` need file locks: {error}");
                    return Err(io::Error::new(ErrorKind::Unsupported, cause));
                }
            }
        }
    }

    fn unlock(&mut self, open: Open) {
        let _ = open.file().unlock();
        self.open = Some(open);
    }

    /// Appends in turn with other workers. A batch goes into one file, so it is written whole or taken back.
    fn append(&mut self, mut open: Open, path: &Path, lines: &[u8]) -> io::Result<()> {
        let now = loop {
            open = self.lock(open, path)?;
            let now = SystemTime::now();
            if !self.is_due(&open, lines.len(), now)? {
                break now;
            }
            self.finish(open, path)?;
            open = self.open()?;
        };
        open.append_whole(path, lines)?;
        if self.rotation.is_some() {
            // The kernel's own time could lie in the next period, and the file would then span two.
            let _ = open.file().set_modified(now);
        }
        let is_full = self.is_due(&open, 0, now);
        self.unlock(open);
        if matches!(is_full, Ok(true)) {
            self.finish_if_due();
        }
        Ok(())
    }

    fn is_due(&self, open: &Open, more: usize, now: SystemTime) -> io::Result<bool> {
        let Some(rotator) = &self.rotator else {
            return Ok(false);
        };
        Ok(rotator.is_due(&open.file().metadata()?, more, now))
    }

    /// Finishes the live file if it is due, or `at_once`. One that is empty is then removed.
    fn finish_live(&mut self, at_once: bool) -> io::Result<()> {
        let path = self.path.clone();
        let Some(path) = path.filter(|path| self.rotation.is_some() && path.exists()) else {
            // Do not keep open what another worker has rotated, or its room would not be freed.
            self.open.take_if(|_| self.rotation.is_some());
            return Ok(());
        };
        let open = self.open()?;
        let open = self.lock(open, &path)?;
        if at_once && open.file().metadata()?.len() == 0 {
            fs::remove_file(&path)
        } else if at_once || self.is_due(&open, 0, SystemTime::now())? {
            self.finish(open, &path)
        } else {
            self.unlock(open);
            Ok(())
        }
    }

    /// Takes a file that is locked.
    fn finish(&mut self, mut open: Open, path: &Path) -> io::Result<()> {
        let mut finish = |rotator: &mut Rotator| {
            let last_written = open.file().metadata()?.modified()?;
            // A worker that was killed may have left a torn line, and lines that are not synced.
            open.append_whole(path, b"")?;
            rotator.finish(last_written)
        };
        let finished = self.rotator.as_mut().map_or(Ok(()), &mut finish);
        finished.map_err(|error| io::Error::new(error.kind(), format!("cannot rotate it: {error}")))
    }
}
