//! The super stream as a [`Feed`]. Each call goes to all the partitions at once.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use jiff::Timestamp;

use super::layout::Layout;
use super::member::SuperMember;
use super::partition::Partition;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault;
use crate::feed::amqp::marker::{self, Record};
use crate::feed::amqp::publisher::AmqpPublisher;
use crate::feed::amqp::stream::{Claim, PlainStream, skip_backlog};
use crate::feed::boxing::box_methods;
use crate::feed::partitions::MOST_PARTITIONS;
use crate::feed::start::before;
use crate::feed::{
    Depth, Durable, Feed, FeedError, Marker, Member, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::unit::Unit;

/// How many partitions are asked at once. Each takes a few channels of a connection that has 2,047.
const AT_ONCE: usize = 256;
const OWN_OFFSETS: &str = "each of its partitions counts its own offsets, so name a partition";

/// Runs the calls, many at a time, and each to its end so that it closes its channels.
async fn all<T>(calls: impl Iterator<Item = BoxFuture<'_, T>>) -> Vec<T> {
    let (mut calls, mut answers) = (calls.peekable(), Vec::new());
    while calls.peek().is_some() {
        answers.extend(join_all(calls.by_ref().take(AT_ONCE)).await);
    }
    answers
}

pub(in super::super) struct SuperStream {
    broker: Arc<Broker>,
    layout: Arc<Layout>,
    partitions: Arc<[Arc<PlainStream>]>,
    has_read_marker: AtomicBool,
}

impl SuperStream {
    pub fn new(broker: Arc<Broker>, count: u32) -> Self {
        Self {
            layout: Arc::new(Layout::new(&broker, count)),
            // The layout refuses a count beyond these at every call.
            partitions: PlainStream::partitions(&broker, count.clamp(1, MOST_PARTITIONS)).into(),
            broker,
            has_read_marker: AtomicBool::new(false),
        }
    }

    /// Each partition's answer, in order, or the first failure.
    async fn each<'a, T, E>(
        &'a self,
        call: impl Fn(&'a PlainStream) -> BoxFuture<'a, Result<T, E>>,
    ) -> Result<Vec<T>, E> {
        let calls: Vec<_> = self.partitions.iter().map(|it| call(it)).collect();
        let answers: Result<_, _> = all(calls.into_iter()).await.into_iter().collect();
        answers.inspect_err(|_| self.layout.doubt())
    }

    async fn ensure(&self) -> fault::Result<()> {
        if self.layout.ensure().await? {
            self.partitions.iter().for_each(|it| it.expect_empty());
        }
        Ok(())
    }

    /// Reads the marker. Its `tails` are left out unless there is one for each partition.
    async fn read_marker(&self) -> fault::Result<Record> {
        let found = marker::record(&self.broker, &self.broker.reads().await?).await?;
        let mut record = found.unwrap_or_default();
        if record.tails.len() != self.partitions.len() {
            record.tails.clear();
        }
        for (partition, _) in self
            .partitions
            .iter()
            .zip(&record.tails)
            .filter(|it| *it.1 == 0)
        {
            partition.expect_empty();
        }
        self.has_read_marker.store(true, Ordering::Relaxed);
        Ok(record)
    }

    /// Whether the super stream exists. The first call also learns which partitions were sealed empty.
    async fn prepare(&self) -> fault::Result<bool> {
        let exists = self.layout.exists().await?;
        if exists && !self.has_read_marker.load(Ordering::Relaxed) {
            // The marker only shortens a wait, so it need not be readable.
            _ = self.read_marker().await;
            self.has_read_marker.store(true, Ordering::Relaxed);
        }
        Ok(exists)
    }

    /// Locks the durable in every partition, or in none.
    async fn lock_idle(&self, durable: &Durable) -> fault::Result<Vec<Claim>> {
        self.ensure().await?;
        let link = self.broker.connect().await?;
        let locked = self.each(|it| it.lock_idle(durable, &link).boxed()).await;
        if locked.is_err() {
            link.close().await;
        }
        locked
    }
}

async fn release(claims: Vec<Claim>) {
    let link = claims.first().map(Claim::link);
    join_all(claims.into_iter().map(Claim::release)).await;
    if let Some(link) = link {
        link.close().await;
    }
}

impl Feed for SuperStream {
    fn name(&self) -> &str {
        &self.broker.feed
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            partitions: self.partitions.len() as u32,
            offsets_by_partition: true,
            ..Terms::default()
        }
    }

    fn partition(&self, number: u32) -> Option<Arc<dyn Feed>> {
        let stream = self.partitions.get(number as usize)?;
        Some(Arc::new(Partition::new(stream, &self.layout)))
    }

    box_methods!(Feed for SuperStream:
        subscribe, join, depth, marker, set_marker, publisher, audit, check, check_use, peek, span,
        seek, forget, purge, close,
    );
}

impl SuperStream {
    async fn subscribe(&self, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let why = "it has partitions, so read it through a pipeline";
        Err(FeedError::fatal(self.name(), why))
    }

    async fn join(&self, request: &Subscribe) -> Result<Arc<dyn Member>, FeedError> {
        let join = async {
            self.ensure().await?;
            // This worker may be given only partitions that the durable did not begin with.
            self.partitions[0]
                .check_checkpoint(&request.durable)
                .await?;
            SuperMember::join(&self.broker, &self.partitions, request).await
        };
        Ok(Arc::new(self.broker.call(join.boxed()).await?))
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        let count = async {
            if self.prepare().await? {
                return self.each(|it| it.count(durable).boxed()).await;
            }
            let empty = |it: &Arc<PlainStream>| Depth::new(it.name(), false);
            Ok(self.partitions.iter().map(empty).collect())
        };
        let partitions = self.broker.call(count).await?;
        Ok(Depth::of_partitions(self.name(), partitions))
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        let read = async {
            self.layout.exists().await?;
            self.read_marker().await
        };
        let record = self.broker.call(read).await?;
        for (number, partition) in self.partitions.iter().enumerate() {
            partition.set_sealed_end(record.tails.get(number).copied());
        }
        Ok(record.into_marker())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let write = async {
            let Some(marker) = marker else {
                self.layout.find().await?;
                return marker::clear(&self.broker).await;
            };
            self.ensure().await?;
            let mut record = Record::of(marker);
            record.tails = self.each(|it| it.end().boxed()).await?;
            marker::store(&self.broker, &record).await
        };
        self.broker.call(write).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        let open = async {
            self.ensure().await?;
            let brokers = self.partitions.iter().map(|it| Arc::clone(it.broker()));
            AmqpPublisher::routing(&self.broker, &brokers.collect::<Vec<_>>())
        };
        self.broker.call(open).await
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        // A partition that was added during the job would hold units that nobody counted.
        self.broker.call(self.layout.find()).await?;
        let found = self.each(|it| Feed::audit(it, durable, marker)).await?;
        let mut found = found.into_iter().enumerate();
        Ok(found.find_map(|(number, shortfall)| {
            Some(match shortfall? {
                Shortfall::Dropped(why) => {
                    Shortfall::Dropped(format!("in partition {number}, {why}"))
                }
                other => other,
            })
        }))
    }

    async fn check(&self) -> Result<(), FeedError> {
        let exists = self.broker.call(self.layout.find()).await?;
        if exists && self.broker.options.stream_port.is_some() {
            Feed::check(&*self.partitions[0]).await?;
        }
        Ok(())
    }

    async fn check_use(&self, durables: &[Durable], _: bool) -> Result<(), FeedError> {
        for durable in durables {
            let check = self.partitions[0].check_checkpoint(durable);
            self.broker.call(check).await?;
        }
        Ok(())
    }

    /// Shows one partition after the other.
    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        // Asked together, the empty partitions cost one wait in all.
        let ends = async {
            if !self.prepare().await? {
                return Ok(Vec::new());
            }
            self.each(|it| it.end().boxed()).await
        };
        for (number, end) in self.broker.call(ends).await?.into_iter().enumerate() {
            let mut goes_on = true;
            let mut visit = |mut unit: Unit| {
                unit.partition = Some(number as u32);
                goes_on = visit(unit);
                goes_on
            };
            if end > 0 {
                Feed::peek(&*self.partitions[number], durable, &mut visit).await?;
            }
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        Err(FeedError::fatal(self.name(), OWN_OFFSETS))
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let to = match to {
            Start::Offset(_) => return Err(FeedError::fatal(self.name(), OWN_OFFSETS)),
            Start::Ago(age) => Start::Time(before(Timestamp::now(), age)),
            to => to,
        };
        let mut claims = self.broker.call(self.lock_idle(durable)).await?;
        let mut moves = Vec::new();
        for (partition, claim) in self.partitions.iter().zip(&mut claims) {
            moves.push(
                self.broker
                    .call(partition.move_to(claim, durable, to))
                    .boxed(),
            );
        }
        let moved = all(moves.into_iter()).await;
        release(claims).await;
        moved.into_iter().collect()
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let claims = self.broker.call(self.lock_idle(durable)).await?;
        let mut erasures = Vec::new();
        for claim in &claims {
            erasures.push(self.broker.call(claim.erase()).boxed());
        }
        let erased = all(erasures.into_iter()).await;
        release(claims).await;
        erased.into_iter().collect()
    }

    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        skip_backlog(self, durables).await.map(Some)
    }

    async fn close(&self) {
        for partition in self.partitions.iter() {
            Feed::close(&**partition).await;
        }
        self.broker.close().await;
    }
}
