//! Careful changes to a folder that others use too.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::names::Stamp;

/// False once the file has been renamed or deleted.
pub(super) fn is_at(file: &Metadata, path: &Path) -> bool {
    let identity = |file: &Metadata| (file.dev(), file.ino());
    path.metadata()
        .is_ok_and(|now| identity(&now) == identity(file))
}

/// Makes changes of names survive a power cut, which not every file system can do.
pub(super) fn sync(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Renames a file to the name of the first stamp, from this one on, that is free. Returns that stamp.
pub(super) fn rename_to_free(
    from: &Path,
    mut stamp: Stamp,
    name: impl Fn(Stamp) -> PathBuf,
) -> io::Result<Stamp> {
    loop {
        match rename_new(from, &name(stamp)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => stamp += 1,
            result => return result.map(|()| stamp),
        }
    }
}

fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag. There our locks keep other workers from coming in between.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to.symlink_metadata() {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => fs::rename(from, to),
            Err(error) => Err(error),
        },
        result => Ok(result?),
    }
}

/// Removes a file, if it is there.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
