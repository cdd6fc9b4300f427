//! A consumer on a stream, and the probes for what AMQP has no call to ask.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery as Message;
use lapin::options::{BasicAckOptions, BasicConsumeOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::timeout;

use super::content::{self, STREAM_OFFSET};
use super::fault::{Fault, Result};
use super::link::{Channel, Link};

/// An empty stream sends no signal, and its count is up to 5 s stale. So it
/// takes this long a silence, and then a count of zero, to call one empty.
pub(super) const QUIET: Duration = Duration::from_millis(5500);
/// How long a stream that counts entries gets to deliver one.
const SLOW: Duration = Duration::from_secs(10);

/// Where a tap starts.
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

pub(super) struct Tap {
    pub channel: Channel,
    stream: ShortString,
    consumer: Consumer,
    prefetch: u16,
    /// How many entries are spent and not acknowledged, and the newest one's tag.
    spent: u16,
    newest_tag: u64,
}

impl Tap {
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
            spent: 0,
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
    pub fn at_hand(&mut self) -> Result<Option<Entry>> {
        self.next().now_or_never().transpose()
    }

    /// The next entry, if it comes in time.
    pub async fn soon(&mut self, patience: Duration) -> Result<Option<Entry>> {
        timeout(patience, self.next()).await.ok().transpose()
    }

    /// The next entry, or `None` if the stream stays silent and counts as empty.
    pub async fn unless_empty(&mut self, patience: Duration) -> Result<Option<Entry>> {
        if let Some(entry) = self.soon(patience).await? {
            return Ok(Some(entry));
        }
        if self.channel.inspect(&self.stream).await?.message_count() == 0 {
            return self.at_hand();
        }
        let silent = format!(
            "the stream `{}` counts entries but delivers none",
            self.stream
        );
        self.soon(SLOW)
            .await?
            .ok_or_else(|| Fault::passing(silent))
            .map(Some)
    }

    /// The last entry of the chunk that `entry` began. The broker writes a whole
    /// chunk before it reads the channel's next call, so any reply marks the end.
    pub async fn end_of_chunk(&mut self, mut entry: Entry) -> Result<Entry> {
        self.channel.prefetch(self.prefetch).await?;
        while let Some(later) = self.at_hand()? {
            entry = later;
        }
        Ok(entry)
    }

    /// Marks an entry's room as free, and returns credit to the broker in bulk.
    pub fn spend(&mut self, entry: &Entry) {
        self.newest_tag = entry.message.delivery_tag;
        self.spent += 1;
        if self.spent >= self.prefetch.div_ceil(4) {
            self.return_credit();
        }
    }

    pub fn return_credit(&mut self) {
        if std::mem::take(&mut self.spent) > 0 {
            // One poll queues the frame. The consumer reports a dead channel.
            let all = BasicAckOptions { multiple: true };
            _ = self.channel.basic_ack(self.newest_tag, all).now_or_never();
        }
    }

    pub async fn close(self) -> Result<()> {
        self.channel.finish().await
    }
}

/// The newest entry, or `None` if the stream is empty.
pub(super) async fn newest(link: &Arc<Link>, stream: &ShortString) -> Result<Option<Entry>> {
    let mut tap = Tap::open(link, stream, At::Last, u16::MAX).await?;
    let newest = match tap.unless_empty(QUIET).await? {
        Some(entry) => Some(tap.end_of_chunk(entry).await?),
        None => None,
    };
    tap.close().await?;
    Ok(newest)
}

/// The first entry from `at` on, where one is known to exist.
pub(super) async fn first(link: &Arc<Link>, stream: &ShortString, at: At) -> Result<Entry> {
    let mut tap = Tap::open(link, stream, at, 1).await?;
    let entry = tap.next().await?;
    tap.close().await?;
    Ok(entry)
}
