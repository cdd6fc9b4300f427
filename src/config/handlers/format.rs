//! The keys `format` and `body`, which several kinds of handler have.

use crate::config::reader::{Table, words};
use crate::unit::object::BodyForm;

/// The first of `formats` is the default, and only the last is made of unit objects.
pub(super) fn format_and_body<F: Copy + PartialEq>(
    table: &mut Table<'_>,
    formats: &[(&'static str, F)],
) -> (F, BodyForm) {
    let (objects_name, objects) = formats[formats.len() - 1];
    let written = table
        .key("format", "What it gets. The first is the default.")
        .optional(words(formats));
    let format = table.get("format").map_or(Some(formats[0].1), |_| written);
    if format.is_some_and(|format| format != objects)
        && let Some(body) = table.get("body")
    {
        body.warn(format!(
            r#"it has no effect without `format = "{objects_name}"`"#
        ));
    }
    // After a mistyped format, assume the one that leads to no further error.
    (format.unwrap_or(objects), body(table))
}

pub(super) fn body(table: &mut Table<'_>) -> BodyForm {
    let forms = [
        ("text", BodyForm::Text),
        ("json", BodyForm::Json),
        ("base64", BodyForm::Base64),
    ];
    table
        .key("body", "A body's form in a unit object.")
        .optional(words(&forms))
        .unwrap_or_default()
}
