//! The logic that both stores share. It works on [`Tables`], which each database implements.
//!
//! Units are packed in chunks and tombstones in groups, so that the cost of a row is shared by many.

mod chunk;
mod cursor;
mod edit;
pub mod exchange;
pub mod operator;
pub mod rows;
pub mod screen;
pub mod tables;
pub mod tombstones;

use std::time::Duration;

/// Above each database's own wait for a lock, which has the better message.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// For an operator's call, which may pass over all that is parked.
pub const LONG_DEADLINE: Duration = Duration::from_secs(600);
