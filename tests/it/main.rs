//! Every integration test, in one binary so that they link once.

pub mod support;
mod pipeline;
mod local;
mod retention;
