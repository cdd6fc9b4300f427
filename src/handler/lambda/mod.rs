//! The `lambda` handler: runs an AWS Lambda function's own runtime, and plays Lambda to it.

mod api;
mod child;
pub(super) mod event;
#[cfg(test)]
mod fuzz;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::process::Pool;
use super::{Handler, HandlerError, Program};
use crate::unit::{Answer, Batch};
use api::{Invocation, Outcome};
use child::Runtime;

pub(crate) struct Lambda {
    program: Program,
    pipeline: Arc<str>,
    /// The pipeline enforces it. Here it gives the deadline that a function is told.
    timeout: Duration,
    pool: Pool<Runtime>,
}

impl Lambda {
    pub fn new(pipeline: &str, program: Program, timeout: Duration) -> Self {
        Self {
            program,
            pipeline: pipeline.into(),
            timeout,
            pool: Pool::new(),
        }
    }

    fn spawn(&self) -> Result<Runtime, String> {
        Runtime::spawn(&self.program, &self.pipeline, self.timeout)
    }
}

#[async_trait]
impl Handler for Lambda {
    async fn handle(&self, batch: &Batch) -> Answer {
        let (event, ids) = match event::event(batch) {
            Ok(both) => both,
            Err(answer) => return answer,
        };
        let invocation = Invocation::new(batch, event.into(), self.timeout);
        let read = |outcome| match outcome {
            Outcome::Response(body) => Ok(event::answer(&body, &ids)),
            Outcome::Error(words) => {
                Ok(Answer::Failed(format!("the function failed with {words}")))
            }
            Outcome::TooLong(reason) => Err(reason),
        };
        let spawn = || self.spawn();
        self.pool.handle(batch, &invocation, spawn, read).await
    }

    async fn start(&self, _job: bool) -> Result<(), HandlerError> {
        self.pool.start(|| self.spawn())
    }

    async fn interrupted(&self, batch: &Batch) -> Option<String> {
        self.pool.interrupted(batch).await?.last_stderr()
    }

    async fn stop(&self) {
        self.pool.stop().await;
    }
}
