//! Files into units: lines, CSV, JSON arrays, NUL lists and folders.
//!
//! [`Inputs`] names what to read. Each pass over it runs on a thread of its own, at most one
//! [`Chunk`] ahead of its [`Reader`], so memory does not grow with the input.

mod checked;
mod chunk;
mod command;
mod csv;
mod error;
mod folder;
mod format;
#[cfg(test)]
mod fuzz;
mod inputs;
mod json;
mod lines;
mod origin;
mod outbox;
mod pass;
mod reader;
mod signature;
mod text;
mod units;

pub(crate) use checked::Checked;
pub(crate) use chunk::{CHUNK_UNITS, Chunk, Place};
pub(crate) use error::InputError;
pub(crate) use format::{Choice, Format};
pub(crate) use inputs::Inputs;
pub(crate) use reader::Reader;
