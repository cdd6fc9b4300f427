//! The keys of a `file` handler, but for its format.

use std::path::{Path, PathBuf};

use super::reader::{self, Shape, Table, duration, path, size, text, words};
use crate::handler::{Compression, FileFormat, FileOptions, Rotation};
use crate::unit::object::BodyForm;

/// A rotated file's names are up to 40 bytes longer, and a name may have 255.
const LONGEST_NAME: usize = 200;

pub(super) fn read_file(table: &mut Table<'_>, format: FileFormat, body: BodyForm) -> FileOptions {
    let path = table
        .key("path", "The file to append to, or - for stdout.")
        .required(file_or_stdout())
        .unwrap_or_default();
    if path == Path::new("-") {
        for key in ["rotate", "compress"] {
            table.forbid(key, "it needs a file, and `path` is stdout");
        }
    }
    let rotation = rotation(table);
    let is_long = path.file_name().is_some_and(|it| it.len() > LONGEST_NAME);
    if let (Some(_), Some(value), true) = (rotation, table.get("path"), is_long) {
        value.error(format!(
            "the name of a file that is rotated may have at most {LONGEST_NAME} bytes"
        ));
    }
    FileOptions {
        path,
        format,
        body,
        rotation,
    }
}

fn file_or_stdout<'s>() -> Shape<'s, PathBuf> {
    text().then(|value, text| {
        if text == "-" {
            return Some(text.into());
        }
        if promises_rotation(&text) {
            value.warn(
                "the path is taken as it is written, and the file holds plain text; \
                 `rotate` gives finished files dated names, and `compress` compresses them and adds the extension",
            );
        }
        path().read(value)
    })
}

/// Whether a path has a date pattern, or the extension of an archive.
fn promises_rotation(path: &str) -> bool {
    let is_date = |rest: &str| rest.starts_with(['Y', 'y', 'm', 'd', 'H', 'M', 'S', 'F', 'j', 's']);
    let path_in_lower_case = path.to_ascii_lowercase();
    path.split('%').skip(1).any(is_date)
        || [".gz", ".zst", ".zstd", ".xz", ".bz2", ".zip"]
            .iter()
            .any(|extension| path_in_lower_case.ends_with(extension))
}

fn rotation(table: &mut Table<'_>) -> Option<Rotation> {
    let limits = reader::table(|table| {
        let bytes = table
            .key("bytes", "Finish the file before it grows past this size.")
            .optional(size());
        let every = table
            .key(
                "every",
                "Finish the file at each multiple of this time, in UTC.",
            )
            .optional(duration());
        if table.value().entries().is_some_and(|keys| keys.is_empty()) {
            table.value().error("set `bytes`, `every` or both");
        }
        Some((bytes.map(|bytes| bytes as u64), every))
    });
    let limits = table
        .key(
            "rotate",
            "When the file is finished and given a dated name.",
        )
        .optional(limits);
    let compress = table
        .key("compress", "How a finished file is compressed.")
        .optional(words(&[
            ("gzip", Compression::Gzip),
            ("zstd", Compression::Zstd),
        ]));
    let (bytes, every) = limits.unwrap_or_default();
    (limits.is_some() || compress.is_some()).then_some(Rotation {
        bytes,
        every,
        compress,
    })
}
