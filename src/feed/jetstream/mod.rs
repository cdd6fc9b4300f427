//! A JetStream stream, read through a durable pull consumer.
//!
//! async-nats carries the messages. The JetStream API is spoken here, so that
//! each pull is one that the pipeline has room for.

mod api;
mod broker;
mod bucket;
mod consumer;
mod content;
mod durables;
mod fault;
mod held;
mod in_order;
mod inbox;
mod info;
mod inspect;
mod interest;
mod link;
mod lock;
mod login;
mod numbering;
mod options;
mod partitions;
mod position;
mod publisher;
mod pulls;
mod reader;
mod recovery;
mod rivals;
mod routes;
mod session;
mod settings;
mod starts;
mod subscription;
mod trim;
mod versioned;

use std::ops::RangeInclusive;
use std::sync::Arc;

use self::broker::Broker;
pub use self::options::JetStreamOptions;
use self::partitions::Partitioned;
use self::rivals::Warned;
use super::boxing::box_methods;
use super::{
    Depth, Durable, Feed, FeedError, Marker, Member, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::retention::Keep;
use crate::unit::Unit;

/// A JetStream stream. Feeds with the same servers and login share one connection.
pub struct JetStream {
    broker: Arc<Broker>,
    keep: Option<tokio::sync::Mutex<Keep>>,
    partitioned: Option<Partitioned>,
    warned: Warned,
}

impl JetStream {
    /// Makes the feed. It does no I/O.
    pub fn new(name: impl Into<String>, mut options: JetStreamOptions) -> Self {
        let keep = options.keep.take().map(Into::into);
        let broker = Broker::new(name.into(), options);
        Self {
            keep,
            partitioned: Partitioned::new(&broker),
            warned: Warned::default(),
            broker,
        }
    }
}

impl Feed for JetStream {
    fn name(&self) -> &str {
        self.broker.feed()
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            partitions: self.partitioned.as_ref().map_or(0, Partitioned::count),
            ..Terms::default()
        }
    }

    fn partition(&self, number: u32) -> Option<Arc<dyn Feed>> {
        self.partitioned.as_ref()?.one(number)
    }

    box_methods!(Feed for JetStream:
        subscribe, join, check, depth, marker, set_marker, publisher, audit, trim, check_use, peek, span, seek,
        forget, purge, close,
    );
}

impl JetStream {
    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        if let Some(partitioned) = &self.partitioned {
            return partitioned.subscribe(request).await;
        }
        let open = subscription::open(&self.broker, request, &self.warned);
        self.broker.call(open).await.map(Some)
    }

    async fn join(&self, request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
        match &self.partitioned {
            Some(partitioned) => partitioned.join(request).await,
            None => Err(FeedError::fatal(self.name(), "it has no partitions")),
        }
    }

    async fn check(&self) -> Result<(), FeedError> {
        self.check_count().await?;
        self.marker().await.map(drop)
    }

    async fn check_count(&self) -> Result<(), FeedError> {
        match &self.partitioned {
            Some(partitioned) => partitioned.check_count().await,
            None => Ok(()),
        }
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        if let Some(partitioned) = &self.partitioned {
            return partitioned.depth(durable).await;
        }
        self.broker
            .call(inspect::depth(&self.broker, durable))
            .await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        self.broker.call(bucket::marker(&self.broker)).await
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let write = bucket::set_marker(&self.broker, marker);
        self.broker.call(write).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.check_count().await?;
        self.broker.call(publisher::open(&self.broker)).await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        if let Some(partitioned) = &self.partitioned {
            return partitioned.audit(durable, marker).await;
        }
        let audit = inspect::audit(&self.broker, durable, marker);
        self.broker.call(audit).await
    }

    async fn trim(&self) -> Result<(), FeedError> {
        let Some(keep) = &self.keep else {
            return Ok(());
        };
        let mut keep = keep.lock().await;
        self.broker.call(trim::trim(&self.broker, &mut keep)).await
    }

    async fn check_use(
        &self,
        durables: &[Durable],
        is_published_to: bool,
    ) -> Result<(), FeedError> {
        if let Some(partitioned) = &self.partitioned {
            return partitioned.check_use(durables, is_published_to).await;
        }
        let check = inspect::check_use(&self.broker, durables, is_published_to);
        self.broker.call(check).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        if let Some(partitioned) = &self.partitioned {
            return partitioned.peek(durable, visit).await;
        }
        let peek = inspect::peek(&self.broker, durable, visit);
        self.broker.call(peek).await
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        self.broker.call(inspect::span(&self.broker)).await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        if let Some(partitioned) = &self.partitioned {
            return partitioned.seek(durable, to).await;
        }
        let seek = consumer::seek(&self.broker, durable, to);
        self.broker.call(seek).await
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let forget = partitions::forget(&self.broker, durable);
        self.broker.call(forget).await
    }

    async fn purge(&self, _: &[Durable]) -> Result<Option<u64>, FeedError> {
        self.broker.call(trim::purge(&self.broker)).await.map(Some)
    }

    async fn close(&self) {
        self.broker.close().await;
    }
}
