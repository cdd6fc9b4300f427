//! The `forward` handler: publishes each batch to another feed.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::{Handler, HandlerError};
use crate::feed::{Failures, Feed, FeedError, Marker, Publisher, Remedy};
use crate::unit::{Answer, Batch, Verdict};

/// Publishes to a feed, keeping body, headers and key.
pub(crate) struct Forward {
    to: Arc<dyn Feed>,
    seal: bool,
    run: Option<String>,
    publisher: Mutex<Option<Arc<dyn Publisher>>>,
    /// When this job removed the target's marker.
    unsealed: Mutex<Option<Timestamp>>,
}

impl Forward {
    /// With `seal`, a job unseals `to` when it starts and seals it when it Completes.
    pub fn new(to: Arc<dyn Feed>, seal: bool) -> Self {
        Self {
            to,
            seal,
            run: None,
            publisher: Mutex::default(),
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

    async fn publisher(&self) -> Result<Arc<dyn Publisher>, FeedError> {
        let mut open = self.publisher.lock().await;
        let publisher = match &*open {
            Some(publisher) => publisher,
            None => open.insert(self.to.publisher().await?.into()),
        };
        Ok(Arc::clone(publisher))
    }

    async fn publish(&self, batch: &Batch) -> Result<Failures, FeedError> {
        let publisher = self.publisher().await?;
        let result = publisher.publish(&batch.units).await;
        let is_gone = |error: &FeedError| !matches!(error.remedy(), Remedy::Retry | Remedy::Skip);
        let gone = match &result {
            Ok(failures) => failures.iter().any(|(_, error)| is_gone(error)),
            Err(error) => is_gone(error),
        };
        if gone {
            // Another batch may have opened its successor already.
            self.publisher
                .lock()
                .await
                .take_if(|open| Arc::ptr_eq(open, &publisher));
        }
        result
    }
}

#[async_trait]
impl Handler for Forward {
    async fn handle(&self, batch: &Batch) -> Answer {
        let failures = match self.publish(batch).await {
            Ok(failures) if failures.is_empty() => return Answer::Done,
            Ok(failures) => failures,
            Err(error) if error.remedy() == Remedy::Skip => {
                return Answer::Rejected(error.to_string());
            }
            Err(error) => return Answer::unavailable(error),
        };
        // Only a unit that can never be published is at fault. Anything else must charge
        // no attempt, even though the units that were stored are then published again.
        if let Some((_, error)) = failures
            .iter()
            .find(|(_, error)| error.remedy() != Remedy::Skip)
        {
            return Answer::unavailable(error);
        }
        let rejected = failures
            .into_iter()
            .map(|(index, error)| (index, Verdict::reject(error)));
        Answer::Each(rejected.collect())
    }

    async fn start(&self, job: bool) -> Result<(), HandlerError> {
        self.publisher().await.map_err(classify)?;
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
        self.publisher.lock().await.take();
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
