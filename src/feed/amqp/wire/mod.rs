//! What lies between the socket and lapin.
//!
//! lapin drops the connection on any frame that it cannot parse, and RabbitMQ passes on much
//! that it cannot. So each frame is checked here, after TLS, and rewritten if it must be.

mod connection;
mod frames;
mod mend;
mod overflow;
mod reactor;
mod transport;

pub(super) use connection::Wire;
pub(super) use mend::escape;
pub(super) use overflow::{DELIVERY_COUNT, STREAM_OFFSET, restore_headers};

#[cfg(test)]
mod fuzz;
