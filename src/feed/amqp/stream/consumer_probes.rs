//! Looks at a stream's entries over AMQP 0-9-1, where only silence says that there is none.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::{StreamFingerprint, end};
use super::entry::unit_of;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::marker;
use crate::feed::amqp::mutex::lock;
use crate::feed::amqp::stream_consumer::{self, At, COUNT_LAG, Entry, StreamConsumer};

/// A stream with entries has nearly always begun to deliver by now.
pub(super) const PROMPT: Duration = Duration::from_millis(200);

pub(super) struct ConsumerProbes {
    broker: Arc<Broker>,
    /// A consumer that stays on an empty stream until its first entry, and since when.
    /// With it the long wait that proves a stream empty is paid only once.
    watcher: Mutex<Option<(Instant, AbortOnDropHandle<()>)>>,
    /// The newest entry, if the last chunk was found to deliver none. The next search starts there.
    last_searched: Mutex<Option<StreamFingerprint>>,
}

impl ConsumerProbes {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            watcher: Mutex::default(),
            last_searched: Mutex::default(),
        }
    }

    fn fingerprint(&self, entry: Entry) -> StreamFingerprint {
        StreamFingerprint::of(entry.offset, &unit_of(&self.broker, entry))
    }

    /// Says for how long the stream is known to have been empty, and starts to watch if nothing does.
    pub async fn watch(&self, link: &Arc<Link>) -> Result<Duration> {
        if let Some((since, _)) = lock(&self.watcher)
            .as_ref()
            .filter(|(_, task)| !task.is_finished())
        {
            return Ok(since.elapsed());
        }
        let mut consumer = StreamConsumer::open(link, &self.broker.queue()?, At::Last, 1).await?;
        let task = tokio::spawn(async move {
            _ = consumer.next().await;
            tokio::spawn(consumer.close());
        });
        *lock(&self.watcher) = Some((Instant::now(), AbortOnDropHandle::new(task)));
        Ok(Duration::ZERO)
    }

    pub fn stop_watching(&self) {
        lock(&self.watcher).take();
    }

    /// How much more silence proves the stream empty.
    async fn patience(&self, link: &Arc<Link>) -> Result<Duration> {
        // The search that follows has a long wait of its own.
        if lock(&self.last_searched).is_some() {
            return Ok(PROMPT);
        }
        if self.broker.has_published.load(Ordering::Relaxed) {
            return Ok(COUNT_LAG);
        }
        let watched = self.watch(link).await?;
        // The marker only shortens the wait, so it need not be readable.
        let sealed_empty = async || matches!(marker::record(&self.broker, link).await, Ok(Some(m)) if m.tail == Some(0));
        Ok(if watched >= COUNT_LAG || sealed_empty().await {
            PROMPT
        } else {
            COUNT_LAG - watched
        })
    }

    /// The newest entry that the broker delivers, or `None` if the stream is empty.
    pub async fn newest(&self, link: &Arc<Link>) -> Result<Option<StreamFingerprint>> {
        let channel = link.channel().await?;
        let (_probe, newest) = self.newest_on(&channel).await?;
        channel.finish().await?;
        Ok(newest)
    }

    /// Also returns the consumer, which is to be dropped once the channel is closed.
    async fn newest_on(
        &self,
        channel: &Channel,
    ) -> Result<(StreamConsumer, Option<StreamFingerprint>)> {
        let mut consumer =
            StreamConsumer::on(channel.clone(), &self.broker.queue()?, At::Last, u16::MAX).await?;
        let mut first = consumer.next_within(PROMPT).await?;
        let mut count = 0;
        if first.is_none() {
            first = consumer
                .next_within(self.patience(&channel.link).await?)
                .await?;
        }
        if first.is_none() {
            count = channel
                .inspect(&self.broker.queue()?)
                .await?
                .message_count();
        }
        let newest = match consumer.end_of_chunk().await?.or(first) {
            Some(entry) => Some(self.fingerprint(entry)),
            None if count == 0 => None,
            None => Some(self.search(&channel.link, count.into()).await?),
        };
        Ok((consumer, newest))
    }

    /// Finds the newest entry of a stream whose last chunk delivers nothing, by bisection. That
    /// chunk may be compressed, or have been the first and come just as the consumer started.
    /// A short silence can mislead that, so only a long one ends the search.
    async fn search(&self, link: &Arc<Link>, count: u64) -> Result<StreamFingerprint> {
        let mut newest = *lock(&self.last_searched);
        if let Some(known) = newest {
            newest = self.probe(link, known.offset, COUNT_LAG).await?;
        }
        while let Some(later) = self.probe(link, end(newest), COUNT_LAG).await? {
            newest = Some(later);
            let mut stride = count.next_power_of_two() / 2;
            while stride > 0 {
                let offset = end(newest).saturating_add(stride - 1);
                newest = self.probe(link, offset, PROMPT).await?.or(newest);
                stride /= 2;
            }
        }
        *lock(&self.last_searched) = newest;
        newest.ok_or_else(|| {
            Fault::passing(format!(
                "the stream `{}` counts {count} entries but delivers none; \
                 they may be compressed sub-entry batches, which AMQP 0-9-1 cannot read",
                self.broker.options.queue
            ))
        })
    }

    /// Some entry at or after `offset`, if one comes in time.
    pub async fn probe(
        &self,
        link: &Arc<Link>,
        offset: u64,
        patience: Duration,
    ) -> Result<Option<StreamFingerprint>> {
        let mut consumer =
            StreamConsumer::open(link, &self.broker.queue()?, At::Offset(offset), 1).await?;
        let entry = match consumer.next_within(patience).await? {
            // The broker may be busy passing over a long run of batches.
            None => consumer.end_of_chunk().await?,
            entry => entry,
        };
        consumer.close().await?;
        let entry = entry.filter(|entry| entry.offset >= offset);
        Ok(entry.map(|entry| self.fingerprint(entry)))
    }

    /// The first entry from `at` on, where one is known to exist.
    pub async fn first(&self, link: &Arc<Link>, at: At) -> Result<StreamFingerprint> {
        let entry = stream_consumer::first(link, &self.broker.queue()?, at).await?;
        Ok(self.fingerprint(entry))
    }

    /// The offset that `at` stands for now, and the newest entry.
    pub async fn locate(
        &self,
        link: &Arc<Link>,
        at: At,
    ) -> Result<(u64, Option<StreamFingerprint>)> {
        // Finding the end of an empty stream takes seconds. This consumer comes
        // first, so that an entry published meanwhile is not passed over.
        let mut from_start = StreamConsumer::open(link, &self.broker.queue()?, at, 1).await?;
        let (_probe, fingerprint) = self.newest_on(&from_start.channel).await?;
        let next = from_start
            .next_within(PROMPT)
            .await?
            .map_or(end(fingerprint), |entry| entry.offset);
        from_start.close().await?;
        Ok((next, fingerprint))
    }
}
