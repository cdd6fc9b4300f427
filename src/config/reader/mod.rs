//! Reads TOML by declared keys, and notes each problem with its place instead of stopping at it.
//! A reader that gives `None` has already noted why.
//!
//! A key is declared once, where it is read:
//!
//! ```text
//! table.key("wait", "The longest that a unit waits.").set(&mut wait, duration());
//! ```
//!
//! The JSON Schema comes from running the same function on an empty table. So a function
//! must declare all its keys before it returns, even when a required one is missing.

mod key_tables;
mod scalars;
mod shape;
mod table;
mod value;

pub(super) use key_tables::KeyTables;
pub(super) use scalars::*;
pub(crate) use scalars::{NAME, is_name};
pub(super) use shape::Shape;
pub(super) use table::{Table, by_kind, one_of, table};
pub(super) use value::{Document, Value};
