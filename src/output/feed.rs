//! Publishes results to a feed.

use std::sync::Arc;

use async_trait::async_trait;

use super::contract::{Parcel, Unstored, Writer, Writing};
use crate::feed::{Feed, FeedError};
use crate::handler::HandlerError;
use crate::handler::forward::Target;
use crate::unit::{Unit, kept};

pub(super) struct FeedWriter {
    target: Target,
    is_job: bool,
}

impl FeedWriter {
    pub fn new(feed: Arc<dyn Feed>, seal: bool, writing: Writing) -> Self {
        Self {
            target: Target::new(feed, seal, writing.run),
            is_job: writing.is_job,
        }
    }
}

#[async_trait]
impl Writer for FeedWriter {
    async fn start(&self) -> Result<(), HandlerError> {
        self.target.start(self.is_job).await
    }

    async fn write(&self, parcels: Vec<Arc<Parcel>>) -> Result<Unstored, FeedError> {
        let outgoing = |result: &Unit| {
            let mut unit = result.clone();
            kept::carry(&mut unit);
            // A local feed lets a handler's units use some of its reserve, so that a full disk drains.
            unit.attempt = unit.attempt.max(1);
            unit
        };
        let results = parcels.iter().flat_map(|parcel| &parcel.results);
        let units: Vec<_> = results.map(outgoing).collect();
        Ok(Unstored {
            failed: self.target.publish(&units).await?,
            run_again: Vec::new(),
        })
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        self.target.completed().await
    }

    async fn stop(&self) {
        self.target.stop().await;
    }
}
