//! The names that a rotated file has on its way, all in the folder of the live file.
//!
//! A later start reads the hidden ones, so they are a stored format, of which `feedmill1` is the version.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::handler::file::options::Compression;

/// The milliseconds since 1970 at which a file was last written.
pub(super) type Stamp = i64;

/// A file that waits to become an archive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pending {
    pub stamp: Stamp,
    pub compression: Compression,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// The lines, to which nothing more is added.
    Plain,
    /// An archive that may be cut short.
    Part,
    /// An archive that is whole and synced.
    Whole,
}

#[derive(Clone)]
pub(super) struct Names {
    live: PathBuf,
}

impl Names {
    pub fn new(live: &Path) -> Self {
        Self { live: live.into() }
    }

    pub fn live(&self) -> &Path {
        &self.live
    }

    pub fn folder(&self) -> &Path {
        let parent = self.live.parent();
        let named = parent.filter(|parent| !parent.as_os_str().is_empty());
        named.unwrap_or(Path::new("."))
    }

    /// `orders.jsonl` becomes `orders-20260105T135959.870Z.jsonl.gz`, so names sort by time.
    pub fn finished(&self, stamp: Stamp, compression: Option<Compression>) -> PathBuf {
        let time = Timestamp::from_millisecond(stamp).unwrap_or_default();
        let mut name = self.live.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{}", time.strftime("%Y%m%dT%H%M%S%.3fZ")));
        let added = compression.map(|compression| compression.extension().as_ref());
        for extension in self.live.extension().into_iter().chain(added) {
            name.push(".");
            name.push(extension);
        }
        self.live.with_file_name(name)
    }

    pub fn pending(&self, pending: Pending, stage: Stage) -> PathBuf {
        let stage = match stage {
            Stage::Plain => "plain",
            Stage::Part => "part",
            Stage::Whole => "whole",
        };
        let (stamp, extension) = (pending.stamp, pending.compression.extension());
        let name = self.hidden(&format!("{stamp}.{extension}.{stage}"));
        self.live.with_file_name(name)
    }

    /// Whoever compresses holds this file's lock.
    pub fn lock(&self) -> PathBuf {
        self.live.with_file_name(self.hidden("lock"))
    }

    /// The files that are at any stage, oldest first.
    pub fn all_pending(&self) -> io::Result<Vec<Pending>> {
        let prefix = self.hidden("");
        let parse = |name: OsString| {
            let rest = str::from_utf8(name.as_bytes().strip_prefix(prefix.as_bytes())?).ok()?;
            let [stamp, extension, "plain" | "part" | "whole"] =
                rest.split('.').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let mut compressions = [Compression::Gzip, Compression::Zstd].into_iter();
            Some(Pending {
                stamp: stamp.parse().ok()?,
                compression: compressions.find(|it| it.extension() == extension)?,
            })
        };
        let mut all = Vec::new();
        for entry in self.folder().read_dir()? {
            all.extend(parse(entry?.file_name()));
        }
        all.sort();
        all.dedup();
        Ok(all)
    }

    fn hidden(&self, suffix: &str) -> OsString {
        let mut name = OsString::from(".");
        name.push(self.live.file_name().unwrap_or_default());
        name.push(".feedmill1.");
        name.push(suffix);
        name
    }
}
