//! What the local feed and the local store do alike with their SQLite files.

mod error;
pub mod file;
mod jobs;
pub mod space;

pub use error::{FileError, Location};
pub use jobs::Jobs;
