//! The stores: one contract that all keep, and what is particular to each.

mod client;
mod contract;
mod local;
#[cfg(feature = "postgres")]
mod postgres;
mod version_1;
