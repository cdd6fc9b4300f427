//! The `forward` handler: publishes each batch to other feeds.

mod routes;
mod target;

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;

pub(crate) use routes::Routes;
pub(crate) use target::Target;

use super::{Handler, HandlerError};
use crate::feed::{Failures, Feed, FeedError, Remedy};
use crate::unit::{Answer, Batch, Unit, Verdict, kept};

/// Publishes to feeds, keeping body, headers and key.
pub(crate) struct Forward {
    targets: Vec<Target>,
    routes: Option<Routes>,
    keep_id: bool,
}

impl Forward {
    /// With no routes, it publishes all to the first of `feeds`.
    /// `seal` and `run` are as for a [`Target`].
    pub fn new(feeds: Vec<Arc<dyn Feed>>, seal: bool, run: Option<String>) -> Self {
        let target = |feed| Target::new(feed, seal, run.clone());
        Self {
            targets: feeds.into_iter().map(target).collect(),
            routes: None,
            keep_id: false,
        }
    }

    /// Lets the next handler see each unit's id and timestamp.
    #[must_use]
    pub fn keep_id(mut self, keep_id: bool) -> Self {
        self.keep_id = keep_id;
        self
    }

    #[must_use]
    pub fn routes(mut self, routes: Routes) -> Self {
        self.routes = Some(routes);
        self
    }

    /// Publishes to all targets at once. One that is down costs the others' units no repeat.
    async fn route(&self, routes: &Routes, units: &[Unit]) -> Answer {
        let mut shares = vec![(Vec::new(), Vec::new()); self.targets.len()];
        let mut verdicts = Vec::new();
        let choices = routes.choose(units).await;
        let outgoing = self.outgoing(units).into_owned();
        for (index, (unit, choice)) in outgoing.into_iter().zip(choices).enumerate() {
            match choice {
                Ok(target) => shares[target].extend([(index, unit)]),
                Err(rejection) => verdicts.push((index, rejection)),
            }
        }
        let used = (self.targets.iter().zip(&shares)).filter(|(_, share)| !share.0.is_empty());
        let calls = used.map(|(target, (indexes, units))| async move {
            (indexes, answer(target.publish(units).await, units.len()))
        });
        for (indexes, answer) in join_all(calls).await {
            match answer {
                Answer::Done => {}
                Answer::Each(failed) => {
                    verdicts.extend(failed.into_iter().map(|(at, it)| (indexes[at], it)));
                }
                // Even if the batch has no other units, since the other targets may well be up.
                Answer::Unreachable(reason) => {
                    verdicts.extend(indexes.iter().map(|index| (*index, unavailable(&reason))));
                }
                other => return other,
            }
        }
        verdicts.sort_by_key(|(index, _)| *index);
        match verdicts.is_empty() {
            true => Answer::Done,
            false => Answer::Each(verdicts),
        }
    }

    fn outgoing<'a>(&self, units: &'a [Unit]) -> Cow<'a, [Unit]> {
        let mut units = Cow::Borrowed(units);
        if self.keep_id {
            units.to_mut().iter_mut().for_each(kept::carry);
        } else if units.iter().any(kept::is_carried) {
            // A step made this header from the unit's content.
            units.to_mut().iter_mut().for_each(kept::strip);
        }
        units
    }
}

#[async_trait]
impl Handler for Forward {
    async fn handle(&self, batch: &Batch) -> Answer {
        if let Some(routes) = &self.routes {
            return self.route(routes, &batch.units).await;
        }
        let units = self.outgoing(&batch.units);
        answer(self.targets[0].publish(&units).await, units.len())
    }

    async fn start(&self, job: bool) -> Result<(), HandlerError> {
        all(join_all(self.targets.iter().map(|it| it.start(job))).await)
    }

    async fn completed(&self) -> Result<(), HandlerError> {
        all(join_all(self.targets.iter().map(Target::completed)).await)
    }

    async fn stop(&self) {
        join_all(self.targets.iter().map(Target::stop)).await;
    }
}

/// A fatal error comes first, since waiting for the other targets would not help.
fn all(results: Vec<Result<(), HandlerError>>) -> Result<(), HandlerError> {
    let errors = results.into_iter().filter_map(Result::err);
    let worst = errors.min_by_key(|error| !matches!(error, HandlerError::Fatal(_)));
    worst.map_or(Ok(()), Err)
}

/// What a publish of `count` units says about them.
fn answer(published: Result<Failures, FeedError>, count: usize) -> Answer {
    let failures = match published {
        Ok(failures) if failures.is_empty() => return Answer::Done,
        Ok(failures) => failures,
        Err(error) if error.remedy() == Remedy::Skip => return Answer::Rejected(error.to_string()),
        Err(error) => return Answer::Unreachable(error.to_string()),
    };
    // A broker may refuse the units of one key, but a lost connection is no key's fault.
    let is_lost = |error: &FeedError| matches!(error.remedy(), Remedy::Reopen | Remedy::GiveUp);
    if failures.len() == count && failures.iter().all(|(_, error)| is_lost(error)) {
        return Answer::Unreachable(failures[0].1.to_string());
    }
    let verdicts = (failures.into_iter()).map(|(index, error)| (index, verdict(&error)));
    Answer::Each(verdicts.collect())
}

/// Only a unit that can never be published is at fault, so no attempt counts for the others.
fn verdict(error: &FeedError) -> Verdict {
    match error.remedy() {
        Remedy::Skip => Verdict::reject(error),
        _ => unavailable(error),
    }
}

fn unavailable(reason: impl ToString) -> Verdict {
    Verdict::Unavailable {
        reason: reason.to_string(),
        after: None,
    }
}
