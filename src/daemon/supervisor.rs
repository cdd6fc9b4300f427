//! Keeps the running pipelines in line with the config, and decides when all is over.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::admin::Admin;
use super::error::StartError;
use super::plan::{Plan, Planned};
use super::registry::{Entry, StatusRegistry};
use super::slot::Slot;
use crate::config::{Config, Feeds, Handlers, check_runnable, check_stranded};
use crate::feed::Feed;
use crate::pipeline::{Outcome, Report, Upstream};

/// How long an exit waits for the connections to close. No unit depends on that.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// How often backlogs are read for the admin endpoint.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(10);
const TRIM_EVERY: Duration = Duration::from_secs(5);

/// Call [`launch`](Self::launch), then [`step`](Self::step) until it is false, then [`finish`](Self::finish).
pub(crate) struct Supervisor {
    handlers: Handlers,
    feeds: Feeds,
    /// Every pipeline that there has been, in the order of first appearance.
    slots: Vec<Slot>,
    runners: JoinSet<(usize, Report)>,
    stop: CancellationToken,
    abort: CancellationToken,
    reloaded: bool,
    registry: watch::Sender<Vec<Arc<Entry>>>,
    admin: Option<Admin>,
    backlog_interval: watch::Sender<Option<Duration>>,
    unread: Vec<Arc<dyn Feed>>,
    trimmer: Option<AbortOnDropHandle<Infallible>>,
}

/// The pipelines that a reload affects, by name.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub added: Vec<Arc<str>>,
    pub changed: Vec<Arc<str>>,
    pub removed: Vec<Arc<str>>,
}

impl Supervisor {
    /// Checks the pipelines and opens the admin endpoint. Nothing runs yet.
    pub async fn new(
        config: &Config,
        handlers: Handlers,
        stop: &CancellationToken,
        abort: CancellationToken,
    ) -> Result<Self, StartError> {
        let mut supervisor = Self {
            handlers,
            feeds: Feeds::new(config),
            slots: Vec::new(),
            runners: JoinSet::new(),
            stop: stop.child_token(),
            abort,
            reloaded: false,
            registry: watch::Sender::default(),
            admin: None,
            backlog_interval: watch::Sender::default(),
            unread: Vec::new(),
            trimmer: None,
        };
        supervisor.adopt(config).await?;
        Ok(supervisor)
    }

    pub fn registry(&self) -> StatusRegistry {
        self.registry.subscribe()
    }

    pub fn feeds(&mut self) -> &mut Feeds {
        &mut self.feeds
    }

    /// Cancelled when all pipelines are told to stop, whether by the caller or by a failure at start-up.
    pub fn stopping(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Has the backlogs read at least this often.
    pub fn read_backlogs(&self, every: Duration) {
        self.backlog_interval
            .send_modify(|now| *now = Some(now.unwrap_or(every).min(every)));
    }

    /// Restarts the pipelines that differ in this config. After an error, or if
    /// the future is dropped, nothing has changed.
    pub async fn reload(&mut self, config: &Config) -> Result<Changes, StartError> {
        let changes = self.adopt(config).await?;
        self.reloaded = true;
        self.launch();
        Ok(changes)
    }

    /// Takes other settings for the same pipelines, before [`launch`](Self::launch).
    pub fn amend(&mut self, config: &Config) -> Result<(), StartError> {
        let plan = Plan::new(config, self.feeds.clone(), &self.handlers)?;
        self.assign(plan.pipelines);
        Ok(())
    }

    async fn adopt(&mut self, config: &Config) -> Result<Changes, StartError> {
        if config.pipelines.is_empty() {
            return Err(StartError::NoPipelines);
        }
        // Secrets and certificates may be on a slow disk, and pipelines may share this thread.
        let (copy, handlers) = (config.clone(), self.handlers.clone());
        spawn_blocking(move || check_runnable(&copy, &copy.pipelines, &handlers))
            .await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        let mut feeds = self.feeds.reloaded(config);
        check_stranded(config, &config.pipelines, &mut feeds).await?;
        let plan = Plan::new(config, feeds, &self.handlers)?;
        let restarts_bounded = |new: &&Planned| {
            let old = (self.position(&new.pipeline.name)).and_then(|it| self.slots[it].wanted());
            old.is_some_and(|old| old != *new && old.pipeline.settings.is_bounded())
        };
        if let Some(planned) = plan.pipelines.iter().find(restarts_bounded) {
            let why = format!(
                "the pipeline `{}` is in a bounded run, which a change would begin again",
                planned.pipeline.name
            );
            return Err(config.error(why).into());
        }
        match config.admin {
            Some(address)
                if self
                    .admin
                    .as_ref()
                    .is_none_or(|admin| admin.address() != address) =>
            {
                let admin = Admin::listen(address, self.registry()).await;
                self.admin = Some(admin.map_err(|error| StartError::Admin(address, error))?);
                self.read_backlogs(BACKLOG_INTERVAL);
            }
            Some(_) => {}
            None => self.admin = None,
        }
        config.log_warnings();
        (self.feeds, self.unread) = (plan.feeds, plan.unread);
        Ok(self.assign(plan.pipelines))
    }

    fn assign(&mut self, pipelines: Vec<Planned>) -> Changes {
        let mut changes = Changes::default();
        for slot in &mut self.slots {
            let kept = pipelines
                .iter()
                .any(|planned| planned.pipeline.name == slot.entry().name);
            if !kept && slot.wanted().is_some() {
                slot.want(None);
                changes.removed.push(Arc::clone(&slot.entry().name));
            }
        }
        let mut entries = Vec::new();
        for planned in pipelines {
            let name = Arc::clone(&planned.pipeline.name);
            let index = self.position(&name).unwrap_or_else(|| {
                self.slots.push(Slot::new(&name));
                self.slots.len() - 1
            });
            let slot = &mut self.slots[index];
            entries.push(Arc::clone(slot.entry()));
            match slot.wanted() {
                Some(wanted) if *wanted == planned => continue,
                Some(_) => changes.changed.push(name),
                None => changes.added.push(name),
            }
            slot.want(Some(planned));
        }
        self.registry.send_replace(entries);
        changes
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.slots
            .iter()
            .position(|slot| *slot.entry().name == *name)
    }

    /// Starts every pipeline that is wanted and has neither a runner nor an outcome.
    pub fn launch(&mut self) {
        (0..self.slots.len()).for_each(|index| self.start(index));
        let unread = self.unread.clone();
        self.trimmer = (!unread.is_empty()).then(|| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    sleep(TRIM_EVERY).await;
                    trim(&unread).await;
                }
            }))
        });
    }

    fn start(&mut self, index: usize) {
        let Some(planned) = self.slots[index].due_to_start() else {
            return;
        };
        let upstream = planned.upstream.iter().filter_map(|name| {
            let outcome = self.slots[self.position(name)?].watch_outcome();
            Some(Upstream {
                name: name.clone(),
                outcome,
            })
        });
        let mut pipeline = planned.pipeline.clone();
        pipeline.upstream = upstream.collect();
        pipeline.abort = self.abort.clone();
        let runner = self.slots[index].start(pipeline, self.stop.child_token(), self.reloaded);
        let run = runner.run(self.backlog_interval.subscribe());
        self.runners.spawn(async move { (index, run.await) });
    }

    /// Waits for a runner to end, and acts on it. False when none is left. Cancel-safe.
    pub async fn step(&mut self) -> bool {
        let (index, report) = match self.runners.join_next().await {
            None => return false,
            Some(Ok(ended)) => ended,
            // A runner catches its pipeline's panics, so this is a bug of its own.
            Some(Err(error)) => std::panic::resume_unwind(error.into_panic()),
        };
        let is_daemon = self.slots.iter().any(|slot| !slot.is_job());
        let (slot, outcome) = (&mut self.slots[index], report.outcome);
        let outdated = slot.ended(report);
        if outdated && slot.wanted().is_some() && !self.stop.is_cancelled() {
            self.start(index);
            return true;
        }
        slot.set_outcome(Some(outcome));
        let at_start_up = !self.reloaded && !slot.entry().monitor.status.borrow().started;
        if outcome == Outcome::Failed && (is_daemon && at_start_up || !outdated && !slot.is_job()) {
            self.stop.cancel();
        }
        true
    }

    /// The worst verdict of the jobs, or a failure of any pipeline. `None` is a daemon's clean stop.
    pub fn verdict(&self) -> Option<Outcome> {
        self.slots.iter().filter_map(Slot::verdict).max()
    }

    /// Leaves the brokers, and returns a report for every pipeline that there has been.
    pub async fn finish(self) -> Vec<Report> {
        if self.trimmer.is_some() {
            drop(self.trimmer);
            let _ = timeout(CLOSE_TIMEOUT, trim(&self.unread)).await;
        }
        let _ = timeout(CLOSE_TIMEOUT, self.feeds.close()).await;
        self.slots.into_iter().map(Slot::into_report).collect()
    }
}

async fn trim(feeds: &[Arc<dyn Feed>]) {
    let results = join_all(feeds.iter().map(|feed| feed.trim())).await;
    for (feed, result) in feeds.iter().zip(results) {
        if let Err(error) = result {
            tracing::warn!(event = "trim_failed", feed = feed.name(), "{error}");
        }
    }
}
