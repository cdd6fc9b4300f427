//! Where a reader gets a stream's entries: from an AMQP 0-9-1 consumer, or over the stream protocol.

use std::sync::Arc;

use super::crashes;
use super::prefetcher::Prefetcher;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::protocol::{Client, Entries};
use crate::feed::{Credit, Delivery};
use crate::unit::Unit;

pub(super) enum Source {
    Consumer(Box<Prefetcher>),
    Chunks(Box<Entries>),
}

impl Source {
    /// Reads from offset `next`, or else from the oldest entry. It uses `client` if there is one.
    pub async fn open(
        broker: &Arc<Broker>,
        client: Option<&Arc<Client>>,
        link: Option<Arc<Link>>,
        next: Option<u64>,
        hold: Credit,
    ) -> Result<Self> {
        if let Some(client) = client {
            let mut entries = Box::new(Entries::new(client, next, hold));
            entries.open().await?;
            return Ok(Self::Chunks(entries));
        }
        let mut prefetcher = Box::new(Prefetcher::new(broker, link, next, hold));
        prefetcher.open().await?;
        Ok(Self::Consumer(prefetcher))
    }

    /// The oldest entry that is ready, and its offset.
    pub fn front(&self) -> Option<(u64, &Unit)> {
        match self {
            Self::Consumer(it) => it.front().map(|entry| (entry.offset, &entry.unit)),
            Self::Chunks(it) => it.front().map(|record| (record.offset, &record.unit)),
        }
    }

    pub fn pop(&mut self) -> Option<Delivery> {
        match self {
            Self::Consumer(it) => it.pop().map(|it| Delivery::new(it.unit, it.offset)),
            Self::Chunks(it) => it.pop().map(|record| Delivery {
                unit: record.unit,
                receipt: record.offset.into(),
                refused: record.refused,
            }),
        }
    }

    /// Waits for the broker. It may return with nothing new. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        match self {
            Self::Consumer(it) => it.fill().await,
            Self::Chunks(it) => it.fill().await,
        }
    }

    /// The failure to report, if `fault` came of an entry that reading cannot get past.
    pub fn obstacle(&self, fault: &Fault) -> Option<Fault> {
        match (self, fault.cause) {
            (Self::Consumer(it), Cause::Crashed) => {
                let place = format!("at or just after offset {}", it.unreadable_offset()?);
                Some(crashes::unreadable(place))
            }
            (Self::Chunks(_), Cause::Unreadable) => Some(fault.clone()),
            _ => None,
        }
    }

    /// The offset below which retention accounts for a jump, if the source itself can tell.
    pub fn retained_from(&self) -> Option<u64> {
        match self {
            Self::Consumer(_) => None,
            Self::Chunks(it) => Some(it.retained_from()),
        }
    }

    pub fn needs_acks(&self) -> bool {
        matches!(self, Self::Consumer(_))
    }

    /// Sends the acks that are too few for a bulk.
    pub fn send_acks(&mut self) {
        if let Self::Consumer(it) = self {
            it.send_acks();
        }
    }

    /// Stops asking. It asks again once all that is ready has been taken.
    pub fn drop_consumer(&mut self) {
        match self {
            Self::Consumer(it) => it.drop_consumer(),
            Self::Chunks(it) => it.unsubscribe(),
        }
    }

    /// Stops asking, and drops what is ready.
    pub async fn close(&mut self) {
        match self {
            Self::Consumer(it) => it.close().await,
            Self::Chunks(it) => it.close(),
        }
    }
}
