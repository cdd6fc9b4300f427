//! A log in partitions, on a broker that is as harsh as the contract of `Member` allows.

mod connection;
mod layout;
mod log;
mod member;
mod promises;
mod seats;
mod subscription;

pub use layout::Layout;
pub use log::Partitions;
pub use member::join;
pub use promises::watch_sharing;
pub use seats::Seats;
