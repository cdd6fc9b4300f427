//! Reading a memory stream one delivery at a time.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::log::Log;
use super::membership::Membership;
use super::progress::Progress;
use crate::feed::{Credit, FeedError};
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

/// Reads a [`MemoryStream`](super::MemoryStream) for a durable, which other cursors may share.
///
/// A cursor has one current delivery. Settling when it has none is an error.
/// Dropping it makes what it has not settled due again at once.
pub struct Cursor {
    member: Membership,
    current: Option<u64>,
}

impl Cursor {
    pub(super) fn new(member: Membership) -> Self {
        Self {
            member,
            current: None,
        }
    }

    /// Waits for the oldest entry that is due, and makes it the current delivery.
    /// `None` means that the stream is closed. Cancel-safe.
    ///
    /// An earlier delivery that was not settled comes again after its ack wait.
    pub async fn next(&mut self) -> Result<Option<Delivery>, FeedError> {
        let Membership { stream, claim } = &self.member;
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
            found.map(Some).ok_or_else(|| self.member.deadline(log))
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
    /// [`MemoryStream::terminations`](super::MemoryStream::terminations) reads the reason back.
    pub async fn term(&mut self, reason: Option<&str>) -> Result<(), FeedError> {
        self.settle(|progress, offset| progress.terminate(offset, reason))
    }

    /// Starts the current delivery's ack wait again. It must still be settled.
    pub async fn in_progress(&mut self) -> Result<(), FeedError> {
        let (offset, member) = (self.current()?, &self.member);
        member.edit(|progress| progress.renew(offset, &member.claim, Instant::now()));
        Ok(())
    }

    fn settle(&mut self, how: impl FnOnce(&mut Progress, u64)) -> Result<(), FeedError> {
        let offset = self.current()?;
        self.member.edit(|progress| how(progress, offset));
        self.current = None;
        Ok(())
    }

    fn current(&self) -> Result<u64, FeedError> {
        let name = self.member.stream.name();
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
            .field("durable", &self.member.claim.durable)
            .field("current", &self.current)
            .finish()
    }
}
