//! Keeps the running pipelines in line with the config, and decides when all is over.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::admin::Admin;
use super::board::{Board, Entry};
use super::plan::{Plan, Planned};
use super::worker::{self, Worker};
use super::{GOODBYE, StartError};
use crate::config::{Config, Feeds, Handlers};
use crate::feed::Feed;
use crate::pipeline::{Outcome, Report, Upstream};

/// How often backlogs are read for the admin endpoint.
const SURVEY_EVERY: Duration = Duration::from_secs(10);
const TRIM_EVERY: Duration = Duration::from_secs(5);

/// Call [`launch`](Self::launch), then [`step`](Self::step) until it is false, then [`finish`](Self::finish).
pub(crate) struct Supervisor {
    handlers: Handlers,
    feeds: Feeds,
    /// Every pipeline that there has been, in the order of first appearance.
    slots: Vec<Slot>,
    workers: JoinSet<(usize, Report)>,
    stop: CancellationToken,
    abort: CancellationToken,
    reloaded: bool,
    board: watch::Sender<Vec<Arc<Entry>>>,
    admin: Option<Admin>,
    survey_every: watch::Sender<Option<Duration>>,
    unread: Vec<Arc<dyn Feed>>,
    trimmer: Option<AbortOnDropHandle<Infallible>>,
}

struct Slot {
    entry: Arc<Entry>,
    /// `None` once a reload has removed it.
    wanted: Option<Planned>,
    /// Stops its worker, while it has one.
    running: Option<CancellationToken>,
    /// A reload has stopped the worker, and `wanted` starts when that has ended.
    outdated: bool,
    /// What the jobs that it feeds wait for.
    outcome: watch::Sender<Option<Outcome>>,
    report: Report,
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
            workers: JoinSet::new(),
            stop: stop.child_token(),
            abort,
            reloaded: false,
            board: watch::Sender::default(),
            admin: None,
            survey_every: watch::Sender::default(),
            unread: Vec::new(),
            trimmer: None,
        };
        supervisor.adopt(config).await?;
        Ok(supervisor)
    }

    pub fn board(&self) -> Board {
        self.board.subscribe()
    }

    pub fn feeds(&mut self) -> &mut Feeds {
        &mut self.feeds
    }

    /// Cancelled when all pipelines are told to stop, whether by the caller or by a failure at start-up.
    pub fn stopping(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Has the backlogs read at least this often.
    pub fn survey(&self, every: Duration) {
        self.survey_every
            .send_modify(|now| *now = Some(now.unwrap_or(every).min(every)));
    }

    /// Restarts the pipelines that differ in this config. After an error nothing has changed.
    pub async fn reload(&mut self, config: &Config) -> Result<Changes, StartError> {
        let changes = self.adopt(config).await?;
        self.reloaded = true;
        self.launch();
        Ok(changes)
    }

    async fn adopt(&mut self, config: &Config) -> Result<Changes, StartError> {
        if config.pipelines.is_empty() {
            return Err(StartError::NoPipelines);
        }
        let plan = Plan::new(config, self.feeds.reloaded(config), &self.handlers)?;
        match config.admin {
            Some(address)
                if self
                    .admin
                    .as_ref()
                    .is_none_or(|admin| admin.address != address) =>
            {
                let admin = Admin::listen(address, self.board()).await;
                self.admin = Some(admin.map_err(|error| StartError::Admin(address, error))?);
                self.survey(SURVEY_EVERY);
            }
            Some(_) => {}
            None => self.admin = None,
        }
        super::log_warnings(config);
        (self.feeds, self.unread) = (plan.feeds, plan.unread);
        Ok(self.assign(plan.pipelines))
    }

    fn assign(&mut self, pipelines: Vec<Planned>) -> Changes {
        let mut changes = Changes::default();
        for slot in &mut self.slots {
            let kept = pipelines
                .iter()
                .any(|planned| planned.pipeline.name == slot.entry.name);
            if !kept && slot.wanted.is_some() {
                slot.want(None);
                changes.removed.push(Arc::clone(&slot.entry.name));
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
            entries.push(Arc::clone(&slot.entry));
            match &slot.wanted {
                Some(wanted) if *wanted == planned => continue,
                Some(_) => changes.changed.push(name),
                None => changes.added.push(name),
            }
            slot.want(Some(planned));
        }
        self.board.send_replace(entries);
        changes
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| *slot.entry.name == *name)
    }

    /// Starts every pipeline that is wanted and has neither a worker nor an outcome.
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
        let slot = &self.slots[index];
        let (Some(planned), None, None) = (&slot.wanted, &slot.running, *slot.outcome.borrow())
        else {
            return;
        };
        let upstream = planned.upstream.iter().filter_map(|name| {
            let outcome = self.slots[self.position(name)?].outcome.subscribe();
            Some(Upstream {
                name: name.clone(),
                outcome,
            })
        });
        let mut pipeline = planned.pipeline.clone();
        pipeline.upstream = upstream.collect();
        pipeline.monitor = Arc::clone(&slot.entry.monitor);
        pipeline.abort = self.abort.clone();
        let worker = Worker {
            pipeline,
            entry: Arc::clone(&slot.entry),
            stop: self.stop.child_token(),
            reloaded: self.reloaded,
            survey_every: self.survey_every.subscribe(),
        };
        self.slots[index].running = Some(worker.stop.clone());
        self.workers
            .spawn(async move { (index, worker.run().await) });
    }

    /// Waits for a worker to end, and acts on it. False when none is left. Cancel-safe.
    pub async fn step(&mut self) -> bool {
        let (index, report) = match self.workers.join_next().await {
            None => return false,
            Some(Ok(ended)) => ended,
            // A worker catches its pipeline's panics, so this is a bug of its own.
            Some(Err(error)) => std::panic::resume_unwind(error.into_panic()),
        };
        let is_daemon = self.slots.iter().any(|slot| !slot.entry.notes().job);
        let slot = &mut self.slots[index];
        slot.running = None;
        slot.report = worker::sum(&slot.report, report);
        let outcome = slot.report.outcome;
        let outdated = std::mem::take(&mut slot.outdated);
        if outdated && slot.wanted.is_some() && !self.stop.is_cancelled() {
            self.start(index);
            return true;
        }
        slot.set_outcome(Some(outcome));
        let at_start_up = !self.reloaded && !slot.entry.monitor.status.borrow().started;
        if outcome == Outcome::Failed
            && (is_daemon && at_start_up || !outdated && !slot.entry.notes().job)
        {
            self.stop.cancel();
        }
        true
    }

    /// The worst verdict of the jobs, or a failure of any pipeline. `None` is a daemon's clean stop.
    pub fn verdict(&self) -> Option<Outcome> {
        let counts = |slot: &&Slot| {
            slot.entry.notes().job
                || (slot.wanted.is_some() && slot.report.outcome == Outcome::Failed)
        };
        self.slots
            .iter()
            .filter(counts)
            .map(|slot| slot.report.outcome)
            .max()
    }

    /// Leaves the brokers, and returns a report for every pipeline that there has been.
    pub async fn finish(self) -> Vec<Report> {
        if self.trimmer.is_some() {
            drop(self.trimmer);
            let _ = timeout(GOODBYE, trim(&self.unread)).await;
        }
        let _ = timeout(GOODBYE, self.feeds.close()).await;
        self.slots.into_iter().map(|slot| slot.report).collect()
    }
}

impl Slot {
    fn new(name: &Arc<str>) -> Self {
        Self {
            entry: Arc::new(Entry::new(name)),
            wanted: None,
            running: None,
            outdated: false,
            outcome: watch::Sender::default(),
            report: worker::blank(name),
        }
    }

    /// Gives it a new definition, or none. A job that had ended runs again.
    fn want(&mut self, planned: Option<Planned>) {
        if let Some(Planned { pipeline, .. }) = &planned {
            self.set_outcome(None);
            let mut notes = self.entry.notes();
            (notes.feed, notes.job) = (pipeline.feed.name().into(), pipeline.settings.is_job());
        }
        self.wanted = planned;
        if let Some(stop) = &self.running {
            stop.cancel();
            self.outdated = true;
        }
    }

    fn set_outcome(&self, outcome: Option<Outcome>) {
        self.entry.notes().outcome = outcome;
        self.outcome.send_replace(outcome);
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
