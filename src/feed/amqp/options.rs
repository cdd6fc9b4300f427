//! The options of a RabbitMQ feed.

use crate::feed::Connection;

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
    /// Makes `queue` the name of a super stream with so many partitions. A queue ignores it.
    pub partitions: Option<u32>,
    /// Reads a stream over RabbitMQ's stream protocol, on this port of the connection's hosts.
    pub stream_port: Option<u16>,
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
            partitions: None,
            stream_port: None,
        }
    }
}
