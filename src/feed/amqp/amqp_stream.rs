//! The public stream feed, which is a plain stream or a super stream according to its options.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;

use super::broker::{Broker, Kind};
use super::options::AmqpOptions;
use super::stream::PlainStream;
use super::super_stream::SuperStream;
use crate::feed::{
    Depth, Durable, Feed, FeedError, Marker, Member, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::unit::Unit;

/// A RabbitMQ stream, or with [`AmqpOptions::partitions`] a super stream.
///
/// One worker is active for each durable, or for each of its partitions. The value
/// remembers what it has settled, so after a lost connection only the rest comes again.
///
/// ```
/// use feedmill::feed::{AmqpOptions, AmqpStream, Connection};
///
/// let broker = Connection::new("amqp://worker:secret@localhost:5672/%2f");
/// let orders = AmqpStream::new("orders", AmqpOptions::new(broker, "orders"));
/// ```
pub struct AmqpStream(Box<dyn Feed>);

impl AmqpStream {
    /// A feed with this name. It connects when it is first used.
    pub fn new(name: impl Into<String>, options: AmqpOptions) -> Self {
        let broker = Broker::new(name.into(), Kind::Stream, options);
        Self(match broker.options.partitions {
            None => Box::new(PlainStream::new(broker)),
            Some(count) => Box::new(SuperStream::new(broker, count)),
        })
    }
}

#[async_trait]
impl Feed for AmqpStream {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn terms(&self) -> Terms {
        self.0.terms()
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.0.subscribe(request).await
    }

    async fn join(&self, request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
        self.0.join(request).await
    }

    fn partition(&self, number: u32) -> Option<Arc<dyn Feed>> {
        self.0.partition(number)
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.0.depth(durable).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        self.0.marker().await
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        self.0.set_marker(marker).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.0.publisher().await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        self.0.audit(durable, marker).await
    }

    async fn check(&self) -> Result<(), FeedError> {
        self.0.check().await
    }

    async fn check_use(
        &self,
        durables: &[Durable],
        is_published_to: bool,
    ) -> Result<(), FeedError> {
        self.0.check_use(durables, is_published_to).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        self.0.peek(durable, visit).await
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        self.0.span().await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        self.0.seek(durable, to).await
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        self.0.forget(durable).await
    }

    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        self.0.purge(durables).await
    }

    async fn close(&self) {
        self.0.close().await;
    }
}
