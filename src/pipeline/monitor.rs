//! What a running pipeline shows to the admin endpoint and the progress bar.

use std::time::Duration;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use crate::engine::Totals;

/// The loop turns at least this often, even with nothing to do.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);

/// What a pipeline is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    /// It has not yet had an answer from both its handler and its broker.
    #[default]
    Starting,
    Active,
    /// Another worker is the active one.
    Standby,
    /// A broker or the handler cannot be reached, and is being retried.
    Reconnecting,
    /// The breaker is open.
    Paused,
    Stopping,
    Ended,
}

/// A pipeline at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub state: State,
    /// Why it is reconnecting or paused.
    pub trouble: Option<String>,
    /// It has been active or standing by at some time, so a failure is no longer one of start-up.
    pub started: bool,
    /// When its loop last turned. `None` while no loop runs.
    pub turned: Option<Instant>,
    /// They go on growing across restarts of the pipeline.
    pub totals: Totals,
    pub held_units: usize,
    pub held_bytes: usize,
    /// Batches in the handler.
    pub running: usize,
    /// The most batches that may run now.
    pub concurrency: usize,
    /// The age of the oldest unit in the latest batch; zero when nothing is held.
    pub lag: Duration,
}

/// One pipeline's figures. It outlives a restart of the pipeline.
#[derive(Debug)]
pub(crate) struct Monitor {
    /// Receivers are woken only when the state changes; the figures change in silence.
    pub status: watch::Sender<Status>,
    pub batch_size: Histogram,
    pub handler_seconds: Histogram,
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            status: watch::Sender::default(),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 14)),
            handler_seconds: Histogram::new(exponential_buckets(0.001, 2.5, 15)),
        }
    }
}
