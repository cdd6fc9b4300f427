//! An open file, pipe or stdout, and the ways to write to it.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;

use super::folder;

pub(super) struct Open {
    file: File,
    opened_as: Metadata,
    /// The bytes of the current piece that have gone out.
    written: u64,
}

impl Open {
    /// `None` is stdout.
    pub fn new(path: Option<&Path>) -> io::Result<Self> {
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

    pub fn is_regular(&self) -> bool {
        self.opened_as.is_file()
    }

    /// False once the file has been rotated away or deleted.
    pub fn is_at(&self, path: &Path) -> bool {
        folder::is_at(&self.opened_as, path)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Appends, and takes back what a full disk cut short. The caller holds the lock.
    pub fn append_whole(&mut self, path: &Path, lines: &[u8]) -> io::Result<()> {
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
        })
    }

    /// Starts on a new line, and syncs.
    pub fn append(&mut self, path: &Path, lines: &[u8]) -> io::Result<()> {
        if last_byte(path).is_some_and(|last| last != b'\n') {
            self.put(b"\n")?;
        }
        self.put(lines)?;
        self.file.sync_data()
    }

    pub fn copy(&mut self, mut from: File) -> io::Result<()> {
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
    pub fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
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
        // A new file survives a power cut only if its folder is synced too.
        let real = path.canonicalize().ok();
        if let Some(parent) = real.as_deref().and_then(Path::parent) {
            folder::sync(parent);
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
