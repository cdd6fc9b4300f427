//! Questions about a stream's entries: where it ends, where a start lies, and whether it is the same stream.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::progress::{Place, Witness};
use super::unit_of;
use crate::feed::Start;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::tap::{self, At, Entry, QUIET, Tap};
use crate::feed::amqp::{lock, marker};

/// A stream with entries has nearly always begun to deliver by now.
const PROMPT: Duration = Duration::from_millis(200);
/// How long a stream may end below a checkpoint before it counts as another stream.
const CATCH_UP: Duration = Duration::from_secs(5);

pub(super) struct Survey {
    broker: Arc<Broker>,
    /// A tap that stays on an empty stream until its first entry, and since when.
    /// With it the long wait that proves a stream empty is paid only once.
    vigil: Mutex<Option<(Instant, AbortOnDropHandle<()>)>>,
}

/// One past the newest offset.
pub(super) fn end(newest: Option<Witness>) -> u64 {
    newest.map_or(0, |newest| newest.offset.saturating_add(1))
}

impl Survey {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            vigil: Mutex::default(),
        }
    }

    fn witness(&self, entry: Entry) -> Witness {
        Witness::of(entry.offset, &unit_of(&self.broker, entry))
    }

    /// Says for how long the stream is known to have been empty, and starts to watch if nothing does.
    pub async fn watch(&self, link: &Arc<Link>) -> Result<Duration> {
        if let Some((since, _)) = lock(&self.vigil)
            .as_ref()
            .filter(|(_, task)| !task.is_finished())
        {
            return Ok(since.elapsed());
        }
        let mut tap = Tap::open(link, &self.broker.queue()?, At::Last, 1).await?;
        let task = tokio::spawn(async move {
            _ = tap.next().await;
            tokio::spawn(tap.close());
        });
        *lock(&self.vigil) = Some((Instant::now(), AbortOnDropHandle::new(task)));
        Ok(Duration::ZERO)
    }

    pub fn stop_watching(&self) {
        lock(&self.vigil).take();
    }

    /// How much more silence proves the stream empty.
    async fn patience(&self, link: &Arc<Link>) -> Result<Duration> {
        if self.broker.has_published.load(Ordering::Relaxed) {
            return Ok(QUIET);
        }
        let watched = self.watch(link).await?;
        // The marker only shortens the wait, so it need not be readable.
        let sealed_empty = async || matches!(marker::record(&self.broker, link).await, Ok(Some(m)) if m.tail == Some(0));
        Ok(if watched >= QUIET || sealed_empty().await {
            PROMPT
        } else {
            QUIET - watched
        })
    }

    /// The newest entry, or `None` if the stream is empty.
    pub async fn newest(&self, link: &Arc<Link>) -> Result<Option<Witness>> {
        let channel = link.channel().await?;
        let (_probe, newest) = self.newest_on(&channel).await?;
        channel.finish().await?;
        Ok(newest)
    }

    /// Also returns the tap, which is to be dropped once the channel is closed.
    async fn newest_on(&self, channel: &Channel) -> Result<(Tap, Option<Witness>)> {
        let mut tap = Tap::on(channel.clone(), &self.broker.queue()?, At::Last, u16::MAX).await?;
        let mut first = tap.soon(PROMPT).await?;
        if first.is_none() {
            first = tap
                .unless_empty(self.patience(&channel.link).await?)
                .await?;
        }
        let newest = match first {
            Some(entry) => Some(self.witness(tap.end_of_chunk(entry).await?)),
            None => None,
        };
        Ok((tap, newest))
    }

    /// The oldest offset retained, in a stream that is not empty.
    pub async fn oldest(&self, link: &Arc<Link>) -> Result<u64> {
        Ok(tap::first(link, &self.broker.queue()?, At::First)
            .await?
            .offset)
    }

    /// Turns a start into a number, so that it means the same after a reconnect.
    pub async fn pin(&self, link: &Arc<Link>, start: Start) -> Result<Place> {
        let at = match start {
            Start::First => return Ok(Place::default()),
            Start::Offset(0) => {
                return Ok(Place {
                    next: Some(0),
                    ..Place::default()
                });
            }
            Start::Offset(offset) => return self.pin_offset(link, offset).await,
            Start::Next => At::Next,
            Start::Time(time) => At::Time(time.as_second().try_into().unwrap_or(0)),
        };
        // This tap comes first, so an entry published while the tail is sought is not passed over.
        let mut from_start = Tap::open(link, &self.broker.queue()?, at, 1).await?;
        let (_probe, witness) = self.newest_on(&from_start.channel).await?;
        let next = from_start
            .at_hand()?
            .map_or(end(witness), |entry| entry.offset);
        from_start.close().await?;
        Ok(Place {
            next: Some(next),
            witness,
            ..Place::default()
        })
    }

    /// The broker would skip all up to an offset past the end, and say nothing.
    async fn pin_offset(&self, link: &Arc<Link>, offset: u64) -> Result<Place> {
        let witness = self.newest(link).await?;
        if offset > end(witness) {
            return Err(Fault::fatal(format!(
                "offset {offset} is past the stream's end, which is {}",
                end(witness)
            )));
        }
        Ok(Place {
            next: Some(offset),
            witness,
            ..Place::default()
        })
    }

    /// Whether this node's replica, which may have just restarted, soon gets to `offset`.
    async fn catches_up(&self, link: &Arc<Link>, offset: u64) -> Result<bool> {
        let mut tap = Tap::open(link, &self.broker.queue()?, At::Offset(offset), 1).await?;
        let entry = tap.soon(CATCH_UP).await?;
        tap.close().await?;
        Ok(entry.is_some_and(|entry| entry.offset >= offset))
    }

    /// Fails if the stream, whose `newest` entry is given, is not the one that `place` is in.
    pub async fn verify(
        &self,
        link: &Arc<Link>,
        durable: &str,
        place: &Place,
        newest: Option<Witness>,
    ) -> Result<()> {
        let stream = self.broker.queue()?;
        let recreated = |sign: String| {
            Fault::fatal(format!(
                "the stream `{stream}` seems to have been deleted and created again: {sign}; \
                 use `feedmill seek` to say where the durable `{durable}` starts"
            ))
        };
        let reached = place.next.unwrap_or(0).max(end(place.witness));
        if end(newest) < reached && !self.catches_up(link, reached - 1).await? {
            return Err(recreated(format!(
                "it ends at offset {}, and the checkpoint is at {reached}",
                end(newest)
            )));
        }
        if let Some(known) = place.witness.filter(|&known| Some(known) != newest) {
            let found = self.witness(tap::first(link, &stream, At::Offset(known.offset)).await?);
            // A later offset means that retention has taken the witness.
            if found.offset == known.offset && found != known {
                return Err(recreated(format!(
                    "the entry at offset {} has changed",
                    known.offset
                )));
            }
        }
        Ok(())
    }
}
