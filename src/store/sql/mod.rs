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
