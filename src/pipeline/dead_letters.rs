//! Turns units into dead letters, and publishes them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;

use super::calls::on_feed;
use crate::engine::Cause;
use crate::feed::{Failures, Feed, FeedError, ReopeningPublisher};
use crate::unit::Unit;
use crate::unit::letter::{self, DeadLetterInfo};

pub(super) struct DeadLetterPublisher {
    pipeline: Arc<str>,
    source: String,
    name: String,
    publisher: ReopeningPublisher,
}

impl DeadLetterPublisher {
    pub fn new(pipeline: &Arc<str>, source: &str, dead: &Arc<dyn Feed>) -> Self {
        Self {
            pipeline: Arc::clone(pipeline),
            source: source.to_owned(),
            name: dead.name().to_owned(),
            publisher: ReopeningPublisher::new(Arc::clone(dead)),
        }
    }

    /// Shows that the feed is there, or gives up in silence.
    pub async fn check(&self, patience: Duration) -> Result<(), FeedError> {
        let opened = timeout(patience, self.publisher.open()).await;
        opened.unwrap_or(Ok(()))
    }

    pub async fn publish(&self, letters: Vec<(Unit, Cause)>) -> Result<Failures, FeedError> {
        let mark = |(mut unit, cause): (Unit, Cause)| {
            let info = DeadLetterInfo {
                reason: &cause.reason,
                attempts: cause.attempts,
                pipeline: &self.pipeline,
                feed: &self.source,
                at: Timestamp::now(),
                stage: cause.stage,
                origin: cause.origin,
            };
            letter::mark(&mut unit, &info);
            unit
        };
        let units: Vec<_> = letters.into_iter().map(mark).collect();
        on_feed(&self.name, self.publisher.publish(&units)).await
    }
}
