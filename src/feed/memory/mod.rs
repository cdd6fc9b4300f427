//! A stream with JetStream's semantics and no server, for tests.
//!
//! It runs on Tokio's clock, so under paused time an hour's ack wait passes at once.

mod cursor;
mod log;
mod membership;
mod progress;
mod shared;
mod stream;
mod subscription;

pub use cursor::{Cursor, Delivery};
pub use progress::Termination;
pub use stream::MemoryStream;
