//! Where a handler's results go: to a feed, or exactly once to a file.

mod contract;
mod feed;
mod file;
mod lines;
mod place;
mod stdout;

pub(crate) use contract::{OutputTerms, Parcel, Unstored, Writer, Writing};
pub(crate) use file::replace_file;
pub use place::Output;
