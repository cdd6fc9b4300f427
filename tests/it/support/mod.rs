//! What the integration tests share: brokers, waits, fault proxies and the built binary.

mod brokers;
mod client;
mod failures;
mod ids;
mod matrix;
mod model_store;
mod process;
mod project;
mod proxy;
mod site;
pub(crate) mod strict;
mod wait;
mod wrapped;

pub use brokers::{
    Broker, PrivateBroker, amqp_url, amqp4_url, nats_url, postgres_url, sqs_endpoint,
};
pub use failures::{refusals, remedies};
pub use ids::unmarked;
pub(crate) use matrix::{block_on, feed_test, feed_tests, on_feeds};
pub(crate) use model_store::{ModelStore, Records};
pub use process::{Finished, Process, Signal};
pub use project::Project;
pub use proxy::{Proxy, closed_port, free_port};
pub use site::{Kind, Site, bodies};
pub use wait::{PATIENCE, eventually, until, within};
pub use wrapped::wrapped;

/// A name that no other test or run uses, and that every broker accepts.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}
