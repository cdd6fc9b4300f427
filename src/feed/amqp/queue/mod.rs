//! Classic and quorum queues.

mod census;
mod consumers;
mod reader;
mod settler;
mod window;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use lapin::options::{BasicGetOptions, QueuePurgeOptions};

use self::reader::QueueReader;
use super::broker::{Broker, Kind};
use super::fault::Fault;
use super::link::Link;
use super::publisher::AmqpPublisher;
use super::{AmqpOptions, content, lock, marker};
use crate::feed::{
    Depth, Durable, Feed, FeedError, Lag, Marker, Publisher, Shortfall, Subscribe, Subscription,
    Terms,
};
use crate::unit::Unit;

/// Just after a restart, a quorum queue counts too few messages for some seconds.
const LAG: Lag = Lag {
    window: Duration::from_secs(6),
    interval: Duration::from_secs(1),
};

/// A RabbitMQ classic or quorum queue. Workers compete for its units.
///
/// ```
/// use feedmill::feed::{AmqpOptions, AmqpQueue, Connection};
///
/// let broker = Connection::new("amqp://worker:secret@localhost:5672/%2f");
/// let mut options = AmqpOptions::new(broker, "orders.dead");
/// options.create = true;
/// let dead_letters = AmqpQueue::new("orders-dead", options);
/// ```
pub struct AmqpQueue {
    broker: Arc<Broker>,
    /// The connection of the last count.
    counted_on: Mutex<Option<Weak<Link>>>,
    /// Whether that count was zero, which the broker also says when it does not know.
    counted_zero: AtomicBool,
}

impl AmqpQueue {
    /// A feed with this name. It connects when it is first used.
    pub fn new(name: impl Into<String>, options: AmqpOptions) -> Self {
        Self {
            broker: Broker::new(name.into(), Kind::Queue, options),
            counted_on: Mutex::default(),
            counted_zero: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl Feed for AmqpQueue {
    fn name(&self) -> &str {
        &self.broker.feed
    }

    fn terms(&self) -> Terms {
        Terms {
            lag: Some(LAG),
            peek_delivers: true,
            ..Terms::default()
        }
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        self.broker
            .call(QueueReader::subscribe(&self.broker, request))
            .await
            .map(Some)
    }

    async fn depth(&self, _durable: &Durable) -> Result<Depth, FeedError> {
        let count = async {
            let link = self.broker.reads().await?;
            let mut depth = Depth::new(self.name(), true);
            if let Some(queue) = self.broker.find(&link).await? {
                depth.visible = queue.message_count().into();
                // One worker may have several consumers, so their number counts no units.
                if let consumers @ 1.. = queue.consumer_count() {
                    depth.in_flight = 1;
                    depth.note = Some(format!(
                        "the queue has {consumers} consumer(s), counting any on a node that is down, \
                         and RabbitMQ does not say what they hold"
                    ));
                }
            }
            self.counted_zero.store(depth.is_empty(), Ordering::Relaxed);
            // An end check's window must not span a restart of the broker.
            let this = Arc::downgrade(&link);
            let last = lock(&self.counted_on).replace(this.clone());
            if depth.is_empty() && last.is_some_and(|last| !last.ptr_eq(&this)) {
                return Err(Fault::passing(
                    "the connection was lost since the last count",
                ));
            }
            Ok(depth)
        };
        self.broker.call(count).await
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        let record = self.broker.call(marker::read(&self.broker)).await?;
        Ok(record.into_marker())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let broker = &self.broker;
        let write = async {
            let Some(marker) = marker else {
                return marker::remove(broker).await;
            };
            broker.ensure(&broker.writes().await?).await?;
            marker::write(broker, marker, None).await
        };
        broker.call(write).await
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.broker.call(AmqpPublisher::open(&self.broker)).await
    }

    async fn audit(
        &self,
        _durable: &Durable,
        _marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        if self.counted_zero.load(Ordering::Relaxed) {
            self.broker
                .call(census::confirm_empty(&self.broker))
                .await?;
        }
        Ok(None)
    }

    async fn check(&self) -> Result<(), FeedError> {
        let broker = &self.broker;
        broker
            .call(async { broker.find(&broker.reads().await?).await.map(drop) })
            .await
    }

    /// Takes one message at a time, so that only those shown count a delivery.
    async fn peek(
        &self,
        _durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        let broker = &self.broker;
        let link = broker.call(broker.connect()).await?;
        let Some(queue) = broker.call(broker.find(&link)).await? else {
            return Ok(());
        };
        let channel = broker.call(link.channel()).await?;
        let get = async || {
            let got = channel
                .basic_get(queue.name().clone(), BasicGetOptions::default())
                .await;
            got.map_err(|error| Fault::from(error).in_reader("the next message"))
        };
        while let Some(got) = broker.call(get()).await? {
            if !visit(content::decode(got.delivery, queue.name().as_str())) {
                break;
            }
        }
        broker.call(channel.finish()).await?;
        link.close().await;
        Ok(())
    }

    async fn purge(&self, _durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        let purge = async {
            let link = self.broker.reads().await?;
            let Some(queue) = self.broker.find(&link).await? else {
                return Ok(Some(0));
            };
            let channel = link.channel().await?;
            let purged = channel
                .queue_purge(queue.name().clone(), QueuePurgeOptions::default())
                .await?;
            channel.finish().await?;
            Ok(Some(purged.into()))
        };
        self.broker.call(purge).await
    }

    async fn close(&self) {
        lock(&self.counted_on).take();
        self.broker.close().await;
    }
}
