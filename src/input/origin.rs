//! Where the bytes of one input come from.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::command::Program;
use super::folder::Listing;

#[derive(Clone)]
pub(super) enum Origin {
    /// A regular file. It stays open, so it may be replaced or removed meanwhile.
    Open(Arc<File>),
    /// A regular file that is opened for each pass.
    Closed(PathBuf),
    /// What an earlier pass copied to a temporary file.
    Copy {
        file: Arc<File>,
        start: u64,
        length: u64,
    },
    Pipe(Arc<File>),
    /// It is opened only in its turn, since that waits for its writer.
    NamedPipe(PathBuf),
    Program(Arc<Program>),
    Folder(PathBuf),
}

impl Origin {
    pub fn of_path(path: &Path, keep_open: bool) -> io::Result<Self> {
        if path.metadata()?.file_type().is_fifo() {
            return Ok(Self::NamedPipe(path.into()));
        }
        Ok(match Self::of_file(File::open(path)?)? {
            Self::Open(_) if !keep_open => Self::Closed(path.into()),
            origin => origin,
        })
    }

    pub fn of_file(mut file: File) -> io::Result<Self> {
        if file.metadata()?.is_file() && file.stream_position().is_ok_and(|at| at == 0) {
            return Ok(Self::Open(Arc::new(file)));
        }
        if file.is_terminal() {
            tracing::info!(
                event = "reading_terminal",
                "reading from the terminal; Ctrl-D ends the input"
            );
        }
        Ok(Self::Pipe(Arc::new(file)))
    }

    /// Whether a second pass gets the same bytes, unless someone edits them.
    pub fn is_rereadable(&self) -> bool {
        matches!(self, Self::Open(_) | Self::Closed(_) | Self::Copy { .. })
    }

    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Open(file) => Some(file.metadata().ok()?.len()),
            Self::Closed(path) => Some(path.metadata().ok()?.len()),
            Self::Copy { length, .. } => Some(*length),
            _ => None,
        }
    }

    pub fn open(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Open(file) => Box::new(ReadAt(file, 0)),
            Self::Closed(path) | Self::NamedPipe(path) => Box::new(File::open(path)?),
            Self::Copy {
                file,
                start,
                length,
            } => Box::new(ReadAt(file, *start).take(*length)),
            Self::Pipe(file) => Box::new(&**file),
            Self::Program(program) => Box::new(&**program),
            Self::Folder(path) => Box::new(Listing::new(path)),
        })
    }
}

/// Has an offset of its own, so that passes over one file do not disturb each other.
struct ReadAt<'a>(&'a File, u64);

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read_at(buffer, self.1)?;
        self.1 += length as u64;
        Ok(length)
    }
}
