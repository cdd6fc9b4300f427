//! Reading a memory stream one delivery at a time.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::MemoryStream;
use super::log::Log;
use super::progress::{Claim, Progress};
use crate::feed::{Credit, Durable, FeedError};
use crate::unit::Unit;

/// One entry, delivered to a cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The entry's body.
    pub body: Bytes,
    /// The entry's offset.
    pub offset: u64,
    /// How many times the durable has been given this entry, this time included.
    pub deliveries: u32,
}

/// Reads a [`MemoryStream`] for a durable, which other cursors may share.
///
/// A cursor has one current delivery. Settling when it has none is an error.
/// Dropping it makes what it has not settled due again at once.
pub struct Cursor {
    holder: Holder,
    current: Option<u64>,
}

impl Cursor {
    pub(super) fn new(holder: Holder) -> Self {
        Self {
            holder,
            current: None,
        }
    }

    /// Waits for the oldest entry that is due, and makes it the current delivery.
    /// `None` means that the stream is closed. Cancel-safe.
    ///
    /// An earlier delivery that was not settled comes again after its ack wait.
    pub async fn next(&mut self) -> Result<Option<Delivery>, FeedError> {
        let Holder { stream, claim } = &self.holder;
        let one = Credit { units: 1, bytes: 1 };
        let attempt = |log: &mut Log| {
            if log.closed {
                return Ok(None);
            }
            let mut found = None;
            log.lease(claim, one, |unit: &Unit, deliveries| {
                found = unit.offset.map(|offset| Delivery {
                    body: unit.body.clone(),
                    offset,
                    deliveries,
                });
            });
            found.map(Some).ok_or_else(|| self.holder.deadline(log))
        };
        let delivery = stream.wait(attempt).await;
        self.current = delivery.as_ref().map(|delivery| delivery.offset);
        Ok(delivery)
    }

    /// The current delivery is done.
    pub async fn ack(&mut self) -> Result<(), FeedError> {
        self.settle(Progress::acknowledge)
    }

    /// The current delivery is due again after `delay`.
    pub async fn nak(&mut self, delay: Duration) -> Result<(), FeedError> {
        self.settle(|progress, offset| progress.give_back(offset, delay, Instant::now()))
    }

    /// The current delivery never comes again, and is not counted as done.
    /// [`MemoryStream::terminations`] reads the reason back.
    pub async fn term(&mut self, reason: Option<&str>) -> Result<(), FeedError> {
        self.settle(|progress, offset| progress.terminate(offset, reason))
    }

    /// Starts the current delivery's ack wait again. It must still be settled.
    pub async fn in_progress(&mut self) -> Result<(), FeedError> {
        let (offset, holder) = (self.current()?, &self.holder);
        holder.edit(|progress| progress.renew(offset, &holder.claim, Instant::now()));
        Ok(())
    }

    fn settle(&mut self, how: impl FnOnce(&mut Progress, u64)) -> Result<(), FeedError> {
        let offset = self.current()?;
        self.holder.edit(|progress| how(progress, offset));
        self.current = None;
        Ok(())
    }

    fn current(&self) -> Result<u64, FeedError> {
        let name = &self.holder.stream.0.name;
        let none = || {
            FeedError::skip(
                name,
                "the cursor has no current delivery; call `next` first",
            )
        };
        self.current.ok_or_else(none)
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor")
            .field("durable", &self.holder.claim.durable)
            .field("current", &self.current)
            .finish()
    }
}

/// A cursor's or a subscription's hold on a durable.
pub(super) struct Holder {
    pub stream: MemoryStream,
    pub claim: Claim,
}

impl Holder {
    pub fn new(stream: &MemoryStream, durable: &Durable) -> Self {
        static HOLDERS: AtomicU64 = AtomicU64::new(0);
        stream.log().join(durable).holders += 1;
        Self {
            stream: stream.clone(),
            claim: Claim {
                durable: durable.name.clone(),
                holder: HOLDERS.fetch_add(1, Ordering::Relaxed),
                ack_wait: durable.lease,
            },
        }
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Progress)) {
        let durable = &self.claim.durable;
        self.stream
            .change(|log| log.durables.get_mut(durable).map(edit));
    }

    /// When an entry that is out becomes due.
    pub fn deadline(&self, log: &Log) -> Option<Instant> {
        let (until, _) = log.durables.get(&self.claim.durable)?.deadline()?;
        Some(until)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.edit(|progress| progress.leave(&self.claim));
    }
}
