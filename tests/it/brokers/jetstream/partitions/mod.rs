//! Partitions, at the level of a member and through pipelines.

mod agreement;
mod durables;
mod permissions;
mod pipelines;
mod retention;
mod takeover;
mod worker;
