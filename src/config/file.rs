//! The keys of a `file` handler, but for its format.

use super::reader::{Table, path, text};
use crate::handler::{FileFormat, FileOptions};
use crate::unit::object::BodyForm;

pub(super) fn read_file(table: &mut Table<'_>, format: FileFormat, body: BodyForm) -> FileOptions {
    let path = text().then(|value, text| match &*text {
        "-" => Some(text.into()),
        _ => path().read(value),
    });
    let path = table
        .key("path", "The file to append to, or - for stdout.")
        .required(path)
        .unwrap_or_default();
    FileOptions { path, format, body }
}
