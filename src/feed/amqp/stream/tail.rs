//! A stream's newest entry. A job asks every partition four times a second, so they remember it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::checkpoint::{StreamFingerprint, end};
use super::inspector::{Inspector, PROMPT};
use super::tripwire::Tripwire;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::link::Link;
use crate::feed::amqp::stream_consumer::COUNT_LAG;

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

    /// The newest entry, or `None` if the stream is empty.
    pub async fn newest(&self, link: &Arc<Link>) -> Result<Option<StreamFingerprint>> {
        // A stream that needs the stream protocol may have entries that no tripwire is given.
        if self.broker.partition().is_none() || self.broker.options.stream_port.is_some() {
            return self.inspector.newest(link).await;
        }
        let stream = self.broker.queue()?;
        let mut slot = self.known.lock().await;
        let known = match &mut *slot {
            Some(known) => known,
            none => none.insert(Known {
                newest: None,
                tripwire: Tripwire::set(&self.broker, &stream, 0).await?,
                unproven_since: Some(Instant::now()),
            }),
        };
        if self.holds(link, known).await? {
            return Ok(known.newest);
        }
        let newest = self.inspector.newest(link).await?;
        *slot = Some(Known {
            newest,
            tripwire: Tripwire::set(&self.broker, &stream, end(newest)).await?,
            unproven_since: None,
        });
        Ok(newest)
    }

    async fn holds(&self, link: &Arc<Link>, known: &mut Known) -> Result<bool> {
        if let Some(since) = known.unproven_since {
            let is_likely = self.is_likely_empty.load(Ordering::Relaxed)
                && !self.broker.has_published.load(Ordering::Relaxed);
            let proven = since + if is_likely { PROMPT } else { COUNT_LAG };
            if timeout_at(proven, known.tripwire.tripped()).await.is_ok()
                || self.inspector.count(link).await? > 0
            {
                return Ok(false);
            }
            known.unproven_since = None;
        }
        Ok(known.tripwire.is_quiet().await)
    }
}
