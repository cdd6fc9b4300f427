//! A consumer on a stream. AMQP has no call that gives a stream's ends, so those are read with one too.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery as Message;
use lapin::options::{BasicAckOptions, BasicConsumeOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::timeout;

use super::content::{self, STREAM_OFFSET};
use super::fault::{DEADLINE, Fault, Result, within};
use super::link::{Channel, Link};

/// A stream's message count is up to 5 s old. An empty stream sends no signal, so it
/// takes this long a silence, and then a count of zero, to call one empty.
pub(super) const COUNT_LAG: Duration = Duration::from_millis(5500);
/// How long a stream that counts entries gets to deliver one.
const SLOW: Duration = Duration::from_secs(10);

/// Where a consumer starts.
#[derive(Clone, Copy)]
pub(super) enum At {
    First,
    /// The newest chunk.
    Last,
    Next,
    Offset(u64),
    /// Seconds since the Unix epoch.
    Time(u64),
}

impl At {
    /// At this offset, or else at the oldest entry.
    pub fn or_first(offset: Option<u64>) -> Self {
        offset.map_or(Self::First, Self::Offset)
    }
}

pub(super) struct Entry {
    pub offset: u64,
    pub message: Message,
}

pub(super) struct StreamConsumer {
    pub channel: Channel,
    stream: ShortString,
    consumer: Consumer,
    prefetch: u16,
    /// How many acks have not been sent yet, and the newest one's delivery tag.
    unsent_acks: u16,
    newest_tag: u64,
}

impl StreamConsumer {
    pub async fn open(
        link: &Arc<Link>,
        stream: &ShortString,
        at: At,
        prefetch: u16,
    ) -> Result<Self> {
        Self::on(link.channel().await?, stream, at, prefetch).await
    }

    pub async fn on(channel: Channel, stream: &ShortString, at: At, prefetch: u16) -> Result<Self> {
        let start = match at {
            At::First => AMQPValue::LongString("first".into()),
            At::Last => AMQPValue::LongString("last".into()),
            At::Next => AMQPValue::LongString("next".into()),
            At::Offset(offset) => AMQPValue::LongLongInt(offset.try_into().unwrap_or(i64::MAX)),
            At::Time(seconds) => AMQPValue::Timestamp(seconds),
        };
        let mut arguments = FieldTable::default();
        arguments.insert(STREAM_OFFSET.into(), start);
        channel.prefetch(prefetch).await?;
        let options = BasicConsumeOptions::default();
        let consumer = channel
            .basic_consume(stream.clone(), "".into(), options, arguments)
            .await?;
        Ok(Self {
            channel,
            stream: stream.clone(),
            consumer,
            prefetch,
            unsent_acks: 0,
            newest_tag: 0,
        })
    }

    pub fn prefetch(&self) -> u16 {
        self.prefetch
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Entry> {
        let message = self.consumer.next().await.ok_or_else(Fault::cancelled)??;
        let offset = content::count(&message, STREAM_OFFSET)
            .ok_or_else(|| Fault::fatal(format!("`{}` is a queue, not a stream", self.stream)))?;
        Ok(Entry { offset, message })
    }

    /// An entry that has arrived already.
    pub fn try_next(&mut self) -> Result<Option<Entry>> {
        self.next().now_or_never().transpose()
    }

    /// The next entry, if it comes in time.
    pub async fn next_within(&mut self, patience: Duration) -> Result<Option<Entry>> {
        timeout(patience, self.next()).await.ok().transpose()
    }

    /// Waits for `call`, and returns the last entry that came before its reply.
    /// The others are dropped as they arrive, since there may be very many bytes of them.
    /// For the same reason the deadline starts again with each.
    async fn last_before(
        &mut self,
        call: impl Future<Output = Result<()>>,
    ) -> Result<Option<Entry>> {
        let (mut call, mut last) = (pin!(call), None);
        loop {
            tokio::select! {
                biased;
                Ok(entry) = self.next() => last = Some(entry),
                replied = within(DEADLINE, &mut call) => break replied?,
            }
        }
        while let Ok(Some(entry)) = self.try_next() {
            last = Some(entry);
        }
        Ok(last)
    }

    /// The last entry of the chunks that the broker has begun to send. It writes a
    /// whole chunk before it reads the channel's next call, so any reply marks the end.
    pub async fn end_of_chunk(&mut self) -> Result<Option<Entry>> {
        let (channel, prefetch) = (self.channel.clone(), self.prefetch);
        self.last_before(channel.prefetch(prefetch)).await
    }

    /// Acknowledges entries up to this one. On a stream that only returns credit, so it is sent in bulk.
    pub fn ack(&mut self, delivery_tag: u64) {
        self.newest_tag = delivery_tag;
        self.unsent_acks += 1;
        if self.unsent_acks >= self.prefetch.div_ceil(4) {
            self.send_acks();
        }
    }

    pub fn send_acks(&mut self) {
        if std::mem::take(&mut self.unsent_acks) > 0 {
            // One poll queues the frame. The consumer reports a dead channel.
            let all = BasicAckOptions { multiple: true };
            _ = self.channel.basic_ack(self.newest_tag, all).now_or_never();
        }
    }

    /// Closes the channel, and drops what was still on its way.
    pub async fn close(mut self) -> Result<()> {
        let channel = self.channel.clone();
        self.last_before(channel.finish()).await.map(drop)
    }
}

/// The newest entry of a stream that feedmill alone writes, or `None` if it is empty.
pub(super) async fn newest(link: &Arc<Link>, stream: &ShortString) -> Result<Option<Entry>> {
    let mut consumer = StreamConsumer::open(link, stream, At::Last, u16::MAX).await?;
    let mut first = consumer.next_within(COUNT_LAG).await?;
    if first.is_none() && consumer.channel.inspect(stream).await?.message_count() > 0 {
        let silent = || {
            Fault::passing(format!(
                "the stream `{stream}` counts entries but delivers none; \
                 check that no policy gives it a `max-age` or a small `max-length-bytes`"
            ))
        };
        first = Some(consumer.next_within(SLOW).await?.ok_or_else(silent)?);
    }
    let newest = consumer.end_of_chunk().await?.or(first);
    consumer.close().await?;
    Ok(newest)
}

/// The first entry from `at` on, where one is known to exist.
pub(super) async fn first(link: &Arc<Link>, stream: &ShortString, at: At) -> Result<Entry> {
    let mut consumer = StreamConsumer::open(link, stream, at, 1).await?;
    let entry = consumer.next().await?;
    consumer.close().await?;
    Ok(entry)
}
