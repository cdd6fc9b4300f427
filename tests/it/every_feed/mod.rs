//! Cases that are written once, and run across the feed matrix of `support::matrix`.

pub mod content;
pub mod contract;
pub mod crash;
pub mod e2e;
pub mod fleet;
pub mod outputs;
pub mod parking;
pub mod partitions;
pub mod ranges;
pub mod steps;
