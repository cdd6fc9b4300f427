//! The stream as a [`Feed`].

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::auditor::Auditor;
use super::backlog::Backlog;
use super::checkpoint::{CheckpointData, end};
use super::claim::Claim;
use super::crashes::Crashes;
use super::durables::{Durables, Seat};
use super::gap_finder::GapFinder;
use super::inspector::Inspector;
use super::leases::Leases;
use super::peek;
use super::reader::Context;
use super::tail::Tail;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::link::Link;
use crate::feed::amqp::publisher::AmqpPublisher;
use crate::feed::amqp::{fault, marker};
use crate::feed::boxing::box_methods;
use crate::feed::{
    Depth, Durable, Feed, FeedError, Marker, Publisher, Shortfall, Start, Subscribe, Subscription,
    Terms,
};
use crate::unit::Unit;

/// One stream: a whole feed, or one partition of a super stream.
pub(in super::super) struct PlainStream {
    broker: Arc<Broker>,
    inspector: Arc<Inspector>,
    durables: Durables,
    tail: Arc<Tail>,
    backlog: Backlog,
    /// The last subscription was not a job's, so no verdict waits for its depth.
    is_daemon: AtomicBool,
    auditor: Auditor,
}

impl PlainStream {
    pub fn new(broker: Arc<Broker>) -> Self {
        let leases = Arc::new(Leases::new(&broker));
        Self::sharing(broker, Crashes::default(), &leases)
    }

    /// The first `count` partitions of the super stream that `whole` names.
    pub fn partitions(whole: &Arc<Broker>, count: u32) -> Vec<Arc<Self>> {
        let (crashes, leases) = (Crashes::default(), Arc::new(Leases::new(whole)));
        let partition = |n| Self::sharing(whole.for_partition(n), crashes.sibling(), &leases);
        (0..count).map(partition).map(Arc::new).collect()
    }

    fn sharing(broker: Arc<Broker>, crashes: Crashes, leases: &Arc<Leases>) -> Self {
        let (inspector, crashes) = (Arc::new(Inspector::new(&broker)), Arc::new(crashes));
        let gap_finder = Arc::new(GapFinder::new(&broker, &inspector, &crashes));
        let tail = Arc::new(Tail::new(&broker, &inspector));
        let context = Context {
            broker: Arc::clone(&broker),
            inspector: Arc::clone(&inspector),
            gap_finder,
            crashes,
        };
        Self {
            auditor: Auditor::new(&context, &tail),
            durables: Durables::new(context, leases),
            backlog: Backlog::new(&broker, &inspector, &tail, leases),
            broker,
            inspector,
            tail,
            is_daemon: AtomicBool::new(false),
        }
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// Takes this partition for a worker. `None`: another still has it.
    pub async fn take(
        &self,
        request: &Subscribe,
        seat: &Seat,
    ) -> Result<Option<Subscription>, FeedError> {
        self.broker
            .call(self.durables.subscribe(request, Some(seat)))
            .await
    }

    /// The depth of a stream that is known to exist.
    pub async fn count(&self, durable: &Durable) -> fault::Result<Depth> {
        self.backlog.count(&self.durables, durable, false).await
    }

    /// One past the newest offset of a stream that is known to exist.
    pub async fn end(&self) -> fault::Result<u64> {
        Ok(end(self.tail.newest(&self.broker.reads().await?).await?))
    }

    /// Notes where the stream ends according to the marker that was read last.
    pub fn set_sealed_end(&self, end: Option<u64>) {
        self.backlog.set_sealed_end(end.unwrap_or(0));
    }

    /// Notes a sign that this partition is empty, which shortens the wait to be sure of it.
    pub fn expect_empty(&self) {
        self.tail.expect_empty();
    }

    /// Fails if the durable's checkpoint cannot be read, or is for another count of partitions.
    pub async fn check_checkpoint(&self, durable: &Durable) -> fault::Result<()> {
        let link = self.broker.reads().await?;
        self.durables.stored(&link, durable).await.map(drop)
    }

    /// Locks the durable on `link`, and fails if a worker holds it.
    pub async fn lock_idle(&self, durable: &Durable, link: &Arc<Link>) -> fault::Result<Claim> {
        self.durables.lock_idle(durable, Some(link)).await
    }

    pub async fn move_to(
        &self,
        claim: &mut Claim,
        durable: &Durable,
        to: Start,
    ) -> fault::Result<()> {
        self.durables.move_to(claim, durable, to).await
    }
}

impl Feed for PlainStream {
    fn name(&self) -> &str {
        &self.broker.feed
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    box_methods!(Feed for PlainStream:
        subscribe, depth, marker, set_marker, publisher, audit, check, peek, span, seek, forget,
        purge, close,
    );
}

impl PlainStream {
    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.is_daemon.store(!request.job, Ordering::Relaxed);
        self.broker
            .call(self.durables.subscribe(request, None))
            .await
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        let count = async {
            // The reader would notice if the stream were gone.
            if self.is_daemon.load(Ordering::Relaxed) && self.durables.active(durable).is_some() {
                return self.backlog.count(&self.durables, durable, true).await;
            }
            match self.broker.find(&self.broker.reads().await?).await? {
                Some(_) => self.count(durable).await,
                None => Ok(Depth::new(self.name(), false)),
            }
        };
        self.broker.call(count).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        let record = self.broker.call(marker::read(&self.broker)).await?;
        self.set_sealed_end(record.tail);
        Ok(record.into_marker())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let broker = &self.broker;
        let write = async {
            let Some(marker) = marker else {
                return marker::remove(broker).await;
            };
            let link = broker.reads().await?;
            broker.ensure(&link).await?;
            marker::write(broker, marker, Some(self.end().await?)).await
        };
        broker.call(write).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.broker.call(AmqpPublisher::open(&self.broker)).await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        self.auditor.audit(&self.durables, durable, marker).await
    }

    async fn check(&self) -> Result<(), FeedError> {
        let check = async { self.inspector.check(&self.broker.reads().await?).await };
        self.broker.call(check).await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        let broker = &self.broker;
        let open = async {
            let link = broker.reads().await?;
            if broker.find(&link).await?.is_none() {
                return Ok(None);
            }
            let checkpoint = match durable {
                Some(durable) => self.durables.standing(&link, durable).await?.checkpoint,
                None => CheckpointData::default(),
            };
            let newest = self.tail.newest(&link).await?;
            if let Some(durable) = durable {
                self.inspector
                    .verify(&link, &durable.name, &checkpoint, newest)
                    .await?;
            }
            if checkpoint.position().unwrap_or(0) >= end(newest) {
                return Ok(None);
            }
            Ok(Some((link, checkpoint, end(newest))))
        };
        let Some((link, checkpoint, end)) = broker.call(open).await? else {
            return Ok(());
        };
        peek::visit(broker, &self.inspector, &link, &checkpoint, end, visit).await
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        self.broker.call(self.inspector.span()).await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let mut claim = self
            .broker
            .call(self.durables.lock_idle(durable, None))
            .await?;
        let moved = self
            .broker
            .call(self.durables.move_to(&mut claim, durable, to))
            .await;
        claim.release().await;
        moved
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let claim = self
            .broker
            .call(self.durables.lock_idle(durable, None))
            .await?;
        let erased = self.broker.call(claim.erase()).await;
        claim.release().await;
        erased
    }

    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        skip_backlog(self, durables).await.map(Some)
    }

    async fn close(&self) {
        self.inspector.stop_watching();
        self.tail.stop_watching();
        self.broker.close().await;
    }
}

/// What a purge does, since a stream cannot erase entries. Returns how many the durable furthest behind has passed.
pub async fn skip_backlog(feed: &impl Feed, durables: &[Durable]) -> Result<u64, FeedError> {
    let mut passed = 0;
    for durable in durables {
        passed = passed.max(feed.depth(durable).await?.total());
        feed.seek(durable, Start::Next).await?;
    }
    Ok(passed)
}
