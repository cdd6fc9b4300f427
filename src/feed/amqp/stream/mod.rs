//! Streams: a log in which each durable has a checkpoint and one active worker.
//!
//! `feed` is the way in. A subscription is a `claim` on the durable and a `session`, which the
//! `reader` and the `settler` share. `checkpoint`, `progress`, `record` and `gaps` do no I/O.

mod auditor;
mod backlog;
mod checkpoint;
mod checkpoint_cache;
mod chunk_probes;
mod claim;
mod consumer_probes;
mod crashes;
mod durable_lock;
mod durables;
mod entry;
mod feed;
mod gap_finder;
mod gaps;
mod inspector;
mod leases;
mod peek;
mod prefetcher;
mod progress;
mod reader;
mod record;
mod session;
mod settler;
mod source;
mod store;
mod succession;
mod tail;
mod tripwire;

pub(super) use checkpoint::Holder;
pub(super) use claim::Claim;
pub(super) use durables::Seat;
pub(super) use feed::{PlainStream, skip_backlog};
pub(super) use leases::lease_queue;
