//! A stream in partitions, each of which is a subject with a consumer of its own.
//!
//! A bucket lists a durable's workers and says which has each partition. The owner acknowledges
//! cumulatively, and each new owner replaces the consumer, so a former owner's acks go nowhere.

mod acker;
mod adoption;
mod agreement;
mod beginning;
mod claim;
mod consumers;
mod context;
mod cursor;
mod depth;
mod feed;
mod fetcher;
mod heartbeat;
mod inspect;
mod layout;
mod ledger;
mod lineage;
mod lookout;
mod loss;
mod member;
mod membership;
mod memory;
mod moves;
mod name;
mod peers;
mod queue;
mod record_cache;
mod records;
mod registry;
mod settled;
mod takeover;
mod tenure;

pub(super) use beginning::ensure;
pub(super) use consumers::{current, settle_list};
pub(super) use feed::Partitioned;
pub(super) use layout::Layout;
pub(super) use moves::forget;
pub(super) use name::ConsumerName;
