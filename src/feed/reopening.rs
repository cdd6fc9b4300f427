//! A publisher that replaces itself when it is lost.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Failures, Feed, FeedError, Publisher, Remedy};
use crate::unit::Unit;

/// Publishes to one feed. Each call tries once, so the caller decides when to
/// try again and with which units. Calls may overlap, and any may be dropped.
pub(crate) struct ReopeningPublisher {
    feed: Arc<dyn Feed>,
    current: Mutex<Option<Arc<Opened>>>,
}

struct Opened {
    publisher: Box<dyn Publisher>,
    /// Cancelled when the next call must open another publisher.
    lost: CancellationToken,
}

impl ReopeningPublisher {
    pub fn new(feed: Arc<dyn Feed>) -> Self {
        Self {
            feed,
            current: Mutex::default(),
        }
    }

    /// Opens a publisher unless one is open, which shows that the feed is there.
    pub async fn open(&self) -> Result<(), FeedError> {
        self.current().await.map(drop)
    }

    /// As [`Publisher::publish`]. With no units it only opens.
    pub async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        let opened = self.current().await?;
        if units.is_empty() {
            return Ok(Failures::new());
        }
        // A call that is dropped has usually timed out, so its publisher is replaced too.
        let replace = opened.lost.drop_guard_ref();
        let result = opened.publisher.publish(units).await;
        let is_harmless =
            |error: &FeedError| matches!(error.remedy(), Remedy::Retry | Remedy::Skip);
        let is_usable = match &result {
            Ok(failures) => failures.iter().all(|(_, error)| is_harmless(error)),
            Err(error) => is_harmless(error),
        };
        if is_usable {
            replace.disarm();
        }
        result
    }

    /// Lets go of the publisher. A later call opens another.
    pub async fn close(&self) {
        self.current.lock().await.take();
    }

    async fn current(&self) -> Result<Arc<Opened>, FeedError> {
        let mut current = self.current.lock().await;
        current.take_if(|opened| opened.lost.is_cancelled());
        Ok(Arc::clone(match &mut *current {
            Some(opened) => opened,
            none => none.insert(Arc::new(Opened {
                publisher: self.feed.publisher().await?,
                lost: CancellationToken::new(),
            })),
        }))
    }
}
