//! feedmill moves units from a queue through your code.

#[doc(hidden)]
pub mod cli;
mod config;
mod daemon;
mod engine;
pub mod feed;
#[cfg(test)]
mod fuzz;
pub mod handler;
pub mod pipeline;
pub mod retention;
mod secret;
mod tls;
mod unit;

pub use async_trait::async_trait;
pub use tokio_util::sync::CancellationToken;

pub use config::{Config, ConfigError};
pub use daemon::{Daemon, StartError};
pub use engine::{BatchLimits, Batcher, CloseReason};
pub use engine::{DepthOf, EndAction, EndCheck, EndOutcome, MarkerRead};
pub use engine::{StreamPosition, Ticket};
pub use feed::{Depth, Feed, FeedError, memory};
pub use handler::Handler;
pub use pipeline::{Outcome, Pipeline, Report};
pub use secret::Secret;
pub use tls::Tls;
pub use unit::{Answer, Batch, HeaderValue, Headers, Unit, UnitId, Verdict};
