//! RabbitMQ over AMQP 0-9-1: a queue feed, a stream feed, and the plumbing that they share.

mod broker;
mod companion;
mod content;
mod fault;
mod link;
mod marker;
mod publisher;
mod queue;
mod sizes;
mod stream;
mod stream_consumer;

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Connection;

pub use queue::AmqpQueue;
pub use stream::AmqpStream;

/// Which RabbitMQ queue or stream a feed is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AmqpOptions {
    /// Where the broker is.
    pub connection: Connection,
    /// The name of the queue or stream.
    pub queue: String,
    /// Create it if it is missing. Off by default, so that a mistyped name fails.
    pub create: bool,
    /// What a stream's reader does when the broker passes it over entries. A queue ignores it.
    pub gaps: Gaps,
}

/// What to do when a stream's offsets jump by more than a segment change explains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gaps {
    /// Log the offsets, count them in the report, and go on.
    #[default]
    Warn,
    /// End the pipeline Failed, with its position before the gap.
    Fail,
    /// Go on in silence.
    Ignore,
}

impl AmqpOptions {
    /// A queue or stream that must exist already.
    pub fn new(connection: Connection, queue: impl Into<String>) -> Self {
        Self {
            connection,
            queue: queue.into(),
            create: false,
            gaps: Gaps::default(),
        }
    }
}

/// No update here panics halfway, so a poisoned lock still guards good data.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
