//! feedmill moves units from a queue through your code. It batches, keeps leases alive, retries,
//! dead-letters, and tells a job whether it Completed, Stalled or Failed.
//!
//! ```
#![doc = include_str!("../examples/typed_handler.rs")]
//! ```
//!
//! | to | use |
//! |---|---|
//! | Run one feed through one handler | [`Pipeline`], with its settings in [`pipeline`] |
//! | Write a handler | A closure from [`handler`], or the [`Handler`] trait |
//! | Decode, transform or filter units first | [`step`] |
//! | Send results to a feed or a file | [`output`] |
//! | Read a broker, or plug in your own | [`feed`] |
//! | Park the units that must wait, so that others go on | [`store`] |
//! | Test with no broker | [`memory`] |
//! | Run a TOML file with Rust handlers | [`Config`] and [`Daemon`] |
//! | Decide what a log keeps | [`retention`] |
//! | Borrow one decision for a loop of your own | [`Batcher`], [`StreamPosition`], [`EndCheck`] |
//!
//! The features `amqp`, `jetstream` and `sqs` each add a broker's client, and `postgres` adds that store.
//! All are on by default.

// Imports point one way: cli, input, daemon, config, pipeline, engine, output, store, handler, step, feed, sqlite, unit.

mod backoff;
#[doc(hidden)]
pub mod cli;
mod config;
mod daemon;
mod engine;
pub mod feed;
#[cfg(test)]
mod fuzz;
pub mod handler;
mod input;
mod mutex;
pub mod output;
pub mod pipeline;
pub mod retention;
mod secret;
mod sqlite;
pub mod step;
pub mod store;
mod tls;
mod unit;

pub use async_trait::async_trait;
pub use tokio_util::sync::CancellationToken;

pub use config::{Config, ConfigError};
pub use daemon::{Daemon, StartError};
pub use engine::{BatchLimits, Batcher, CloseReason};
pub use engine::{DepthOf, EndAction, EndCheck, EndOutcome, MarkerRead};
pub use feed::position::{StreamPosition, Ticket};
pub use feed::{Depth, Feed, FeedError, memory};
pub use handler::Handler;
pub use pipeline::{Outcome, Pipeline, Report};
pub use secret::Secret;
pub use tls::Tls;
pub use unit::{Answer, Batch, HeaderValue, Headers, Unit, UnitId, Verdict};
