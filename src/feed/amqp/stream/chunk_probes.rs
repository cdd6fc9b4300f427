//! Looks at a stream's entries over the stream protocol, where a chunk's header gives its offsets
//! even if its content cannot be read.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::checkpoint::{StreamFingerprint, end};
use super::consumer_probes::PROMPT;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::mutex::lock;
use crate::feed::amqp::protocol::{Client, Sample, Sampled, Subscription};
use crate::feed::amqp::stream_consumer::{At, COUNT_LAG};
use crate::unit::Unit;

/// How long a chunk that is known to exist gets to be committed.
const SLOW: Duration = Duration::from_secs(10);
/// Stands in for an entry that cannot be read. Checkpoints store its fingerprint, so it never changes.
const NO_CONTENT: &str = "feedmill: no content";

pub(super) struct ChunkProbes {
    broker: Arc<Broker>,
    client: Arc<Client>,
    /// Shows that the replica of a stream that seems empty has been up, and since when.
    watcher: Mutex<Option<(Instant, Arc<Subscription>)>>,
}

/// Whether a fingerprint says anything about its entry but the offset.
pub(super) fn has_content(fingerprint: StreamFingerprint) -> bool {
    fingerprint != StreamFingerprint::of(fingerprint.offset, &Unit::new(NO_CONTENT))
}

fn fingerprint(chunk: Sampled, offset: u64) -> StreamFingerprint {
    let unit = chunk.unit_at(offset);
    StreamFingerprint::of(offset, &unit.unwrap_or_else(|| Unit::new(NO_CONTENT)))
}

impl ChunkProbes {
    pub fn new(broker: &Arc<Broker>, client: Arc<Client>) -> Self {
        Self {
            broker: Arc::clone(broker),
            client,
            watcher: Mutex::default(),
        }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn close(&self) {
        lock(&self.watcher).take();
        self.client.close();
    }

    /// Fails unless the stream port takes the login, and has the stream if that `exists`.
    pub async fn check(&self, exists: bool) -> Result<()> {
        match self.watch().await {
            Err(fault) if fault.cause == Cause::Missing && !exists => Ok(()),
            watched => watched.map(drop),
        }
    }

    async fn watch(&self) -> Result<(Instant, Arc<Subscription>)> {
        let known = lock(&self.watcher).clone();
        if let Some(watcher) = known.filter(|(_, subscription)| subscription.is_alive()) {
            return Ok(watcher);
        }
        let subscription = Arc::new(self.client.watch().await?);
        let watcher = (Instant::now(), subscription);
        Ok(lock(&self.watcher).insert(watcher).clone())
    }

    async fn sample(&self, at: At, patience: Duration) -> Result<Option<Sampled>> {
        let sample = Sample::request(&self.client, at).await?;
        sample.within(patience).await
    }

    /// The newest entry, or `None` if the stream is empty.
    pub async fn newest(&self, link: &Arc<Link>) -> Result<Option<StreamFingerprint>> {
        let (mut patience, deadline) = (Duration::ZERO, Instant::now() + COUNT_LAG + SLOW);
        while Instant::now() < deadline {
            if let Some(chunk) = self.sample(At::Last, patience).await?
                && let Some(offset) = chunk.offsets().end.checked_sub(1)
            {
                lock(&self.watcher).take();
                return Ok(Some(fingerprint(chunk, offset)));
            }
            // The last chunk is held back until it is committed.
            if self.is_empty(link).await? {
                return Ok(None);
            }
            patience = PROMPT;
        }
        Err(self.silent())
    }

    /// A replica that has just started delivers nothing until it learns what is committed.
    /// So unless the broker can say more, it must have been silent for long, and count nothing.
    async fn is_empty(&self, link: &Arc<Link>) -> Result<bool> {
        if self.sample(At::First, Duration::ZERO).await?.is_some() {
            return Ok(false);
        }
        let (stream, (since, watcher)) = (self.broker.queue()?, self.watch().await?);
        let patience = COUNT_LAG.saturating_sub(since.elapsed());
        if !patience.is_zero()
            && !watcher.is_known_empty(stream.as_str()).await?
            && self.sample(At::First, patience).await?.is_some()
        {
            return Ok(false);
        }
        Ok(link.inspect(&stream).await?.message_count() == 0)
    }

    fn silent(&self) -> Fault {
        Fault::passing(format!(
            "the stream `{}` has entries but delivers none; most of its replicas may be down, \
             or retention may have left only the broker's own entries",
            self.broker.options.queue
        ))
    }

    /// The first entry at or after `offset`, if one comes in time.
    pub async fn probe(
        &self,
        offset: u64,
        patience: Duration,
    ) -> Result<Option<StreamFingerprint>> {
        let deadline = Instant::now() + patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.sample(At::Offset(offset), left).await? {
                Some(chunk) if chunk.offsets().end > offset => {
                    let first = chunk.offsets().start.max(offset);
                    return Ok(Some(fingerprint(chunk, first)));
                }
                // An offset past the end gives the next chunk to be written.
                Some(_) if !left.is_zero() => {}
                _ => return Ok(None),
            }
        }
    }

    /// The first entry at or after `offset`, where one is known to exist.
    pub async fn first_from(&self, offset: u64) -> Result<StreamFingerprint> {
        self.probe(offset, SLOW).await?.ok_or_else(|| self.silent())
    }

    /// The oldest offset of a message, in a stream that is not empty.
    pub async fn oldest(&self) -> Result<u64> {
        let chunk = self.sample(At::First, SLOW).await?;
        Ok(chunk.ok_or_else(|| self.silent())?.offsets().start)
    }

    /// The offset that `at` stands for now, and the newest entry.
    pub async fn locate(
        &self,
        link: &Arc<Link>,
        at: At,
    ) -> Result<(u64, Option<StreamFingerprint>)> {
        // This comes first, so that an entry published meanwhile is not passed over.
        let from_start = Sample::request(&self.client, at).await?;
        let newest = self.newest(link).await?;
        let chunk = from_start.within(PROMPT).await?;
        Ok((chunk.map_or(end(newest), |it| it.offsets().start), newest))
    }
}
