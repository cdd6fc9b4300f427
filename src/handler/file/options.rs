//! The settings of a `file` handler.

use std::path::PathBuf;
use std::time::Duration;

use crate::handler::FileFormat;
use crate::unit::object::BodyForm;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FileOptions {
    /// Exactly `-` is stdout.
    pub path: PathBuf,
    pub format: FileFormat,
    /// For [`FileFormat::Jsonl`].
    pub body: BodyForm,
    pub rotation: Option<Rotation>,
}

/// When a file is finished, and what becomes of it. The end of a job finishes it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rotation {
    pub bytes: Option<u64>,
    pub every: Option<Duration>,
    pub compress: Option<Compression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
        }
    }
}
