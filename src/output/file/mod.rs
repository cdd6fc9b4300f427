//! The file in which each unit's results stand exactly once.
//!
//! A commit has three steps:
//!
//! 1. The journal records an *intent*, with the units' origins and checksums of their lines, and is synced.
//! 2. The lines are appended to the file, which is synced. From here on they are committed.
//! 3. The journal records the new length. This is not synced, since the first two steps imply it.
//!
//! After a crash, what lies past the recorded length is compared with the intent. All of it is a commit,
//! a part of it is cut off, and anything else is someone else's, which is left alone and reported.

mod checksums;
mod commits;
mod data;
mod error;
mod journal;
mod selection;
mod writer;

pub(super) use writer::FileWriter;
pub(crate) use writer::replace_file;
