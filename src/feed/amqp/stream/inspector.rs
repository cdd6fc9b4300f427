//! Questions about a stream's entries: where it ends, where a start lies, and whether it is the same stream.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::checkpoint::{CheckpointData, StreamFingerprint, end};
use super::chunk_probes::{self, ChunkProbes};
use super::consumer_probes::ConsumerProbes;
pub(super) use super::consumer_probes::PROMPT;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::protocol::Client;
use crate::feed::amqp::stream_consumer::At;
use crate::feed::start::{Start, before};

/// How long a stream may end below a checkpoint before it counts as another stream.
const CATCH_UP: Duration = Duration::from_secs(5);

pub(super) struct Inspector {
    broker: Arc<Broker>,
    probes: Probes,
}

/// With a `stream_port` no entry is read over AMQP 0-9-1, since some would close that connection.
enum Probes {
    Consumers(ConsumerProbes),
    Chunks(ChunkProbes),
}

impl Inspector {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            probes: match Client::of(broker) {
                Some(client) => Probes::Chunks(ChunkProbes::new(broker, client)),
                None => Probes::Consumers(ConsumerProbes::new(broker)),
            },
        }
    }

    /// The way to the stream protocol, if the feed has a `stream_port`.
    pub fn client(&self) -> Option<&Arc<Client>> {
        match &self.probes {
            Probes::Consumers(_) => None,
            Probes::Chunks(probes) => Some(probes.client()),
        }
    }

    /// Fails if the stream cannot be read. A dead-letter stream is usually empty, and
    /// a job's verdict waits for proof of that, so the watch for it begins here.
    pub async fn check(&self, link: &Arc<Link>) -> Result<()> {
        let count = self.broker.find(link).await?.map(|it| it.message_count());
        match &self.probes {
            Probes::Consumers(probes) if count == Some(0) => probes.watch(link).await.map(drop),
            Probes::Consumers(_) => Ok(()),
            Probes::Chunks(probes) => probes.check(count.is_some()).await,
        }
    }

    pub fn stop_watching(&self) {
        match &self.probes {
            Probes::Consumers(probes) => probes.stop_watching(),
            Probes::Chunks(probes) => probes.close(),
        }
    }

    /// The newest entry that the broker delivers, or `None` if the stream is empty.
    pub async fn newest(&self, link: &Arc<Link>) -> Result<Option<StreamFingerprint>> {
        match &self.probes {
            Probes::Consumers(probes) => probes.newest(link).await,
            Probes::Chunks(probes) => probes.newest(link).await,
        }
    }

    /// Some entry at or after `offset`, if one comes in time.
    pub async fn probe(
        &self,
        link: &Arc<Link>,
        offset: u64,
        patience: Duration,
    ) -> Result<Option<StreamFingerprint>> {
        match &self.probes {
            Probes::Consumers(probes) => probes.probe(link, offset, patience).await,
            Probes::Chunks(probes) => probes.probe(offset, patience).await,
        }
    }

    /// The oldest offset that the broker delivers, in a stream that is not empty.
    pub async fn oldest(&self, link: &Arc<Link>) -> Result<u64> {
        match &self.probes {
            Probes::Consumers(probes) => Ok(probes.first(link, At::First).await?.offset),
            Probes::Chunks(probes) => probes.oldest().await,
        }
    }

    /// The oldest and the newest offset that the broker delivers.
    pub async fn span(&self) -> Result<Option<RangeInclusive<u64>>> {
        let link = self.broker.reads().await?;
        if self.broker.find(&link).await?.is_none() {
            return Ok(None);
        }
        let Some(newest) = self.newest(&link).await? else {
            return Ok(None);
        };
        // Retention may have passed that entry since.
        let oldest = self.oldest(&link).await?;
        Ok(Some(oldest..=newest.offset.max(oldest)))
    }

    /// The stream's message count, which may be [`COUNT_LAG`] old.
    pub async fn count(&self, link: &Arc<Link>) -> Result<u64> {
        let stream = link.inspect(&self.broker.queue()?).await?;
        Ok(stream.message_count().into())
    }

    /// Turns a start into a number, so that it means the same after a reconnect.
    pub async fn resolve_start(&self, link: &Arc<Link>, start: Start) -> Result<CheckpointData> {
        let at_time = |time: Timestamp| At::Time(time.as_second().try_into().unwrap_or(0));
        let at = match start {
            Start::First => return Ok(CheckpointData::default()),
            Start::Offset(0) => {
                return Ok(CheckpointData {
                    next: Some(0),
                    ..CheckpointData::default()
                });
            }
            Start::Offset(offset) => return self.checked_offset(link, offset).await,
            Start::Next => At::Next,
            Start::Time(time) => at_time(time),
            Start::Ago(age) => at_time(before(Timestamp::now(), age)),
        };
        let (next, fingerprint) = match &self.probes {
            Probes::Consumers(probes) => probes.locate(link, at).await?,
            Probes::Chunks(probes) => probes.locate(link, at).await?,
        };
        Ok(CheckpointData {
            next: Some(next),
            fingerprint,
            ..CheckpointData::default()
        })
    }

    /// The broker would skip all up to an offset past the end, and say nothing.
    async fn checked_offset(&self, link: &Arc<Link>, offset: u64) -> Result<CheckpointData> {
        let fingerprint = self.newest(link).await?;
        if offset > end(fingerprint) {
            return Err(Fault::fatal(format!(
                "offset {offset} is past the stream's end, which is {}",
                end(fingerprint)
            )));
        }
        Ok(CheckpointData {
            next: Some(offset),
            fingerprint,
            ..CheckpointData::default()
        })
    }

    /// A sign that this is not the stream that `checkpoint` was made in. Knowing `newest` saves reads.
    pub async fn difference(
        &self,
        link: &Arc<Link>,
        checkpoint: &CheckpointData,
        newest: Option<StreamFingerprint>,
    ) -> Result<Option<String>> {
        let reached = checkpoint
            .next
            .unwrap_or(0)
            .max(end(checkpoint.fingerprint));
        // This node's replica may have just restarted, and be catching up.
        if end(newest) < reached && self.probe(link, reached - 1, CATCH_UP).await?.is_none() {
            let end = newest.map_or("earlier".into(), |_| format!("at offset {}", end(newest)));
            return Ok(Some(format!(
                "it ends {end}, and the checkpoint is at {reached}"
            )));
        }
        let Some(known) = checkpoint
            .fingerprint
            .filter(|&known| Some(known) != newest && chunk_probes::has_content(known))
        else {
            return Ok(None);
        };
        let entry = match &self.probes {
            Probes::Consumers(probes) => probes.first(link, At::Offset(known.offset)).await?,
            Probes::Chunks(probes) => probes.first_from(known.offset).await?,
        };
        // A later offset means that retention has removed the entry.
        let has_changed =
            entry.offset == known.offset && entry != known && chunk_probes::has_content(entry);
        Ok(has_changed.then(|| format!("the entry at offset {} has changed", known.offset)))
    }

    /// Fails if this is not the stream that `checkpoint` was made in.
    pub async fn verify(
        &self,
        link: &Arc<Link>,
        durable: &str,
        checkpoint: &CheckpointData,
        newest: Option<StreamFingerprint>,
    ) -> Result<()> {
        match self.difference(link, checkpoint, newest).await? {
            None => Ok(()),
            Some(sign) => Err(Fault::fatal(format!(
                "the stream `{}` seems to have been deleted and created again: {sign}; \
                 use `feedmill seek` to say where the durable `{durable}` starts",
                self.broker.options.queue
            ))),
        }
    }
}
