//! A JetStream stream, read through a durable pull consumer.

use async_trait::async_trait;

use super::{
    Connection, Depth, Durable, Feed, FeedError, Marker, Publisher, Subscribe, Subscription, Terms,
};

/// Which JetStream stream a feed is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JetStreamOptions {
    /// Where the server is.
    pub connection: Connection,
    /// The stream's name.
    pub stream: String,
    /// Create it if it is missing. Off by default, so that a mistyped name fails.
    pub create: bool,
}

impl JetStreamOptions {
    /// A stream that must exist already.
    pub fn new(connection: Connection, stream: impl Into<String>) -> Self {
        Self {
            connection,
            stream: stream.into(),
            create: false,
        }
    }
}

/// A JetStream stream.
pub struct JetStream {
    name: String,
}

impl JetStream {
    /// Makes the feed. It does no I/O.
    pub fn new(name: impl Into<String>, _options: JetStreamOptions) -> Self {
        Self { name: name.into() }
    }

    fn unbuilt<T>(&self) -> Result<T, FeedError> {
        Err(FeedError::fatal(&self.name, "JetStream is not built yet"))
    }
}

#[async_trait]
impl Feed for JetStream {
    fn name(&self) -> &str {
        &self.name
    }

    fn terms(&self) -> Terms {
        Terms::default()
    }

    async fn subscribe(&self, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.unbuilt()
    }

    async fn depth(&self, _: &Durable) -> Result<Depth, FeedError> {
        self.unbuilt()
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        self.unbuilt()
    }

    async fn set_marker(&self, _: Option<&Marker>) -> Result<(), FeedError> {
        self.unbuilt()
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.unbuilt()
    }
}
