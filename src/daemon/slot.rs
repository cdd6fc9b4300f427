//! What the supervisor keeps for one pipeline's name, across restarts and reloads.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::plan::Planned;
use super::registry::Entry;
use super::runner::Runner;
use crate::pipeline::{Outcome, Pipeline, Report};

pub(super) struct Slot {
    entry: Arc<Entry>,
    /// `None` once a reload has removed it.
    wanted: Option<Planned>,
    /// Stops its runner, while it has one.
    running: Option<CancellationToken>,
    /// A reload has stopped the runner, and `wanted` starts when that has ended.
    outdated: bool,
    /// What the jobs that it feeds wait for.
    outcome: watch::Sender<Option<Outcome>>,
    report: Report,
}

impl Slot {
    pub fn new(name: &Arc<str>) -> Self {
        Self {
            entry: Arc::new(Entry::new(name)),
            wanted: None,
            running: None,
            outdated: false,
            outcome: watch::Sender::default(),
            report: Report::blank(name),
        }
    }

    /// Gives it a new definition, or none. A job that had ended runs again.
    pub fn want(&mut self, planned: Option<Planned>) {
        if let Some(Planned { pipeline, .. }) = &planned {
            self.set_outcome(None);
            let mut details = self.entry.details();
            (details.feed, details.job) = (pipeline.feed.name().into(), pipeline.settings.is_job());
        }
        self.wanted = planned;
        if let Some(stop) = &self.running {
            stop.cancel();
            self.outdated = true;
        }
    }

    pub fn set_outcome(&self, outcome: Option<Outcome>) {
        self.entry.details().outcome = outcome;
        self.outcome.send_replace(outcome);
    }

    pub fn entry(&self) -> &Arc<Entry> {
        &self.entry
    }

    pub fn wanted(&self) -> Option<&Planned> {
        self.wanted.as_ref()
    }

    pub fn is_job(&self) -> bool {
        self.entry.details().job
    }

    pub fn watch_outcome(&self) -> watch::Receiver<Option<Outcome>> {
        self.outcome.subscribe()
    }

    /// Its definition, if it has neither a runner nor an outcome.
    pub fn due_to_start(&self) -> Option<&Planned> {
        let is_idle = self.running.is_none() && self.outcome.borrow().is_none();
        self.wanted().filter(|_| is_idle)
    }

    pub fn start(
        &mut self,
        mut pipeline: Pipeline,
        stop: CancellationToken,
        reloaded: bool,
    ) -> Runner {
        pipeline.monitor = Arc::clone(&self.entry.monitor);
        self.running = Some(stop.clone());
        Runner::new(pipeline, Arc::clone(&self.entry), stop, reloaded)
    }

    /// Takes its runner's report, and says whether a reload had stopped that runner.
    pub fn ended(&mut self, report: Report) -> bool {
        self.running = None;
        self.report = report.after(&self.report);
        std::mem::take(&mut self.outdated)
    }

    /// Its outcome, if that counts toward the exit code.
    pub fn verdict(&self) -> Option<Outcome> {
        let failed = self.wanted.is_some() && self.report.outcome == Outcome::Failed;
        (self.is_job() || failed).then_some(self.report.outcome)
    }

    pub fn into_report(self) -> Report {
        self.report
    }
}
