//! Publishes through the default exchange, mandatory and confirmed.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use jiff::Timestamp;
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{BasicProperties, Confirmation};

use super::broker::{Broker, Kind};
use super::content::{self, PERSISTENT};
use super::fault::{Cause, DEADLINE, Fault, Result, within};
use super::link::Channel;
use super::mutex::lock;
use super::router::Router;
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Publisher};
use crate::unit::Unit;

/// A body that is taken to be within any broker's `max_message_size`.
const ALWAYS_FITS: usize = 4 << 10;
/// The most that is sent before waiting for confirms: lapin copies each body.
const UNCONFIRMED_BYTES: usize = 8 << 20;
const UNCONFIRMED_UNITS: usize = 4096;

/// Publishes one message, and says whether the broker stored it.
pub(super) async fn send(
    channel: &Channel,
    queue: &ShortString,
    body: Bytes,
    properties: BasicProperties,
) -> Result<bool> {
    let mandatory = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    let properties = properties.with_delivery_mode(PERSISTENT);
    let confirm = channel.basic_publish("".into(), queue.clone(), mandatory, &body, properties);
    match confirm.await?.await? {
        Confirmation::Ack(None) => {
            channel.link.confirmed();
            Ok(true)
        }
        Confirmation::Nack(None) | Confirmation::NotRequested => Ok(false),
        // lapin may pin a return on the wrong confirm, so it fails the whole call.
        Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)) => Err(Fault::passing(format!(
            "RabbitMQ returned a message because `{queue}` no longer exists"
        ))),
    }
}

/// Whether an alarm blocks the connection of `channel`, which the broker tells only to one that
/// publishes. So this sends an empty message to `queue`, where a late arrival must do no harm.
pub(super) async fn meets_alarm(channel: &Channel, queue: &ShortString) -> Result<bool> {
    let probe = async {
        send(channel, queue, Bytes::new(), BasicProperties::default()).await?;
        // The broker may still confirm the message that blocks a connection, but no call after it.
        channel.prefetch(1).await
    };
    Ok(channel.link.unless_blocked(probe).await?.is_none())
}

pub(super) struct AmqpPublisher {
    broker: Arc<Broker>,
    router: Router,
    /// Each call takes a channel to itself, so that its faults reach no other call.
    idle: Mutex<Vec<Channel>>,
    /// The largest body known to fit. The broker's limit cannot be read, and a
    /// body beyond it closes the channel, so a larger one travels alone.
    fits: AtomicUsize,
    /// With `sent`, makes message ids. A queue has no offset to identify a unit by.
    origin: u64,
    sent: AtomicU64,
}

/// Messages that were sent and await their confirms, by index.
type Unconfirmed<'a> = Vec<(usize, MaybeDone<BoxFuture<'a, Result<bool>>>)>;

impl AmqpPublisher {
    pub async fn open(broker: &Arc<Broker>) -> Result<Box<dyn Publisher>> {
        broker.ensure(&broker.reads().await?).await?;
        Self::routing(broker, &[Arc::clone(broker)])
    }

    /// Publishes to `partitions`, which exist. One channel carries a whole call, so each gets its units in order.
    pub fn routing(broker: &Arc<Broker>, partitions: &[Arc<Broker>]) -> Result<Box<dyn Publisher>> {
        Ok(Box::new(Self {
            broker: Arc::clone(broker),
            router: Router::new(partitions)?,
            idle: Mutex::default(),
            fits: AtomicUsize::new(ALWAYS_FITS),
            origin: fastrand::u64(..),
            sent: AtomicU64::new(0),
        }))
    }

    async fn channel(&self) -> Result<Channel> {
        let idle = lock(&self.idle).pop().filter(Channel::is_open);
        match idle {
            Some(channel) => Ok(channel),
            None => {
                within(DEADLINE, async {
                    self.broker.writes().await?.confirming().await
                })
                .await
            }
        }
    }

    fn stamp(&self, properties: BasicProperties, now: Timestamp) -> BasicProperties {
        let properties = properties.with_timestamp(now.as_second().unsigned_abs());
        if self.broker.kind == Kind::Stream || properties.message_id().is_some() {
            return properties;
        }
        let number = self.sent.fetch_add(1, Ordering::Relaxed);
        properties.with_message_id(format!("{:016x}-{number}", self.origin).into())
    }

    /// Publishes units from the front of `rest`, as many as may be unconfirmed together.
    async fn publish_some(
        &self,
        channel: &Channel,
        rest: &mut std::iter::Enumerate<std::slice::Iter<'_, Unit>>,
        failures: &mut Failures,
    ) -> Result<()> {
        let (now, frame_max) = (Timestamp::now(), channel.link.frame_max());
        let (mut sent, mut bytes) = (Unconfirmed::new(), 0);
        for (index, unit) in rest {
            let (body, properties) = content::encode(unit, self.broker.kind, frame_max);
            let (size, queue) = (body.len(), self.router.route(unit));
            let mut sending =
                maybe_done(send(channel, queue, body, self.stamp(properties, now)).boxed());
            if size > self.fits.load(Ordering::Relaxed) {
                self.await_confirms(sent, failures).await?;
                return match self.await_confirms(vec![(index, sending)], failures).await {
                    Ok(()) => {
                        self.fits.fetch_max(size, Ordering::Relaxed);
                        Ok(())
                    }
                    Err(fault) if fault.cause == Cause::TooLarge => {
                        let why = format!("a unit of {size} bytes is too large: {}", fault.message);
                        failures.push((index, FeedError::skip(&self.broker.feed, why)));
                        Ok(())
                    }
                    Err(fault) => Err(fault),
                };
            }
            // The first poll queues the frames, and so fixes their order.
            (&mut sending).now_or_never();
            sent.push((index, sending));
            bytes += size;
            if bytes >= UNCONFIRMED_BYTES || sent.len() >= UNCONFIRMED_UNITS {
                break;
            }
        }
        self.await_confirms(sent, failures).await
    }

    async fn await_confirms(&self, sent: Unconfirmed<'_>, failures: &mut Failures) -> Result<()> {
        for (index, mut sending) in sent {
            (&mut sending).await;
            if std::pin::Pin::new(&mut sending).take_output().transpose()? != Some(true) {
                let why = "RabbitMQ refused a message; the queue is full or its leader is changing";
                failures.push((index, FeedError::retry(&self.broker.feed, why)));
            }
        }
        Ok(())
    }

    async fn publish_all(&self, units: &[Unit]) -> Result<Failures> {
        let mut failures = Failures::new();
        let mut rest = units.iter().enumerate();
        while rest.len() > 0 {
            let channel = self.channel().await?;
            if let Err(fault) = within(
                DEADLINE,
                self.publish_some(&channel, &mut rest, &mut failures),
            )
            .await
            {
                if channel.link.is_blocked() {
                    // Otherwise lapin would keep the frames of every try until the alarm ends.
                    channel.link.close().await;
                    // Another call may have closed it first. The cause is still the alarm.
                    return Err(Fault::new(Cause::TimedOut, fault.message));
                }
                return Err(fault);
            }
            lock(&self.idle).push(channel);
        }
        Ok(failures)
    }
}

impl Publisher for AmqpPublisher {
    box_methods!(Publisher for AmqpPublisher: publish);
}

impl AmqpPublisher {
    async fn publish(&self, units: &[Unit]) -> std::result::Result<Failures, FeedError> {
        self.publish_all(units)
            .await
            .map_err(|fault| self.broker.lost(fault))
    }
}
