//! Classic and quorum queues.

mod consumers;
mod empty;
mod reader;
mod settings;
mod settler;
mod transit;
mod unsettled;
mod window;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jiff::Timestamp;
use lapin::options::{BasicGetOptions, QueuePurgeOptions};

use self::reader::QueueReader;
use self::settings::Settings;
use super::broker::{Broker, Kind};
use super::fault::{self, Fault};
use super::link::Link;
use super::mutex::lock;
use super::options::AmqpOptions;
use super::publisher::AmqpPublisher;
use super::{content, marker};
use crate::feed::boxing::box_methods;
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
    /// The highest count so far, to compare with `x-max-length`.
    most_counted: AtomicU32,
    /// As they were last read.
    settings: Mutex<Option<Settings>>,
}

impl AmqpQueue {
    /// A feed with this name. It connects when it is first used.
    pub fn new(name: impl Into<String>, options: AmqpOptions) -> Self {
        Self {
            broker: Broker::new(name.into(), Kind::Queue, options),
            counted_on: Mutex::default(),
            counted_zero: AtomicBool::new(false),
            most_counted: AtomicU32::new(0),
            settings: Mutex::default(),
        }
    }

    /// Looks for the queue, and notes how many messages it has.
    async fn count(&self, link: &Arc<Link>) -> fault::Result<Option<lapin::Queue>> {
        let queue = self.broker.find(link).await?;
        let messages = queue.as_ref().map_or(0, lapin::Queue::message_count);
        self.most_counted.fetch_max(messages, Ordering::Relaxed);
        Ok(queue)
    }

    /// Reads the settings of the queue, which exists, and warns of any that are new.
    async fn read_settings(&self, link: &Arc<Link>) -> fault::Result<Settings> {
        let settings = settings::read(link, &self.broker.queue()?).await?;
        if lock(&self.settings).replace(settings.clone()).as_ref() != Some(&settings) {
            for (setting, risk) in settings.risks() {
                let feed = self.name();
                tracing::warn!(
                    event = "queue_may_drop",
                    feed,
                    setting,
                    "the queue has `{setting}`, so {risk}"
                );
            }
        }
        Ok(settings)
    }
}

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

    box_methods!(Feed for AmqpQueue:
        subscribe, depth, marker, set_marker, publisher, audit, check, check_use, peek, purge,
        close,
    );
}

impl AmqpQueue {
    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        let subscribe = async {
            let link = self.broker.connect().await?;
            if self.count(&link).await?.is_none() {
                self.broker.ensure(&link).await?;
            }
            let settings = self.read_settings(&link).await?;
            settings.check()?;
            QueueReader::subscribe(&self.broker, &link, &settings, request).await
        };
        self.broker.call(subscribe).await.map(Some)
    }

    async fn depth(&self, _durable: &Durable) -> Result<Depth, FeedError> {
        let count = async {
            let link = self.broker.reads().await?;
            let mut depth = Depth::new(self.name(), true);
            if let Some(queue) = self.count(&link).await? {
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
        let open = async {
            let publisher = AmqpPublisher::open(&self.broker).await?;
            if lock(&self.settings).is_none() {
                self.read_settings(&self.broker.reads().await?).await?;
            }
            Ok(publisher)
        };
        self.broker.call(open).await
    }

    async fn audit(
        &self,
        _durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        if self.counted_zero.load(Ordering::Relaxed) {
            self.broker.call(empty::confirm_empty(&self.broker)).await?;
        }
        // Without a marker, a job claims only that the queue is empty.
        let Some(marker) = marker else {
            return Ok(None);
        };
        let known = lock(&self.settings).clone();
        let settings = match known {
            Some(settings) => settings,
            None => {
                let read = async { self.read_settings(&self.broker.reads().await?).await };
                self.broker.call(read).await?
            }
        };
        let most = self.most_counted.load(Ordering::Relaxed);
        let dropped = settings.may_have_dropped(marker.started, Timestamp::now(), most);
        Ok(dropped.map(Shortfall::SetAside))
    }

    async fn check(&self) -> Result<(), FeedError> {
        let broker = &self.broker;
        broker
            .call(async { broker.find(&broker.reads().await?).await.map(drop) })
            .await
    }

    async fn check_use(&self, durables: &[Durable], _: bool) -> Result<(), FeedError> {
        let check = async {
            let link = self.broker.reads().await?;
            if self.broker.find(&link).await?.is_none() {
                return Ok(());
            }
            let settings = self.read_settings(&link).await?;
            if durables.is_empty() {
                return Ok(());
            }
            settings.check()
        };
        self.broker.call(check).await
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
            got.map_err(Fault::from)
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
