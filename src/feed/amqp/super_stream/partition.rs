//! One partition as a plain log, for the commands that name one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::layout::Layout;
use crate::feed::amqp::stream::PlainStream;
use crate::feed::boxing::box_methods;
use crate::feed::{
    Depth, Durable, Feed, FeedError, Marker, Publisher, Start, Subscribe, Subscription, Terms,
};
use crate::unit::Unit;

/// Each call first compares the count of partitions with the broker's, as those on the whole feed do.
pub(super) struct Partition {
    stream: Arc<PlainStream>,
    layout: Arc<Layout>,
}

impl Partition {
    pub fn new(stream: &Arc<PlainStream>, layout: &Arc<Layout>) -> Self {
        Self {
            stream: Arc::clone(stream),
            layout: Arc::clone(layout),
        }
    }

    async fn checked(&self) -> Result<&dyn Feed, FeedError> {
        self.layout.broker().call(self.layout.exists()).await?;
        Ok(&*self.stream)
    }

    fn refusal(&self) -> FeedError {
        FeedError::fatal(self.name(), "it is one partition, so use the whole feed")
    }
}

impl Feed for Partition {
    fn name(&self) -> &str {
        self.stream.name()
    }

    fn terms(&self) -> Terms {
        self.stream.terms()
    }

    box_methods!(Feed for Partition:
        subscribe, depth, marker, set_marker, publisher, check, peek, span, seek,
    );
}

impl Partition {
    async fn subscribe(&self, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        Err(self.refusal())
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.checked().await?.depth(durable).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        Err(self.refusal())
    }

    async fn set_marker(&self, _: Option<&Marker>) -> Result<(), FeedError> {
        Err(self.refusal())
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.checked().await?.publisher().await
    }

    /// Looks for this stream alone.
    async fn check(&self) -> Result<(), FeedError> {
        Feed::check(&*self.stream).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        self.checked().await?.peek(durable, visit).await
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        self.checked().await?.span().await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        self.checked().await?.seek(durable, to).await
    }
}
