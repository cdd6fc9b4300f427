//! Keeps entries ready for the reader, within a limit on their bytes.
//!
//! A prefetch counts entries, so a run of large ones after small ones can be gigabytes.
//! But a stream can be read again: at the limit the consumer is closed, what was on its
//! way is dropped, and a consumer with a smaller prefetch goes on from the same offset.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::entry::unit_of;
use crate::feed::Credit;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, DEADLINE, Result, within};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::sizes::Sizes;
use crate::feed::amqp::stream_consumer::{At, Entry, StreamConsumer};
use crate::unit::Unit;

/// A stream reads no faster with more.
const BEST_PREFETCH: usize = 1000;
/// What is prefetched comes on top of `hold`, so it aims at this share of it, up to `TARGET_BYTES`.
const HOLD_SHARE: usize = 4;
const TARGET_BYTES: usize = 4 << 20;
/// The most that is kept, apart from the entry that goes beyond it.
const MAX_BYTES: usize = 3 * TARGET_BYTES;
/// An entry is unreadable once the broker has crashed on it again this often, this far apart.
/// A single crash may come from a replica that is restarting.
const CRASHES: u32 = 3;
const BETWEEN_CRASHES: Duration = Duration::from_millis(500);
/// How long a stop waits for the consumer to close. The connection's end closes it in any case.
const CLOSE: Duration = Duration::from_secs(1);

/// An entry that is ready.
pub(super) struct Prefetched {
    pub offset: u64,
    pub unit: Unit,
    /// `None` if the consumer that brought it is gone.
    delivery_tag: Option<u64>,
}

pub(super) struct Prefetcher {
    broker: Arc<Broker>,
    /// The lock's connection, or `None` if each consumer gets a connection of its own.
    link: Option<Arc<Link>>,
    hold: Credit,
    sizes: Sizes,
    ready: VecDeque<Prefetched>,
    ready_bytes: usize,
    /// One past the last offset that arrived.
    next: Option<u64>,
    consumer: Option<StreamConsumer>,
    /// Kept here, so that it survives a dropped call.
    opening: Option<BoxFuture<'static, Result<StreamConsumer>>>,
    /// A task, so that it drops deliveries even while nobody calls.
    closing: Option<AbortOnDropHandle<()>>,
    /// How many more entries to read one at a time, since the broker crashed on a larger read.
    single_reads: usize,
    /// How often the broker has crashed since the last entry arrived.
    crashes: u32,
}

impl Prefetcher {
    /// Reads from offset `next`, or else from the oldest entry.
    pub fn new(
        broker: &Arc<Broker>,
        link: Option<Arc<Link>>,
        next: Option<u64>,
        hold: Credit,
    ) -> Self {
        Self {
            broker: Arc::clone(broker),
            link,
            hold,
            sizes: Sizes::default(),
            ready: VecDeque::new(),
            ready_bytes: 0,
            next,
            consumer: None,
            opening: None,
            closing: None,
            single_reads: 0,
            crashes: 0,
        }
    }

    pub fn front(&self) -> Option<&Prefetched> {
        self.ready.front()
    }

    /// Takes the oldest entry that is ready, and lets the broker send another.
    pub fn pop(&mut self) -> Option<Prefetched> {
        let entry = self.ready.pop_front()?;
        self.ready_bytes -= entry.unit.size();
        if let (Some(consumer), Some(tag)) = (&mut self.consumer, entry.delivery_tag) {
            consumer.ack(tag);
        }
        Some(entry)
    }

    /// Sends the acks that are too few for a bulk.
    pub fn send_acks(&mut self) {
        if let Some(consumer) = &mut self.consumer {
            consumer.send_acks();
        }
    }

    /// The prefetch that suits the entries so far. It is 1 until one has been seen.
    fn prefetch(&self) -> u16 {
        let fitting = self
            .sizes
            .fitting((self.hold.bytes / HOLD_SHARE).min(TARGET_BYTES));
        let fitting = fitting.filter(|_| self.single_reads == 0).unwrap_or(1);
        fitting.min(self.hold.units).clamp(1, BEST_PREFETCH) as u16
    }

    /// Gives up the consumer. The next one is opened when all that is ready has been taken.
    pub fn drop_consumer(&mut self) {
        if let Some(consumer) = self.consumer.take() {
            for entry in &mut self.ready {
                entry.delivery_tag = None;
            }
            let close = consumer.close().map(drop);
            self.closing = Some(AbortOnDropHandle::new(tokio::spawn(close)));
        }
    }

    /// Makes sure of a consumer whose prefetch suits the entries' size. Cancel-safe.
    pub async fn open(&mut self) -> Result<()> {
        let wanted = self.prefetch();
        match self.consumer.as_ref().map(StreamConsumer::prefetch) {
            Some(present) if present < 2 * wanted && wanted < 2 * present => return Ok(()),
            _ => self.drop_consumer(),
        }
        let opening = self.opening.get_or_insert_with(|| {
            let (broker, link) = (Arc::clone(&self.broker), self.link.clone());
            let (at, closing, has_crashed) = (
                At::or_first(self.next),
                self.closing.take(),
                self.crashes > 0,
            );
            let open = async move {
                if has_crashed {
                    sleep(BETWEEN_CRASHES).await;
                }
                let link = match link {
                    Some(link) => link,
                    None => broker.connect().await?,
                };
                StreamConsumer::open(&link, &broker.queue()?, at, wanted).await
            };
            let reopen = async move {
                // Over a slow link, what the last consumer was sent can take minutes to arrive.
                if let Some(closing) = closing {
                    _ = closing.await;
                }
                within(DEADLINE, open).await
            };
            reopen.boxed()
        });
        let opened = opening.await;
        self.opening = None;
        self.consumer = Some(opened?);
        Ok(())
    }

    /// Waits for the broker, and takes in all that has arrived. Cancel-safe.
    /// It may return with nothing new, and with no room it waits for ever.
    pub async fn fill(&mut self) -> Result<()> {
        let Err(fault) = self.read().await else {
            return Ok(());
        };
        match fault.cause {
            // The pipeline had no room for as long as `consumer_timeout`.
            Cause::HeldTooLong => {}
            // The broker reads ahead by the prefetch, and delivers none of that when it crashes.
            Cause::Crashed if self.link.is_none() && self.crashes < CRASHES => {
                self.crashes += 1;
                self.single_reads = 2 * BEST_PREFETCH;
            }
            _ => return Err(fault),
        }
        self.drop_consumer();
        Ok(())
    }

    async fn read(&mut self) -> Result<()> {
        if self.ready.is_empty() {
            self.open().await?;
        }
        let Some(consumer) = &mut self.consumer else {
            return std::future::pending().await;
        };
        let mut arrived = Some(consumer.next().await?);
        while let Some(entry) = arrived {
            self.keep(entry);
            arrived = match &mut self.consumer {
                Some(consumer) => consumer.try_next()?,
                None => None,
            };
        }
        Ok(())
    }

    fn keep(&mut self, entry: Entry) {
        let (offset, delivery_tag) = (entry.offset, Some(entry.message.delivery_tag));
        let unit = unit_of(&self.broker, entry);
        let size = unit.size();
        self.next = self.next.max(Some(offset.saturating_add(1)));
        self.single_reads = self.single_reads.saturating_sub(1);
        self.crashes = 0;
        self.ready_bytes += size;
        self.ready.push_back(Prefetched {
            offset,
            unit,
            delivery_tag,
        });
        // The partitions of one worker share its memory.
        let limit = match self.broker.options.partitions {
            Some(_) => MAX_BYTES.min(self.hold.bytes),
            None => MAX_BYTES,
        };
        if self.ready_bytes > limit && self.ready.len() > 1 {
            // The mean of the earlier, smaller entries would bring the same prefetch again.
            self.sizes = Sizes::default();
            self.drop_consumer();
        }
        self.sizes.record(1, size);
    }

    /// The offset at which the broker keeps crashing, if it does.
    pub fn unreadable_offset(&self) -> Option<u64> {
        (self.crashes >= CRASHES).then(|| self.next.unwrap_or(0))
    }

    /// Closes the consumer, and drops what is ready.
    pub async fn close(&mut self) {
        (self.ready_bytes, self.opening) = (0, None);
        self.ready.clear();
        self.drop_consumer();
        if let Some(closing) = &mut self.closing
            && timeout(CLOSE, closing).await.is_ok()
        {
            self.closing = None;
        }
    }
}
