//! A feed that a pipeline publishes to, and whose end marker a job may pass on.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::feed::{Failures, Feed, FeedError, Marker, ReopeningPublisher};
use crate::handler::HandlerError;
use crate::mutex::lock;
use crate::unit::Unit;

pub(crate) struct Target {
    feed: Arc<dyn Feed>,
    seal: bool,
    run: Option<String>,
    publisher: ReopeningPublisher,
    /// When this job removed the feed's marker.
    unsealed: Mutex<Option<Timestamp>>,
}

impl Target {
    /// With `seal`, a job unseals the feed when it starts and seals it when it Completes. The
    /// marker names `run`, so that `--run` holds along a chain of jobs. With `None`, the id is made up.
    pub fn new(feed: Arc<dyn Feed>, seal: bool, run: Option<String>) -> Self {
        Self {
            publisher: ReopeningPublisher::new(Arc::clone(&feed)),
            feed,
            seal,
            run,
            unsealed: Mutex::default(),
        }
    }

    pub async fn start(&self, is_job: bool) -> Result<(), HandlerError> {
        self.publisher.open().await.map_err(classify)?;
        if self.seal && is_job {
            self.feed.set_marker(None).await.map_err(classify)?;
            *lock(&self.unsealed) = Some(Timestamp::now());
        }
        Ok(())
    }

    pub async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        self.publisher.publish(units).await
    }

    pub async fn completed(&self) -> Result<(), HandlerError> {
        let Some(started) = *lock(&self.unsealed) else {
            return Ok(());
        };
        let mut marker = Marker::new(self.run.clone().unwrap_or_else(|| format!("{started:.3}")));
        (marker.started, marker.sealed) = (Some(started), Some(Timestamp::now()));
        self.feed.set_marker(Some(&marker)).await.map_err(classify)
    }

    pub async fn stop(&self) {
        self.publisher.close().await;
        lock(&self.unsealed).take();
    }
}

fn classify(error: FeedError) -> HandlerError {
    if error.is_fatal() {
        HandlerError::Fatal(error.to_string())
    } else {
        HandlerError::Unavailable(error.to_string())
    }
}
