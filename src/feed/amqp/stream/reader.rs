//! Takes entries from a stream. An ack there is only credit, so it goes out as
//! soon as the pipeline has the unit, and the consumer can be replaced at any time.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use lapin::types::ShortString;
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use super::progress::{Witness, was_trimmed};
use super::session::StreamSettler;
use super::unit_of;
use crate::feed::amqp::fault::{Cause, DEADLINE, Fault, Result, within};
use crate::feed::amqp::link::Link;
use crate::feed::amqp::lock;
use crate::feed::amqp::sizes::Sizes;
use crate::feed::amqp::tap::{self, At, Entry, Tap};
use crate::feed::{Credit, Delivery, FeedError, Reader, Received};

/// The prefetch before any unit's size is known.
const FIRST_PREFETCH: u16 = 8;
/// A stream reads no faster with more.
const BEST_PREFETCH: usize = 1000;
/// What is prefetched comes on top of `hold`, so it gets this share of it.
const HOLD_SHARE: usize = 4;
/// Credit that is too little for a bulk ack goes out this often, well before `consumer_timeout`.
const RETURN_CREDIT_EVERY: Duration = Duration::from_secs(5);
/// How long `try_receive` gives the broker to deliver.
const GLANCE: Duration = Duration::from_millis(100);

pub(super) struct StreamReader {
    shared: Arc<StreamSettler>,
    link: Arc<Link>,
    stream: ShortString,
    hold: Credit,
    sizes: Sizes,
    is_stopped: bool,
    /// One past the last offset taken from a tap.
    cursor: Option<u64>,
    tap: Option<Tap>,
    /// An entry that the tap has given and the pipeline has yet to get.
    ahead: Option<Entry>,
    /// Calls on the broker, kept here so that they survive a dropped `receive`.
    opening: Option<BoxFuture<'static, Result<Tap>>>,
    finding_oldest: Option<BoxFuture<'static, Result<Entry>>>,
    ticks: Interval,
}

impl StreamReader {
    pub async fn open(shared: Arc<StreamSettler>, link: Arc<Link>, hold: Credit) -> Result<Self> {
        let stream = shared.broker.queue()?;
        let cursor = lock(&shared.session.progress).position();
        let tap = Tap::open(&link, &stream, At::or_first(cursor), FIRST_PREFETCH).await?;
        let mut ticks = interval(RETURN_CREDIT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            shared,
            link,
            stream,
            hold,
            sizes: Sizes::default(),
            is_stopped: false,
            cursor,
            tap: Some(tap),
            ahead: None,
            opening: None,
            finding_oldest: None,
            ticks,
        })
    }

    fn prefetch(&self) -> u16 {
        let fitting = self.sizes.fitting(self.hold.bytes / HOLD_SHARE);
        fitting.map_or(FIRST_PREFETCH, |units| {
            units.min(self.hold.units).clamp(1, BEST_PREFETCH) as u16
        })
    }

    /// Makes sure of a tap whose prefetch suits the units' size. Cancel-safe.
    async fn fit_tap(&mut self) -> Result<()> {
        let prefetch = self.prefetch();
        let suits = |tap: &Tap| tap.prefetch() < 2 * prefetch && prefetch < 2 * tap.prefetch();
        if self.tap.as_ref().is_some_and(suits) {
            return Ok(());
        }
        let opening = self.opening.get_or_insert_with(|| {
            let (old, link, stream) =
                (self.tap.take(), Arc::clone(&self.link), self.stream.clone());
            let at = At::or_first(self.cursor);
            let open = async move {
                if let Some(old) = old {
                    _ = old.close().await;
                }
                Tap::open(&link, &stream, at, prefetch).await
            };
            within(DEADLINE, open).boxed()
        });
        let opened = opening.await;
        self.opening = None;
        self.tap = Some(opened?);
        Ok(())
    }

    /// Waits until an entry is `ahead`, and returns its offset. Cancel-safe.
    async fn look_ahead(&mut self) -> Result<u64> {
        loop {
            if let Some(entry) = &self.ahead {
                return Ok(entry.offset);
            }
            self.fit_tap().await?;
            let Some(tap) = &mut self.tap else { continue };
            tokio::select! {
                biased;
                entry = tap.next() => self.ahead = Some(entry?),
                _ = self.ticks.tick() => tap.return_credit(),
            }
        }
    }

    /// The oldest offset retained, as far as it bears on a gap. Cancel-safe.
    async fn oldest(&mut self, cursor: u64, found: u64) -> Result<u64> {
        if !was_trimmed(cursor, found) {
            return Ok(cursor);
        }
        let finding = self.finding_oldest.get_or_insert_with(|| {
            let (link, stream) = (Arc::clone(&self.link), self.stream.clone());
            within(DEADLINE, async move {
                tap::first(&link, &stream, At::First).await
            })
            .boxed()
        });
        let oldest = finding.await;
        self.finding_oldest = None;
        Ok(oldest?.offset)
    }

    /// Hands over the entries at hand, up to the credit or a gap in the offsets.
    fn collect(&mut self, credit: Credit, deliveries: &mut Vec<Delivery>) -> Result<()> {
        let Some(tap) = &mut self.tap else {
            return Ok(());
        };
        let mut progress = lock(&self.shared.session.progress);
        let mut bytes = 0;
        while let Some(entry) = self.ahead.take() {
            let offset = entry.offset;
            let is_gap = self.cursor.is_some_and(|cursor| offset > cursor);
            let overflows =
                deliveries.len() >= credit.units || bytes + entry.message.data.len() > credit.bytes;
            if is_gap || (overflows && !deliveries.is_empty()) {
                self.ahead = Some(entry);
                break;
            }
            tap.spend(&entry);
            if Some(offset) >= self.cursor && progress.admit(offset) {
                let unit = unit_of(&self.shared.broker, entry);
                bytes += unit.size();
                deliveries.push(Delivery::new(unit, offset));
            } else {
                self.sizes.record(1, entry.message.data.len());
            }
            self.cursor = self.cursor.max(Some(offset.saturating_add(1)));
            self.ahead = tap.at_hand()?;
        }
        if let Some(last) = deliveries.last() {
            progress.witness = Some(Witness::of(last.receipt.number, &last.unit));
            self.sizes.record(deliveries.len(), bytes);
        }
        Ok(())
    }

    async fn take_once(&mut self, credit: Credit, received: &mut Received) -> Result<()> {
        let found = self.look_ahead().await?;
        if let Some(cursor) = self.cursor.filter(|&cursor| found > cursor) {
            let oldest = self.oldest(cursor, found).await?;
            received.dropped =
                lock(&self.shared.session.progress).pass(cursor..found, oldest, Timestamp::now());
            self.cursor = Some(found);
        }
        self.collect(credit, &mut received.deliveries)
    }

    async fn take(&mut self, credit: Credit) -> Result<Received> {
        if self.is_stopped || credit.units == 0 {
            return std::future::pending().await;
        }
        let mut received = Received::default();
        while received.deliveries.is_empty() && received.dropped.is_none() {
            match self.take_once(credit, &mut received).await {
                // The pipeline had no room for that long. The next tap reads the same entries.
                Err(fault) if fault.cause == Cause::HeldTooLong => {
                    (self.tap, self.ahead) = (None, None)
                }
                taken => taken?,
            }
        }
        Ok(received)
    }

    /// Any fault ends the session, so that the lock is free for the next one.
    fn lost(&self, fault: Fault) -> FeedError {
        let place = format!(
            "an entry at or soon after offset {}",
            self.cursor.unwrap_or(0)
        );
        self.shared.session.fail(fault.in_reader(place));
        self.shared.broker.lost(self.shared.session.fault())
    }
}

#[async_trait]
impl Reader for StreamReader {
    async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        let session = Arc::clone(&self.shared.session);
        let taken = session.ended.run_until_cancelled(self.take(credit)).await;
        taken
            .unwrap_or_else(|| Err(session.fault()))
            .map_err(|fault| self.lost(fault))
    }

    async fn try_receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        if !self.is_stopped && self.ahead.is_none() {
            self.fit_tap().await.map_err(|fault| self.lost(fault))?;
        }
        timeout(GLANCE, self.receive(credit))
            .await
            .unwrap_or(Ok(Received::default()))
    }

    /// What was on its way is not tracked yet, so it needs no giving back.
    async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        self.is_stopped = true;
        (self.ahead, self.opening, self.finding_oldest) = (None, None, None);
        if let Some(tap) = self.tap.take() {
            _ = within(DEADLINE, tap.close()).await;
        }
        Ok(Received::default())
    }
}
