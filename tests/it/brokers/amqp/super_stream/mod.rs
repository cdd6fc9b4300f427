//! Partitions on a super stream.

mod members;
mod own_broker;
mod site;
mod whole;

pub use own_broker::on_own_broker;
