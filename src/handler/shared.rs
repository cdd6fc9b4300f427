//! A Rust handler that several pipelines may name.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{Handler, HandlerError};
use crate::unit::{Answer, Batch, Results};

/// Passes every call on, except that only the last pipeline to end stops the handler.
#[derive(Clone)]
pub(crate) struct SharedHandler {
    handler: Arc<dyn Handler>,
    /// The pipelines that have started and not stopped.
    running: Arc<Mutex<BTreeSet<String>>>,
}

/// One pipeline's use of a shared handler.
struct Share {
    shared: SharedHandler,
    pipeline: String,
}

impl SharedHandler {
    pub fn new(handler: impl Handler) -> Self {
        Self {
            handler: Arc::new(handler),
            running: Arc::default(),
        }
    }

    pub fn for_pipeline(&self, name: &str) -> Arc<dyn Handler> {
        Arc::new(Share {
            shared: self.clone(),
            pipeline: name.into(),
        })
    }
}

#[async_trait]
#[warn(clippy::missing_trait_methods)]
impl Handler for Share {
    async fn handle(&self, batch: &Batch) -> Answer {
        self.shared.handler.handle(batch).await
    }

    async fn handle_with_results(&self, batch: &Batch, results: &mut Results) -> Answer {
        (self.shared.handler.handle_with_results(batch, results)).await
    }

    async fn start(&self, job: bool) -> Result<(), HandlerError> {
        let pipeline = self.pipeline.clone();
        self.shared.running.lock().await.insert(pipeline);
        self.shared.handler.start(job).await
    }

    async fn interrupted(&self, batch: &Batch) -> Option<String> {
        self.shared.handler.interrupted(batch).await
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        self.shared.handler.completed().await
    }

    async fn stop(&self) {
        // The lock is held throughout, so that another pipeline's start comes after this stop.
        let mut running = self.shared.running.lock().await;
        running.remove(&self.pipeline);
        if running.is_empty() {
            self.shared.handler.stop().await;
        }
    }
}
