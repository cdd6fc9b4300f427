//! Cases that are written once, and run across the feed matrix of `support::matrix`.

pub mod content;
pub mod contract;
pub mod crash;
pub mod e2e;
pub mod fleet;
pub mod parking;
