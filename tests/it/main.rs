//! Every integration test, in one binary so that they link once.

mod config;
mod operator;
pub mod support;
mod pipeline;
mod local;
mod retention;
