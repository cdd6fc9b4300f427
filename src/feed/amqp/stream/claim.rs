//! The one right to move a durable: its lock, and an epoch that outranks all earlier writers.
//!
//! During a memory or disk alarm the broker stops reading any connection that publishes.
//! The lock's connection also carries the reader's acks, so checkpoints go over another.

use std::sync::Arc;

use super::checkpoint::CheckpointData;
use super::durable_lock::DurableLock;
use super::record::{Record, Stored};
use super::store::Store;
use crate::feed::Durable;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{DEADLINE, Fault, Result, within};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::publisher;

pub(super) const ALARM: &str = "a memory or disk alarm in the broker blocks the checkpoint";

pub(in super::super) struct Claim {
    id: u32,
    epoch: u64,
    broker: Arc<Broker>,
    lock: DurableLock,
    store: Store,
    /// A channel on the feed's publishing connection, for checkpoints kept in the broker.
    writer: Option<Channel>,
}

/// What became of a checkpoint.
pub(super) enum Saved {
    Yes,
    /// An alarm holds it up, so it must be saved again.
    Blocked,
}

impl Saved {
    /// For a caller that cannot wait for the alarm to end.
    pub fn or_fail(self) -> Result<()> {
        match self {
            Self::Yes => Ok(()),
            Self::Blocked => Err(Fault::passing(ALARM)),
        }
    }
}

impl Claim {
    /// Takes the lock on `shared`, or else on a new connection. `None`: another worker has it.
    pub async fn lock(
        broker: &Arc<Broker>,
        durable: &Durable,
        shared: Option<&Arc<Link>>,
    ) -> Result<Option<Self>> {
        let store = Store::of(broker, durable)?;
        let taken = DurableLock::take(broker, durable, shared).await?;
        Ok(taken.map(|lock| Self {
            id: fastrand::u32(..),
            epoch: 0,
            broker: Arc::clone(broker),
            lock,
            store,
            writer: None,
        }))
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The connection that holds the lock.
    pub fn link(&self) -> Arc<Link> {
        Arc::clone(&self.lock.channel().link)
    }

    /// Waits until the lock is no longer held, and says why. Cancel-safe.
    pub async fn lost(&mut self) -> Fault {
        self.lock.lost().await
    }

    /// The channel for checkpoints. `None`: an alarm blocks its connection.
    async fn writer(&mut self) -> Result<Option<Channel>> {
        if matches!(self.store, Store::File(_)) {
            return Ok(Some(self.lock.channel().clone()));
        }
        if !self.writer.as_ref().is_some_and(Channel::is_open) {
            let link = self.broker.writes().await?;
            self.writer = link.unless_blocked(link.confirming()).await?;
        }
        Ok(self.writer.clone())
    }

    /// Fails during an alarm.
    async fn check_no_alarm(&mut self) -> Result<()> {
        if matches!(self.store, Store::File(_)) {
            return Ok(());
        }
        let alarm = || Fault::passing(ALARM);
        let writer = self.writer().await?.ok_or_else(alarm)?;
        if publisher::meets_alarm(&writer, self.lock.queue()).await? {
            return Err(alarm());
        }
        Ok(())
    }

    /// Begins a new epoch, and returns the last checkpoint before it.
    ///
    /// The claim goes over the lock's connection. On another it could arrive
    /// after the lock has passed on, and outrank the next worker.
    pub(super) async fn begin(&mut self) -> Result<Option<Stored>> {
        self.check_no_alarm().await?;
        let history = self.store.begin(&self.link(), self.id).await?;
        self.epoch = history.epoch();
        let stored = self.store.newest_in(history)?;
        // Repeating it keeps a long run of failed starts from pushing it out of retention.
        if let Some(Stored { claim, checkpoint }) = &stored {
            self.write(*claim, checkpoint.clone()).await?.or_fail()?;
        }
        Ok(stored)
    }

    /// Begins a new epoch at `checkpoint`, even if the last one was erased.
    pub(super) async fn begin_at(&mut self, checkpoint: CheckpointData) -> Result<()> {
        self.check_no_alarm().await?;
        self.epoch = self.store.begin(&self.link(), self.id).await?.epoch();
        self.save(checkpoint).await?.or_fail()
    }

    /// Stores a checkpoint, unless an alarm holds it up.
    pub(super) async fn save(&mut self, checkpoint: CheckpointData) -> Result<Saved> {
        within(DEADLINE, self.write(self.id, checkpoint.storable()))
            .await
            .map_err(|fault| fault.during("cannot store the position"))
    }

    async fn write(&mut self, claim: u32, checkpoint: CheckpointData) -> Result<Saved> {
        let record = Record {
            claim,
            epoch: self.epoch,
            checkpoint: Some(checkpoint),
        };
        let Some(writer) = self.writer().await? else {
            return Ok(Saved::Blocked);
        };
        let write = self.store.write(&writer, &record);
        let written = writer.link.unless_blocked(write).await?;
        Ok(written.map_or(Saved::Blocked, |()| Saved::Yes))
    }

    /// Deletes the checkpoint.
    pub async fn erase(&self) -> Result<()> {
        self.store.erase(self.lock.channel()).await
    }

    pub async fn release(self) {
        self.lock.release().await;
    }
}
