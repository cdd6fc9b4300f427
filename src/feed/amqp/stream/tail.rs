//! A stream's newest entry. It is remembered where it is asked for again and again:
//! by a job in each partition, and by a daemon for its metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::checkpoint::{StreamFingerprint, end};
use super::inspector::{Inspector, PROMPT};
use super::tripwire::Tripwire;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::link::Link;
use crate::feed::amqp::stream_consumer::COUNT_LAG;

/// The broker confirms an entry a moment before it tells its readers, so a silence must last this long to count.
const CONFIRM_LEAD: Duration = Duration::from_millis(100);

pub(super) struct Tail {
    broker: Arc<Broker>,
    inspector: Arc<Inspector>,
    known: Mutex<Option<Known>>,
    is_likely_empty: AtomicBool,
}

/// An answer that holds until its tripwire trips.
struct Known {
    newest: Option<StreamFingerprint>,
    tripwire: Tripwire,
    /// Set while only the silence since then suggests that the stream is empty.
    unproven_since: Option<Instant>,
}

impl Tail {
    pub fn new(broker: &Arc<Broker>, inspector: &Arc<Inspector>) -> Self {
        Self {
            broker: Arc::clone(broker),
            inspector: Arc::clone(inspector),
            known: Mutex::default(),
            is_likely_empty: AtomicBool::new(false),
        }
    }

    /// Notes that the stream was sealed empty, or has just been made.
    pub fn expect_empty(&self) {
        self.is_likely_empty.store(true, Ordering::Relaxed);
    }

    /// The newest entry, or `None` if the stream is empty. A partition remembers it.
    pub async fn newest(&self, link: &Arc<Link>) -> Result<Option<StreamFingerprint>> {
        match self.broker.partition() {
            Some(_) => self.watched(link).await,
            None => self.inspector.newest(link).await,
        }
    }

    /// As `newest`, for a caller that will ask again. While nothing is appended, that costs the broker one call.
    pub async fn watched(&self, link: &Arc<Link>) -> Result<Option<StreamFingerprint>> {
        // A stream that needs the stream protocol may have entries that no tripwire is given.
        if self.broker.options.stream_port.is_some() {
            return self.inspector.newest(link).await;
        }
        let stream = self.broker.queue()?;
        let mut slot = self.known.lock().await;
        // The inspector would take two channels and a look for a marker to prove each partition empty.
        if slot.is_none() && self.broker.partition().is_some() {
            *slot = Some(Known {
                newest: None,
                tripwire: Tripwire::set(&self.broker, &stream, 0).await?,
                unproven_since: Some(Instant::now()),
            });
        }
        if let Some(known) = &mut *slot
            && self.holds(link, known).await?
        {
            return Ok(known.newest);
        }
        *slot = None;
        let newest = self.inspector.newest(link).await?;
        *slot = Some(Known {
            newest,
            tripwire: Tripwire::set(&self.broker, &stream, end(newest)).await?,
            unproven_since: None,
        });
        Ok(newest)
    }

    async fn holds(&self, link: &Arc<Link>, known: &mut Known) -> Result<bool> {
        let is_likely = self.is_likely_empty.load(Ordering::Relaxed)
            && !self.broker.has_published.load(Ordering::Relaxed);
        let proof = if is_likely { PROMPT } else { COUNT_LAG };
        let soonest = Instant::now() + CONFIRM_LEAD;
        let silent_until = known
            .unproven_since
            .map_or(soonest, |since| soonest.max(since + proof));
        if timeout_at(silent_until, known.tripwire.tripped())
            .await
            .is_ok()
        {
            return Ok(false);
        }
        if known.unproven_since.is_some() && self.inspector.count(link).await? > 0 {
            return Ok(false);
        }
        known.unproven_since = None;
        Ok(known.tripwire.is_quiet().await)
    }

    pub fn stop_watching(&self) {
        if let Ok(mut known) = self.known.try_lock() {
            *known = None;
        }
    }
}
