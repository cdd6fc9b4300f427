//! What needs neither the binary nor a broker.

pub mod library;
pub mod pipeline;
pub mod retention;
pub mod simulation;
