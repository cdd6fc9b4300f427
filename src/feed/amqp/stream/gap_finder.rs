//! Asks the broker what it takes to tell a gap from retention's work, or from the stream's end.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use tokio::time::sleep;

use super::checkpoint::end;
use super::crashes::Crashes;
use super::gaps::{self, Extent};
use super::inspector::{Inspector, PROMPT};
use crate::feed::Gaps;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, Result};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::mutex::lock;
use crate::feed::amqp::stream_consumer::COUNT_LAG;

type Gap = Option<RangeInclusive<u64>>;

pub(super) struct GapFinder {
    broker: Arc<Broker>,
    inspector: Arc<Inspector>,
    crashes: Arc<Crashes>,
    /// The last answer of `trailing`, by end and count. With it an idle reader only asks for the count.
    last_trailing: Mutex<Option<((u64, u64), Gap)>>,
}

impl GapFinder {
    pub fn new(broker: &Arc<Broker>, inspector: &Arc<Inspector>, crashes: &Arc<Crashes>) -> Self {
        Self {
            broker: Arc::clone(broker),
            inspector: Arc::clone(inspector),
            crashes: Arc::clone(crashes),
            last_trailing: Mutex::default(),
        }
    }

    /// Measures a stream whose `oldest` entry has just been seen. The count is newer than that
    /// and older than the end, so that neither retention nor a producer can look like a gap.
    async fn extent(&self, link: &Arc<Link>, oldest: u64) -> Result<Extent> {
        sleep(COUNT_LAG).await;
        let count = self.inspector.count(link).await?;
        let end = end(self.inspector.newest(link).await?);
        Ok(Extent { oldest, end, count })
    }

    /// A reader at `cursor` was given `found`. Returns the offset below which retention
    /// accounts for that jump. `is_new` says that its durable has never seen an entry.
    pub async fn retained_from(
        &self,
        link: Arc<Link>,
        cursor: Option<u64>,
        found: u64,
        is_new: bool,
    ) -> Result<u64> {
        let from = cursor.unwrap_or(0);
        if !gaps::is_gap(from, found) {
            return Ok(from);
        }
        let is_apart = self.crashes.any();
        let link = if is_apart {
            self.broker.connect().await?
        } else {
            link
        };
        let oldest = match cursor {
            None => found,
            Some(_) => match self.inspector.oldest(&link).await {
                // The unreadable entry lies before the cursor, and is still retained.
                Err(fault) if is_apart && fault.cause == Cause::Crashed => from,
                oldest => oldest?,
            },
        };
        // If an entry was seen once and is gone, retention has been at work.
        let is_ignored = cursor.is_none() && self.broker.options.gaps == Gaps::Ignore;
        if oldest != found || !is_new || is_ignored {
            return Ok(oldest);
        }
        let extent = match self.extent(&link, oldest).await {
            // The reader will fail at that entry.
            Err(fault) if is_apart && fault.cause == Cause::Crashed => return Ok(oldest),
            extent => extent?,
        };
        // Only a sure sign may turn a loss into a gap.
        let gap = extent
            .leading_gap()
            .filter(|_| cursor.is_none() || extent.is_untrimmed());
        Ok(gap.map_or(oldest, |gap| *gap.start()))
    }

    /// The gap after offset `end - 1`, if that is the last to be delivered. It goes by
    /// the present count, so it may miss what was published in the last [`COUNT_LAG`].
    pub async fn trailing(&self, end: u64) -> Result<Gap> {
        let link = self.broker.reads().await?;
        let count = self.inspector.count(&link).await?;
        if end == 0 || count == 0 {
            return Ok(gaps::between(0, count));
        }
        if let Some((_, gap)) = lock(&self.last_trailing)
            .clone()
            .filter(|(key, _)| *key == (end, count))
        {
            return Ok(gap);
        }
        let oldest = if count >= end {
            0
        } else {
            self.oldest_apart().await?
        };
        let mut gap = Extent { oldest, end, count }.trailing_gap();
        if gap.is_some() && self.delivers_from(end).await? {
            return Ok(None);
        }
        if gap.is_some() {
            let extent = self.extent(&link, oldest).await?;
            gap = extent.trailing_gap().filter(|_| extent.end <= end);
        }
        *lock(&self.last_trailing) = Some(((end, count), gap.clone()));
        Ok(gap)
    }

    /// Whether an entry at or after this offset comes at once, as it does where a bounded job has stopped short.
    async fn delivers_from(&self, offset: u64) -> Result<bool> {
        let link = self.broker.connect().await?;
        let found = self.inspector.probe(&link, offset, PROMPT).await;
        Ok(found.is_ok_and(|entry| entry.is_some()))
    }

    /// The oldest offset delivered, or 0 if that is unknown. It is read on a connection
    /// of its own, since `seek` may have moved the durable past an entry that crashes one.
    async fn oldest_apart(&self) -> Result<u64> {
        match self
            .inspector
            .probe(&self.broker.connect().await?, 0, COUNT_LAG)
            .await
        {
            Err(fault) if fault.cause == Cause::Crashed => Ok(0),
            oldest => Ok(oldest?.map_or(0, |oldest| oldest.offset)),
        }
    }
}
