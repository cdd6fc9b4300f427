//! The blocking side of a sink: opens, appends and syncs.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;

static BEFORE_STDOUT: OnceLock<fn()> = OnceLock::new();

/// Has `hook` called before each piece that goes to stdout, so that a progress bar can make way.
pub(crate) fn before_stdout(hook: fn()) {
    let _ = BEFORE_STDOUT.set(hook);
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
    open: Option<Open>,
}

struct Open {
    file: File,
    opened_as: Metadata,
    /// The bytes of the current piece that have gone out.
    written: u64,
}

impl Target {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, open: None }
    }

    /// After an error the file is closed, which also unlocks it, and the next piece opens it again.
    pub fn write(&mut self, content: Content) -> io::Result<()> {
        let path = self.path.as_deref();
        let current = self
            .open
            .take()
            .filter(|open| path.is_none_or(|path| open.is_at(path)));
        let mut open = current.map_or_else(|| Open::new(path), Ok)?;
        if matches!(&content, Content::Output(bytes) if bytes.is_empty()) {
            self.open = Some(open);
            return Ok(());
        }
        if let (None, Some(hook)) = (path, BEFORE_STDOUT.get()) {
            hook();
        }
        match (content, path) {
            (Content::Lines(lines), Some(path)) if open.opened_as.is_file() => {
                open.append_locked(path, &lines)?;
            }
            (Content::Lines(lines), None) if open.opened_as.is_file() => {
                open.append(Path::new("/dev/stdout"), &lines)?;
            }
            (Content::Lines(bytes) | Content::Output(bytes), _) => open.put(&bytes)?,
            (Content::Spilled(file), _) => open.copy(file)?,
        }
        self.open = Some(open);
        Ok(())
    }
}

impl Open {
    fn new(path: Option<&Path>) -> io::Result<Self> {
        let file = match path {
            Some(path) => create(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        Ok(Self {
            opened_as: file.metadata()?,
            file,
            written: 0,
        })
    }

    /// False once the file has been rotated away or deleted.
    fn is_at(&self, path: &Path) -> bool {
        let identity = |file: &Metadata| (file.dev(), file.ino());
        path.metadata()
            .is_ok_and(|now| identity(&now) == identity(&self.opened_as))
    }

    /// Appends in turn with other workers, and takes back what a full disk cut short.
    fn append_locked(&mut self, path: &Path, lines: &[u8]) -> io::Result<()> {
        // Some network file systems have no locks, and one worker needs none.
        let _ = self.file.lock();
        let before = self.file.metadata()?.len();
        self.written = 0;
        self.append(path, lines).inspect_err(|_| {
            let only_ours = self
                .file
                .metadata()
                .is_ok_and(|now| now.len() == before + self.written);
            if only_ours {
                let _ = self.file.set_len(before);
            }
        })?;
        let _ = self.file.unlock();
        Ok(())
    }

    fn append(&mut self, path: &Path, lines: &[u8]) -> io::Result<()> {
        if last_byte(path).is_some_and(|last| last != b'\n') {
            self.put(b"\n")?;
        }
        self.put(lines)?;
        self.file.sync_data()
    }

    fn copy(&mut self, mut from: File) -> io::Result<()> {
        from.rewind()?;
        let mut chunk = vec![0; 64 << 10];
        loop {
            match from.read(&mut chunk)? {
                0 => return Ok(()),
                read => self.put(&chunk[..read])?,
            }
        }
    }

    /// `write_all`, but it also waits on a descriptor that does not block:
    /// a named pipe of ours, or a stdout shared with a program such as Node.
    fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.written += written as u64;
                    bytes = &bytes[written..];
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn create(path: &Path) -> io::Result<File> {
    // Opening a named pipe with no reader then fails, rather than blocks.
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    let file = File::options()
        .append(true)
        .create(true)
        .custom_flags(flags)
        .open(path)?;
    if file.metadata()?.is_file() {
        // A new file survives a power cut only if its folder is synced too,
        // which not every file system can do.
        let real = path.canonicalize().ok();
        if let Some(folder) = real.as_deref().and_then(Path::parent) {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
    }
    Ok(file)
}

/// Opens the file again, since ours is open for writing only.
fn last_byte(path: &Path) -> Option<u8> {
    let file = File::open(path).ok()?;
    let mut last = [0];
    file.read_exact_at(&mut last, file.metadata().ok()?.len().checked_sub(1)?)
        .ok()?;
    Some(last[0])
}
