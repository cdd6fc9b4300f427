//! The built binary on local feeds. The few cases that need a broker too are marked.

pub mod admin;
pub mod config;
pub mod daemon;
pub mod handlers;
pub mod limits;
pub mod local;
pub mod operator;
pub mod publish;
pub mod quickstart;
