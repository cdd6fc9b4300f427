//! Super streams: partitions that are plain streams, shared among a durable's workers.
//!
//! `feed` is the way in, and `layout` checks and creates what the broker has. The `attendance` of a
//! `member` keeps its `lease`, and learns of the others through its `presence`. `peers` does no I/O.

mod attendance;
mod feed;
mod layout;
mod lease;
mod member;
mod notice;
mod partition;
mod peers;
mod presence;

pub(super) use feed::SuperStream;
