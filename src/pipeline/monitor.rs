//! What a running pipeline shows to the admin endpoint and the progress bar.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::engine::{Inventory, Snapshot};
pub(crate) use crate::engine::{State, Totals};
use crate::mutex::lock;
use crate::store::Counts;
use crate::unit::Batch;

/// The loop turns at least this often, even with nothing to do.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);

/// An id to look for, and where the answer goes.
type Question = (Option<String>, oneshot::Sender<Inventory>);

/// A pipeline at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub state: State,
    /// Why it is reconnecting, paused or blocked.
    pub trouble: Option<String>,
    /// When a job will fail, if its breaker stays open.
    pub gives_up_at: Option<Instant>,
    /// It has been active or standing by at some time, so a failure is no longer one of start-up.
    pub started: bool,
    /// When its loop last turned. `None` while no loop runs.
    pub turned: Option<Instant>,
    /// They go on growing across restarts of the pipeline.
    pub totals: Totals,
    pub held_units: usize,
    pub held_bytes: usize,
    /// What its store had when it last answered. `None` before that, or with no store.
    pub parked: Option<Counts>,
    /// How many partitions this worker has. `None` if its feed has none.
    pub partitions: Option<usize>,
    /// Batches in the handler.
    pub running: usize,
    /// The most batches that may run now.
    pub concurrency: usize,
    /// The age, by now, of the oldest unit in the latest batch; zero when nothing is held.
    pub lag: Duration,
}

/// One pipeline's figures. It outlives a restart of the pipeline.
#[derive(Debug)]
pub(crate) struct Monitor {
    /// Receivers are woken only when the state changes; the figures change in silence.
    pub status: watch::Sender<Status>,
    pub batch_size: Histogram,
    pub handler_seconds: Histogram,
    /// Reaches the loop, while one runs.
    questions: Mutex<Option<mpsc::Sender<Question>>>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            status: watch::Sender::default(),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 14)),
            handler_seconds: Histogram::new(exponential_buckets(0.001, 2.5, 15)),
            questions: Mutex::default(),
        }
    }
}

impl Monitor {
    /// What the pipeline holds now: with an `id`, only that unit. One that is not running holds nothing.
    pub async fn inventory(&self, id: Option<String>) -> Inventory {
        let (questions, (answer, answered)) = (lock(&self.questions).clone(), oneshot::channel());
        let ask = async {
            questions?.send((id, answer)).await.ok()?;
            answered.await.ok()
        };
        ask.await.unwrap_or_default()
    }

    pub(super) fn batch_ended(&self, units: usize, took: Duration) {
        self.batch_size.observe(units as f64);
        self.handler_seconds.observe(took.as_secs_f64());
    }
}

/// Keeps a monitor up to date during one run.
pub(super) struct StatusWriter {
    monitor: Arc<Monitor>,
    /// The totals of earlier runs.
    before: Totals,
    /// When the latest batch began, and the age of its oldest unit then.
    lag: Option<(std::time::Instant, Duration)>,
}

impl StatusWriter {
    pub fn new(monitor: Arc<Monitor>) -> Self {
        let before = monitor.status.borrow().totals;
        Self {
            monitor,
            before,
            lag: None,
        }
    }

    pub fn take_questions(&self) -> mpsc::Receiver<Question> {
        let (sender, questions) = mpsc::channel(1);
        *lock(&self.monitor.questions) = Some(sender);
        questions
    }

    /// Returns the monitor to tell when the batch has ended.
    pub fn batch_began(&mut self, now: std::time::Instant, batch: &Batch) -> Arc<Monitor> {
        let published = batch.units.first().and_then(|unit| unit.timestamp);
        let age = published.and_then(|at| Timestamp::now().duration_since(at).try_into().ok());
        self.lag = age.map(|age| (now, age));
        Arc::clone(&self.monitor)
    }

    pub fn turned(&mut self, now: std::time::Instant, engine: &Snapshot<'_>) {
        self.lag.take_if(|_| engine.held.units == 0);
        let lag = (self.lag).map(|(then, age)| age + now.saturating_duration_since(then));
        self.monitor.status.send_if_modified(|status| {
            let is_news = status.state != engine.state || (engine.is_connected && !status.started);
            *status = Status {
                state: engine.state,
                trouble: (engine.trouble.or(engine.outage).or(engine.blocked)).map(str::to_owned),
                gives_up_at: engine.gives_up_at.map(Instant::from),
                started: status.started || engine.is_connected,
                turned: Some(now.into()),
                totals: self.before + engine.totals,
                held_units: engine.held.units,
                held_bytes: engine.held.bytes,
                parked: engine.parked,
                partitions: engine.partitions,
                running: engine.running,
                concurrency: engine.concurrency,
                lag: lag.unwrap_or_default(),
            };
            is_news
        });
    }

    pub fn ended(&self, totals: Totals, error: Option<String>) {
        self.monitor.status.send_modify(|status| {
            (status.state, status.turned, status.trouble) = (State::Ended, None, error);
            (status.totals, status.running) = (self.before + totals, 0);
        });
    }
}
