//! The built binary on local feeds. The few cases that need a broker too are marked.

pub mod admin;
pub mod config;
pub mod daemon;
pub mod each;
pub mod handlers;
pub mod inputs;
pub mod limits;
pub mod local;
pub mod operator;
pub mod outputs;
pub mod partitions;
pub mod publish;
pub mod quickstart;
pub mod recipes;
pub mod reruns;
pub mod sdk;
pub mod steps;
