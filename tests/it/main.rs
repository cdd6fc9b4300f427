//! Every integration test, in one binary so that they link once.

mod admin;
#[cfg(feature = "amqp")]
mod amqp;
mod config;
mod content;
mod contract;
mod crash;
mod daemon;
mod e2e;
mod fleet;
mod handlers;
#[cfg(feature = "jetstream")]
mod jetstream;
mod library;
mod limits;
mod local;
mod operator;
mod pipeline;
mod publish;
mod quickstart;
mod retention;
mod secrets;
mod simulation;
#[cfg(feature = "sqs")]
mod sqs;
pub mod support;
mod tls;
