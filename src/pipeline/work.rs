//! What a pipeline does with its units: the steps, the handler and the output.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::calls::{on_handler, on_store};
use crate::engine::Event;
use crate::feed::Credit;
use crate::handler::Handler;
use crate::output::Writer;
use crate::step::{StepInput, Steps};
use crate::store::{ScopedStore, Sightings};

/// A purge has none of it.
#[derive(Default)]
pub(super) struct Work {
    pub steps: Steps,
    /// Where `dedupe` keeps what has succeeded.
    pub seen: Option<ScopedStore>,
    pub handler: Option<Arc<dyn Handler>>,
    pub output: Option<Arc<dyn Writer>>,
}

impl Work {
    pub async fn start(&self, is_job: bool) -> Event {
        let both = async {
            on_handler(self.output.as_ref().map(|it| it.start())).await?;
            on_handler(self.handler.as_ref().map(|it| it.start(is_job))).await
        };
        Event::HandlerStarted(both.await)
    }

    pub async fn step(&self, pipeline: &str, units: Vec<StepInput>, room: Credit) -> Event {
        Event::Stepped(self.steps.run(pipeline, units, room).await)
    }

    pub async fn sight(&self, request: Sightings) -> Event {
        Event::Sighted(match &self.seen {
            Some(ScopedStore { store, scope }) => on_store(store.seen(scope, request)).await,
            None => Ok(Vec::new()),
        })
    }

    pub async fn complete(&self) -> Event {
        let both = async {
            on_handler(self.handler.as_ref().map(|it| it.completed())).await?;
            on_handler(self.output.as_ref().map(|it| it.completed())).await
        };
        Event::HandlerCompleted(both.await)
    }

    pub async fn stop(&self) -> Event {
        tokio::join!(
            OptionFuture::from(self.handler.as_ref().map(|it| it.stop())),
            OptionFuture::from(self.output.as_ref().map(|it| it.stop())),
        );
        Event::HandlerStopped
    }
}
