//! Turns rotated files into archives, in steps that a crash may interrupt anywhere.
//!
//! The lines are removed only once their archive is whole, and the archive gets its name only once
//! they are removed. So nothing is lost, and no archive appears twice even if it is carried off at once.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use flate2::write::GzEncoder;

use super::folder;
use super::names::{Names, Pending, Stage};
use crate::handler::file::options::Compression;

/// Finishes every file that waits, whichever worker left it. One that fails does not hold up the rest.
pub(super) fn finish_all(names: &Names) -> io::Result<()> {
    let lock_path = names.lock();
    if !lock_path.exists() && names.all_pending()?.is_empty() {
        return Ok(());
    }
    let _lock = lock(&lock_path)?;
    let mut result = Ok(());
    for pending in names.all_pending()? {
        let finished = finish(names, pending).map_err(|error| {
            let plain = names.pending(pending, Stage::Plain);
            let message = format!("cannot compress {}: {error}", plain.display());
            io::Error::new(error.kind(), message)
        });
        result = result.and(finished);
    }
    result.and(folder::remove(&lock_path))
}

/// Not the lock of the lines themselves, for which another worker's batch may still be waiting.
fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().append(true).create(true).open(path)?;
        file.lock()?;
        if folder::is_at(&file.metadata()?, path) {
            return Ok(file);
        }
    }
}

fn finish(names: &Names, pending: Pending) -> io::Result<()> {
    let [plain, part, whole] =
        [Stage::Plain, Stage::Part, Stage::Whole].map(|stage| names.pending(pending, stage));
    folder::remove(&part)?;
    if !whole.try_exists()? {
        let lines = match File::open(&plain) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            lines => lines?,
        };
        compress(lines, &part, pending.compression).inspect_err(|_| {
            // On a full disk, the handler needs the room more.
            let _ = folder::remove(&part);
        })?;
        fs::rename(&part, &whole)?;
    }
    folder::sync(names.folder());
    folder::remove(&plain)?;
    folder::sync(names.folder());
    let name = |stamp| names.finished(stamp, Some(pending.compression));
    let stamp = folder::rename_to_free(&whole, pending.stamp, name)?;
    folder::sync(names.folder());
    log_finished(&name(stamp));
    Ok(())
}

fn compress(mut lines: File, to: &Path, compression: Compression) -> io::Result<()> {
    // An archive is open to nobody who could not read the lines.
    let mode = lines.metadata()?.mode() & 0o777;
    let archive = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(to)?;
    match compression {
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(&archive, flate2::Compression::default());
            io::copy(&mut lines, &mut encoder)?;
            encoder.finish()?;
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(&archive, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            io::copy(&mut lines, &mut encoder)?;
            encoder.finish()?;
        }
    }
    archive.sync_all()
}

pub(super) fn log_finished(path: &Path) {
    let path = path.to_string_lossy();
    tracing::info!(event = "file_finished", path = &*path, "finished a file");
}
