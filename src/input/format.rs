//! The formats, and how an input gets one.

use std::fmt;
use std::path::Path;

use clap::ValueEnum;

/// How input holds its units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// Each line that is not blank is a body
    Lines,
    /// Each line is a unit object, as `peek` prints them
    Jsonl,
    /// All of a file is one body, byte for byte
    Raw,
    /// Each row under the header is a JSON object of strings
    Csv,
    /// Each element of one JSON array is a body
    Json,
    /// Bodies end with NUL, as from `find -print0`
    Nul,
    /// The path of each file under a folder is a body
    Paths,
}

/// How the format of each input is decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// `lines`, with a warning if another format fits better.
    Default,
    Named(Format),
    /// By the name, and `lines` if that says nothing. A binary file is refused.
    ByExtension,
}

impl Format {
    /// What a file's name suggests, under any `.gz` or `.zst`.
    pub(super) fn of_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let mut extensions = name.rsplit('.').take(name.matches('.').count());
        match extensions.find(|extension| !matches!(*extension, "gz" | "zst"))? {
            "csv" | "tsv" => Some(Self::Csv),
            "json" => Some(Self::Json),
            _ => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

impl From<Option<Format>> for Choice {
    fn from(format: Option<Format>) -> Self {
        format.map_or(Self::Default, Self::Named)
    }
}
