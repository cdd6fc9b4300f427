//! Runs one pipeline, and again after a failure if it is not a job.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::registry::Entry;
use crate::backoff::Backoff;
use crate::pipeline::monitor::State;
use crate::pipeline::{Outcome, Pipeline, Report};

const FIRST_RESTART: Duration = Duration::from_secs(1);
/// The longest wait for a restart. A run that lasts as long resets the wait.
const LONGEST_RESTART: Duration = Duration::from_secs(60);

pub(super) struct Runner {
    pipeline: Pipeline,
    entry: Arc<Entry>,
    stop: CancellationToken,
    /// A reload started it, so none of its failures counts as one at start-up.
    reloaded: bool,
}

impl Runner {
    pub fn new(
        pipeline: Pipeline,
        entry: Arc<Entry>,
        stop: CancellationToken,
        reloaded: bool,
    ) -> Self {
        Self {
            pipeline,
            entry,
            stop,
            reloaded,
        }
    }

    /// The report covers all its runs.
    pub async fn run(self, backlog_interval: watch::Receiver<Option<Duration>>) -> Report {
        tokio::select! {
            report = self.run_with_restarts() => report,
            never = self.entry.read_backlogs(&self.pipeline, backlog_interval) => match never {},
        }
    }

    async fn run_with_restarts(&self) -> Report {
        let name = &*self.entry.name;
        let mut total = Report::blank(name);
        let mut backoff = Backoff::between(FIRST_RESTART, LONGEST_RESTART);
        loop {
            let began = Instant::now();
            total = self.run_once().await.after(&total);
            let at_start_up = !self.reloaded && !self.entry.monitor.status.borrow().started;
            let failed = total.outcome == Outcome::Failed;
            self.entry.details().failure.clone_from(&total.error);
            let settings = &self.pipeline.settings;
            let is_bounded = settings.is_job() || settings.is_bounded();
            if !failed || at_start_up || is_bounded || self.stop.is_cancelled() {
                return total;
            }
            if began.elapsed() >= LONGEST_RESTART {
                backoff.reset();
            }
            let delay = backoff.failed();
            let seconds = delay.as_secs_f64();
            tracing::warn!(
                event = "pipeline_restarting",
                pipeline = name,
                seconds,
                "starting again in {seconds:.1} s"
            );
            if self.stop.run_until_cancelled(sleep(delay)).await.is_none() {
                // Nothing was held, so the stop itself is clean. The report keeps the error.
                total.outcome = Outcome::Stopped;
                return total;
            }
            self.entry.details().restarts += 1;
        }
    }

    async fn run_once(&self) -> Report {
        let status = &self.entry.monitor.status;
        status.send_modify(|status| status.state = State::Starting);
        let run = AssertUnwindSafe(self.pipeline.clone().run(self.stop.clone()));
        let report = run.catch_unwind().await.unwrap_or_else(|_| Report {
            outcome: Outcome::Failed,
            error: Some(
                "the pipeline panicked, which is a bug in feedmill or in a custom feed".into(),
            ),
            ..Report::blank(&self.entry.name)
        });
        status.send_modify(|status| (status.state, status.turned) = (State::Ended, None));
        report
    }
}
