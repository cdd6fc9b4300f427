//! The settings that decisions depend on.

use std::time::Duration;

use crate::backoff;
use crate::feed::Credit;
use crate::output::OutputTerms;

/// When a batch closes: at whichever of these comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimits {
    /// The most units.
    pub size: usize,
    /// The most bytes. A larger unit goes alone.
    pub bytes: usize,
    /// The longest that the oldest unit waits for others.
    pub wait: Duration,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self {
            size: 100,
            bytes: 4 << 20,
            wait: Duration::from_millis(100),
        }
    }
}

/// How many batches are in the handler at once.
/// When `min` is below `max`, the number adapts to the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Concurrency {
    /// Where it starts, and the least that it falls to.
    pub min: usize,
    /// The most that it grows to.
    pub max: usize,
}

impl From<usize> for Concurrency {
    fn from(fixed: usize) -> Self {
        Self {
            min: fixed,
            max: fixed,
        }
    }
}

/// How a unit that failed is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Every try counts, the first too.
    pub attempts: u32,
    /// The first delay. Each later one doubles, with jitter.
    pub backoff: Duration,
    /// The longest delay.
    pub max_backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 5,
            backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(60),
        }
    }
}

/// When units move to a store, and how many may be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Park {
    /// A unit is parked if its next try is further off than this. The default is 10 s.
    pub after: Duration,
    /// The most units. The default is a million.
    pub units: u64,
    /// The most bytes. The default is 4 GiB.
    pub bytes: u64,
}

impl Park {
    /// Parks nothing more. What is parked already is still handled.
    pub const OFF: Self = Self {
        after: Duration::MAX,
        units: 0,
        bytes: 0,
    };
}

impl Default for Park {
    fn default() -> Self {
        Self {
            after: Duration::from_secs(10),
            units: 1_000_000,
            bytes: 4 << 30,
        }
    }
}

/// Gives each unit a key: for order, or for the breaker.
/// Units that lack the key, id, header or field count as one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OrderBy {
    /// All of them, or all of one partition.
    Feed,
    /// Those with the same key.
    Key,
    /// Those with the same value of this header.
    Header(String),
    /// Those with the same value at this JSON pointer in the body.
    Json(String),
    /// Those with the same id.
    Id,
}

/// Whether a run of failures pauses the pipeline. An unavailable handler always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Breaker {
    /// It does, and a job that has been paused for this long ends Failed.
    FailAfter(Duration),
    /// It does not: a unit is dead-lettered as soon as its attempts are used up.
    Off,
}

/// What becomes of a unit that cannot be handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnFailure {
    DeadLetter,
    Discard,
    /// It stays in its feed, and its key stays locked.
    Stay,
    /// It is a dead letter already, and stays one. Failures never pause a redrive.
    StayDead,
}

/// Which tries of single units are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogUnits {
    None,
    Failed,
    All,
}

/// Drops a unit whose value has succeeded within the window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dedupe {
    pub by: OrderBy,
    pub window: Duration,
}

/// Everything that the engine is told in advance.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rules {
    pub batch: BatchLimits,
    pub concurrency: Concurrency,
    /// `None` leaves it at the default, raised to fit `batch` and `concurrency`.
    pub hold_units: Option<usize>,
    pub hold_bytes: Option<usize>,
    /// Units a second.
    pub rate: Option<f64>,
    pub order_by: Option<OrderBy>,
    pub retry: Retry,
    /// The delays between tries. If it has any, they replace `retry`'s attempts and backoff.
    pub schedule: Vec<Duration>,
    pub max_age: Option<Duration>,
    pub breaker: Breaker,
    pub breaker_by: Option<OrderBy>,
    pub give_up_after: Option<Duration>,
    /// It has no effect without a store.
    pub park: Park,
    /// It needs a store.
    pub dedupe: Option<Dedupe>,
    pub output: Option<OutputTerms>,
    pub has_steps: bool,
    /// It takes nothing, and stays ready.
    pub is_suspended: bool,
    /// Each unit that the run takes counts toward its limit, so none may come twice.
    pub is_counted: bool,
    pub log_units: LogUnits,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            batch: BatchLimits::default(),
            concurrency: 1.into(),
            hold_units: None,
            hold_bytes: None,
            rate: None,
            order_by: None,
            retry: Retry::default(),
            schedule: Vec::new(),
            max_age: None,
            breaker: Breaker::FailAfter(Duration::from_secs(600)),
            breaker_by: None,
            give_up_after: None,
            park: Park::default(),
            dedupe: None,
            output: None,
            has_steps: false,
            is_suspended: false,
            is_counted: false,
            log_units: LogUnits::Failed,
        }
    }
}

impl Rules {
    /// The delay after this many attempts.
    pub(super) fn delay(&self, attempts: u32, rng: &mut fastrand::Rng) -> Duration {
        match self.schedule.get(attempts.saturating_sub(1) as usize) {
            Some(delay) => backoff::delay(*delay, *delay, 1, rng),
            None => backoff::delay(self.retry.backoff, self.retry.max_backoff, attempts, rng),
        }
    }

    /// How long an outage may last before a job gives up.
    pub(super) fn fail_after(&self) -> Option<Duration> {
        match self.breaker {
            Breaker::FailAfter(patience) => Some(patience),
            Breaker::Off => None,
        }
    }

    pub(super) fn is_in_input_order(&self) -> bool {
        self.output.is_some_and(|terms| terms.in_input_order)
    }

    /// Whether a unit with a long delay may go back to its broker for that time.
    pub(super) fn may_wait_in_feed(&self) -> bool {
        let is_ordered = self.order_by.is_some() || self.is_in_input_order();
        !is_ordered && !self.is_counted && self.max_age.is_none()
    }

    pub(super) fn breaks_by_order_key(&self) -> bool {
        self.breaker_by.is_some() && self.breaker_by == self.order_by
    }

    /// What a store's lanes go by: order comes first, since a lane is all that keeps it.
    pub(super) fn lanes_by(&self) -> Option<&OrderBy> {
        self.order_by.as_ref().or(self.breaker_by.as_ref())
    }

    /// The most that the pipeline keeps in memory.
    pub fn hold(&self) -> Credit {
        let batches = self.concurrency.max.saturating_add(1);
        // Half of the range is left free, since feeds and counters add to these.
        let fit = |least, batch: usize| batch.saturating_mul(batches).clamp(least, usize::MAX / 2);
        Credit {
            units: self.hold_units.unwrap_or(fit(10_000, self.batch.size)),
            bytes: self.hold_bytes.unwrap_or(fit(64 << 20, self.batch.bytes)),
        }
    }
}
