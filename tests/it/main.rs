//! Every integration test, in one binary so that they link once.

mod config;
mod operator;
#[cfg(feature = "amqp")]
mod amqp;
mod admin;
mod daemon;
mod publish;
mod contract;
mod e2e;
pub mod support;
mod pipeline;
mod local;
mod retention;
#[cfg(feature = "sqs")]
mod sqs;
