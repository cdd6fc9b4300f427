//! What takes a unit after the steps: the pipeline's handler, or a stand-in for one that would write to a feed or a file.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::report::{Outcome, Tried};
use crate::cli::Failure;
use crate::config::{Config, Feeds, HandlerConfig, Handlers, PipelineConfig};
use crate::config::{build_pipeline, check_runnable};
use crate::engine::CLEAN_UP;
use crate::handler::forward::Routes;
use crate::handler::{Handler, Results};
use crate::unit::{Answer, Batch, Unit, Verdict};

pub(super) enum Stage {
    Nothing,
    File(String),
    /// The routes know their feeds by their places in the list.
    Forward(Routes, Vec<String>),
    Handler(Calls),
}

pub(super) struct Calls {
    handler: Arc<dyn Handler>,
    timeout: Duration,
    wants_results: bool,
    /// The latest. It still has its unit if a signal cut the call short.
    batch: Batch,
}

impl Stage {
    pub fn new(config: &Config, pipeline: &PipelineConfig) -> Result<Self, Failure> {
        // Asking an HTTP handler for results changes how its response is read.
        let wants_results = match &pipeline.handler {
            HandlerConfig::File(file) => return Ok(Self::File(file.path.display().to_string())),
            HandlerConfig::Forward(forward) => {
                let (programs, mut feeds): (Vec<_>, Vec<_>) =
                    forward.routes.iter().cloned().unzip();
                let rest = forward.to.as_ref().map(|_| feeds.len());
                feeds.extend(forward.to.clone());
                let routes = Routes::new(programs.into_iter().zip(0..).collect(), rest);
                return Ok(Self::Forward(routes, feeds));
            }
            HandlerConfig::Exec(_) | HandlerConfig::Coprocess(_) => true,
            _ => pipeline.output.is_some(),
        };
        let handlers = Handlers::new();
        check_runnable(config, [pipeline], &handlers)?;
        let built = build_pipeline(config, pipeline, &mut Feeds::new(config), &handlers)?;
        Ok(Self::Handler(Calls {
            handler: built.handler,
            timeout: pipeline.settings.timeout,
            wants_results,
            batch: Batch::new(&*pipeline.name, 0, Vec::new()),
        }))
    }

    pub async fn start(&self) -> Result<(), Failure> {
        let Self::Handler(calls) = self else {
            return Ok(());
        };
        let started = calls.handler.start(false).await;
        started.map_err(|error| Failure::failed(format!("the handler cannot start: {error}")))
    }

    pub async fn attempt(&mut self, unit: &Unit) -> Tried {
        match self {
            Self::Nothing => Tried::new(Outcome::Passed),
            Self::File(path) => Tried::bound_for(path),
            Self::Forward(routes, feeds) => {
                match routes.choose(std::slice::from_ref(unit)).await.remove(0) {
                    Ok(feed) => Tried::bound_for(&feeds[feed]),
                    Err(verdict) => judge(verdict),
                }
            }
            Self::Handler(calls) => calls.attempt(unit).await,
        }
    }

    pub async fn stop(&mut self) {
        if let Self::Handler(calls) = self {
            if !calls.batch.units.is_empty() {
                calls.interrupted().await;
            }
            drop(timeout(CLEAN_UP, calls.handler.stop()).await);
        }
    }
}

impl Calls {
    /// A batch has one unit, so that each outcome is that unit's own.
    async fn attempt(&mut self, unit: &Unit) -> Tried {
        self.batch.number += 1;
        self.batch.units = vec![Unit {
            attempt: 1,
            ..unit.clone()
        }];
        let mut results = Results::default();
        let call = match self.wants_results {
            true => self.handler.handle_with_results(&self.batch, &mut results),
            false => self.handler.handle(&self.batch),
        };
        let answer = match timeout(self.timeout, call).await {
            Ok(answer) => answer,
            Err(_) => {
                let hint = self.interrupted().await.map(|hint| format!("; {hint}"));
                let (limit, hint) = (
                    humantime::format_duration(self.timeout),
                    hint.unwrap_or_default(),
                );
                Answer::failed(format!("the handler timed out after {limit}{hint}"))
            }
        };
        self.batch.units.clear();
        let mut tried = judge(verdict(answer));
        if tried.outcome == Outcome::Done {
            let (of_unit, of_batch) = results.into_parts();
            tried.results = (of_unit
                .into_iter()
                .map(|(_, result)| result)
                .chain(of_batch))
            .collect();
        }
        tried
    }

    async fn interrupted(&self) -> Option<String> {
        let hint = timeout(CLEAN_UP, self.handler.interrupted(&self.batch));
        hint.await.ok().flatten()
    }
}

/// What an answer says of a batch's only unit.
fn verdict(answer: Answer) -> Verdict {
    match answer {
        Answer::Done => Verdict::Done,
        Answer::Each(verdicts) => match verdicts.iter().find(|(index, _)| *index > 0) {
            Some((index, _)) => {
                Verdict::retry(format!("the handler named index {index} in a batch of 1"))
            }
            None => (verdicts.into_iter().map(|(_, verdict)| verdict))
                .rfind(|verdict| *verdict != Verdict::Done)
                .unwrap_or(Verdict::Done),
        },
        Answer::Unfit(mut unfit) => Verdict::reject(unfit.pop().unwrap_or_default().1),
        Answer::Rejected(reason) => Verdict::reject(reason),
        Answer::Failed(reason) => Verdict::retry(reason),
        Answer::Unavailable { reason, .. }
        | Answer::CannotStart(reason)
        | Answer::Unreachable(reason) => Verdict::Unavailable {
            reason,
            after: None,
        },
    }
}

fn judge(verdict: Verdict) -> Tried {
    match verdict {
        Verdict::Done => Tried::new(Outcome::Done),
        Verdict::Retry { reason, .. } => Tried::not_done(Outcome::Failed, &reason),
        Verdict::Reject { reason } => Tried::not_done(Outcome::Rejected, &reason),
        Verdict::Unavailable { reason, .. } => Tried::not_done(Outcome::Unavailable, &reason),
    }
}
