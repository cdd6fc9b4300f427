//! Placeholders such as `{}` and `{city}`, in a command's arguments and in a URL.

mod command;
mod pattern;
mod value;

pub(super) use command::{ARGUMENT_LIMIT, Arguments};
pub(crate) use command::{has_placeholders, stray_placeholder};
pub(super) use pattern::{Pattern, Piece};
