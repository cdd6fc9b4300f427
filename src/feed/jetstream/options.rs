//! The settings of a JetStream feed.

use std::path::PathBuf;

use crate::Secret;
use crate::feed::{Connection, Durable};
use crate::retention::Keep;

/// Which JetStream stream a feed is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JetStreamOptions {
    /// Where the server is.
    pub connection: Connection,
    /// A token to log in with.
    pub token: Option<Secret>,
    /// A `.creds` file to log in with, read again for each connection.
    pub creds: Option<PathBuf>,
    /// The stream's name.
    pub stream: String,
    /// Where a publisher sends. The default is the stream's one literal subject,
    /// or with several `partitions`, `<stream>.{partition}`.
    pub subject: Option<String>,
    /// Splits the stream into so many partitions, by the `{partition}` token of `subject`.
    pub partitions: Option<u32>,
    /// Create it if it is missing. Off by default, so that a mistyped name fails.
    pub create: bool,
    /// What [`trim`](crate::Feed::trim) retains. With `None` the stream is never trimmed.
    pub keep: Option<Keep>,
    /// Durables that must exist before anything is trimmed, or is published to a
    /// stream with interest retention.
    pub durables: Vec<Durable>,
}

impl JetStreamOptions {
    /// A stream that must exist already.
    pub fn new(connection: Connection, stream: impl Into<String>) -> Self {
        Self {
            connection,
            token: None,
            creds: None,
            stream: stream.into(),
            subject: None,
            partitions: None,
            create: false,
            keep: None,
            durables: Vec::new(),
        }
    }
}
