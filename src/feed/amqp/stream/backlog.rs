//! Counts what a durable has not settled in one stream.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::checkpoint::{CheckpointData, StreamFingerprint, end};
use super::claim::ALARM;
use super::durable_lock;
use super::durables::{Durables, Standing};
use super::inspector::Inspector;
use super::leases::Leases;
use super::tail::Tail;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::link::Link;
use crate::feed::amqp::mutex::lock;
use crate::feed::{Depth, Durable};

/// A checkpoint, and the stream's newest entry just after it was read.
type View = (CheckpointData, Option<StreamFingerprint>);

pub(super) struct Backlog {
    broker: Arc<Broker>,
    inspector: Arc<Inspector>,
    tail: Arc<Tail>,
    leases: Arc<Leases>,
    /// Where the stream ends according to the marker that was read last.
    sealed_end: AtomicU64,
    /// For a partition, the last answer of `first_waiting`, which holds while its view does.
    last: Mutex<Option<(View, u64)>>,
}

impl Backlog {
    pub fn new(
        broker: &Arc<Broker>,
        inspector: &Arc<Inspector>,
        tail: &Arc<Tail>,
        leases: &Arc<Leases>,
    ) -> Self {
        Self {
            broker: Arc::clone(broker),
            inspector: Arc::clone(inspector),
            tail: Arc::clone(tail),
            leases: Arc::clone(leases),
            sealed_end: AtomicU64::new(0),
            last: Mutex::default(),
        }
    }

    pub fn set_sealed_end(&self, end: u64) {
        self.sealed_end.store(end, Ordering::Relaxed);
    }

    /// The depth of a stream that exists. `is_routine` says that it will be asked for again.
    pub async fn count(
        &self,
        durables: &Durables,
        durable: &Durable,
        is_routine: bool,
    ) -> Result<Depth> {
        let link = self.broker.reads().await?;
        let mut depth = Depth::new(&*self.broker.feed, false);
        // The checkpoint is read first, so that the tail cannot be older than it.
        let Standing {
            checkpoint,
            mut stored_position,
            held_here,
        } = durables.standing(&link, durable).await?;
        let newest = if is_routine {
            self.tail.watched(&link).await?
        } else {
            self.tail.newest(&link).await?
        };
        let view = (checkpoint, newest);
        let (checkpoint, seen) = (&view.0, end(view.1));
        let next = match (held_here, checkpoint.next) {
            (Some(_), Some(next)) => next,
            _ => {
                self.first_waiting(&link, durable, &view, held_here.is_some())
                    .await?
            }
        };
        let open = checkpoint.open_count();
        if let Some(holder) = &checkpoint.holder
            && (held_here.is_some() || self.leases.is_live(durable, holder).await?)
        {
            depth.owner = Some(holder.worker.clone());
        }
        depth.in_flight = match held_here {
            Some(held) => held,
            None if self.broker.partition().is_some() => depth.owner.as_ref().map_or(0, |_| open),
            None if open > 0 && durable_lock::is_held(&self.broker, durable).await? => open,
            None => 0,
        };
        // A reader sees its own node's replica, which may be behind the producer's.
        let sealed = self.sealed_end.load(Ordering::Relaxed);
        if seen < sealed {
            let stream = match self.broker.partition() {
                Some(number) => format!("partition {number}"),
                None => "the stream".into(),
            };
            depth.note = Some(format!(
                "the marker has {stream} end at offset {sealed}, and on this node it ends at \
                 {seen}; if the stream was created again, seal it again"
            ));
        }
        depth.visible = seen.max(sealed).saturating_sub(next) + open - depth.in_flight;
        // If a job ended before its position was stored, the next would repeat its work.
        if let Some(session) = durables.active(durable).filter(|_| depth.is_empty()) {
            if !session.flush().await? {
                (depth.in_flight, depth.note) = (1, Some(ALARM.into()));
            }
            stored_position = session.stored_position();
        }
        // Until a position is stored, a crash brings back even what has been settled.
        let oldest = if checkpoint.next.is_none() { next } else { 0 };
        depth.position = Some(stored_position.unwrap_or(oldest));
        Ok(depth)
    }

    /// The first offset that is retained and was never delivered. Unless `is_verified`,
    /// it fails if this is not the stream that the checkpoint was made in.
    async fn first_waiting(
        &self,
        link: &Arc<Link>,
        durable: &Durable,
        view: &View,
        is_verified: bool,
    ) -> Result<u64> {
        if let Some((_, next)) = lock(&self.last).as_ref().filter(|(last, _)| last == view) {
            return Ok(*next);
        }
        let (checkpoint, newest) = view;
        if !is_verified {
            self.inspector
                .verify(link, &durable.name, checkpoint, *newest)
                .await?;
        }
        let mut next = checkpoint.next.unwrap_or(0);
        if next < end(*newest) {
            next = next.max(self.inspector.oldest(link).await?);
        }
        if self.broker.partition().is_some() {
            *lock(&self.last) = Some((view.clone(), next));
        }
        Ok(next)
    }
}
