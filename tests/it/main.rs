//! Every integration test, grouped by what it needs, in one binary so that they link once.

mod binary;
mod brokers;
mod every_feed;
mod in_process;
mod store;
pub mod support;
