//! The stream as a [`Feed`].

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;

use super::checkpoint::{CheckpointData, end};
use super::claim::ALARM;
use super::durables::{Durables, Standing};
use super::entry::unit_of;
use super::gap_finder::GapFinder;
use super::inspector::Inspector;
use super::reader::Context;
use super::{durable_lock, gaps};
use crate::feed::amqp::broker::{Broker, Kind};
use crate::feed::amqp::publisher::AmqpPublisher;
use crate::feed::amqp::stream_consumer::{At, COUNT_LAG, StreamConsumer};
use crate::feed::amqp::{fault, marker};
use crate::feed::boxing::box_methods;
use crate::feed::{
    AmqpOptions, Depth, Durable, Feed, FeedError, Gaps, Marker, Publisher, Shortfall, Start,
    Subscribe, Subscription, Terms,
};
use crate::unit::Unit;

const PEEK_PREFETCH: u16 = 64;

/// A RabbitMQ stream, read over AMQP 0-9-1.
///
/// One worker is active for each durable, and the others stand by. The value
/// remembers what it has settled, so after a lost connection only the rest comes again.
///
/// ```
/// use feedmill::feed::{AmqpOptions, AmqpStream, Connection};
///
/// let broker = Connection::new("amqp://worker:secret@localhost:5672/%2f");
/// let orders = AmqpStream::new("orders", AmqpOptions::new(broker, "orders"));
/// ```
pub struct AmqpStream {
    broker: Arc<Broker>,
    inspector: Arc<Inspector>,
    gap_finder: Arc<GapFinder>,
    durables: Durables,
    /// A loss noticed after this belongs to the present job.
    created: Timestamp,
    /// Where the stream ends according to the marker that was read last.
    sealed_end: AtomicU64,
}

impl AmqpStream {
    /// A feed with this name. It connects when it is first used.
    pub fn new(name: impl Into<String>, options: AmqpOptions) -> Self {
        let broker = Broker::new(name.into(), Kind::Stream, options);
        let (inspector, crashes) = (Arc::new(Inspector::new(&broker)), Arc::default());
        let gap_finder = Arc::new(GapFinder::new(&broker, &inspector, &crashes));
        Self {
            durables: Durables::new(Context {
                broker: Arc::clone(&broker),
                inspector: Arc::clone(&inspector),
                gap_finder: Arc::clone(&gap_finder),
                crashes,
            }),
            broker,
            inspector,
            gap_finder,
            created: Timestamp::now(),
            sealed_end: AtomicU64::new(0),
        }
    }

    async fn count(&self, durable: &Durable) -> fault::Result<Depth> {
        let link = self.broker.reads().await?;
        let mut depth = Depth::new(self.name(), false);
        if self.broker.find(&link).await?.is_none() {
            return Ok(depth);
        }
        // The checkpoint is read first, so that the tail cannot be older than it.
        let Standing {
            checkpoint,
            mut stored_position,
            held_here,
        } = self.durables.standing(&link, durable).await?;
        let newest = self.inspector.newest(&link).await?;
        if held_here.is_none() {
            self.inspector
                .verify(&link, &durable.name, &checkpoint, newest)
                .await?;
        }
        let mut next = checkpoint.next.unwrap_or(0);
        if next < end(newest) && (held_here.is_none() || checkpoint.next.is_none()) {
            next = next.max(self.inspector.oldest(&link).await?);
        }
        let open = checkpoint.open_count();
        depth.in_flight = match held_here {
            Some(held) => held,
            None if open > 0 && durable_lock::is_held(&self.broker, durable).await? => open,
            None => 0,
        };
        // A reader sees its own node's replica, which may be behind the producer's.
        let (seen, sealed) = (end(newest), self.sealed_end.load(Ordering::Relaxed));
        if seen < sealed {
            depth.note = Some(format!(
                "the marker has the stream end at offset {sealed}, and on this node it ends at \
                 {seen}; if the stream was created again, seal it again"
            ));
        }
        depth.visible = seen.max(sealed).saturating_sub(next) + open - depth.in_flight;
        // If a job ended before its position was stored, the next would repeat its work.
        if let Some(session) = self.durables.active(durable).filter(|_| depth.is_empty()) {
            if !session.flush().await? {
                (depth.in_flight, depth.note) = (1, Some(ALARM.into()));
            }
            stored_position = session.stored_position();
        }
        // Until a position is stored, a crash brings back even what has been settled.
        let oldest = if checkpoint.next.is_none() { next } else { 0 };
        depth.position = Some(stored_position.unwrap_or(oldest));
        Ok(depth)
    }

    /// Offsets that retention took from the durable during this job, or that it has yet to miss.
    async fn loss(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> fault::Result<Option<(u64, u64)>> {
        let link = self.broker.reads().await?;
        if self.broker.find(&link).await?.is_none() {
            return Ok(None);
        }
        let checkpoint = self.durables.standing(&link, durable).await?.checkpoint;
        let since = marker
            .and_then(|marker| marker.started)
            .map_or(self.created, |at| at.min(self.created));
        if let Some(loss) = checkpoint.lost.filter(|loss| loss.noticed >= since) {
            return Ok(Some((loss.first, loss.last)));
        }
        let Some(position) = checkpoint.position() else {
            return Ok(None);
        };
        if position >= end(self.inspector.newest(&link).await?) {
            return Ok(None);
        }
        let oldest = self.inspector.oldest(&link).await?;
        let is_lost =
            gaps::is_gap(position, oldest) || (position < oldest && !checkpoint.open.is_empty());
        Ok(is_lost.then(|| (position, oldest - 1)))
    }

    /// Applies `gaps` to the offsets after the durable's last entry, which no later entry reveals.
    async fn audit_end(&self, durable: &Durable) -> fault::Result<Option<Shortfall>> {
        let (policy, session) = (self.broker.options.gaps, self.durables.active(durable));
        let must_fail = policy == Gaps::Fail;
        if !(must_fail || (policy == Gaps::Warn && session.is_some())) {
            return Ok(None);
        }
        let link = self.broker.reads().await?;
        if self.broker.find(&link).await?.is_none() {
            return Ok(None);
        }
        if must_fail {
            tokio::time::sleep(COUNT_LAG).await;
        }
        let next = self
            .durables
            .standing(&link, durable)
            .await?
            .checkpoint
            .next;
        match (self.gap_finder.trailing(next.unwrap_or(0)).await?, session) {
            (Some(gap), _) if must_fail => Ok(Some(Shortfall::Dropped(gaps::failure(&gap)))),
            (Some(gap), Some(session)) => session.report_trailing_gap(gap).await.map(|()| None),
            _ => Ok(None),
        }
    }
}

impl Feed for AmqpStream {
    fn name(&self) -> &str {
        &self.broker.feed
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    box_methods!(Feed for AmqpStream:
        subscribe, depth, marker, set_marker, publisher, audit, check, peek, span, seek, forget,
        purge, close,
    );
}

impl AmqpStream {
    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.broker.call(self.durables.subscribe(request)).await
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        self.broker.call(self.count(durable)).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        let record = self.broker.call(marker::read(&self.broker)).await?;
        self.sealed_end
            .store(record.tail.unwrap_or(0), Ordering::Relaxed);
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
            marker::write(
                broker,
                marker,
                Some(end(self.inspector.newest(&link).await?)),
            )
            .await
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
        let Some((first, last)) = self.broker.call(self.loss(durable, marker)).await? else {
            return self.broker.call(self.audit_end(durable)).await;
        };
        Ok(Some(Shortfall::Dropped(format!(
            "the stream's retention removed offsets {first} to {last} before the durable `{}` had settled them",
            durable.name
        ))))
    }

    async fn check(&self) -> Result<(), FeedError> {
        let check = async {
            let link = self.broker.reads().await?;
            // A dead-letter stream is usually empty, and a job's verdict waits for proof of that.
            if self
                .broker
                .find(&link)
                .await?
                .is_some_and(|stream| stream.message_count() == 0)
            {
                self.inspector.watch(&link).await?;
            }
            Ok(())
        };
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
            let Some(stream) = broker.find(&link).await? else {
                return Ok(None);
            };
            let checkpoint = match durable {
                Some(durable) => self.durables.standing(&link, durable).await?.checkpoint,
                None => CheckpointData::default(),
            };
            let newest = self.inspector.newest(&link).await?;
            if let Some(durable) = durable {
                self.inspector
                    .verify(&link, &durable.name, &checkpoint, newest)
                    .await?;
            }
            if checkpoint.position().unwrap_or(0) >= end(newest) {
                return Ok(None);
            }
            let consumer = StreamConsumer::open(
                &link,
                stream.name(),
                At::or_first(checkpoint.position()),
                PEEK_PREFETCH,
            )
            .await?;
            Ok(Some((consumer, checkpoint, end(newest))))
        };
        let Some((mut consumer, checkpoint, end)) = broker.call(open).await? else {
            return Ok(());
        };
        loop {
            let entry = broker.call(consumer.next()).await?;
            consumer.ack(entry.message.delivery_tag);
            let is_last = entry.offset >= end - 1;
            if !(checkpoint.is_settled(entry.offset) || visit(unit_of(broker, entry))) || is_last {
                return broker.call(consumer.close()).await;
            }
        }
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        self.broker.call(self.inspector.span()).await
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let mut claim = self.broker.call(self.durables.lock_idle(durable)).await?;
        let moved = self
            .broker
            .call(self.durables.move_to(&mut claim, durable, to))
            .await;
        claim.release().await;
        moved
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let claim = self.broker.call(self.durables.lock_idle(durable)).await?;
        let erased = self.broker.call(claim.erase()).await;
        claim.release().await;
        erased
    }

    /// A stream cannot erase entries. Says how many the durable furthest behind has passed.
    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        let mut passed = 0;
        for durable in durables {
            passed = passed.max(self.depth(durable).await?.total());
            self.seek(durable, Start::Next).await?;
        }
        Ok(Some(passed))
    }

    async fn close(&self) {
        self.inspector.stop_watching();
        self.broker.close().await;
    }
}
