//! A queue subscription's channel, and the delivery tags that are out on it.

use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::options::{BasicAckOptions, BasicCancelOptions, BasicNackOptions};
use lapin::types::ShortString;

use super::unsettled::Unsettled;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{DEADLINE, Fault, Result, within};
use crate::feed::amqp::link::Channel;
use crate::feed::amqp::mutex::lock;
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Receipt, Settlement, Settler};

pub(super) struct QueueSettler {
    pub broker: Arc<Broker>,
    pub channel: Channel,
    pub queue: ShortString,
    pub tags: Mutex<Tags>,
    /// The reader shuts this to hold settlements back while it replaces its consumers.
    pub gate: Arc<tokio::sync::RwLock<()>>,
    /// Whether the subscription was closed on purpose, and how that went.
    pub closed: tokio::sync::OnceCell<Result<()>>,
}

#[derive(Default)]
pub(super) struct Tags {
    pub out: Unsettled,
    /// The tag of the newest live consumer.
    pub consumer: Option<ShortString>,
    pub stopped: Option<Stopped>,
}

/// After a stop, a consumer with a prefetch of one shows end checks that this
/// worker still holds units.
pub(super) struct Stopped {
    pub sentinel: Option<Consumer>,
    /// The sentinel has its one message, which waits for the close. It can take no other.
    pub is_full: bool,
    /// Give-backs that would go straight to the sentinel, and count another delivery.
    pub withheld: Vec<u64>,
}

impl QueueSettler {
    /// Queues the frames while it holds the lock: were a later multiple ack to
    /// overtake them, they would name unknown tags and close the channel.
    /// Returns whether a stopped subscription now holds nothing.
    fn send(&self, how: &Settlement, receipts: &[Receipt]) -> bool {
        let Tags { out, stopped, .. } = &mut *lock(&self.tags);
        let mut settled = out.remove(receipts.iter().map(|receipt| receipt.number));
        let Some(stopped) = stopped else {
            let oldest_out = out.oldest().unwrap_or(u64::MAX);
            let (run, scattered) =
                settled.split_at(settled.partition_point(|&tag| tag < oldest_out));
            run.last()
                .into_iter()
                .for_each(|&tag| self.frame(how, tag, true));
            scattered
                .iter()
                .for_each(|&tag| self.frame(how, tag, false));
            return false;
        };
        // From here a multiple ack could cover a withheld message, or the sentinel's.
        if matches!(how, Settlement::GiveBack(_)) {
            stopped.withheld.append(&mut settled);
        }
        settled.iter().for_each(|&tag| self.frame(how, tag, false));
        let caught = stopped
            .sentinel
            .as_mut()
            .and_then(|sentinel| sentinel.next().now_or_never());
        stopped.is_full |= caught.is_some();
        if stopped.is_full {
            let at_once = Settlement::GiveBack(Default::default());
            stopped
                .withheld
                .drain(..)
                .for_each(|tag| self.frame(&at_once, tag, false));
        }
        out.is_empty()
    }

    /// One poll queues the frame, and awaiting the write would cost more than the unit did.
    fn frame(&self, how: &Settlement, tag: u64, multiple: bool) {
        let requeue = matches!(how, Settlement::GiveBack(_));
        _ = match how {
            Settlement::Ack => self
                .channel
                .basic_ack(tag, BasicAckOptions { multiple })
                .now_or_never(),
            _ => self
                .channel
                .basic_nack(tag, BasicNackOptions { multiple, requeue })
                .now_or_never(),
        };
    }

    /// Closes the channel, which requeues all that is not settled.
    pub async fn finish(&self) -> Result<()> {
        let finish = async {
            // A channel holds settlements back while a quorum queue is busy, and drops them
            // if it closes. A cancel waits for the queue, and the next call lets them out.
            let consumer = lock(&self.tags).consumer.clone();
            if let Some(consumer) = consumer {
                self.channel
                    .basic_cancel(consumer, BasicCancelOptions::default())
                    .await?;
            }
            self.channel.inspect(&self.queue).await?;
            self.channel.finish().await
        };
        let once = async || {
            let finished = within(DEADLINE, finish).await;
            self.channel.link.close().await;
            finished
        };
        self.closed.get_or_init(once).await.clone()
    }
}

impl Settler for QueueSettler {
    box_methods!(Settler for QueueSettler: settle, close);
}

impl QueueSettler {
    async fn settle(
        &self,
        how: &Settlement,
        receipts: &[Receipt],
    ) -> std::result::Result<Failures, FeedError> {
        let open_gate = self.gate.read().await;
        let was_open = self.channel.is_open();
        let repeated = || self.closed.initialized() && lock(&self.tags).out.is_empty();
        if !was_open && !repeated() {
            return Err(self.broker.lost(Fault::closed()));
        }
        let is_done = self.send(how, receipts);
        drop(open_gate);
        if is_done {
            // Boxed, so that the rare close does not enlarge every settlement's future.
            Box::pin(self.close()).await?;
        }
        Ok(Failures::new())
    }

    async fn close(&self) -> std::result::Result<(), FeedError> {
        self.finish().await.map_err(|fault| self.broker.lost(fault))
    }
}
