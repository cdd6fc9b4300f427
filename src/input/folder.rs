//! The files under a folder, as a list of paths that each end with NUL.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::error::Fault;

pub(super) struct Listing {
    walk: walkdir::IntoIter,
    unread: VecDeque<u8>,
    /// The first entry that is neither a file nor a folder, and how many there are.
    left_out: Option<(PathBuf, u64)>,
}

impl Listing {
    pub fn new(folder: &Path) -> Self {
        Self {
            walk: WalkDir::new(folder).sort_by_file_name().into_iter(),
            unread: VecDeque::new(),
            left_out: None,
        }
    }

    fn next_file(&mut self) -> Result<Option<PathBuf>, Fault> {
        for entry in &mut self.walk {
            let entry = entry.map_err(|error| match (error.path(), error.io_error()) {
                (Some(path), Some(cause)) => Fault::Other(format!("cannot list {path:?}: {cause}")),
                _ => Fault::NotWhole(error.to_string()),
            })?;
            let kind = entry.file_type();
            if kind.is_file() || kind.is_symlink() && entry.path().is_file() {
                return Ok(Some(entry.into_path()));
            }
            // A link that was named as the folder is followed.
            if !kind.is_dir() && (entry.depth() > 0 || !entry.path().is_dir()) {
                self.left_out.get_or_insert((entry.into_path(), 0)).1 += 1;
            }
        }
        if let Some((first, count)) = self.left_out.take() {
            tracing::warn!(
                event = "input_doubtful",
                "broken links, links to folders and special files are left out: \
                 {count} in all, and the first is {first:?}"
            );
        }
        Ok(None)
    }
}

impl Read for Listing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.len() < buffer.len()
            && let Some(path) = self.next_file()?
        {
            self.unread.extend(path.as_os_str().as_bytes());
            self.unread.push_back(0);
        }
        self.unread.read(buffer)
    }
}
