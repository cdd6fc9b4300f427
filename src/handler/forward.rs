//! The `forward` handler: publishes each batch to another feed.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::{Handler, HandlerError};
use crate::feed::{Feed, FeedError, Marker, Remedy, ReopeningPublisher};
use crate::unit::{Answer, Batch, Verdict};

/// Publishes to a feed, keeping body, headers and key.
pub(crate) struct Forward {
    to: Arc<dyn Feed>,
    seal: bool,
    run: Option<String>,
    publisher: ReopeningPublisher,
    /// When this job removed the target's marker.
    unsealed: Mutex<Option<Timestamp>>,
}

impl Forward {
    /// With `seal`, a job unseals `to` when it starts and seals it when it Completes.
    pub fn new(to: Arc<dyn Feed>, seal: bool) -> Self {
        Self {
            publisher: ReopeningPublisher::new(Arc::clone(&to)),
            to,
            seal,
            run: None,
            unsealed: Mutex::default(),
        }
    }

    /// Names the run in the marker, so that `--run` holds along a chain of jobs.
    /// With `None`, the id is made up.
    #[must_use]
    pub fn run(mut self, run: Option<String>) -> Self {
        self.run = run;
        self
    }
}

#[async_trait]
impl Handler for Forward {
    async fn handle(&self, batch: &Batch) -> Answer {
        let failures = match self.publisher.publish(&batch.units).await {
            Ok(failures) if failures.is_empty() => return Answer::Done,
            Ok(failures) => failures,
            Err(error) if error.remedy() == Remedy::Skip => {
                return Answer::Rejected(error.to_string());
            }
            Err(error) => return Answer::Unreachable(error.to_string()),
        };
        // A broker may refuse the units of one key, but a lost connection is no key's fault.
        let is_lost = |error: &FeedError| matches!(error.remedy(), Remedy::Reopen | Remedy::GiveUp);
        if failures.len() == batch.units.len() && failures.iter().all(|(_, error)| is_lost(error)) {
            return Answer::Unreachable(failures[0].1.to_string());
        }
        // A unit that is not named was stored. Of the others, only one that can never be
        // published is at fault, so the rest are not charged an attempt.
        let verdict = |error: FeedError| match error.remedy() {
            Remedy::Skip => Verdict::reject(error),
            _ => Verdict::Unavailable {
                reason: error.to_string(),
                after: None,
            },
        };
        let verdicts = failures
            .into_iter()
            .map(|(index, error)| (index, verdict(error)));
        Answer::Each(verdicts.collect())
    }

    async fn start(&self, job: bool) -> Result<(), HandlerError> {
        self.publisher.open().await.map_err(classify)?;
        if self.seal && job {
            self.to.set_marker(None).await.map_err(classify)?;
            *self.unsealed.lock().await = Some(Timestamp::now());
        }
        Ok(())
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        let Some(started) = *self.unsealed.lock().await else {
            return Ok(());
        };
        let mut marker = Marker::new(self.run.clone().unwrap_or_else(|| format!("{started:.3}")));
        marker.started = Some(started);
        self.to.set_marker(Some(&marker)).await.map_err(classify)
    }

    async fn stop(&self) {
        self.publisher.close().await;
        self.unsealed.lock().await.take();
    }
}

fn classify(error: FeedError) -> HandlerError {
    if error.is_fatal() {
        HandlerError::Fatal(error.to_string())
    } else {
        HandlerError::Unavailable(error.to_string())
    }
}
