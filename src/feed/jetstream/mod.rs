//! A JetStream stream, read through a durable pull consumer.
//!
//! async-nats carries the messages. The JetStream API is spoken here, so that
//! each pull is one that the pipeline has room for.

mod api;
mod broker;
mod bucket;
mod consumer;
mod content;
mod fault;
mod link;
mod login;
mod publisher;
mod pulls;
mod reader;
mod recovery;
mod session;
mod survey;
mod trim;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use self::broker::Broker;
use super::{
    Connection, Depth, Durable, Feed, FeedError, Marker, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::Secret;
use crate::retention::Keep;
use crate::unit::Unit;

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
    /// Where a publisher sends. The default is the stream's one literal subject.
    pub subject: Option<String>,
    /// Create it if it is missing. Off by default, so that a mistyped name fails.
    pub create: bool,
    /// What [`Feed::trim`] retains. With `None` the stream is never trimmed.
    pub keep: Option<Keep>,
    /// Durables that must exist before anything is trimmed.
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
            create: false,
            keep: None,
            durables: Vec::new(),
        }
    }
}

/// A JetStream stream. Feeds with the same servers and login share one connection.
pub struct JetStream {
    broker: Arc<Broker>,
    keep: Option<tokio::sync::Mutex<Keep>>,
}

impl JetStream {
    /// Makes the feed. It does no I/O.
    pub fn new(name: impl Into<String>, mut options: JetStreamOptions) -> Self {
        Self {
            keep: options.keep.take().map(Into::into),
            broker: Broker::new(name.into(), options),
        }
    }
}

#[async_trait]
impl Feed for JetStream {
    fn name(&self) -> &str {
        &self.broker.feed
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let open = session::open(&self.broker, &request.durable);
        self.broker.call(open).await.map(Some)
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.broker.call(survey::depth(&self.broker, durable)).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        self.broker.call(bucket::marker(&self.broker)).await
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let write = bucket::set_marker(&self.broker, marker);
        self.broker.call(write).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.broker.call(publisher::open(&self.broker)).await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let audit = survey::audit(&self.broker, durable, marker);
        self.broker.call(audit).await
    }

    async fn trim(&self) -> Result<(), FeedError> {
        let Some(keep) = &self.keep else {
            return Ok(());
        };
        let mut keep = keep.lock().await;
        self.broker.call(trim::trim(&self.broker, &mut keep)).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        let peek = survey::peek(&self.broker, durable, visit);
        self.broker.call(peek).await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let seek = consumer::seek(&self.broker, durable, to);
        self.broker.call(seek).await
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let forget = consumer::forget(&self.broker, durable);
        self.broker.call(forget).await
    }

    async fn purge(&self, _: &[Durable]) -> Result<Option<u64>, FeedError> {
        self.broker.call(trim::purge(&self.broker)).await.map(Some)
    }

    async fn close(&self) {
        self.broker.close().await;
    }
}

/// No code here leaves a value half changed, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
