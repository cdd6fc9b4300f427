//! What the pipelines look like from outside. The admin endpoint, systemd's
//! notices and the progress bar all read this, and never wait for a pipeline.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use crate::feed::{Depth, Durable};
use crate::pipeline::monitor::{HEARTBEAT, Monitor, State, Status};
use crate::pipeline::{DeadLetters, Outcome, Pipeline};

/// A loop that has missed this many heartbeats is wedged, and not just busy.
const MISSED_HEARTBEATS: u32 = 4;

/// The pipelines of the present config, in its order.
pub(crate) type StatusRegistry = watch::Receiver<Vec<Arc<Entry>>>;

/// One pipeline. It outlives restarts and reloads, so its totals only grow.
#[derive(Debug)]
pub(crate) struct Entry {
    pub name: Arc<str>,
    pub monitor: Arc<Monitor>,
    details: Mutex<Details>,
}

/// What the daemon knows of a pipeline beyond its [`Status`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub feed: String,
    pub job: bool,
    pub restarts: u64,
    /// Why it last failed.
    pub failure: Option<String>,
    /// Set once it has ended for good.
    pub outcome: Option<Outcome>,
    /// `None` unless the latest read succeeded.
    pub backlog: Option<Depth>,
    /// How many units had been settled here when the backlog was read.
    pub settled_by_then: u64,
    pub dead_letters: Option<u64>,
}

/// An [`Entry`] at one moment.
pub(crate) struct View {
    pub status: Status,
    pub details: Details,
}

impl Entry {
    pub fn new(name: &Arc<str>) -> Self {
        Self {
            name: Arc::clone(name),
            monitor: Arc::default(),
            details: Mutex::default(),
        }
    }

    pub fn details(&self) -> MutexGuard<'_, Details> {
        self.details.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn view(&self) -> View {
        let status = self.monitor.status.borrow().clone();
        let details = self.details().clone();
        View { status, details }
    }

    /// Keeps the backlog and the count of dead letters fresh. Reads cost the
    /// broker something, so none is made while nobody has asked for an interval.
    pub async fn read_backlogs(
        &self,
        pipeline: &Pipeline,
        mut every: watch::Receiver<Option<Duration>>,
    ) -> Infallible {
        let (job, redrive) = (pipeline.job(), Durable::new(Durable::REDRIVE));
        let mut status = self.monitor.status.subscribe();
        loop {
            let wanted = every
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|every| *every);
            let Some(interval) = wanted else {
                return std::future::pending().await;
            };
            // The pipeline's own first call should be the one that meets a wrong name or login.
            drop(
                status
                    .wait_for(|status| status.state != State::Starting)
                    .await,
            );
            let backlog = job.depth().await.ok();
            let settled = self.view().settled();
            {
                let mut details = self.details();
                (details.backlog, details.settled_by_then) = (backlog, settled);
            }
            let dead = match &pipeline.dead_letters {
                DeadLetters::Feed(dead) => dead.depth(&redrive).await.ok(),
                DeadLetters::Stay | DeadLetters::Discard => None,
            };
            self.details().dead_letters = dead.map(|depth| depth.total());
            tokio::time::sleep(interval).await;
        }
    }
}

impl View {
    pub fn settled(&self) -> u64 {
        self.status.totals.finished()
    }

    pub fn is_wedged(&self) -> bool {
        self.status
            .turned
            .is_some_and(|turned| turned.elapsed() > HEARTBEAT * MISSED_HEARTBEATS)
    }

    /// It is consuming, or would be if it had to. A job that has its verdict counts as ready.
    pub fn is_ready(&self) -> bool {
        let working = matches!(
            self.status.state,
            State::Active | State::Standby | State::Suspended
        );
        let done = matches!(
            self.details.outcome,
            Some(Outcome::Completed | Outcome::Stalled)
        );
        done || (working && !self.is_wedged())
    }

    /// What it is doing, or how it ended, in a word.
    pub fn state(&self) -> &'static str {
        match (self.details.outcome, self.status.state) {
            (Some(Outcome::Completed), _) => "completed",
            (Some(Outcome::Stalled), _) => "stalled",
            (Some(Outcome::Stopped), _) => "stopped",
            (Some(Outcome::Failed), _) => "failed",
            (None, State::Starting) => "starting",
            (None, State::Active) => "active",
            (None, State::Standby) => "standby",
            (None, State::Suspended) => "suspended",
            (None, State::Reconnecting) => "reconnecting",
            (None, State::Paused) => "paused",
            (None, State::Blocked) => "blocked",
            (None, State::Stopping) => "stopping",
            (None, State::Ended) => "restarting",
        }
    }

    /// Why it is not working.
    pub fn trouble(&self) -> Option<&str> {
        match self.status.state {
            State::Active | State::Standby | State::Suspended => None,
            _ => self
                .status
                .trouble
                .as_deref()
                .or(self.details.failure.as_deref()),
        }
    }
}

/// Every value of [`View::state`].
pub(super) const STATES: [&str; 13] = [
    "starting",
    "active",
    "standby",
    "suspended",
    "reconnecting",
    "paused",
    "blocked",
    "stopping",
    "restarting",
    "completed",
    "stalled",
    "stopped",
    "failed",
];

/// The pipelines by name, as they are now.
pub(crate) fn views(registry: &StatusRegistry) -> Vec<(Arc<Entry>, View)> {
    let entries = registry.borrow().clone();
    entries
        .into_iter()
        .map(|entry| (entry.clone(), entry.view()))
        .collect()
}
