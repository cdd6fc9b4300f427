//! How one pipeline is set up, as plain data.

use std::time::Duration;

use crate::engine::Rules;
use crate::feed::Durable;
use crate::unit::letter::Selection;

/// When a pipeline ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Only when it is stopped: a daemon.
    #[default]
    Never,
    /// When the feed has an end marker and every unit is settled.
    Sealed,
    /// When every unit is settled.
    Empty,
}

/// When a pipeline ends, and how it makes sure.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct End {
    /// What it waits for.
    pub when: Until,
    /// Ignore markers until this run's has been seen.
    pub run: Option<String>,
    /// How long counts that lag must read empty. `None` takes the feed's default.
    pub window: Option<Duration>,
    /// How often they are read. `None` takes the feed's default.
    pub interval: Option<Duration>,
    /// A job ends Failed when its broker cannot be reached for this long.
    pub unreachable_after: Duration,
    /// A job ends Stalled when no unit is settled for this long.
    pub stall_after: Option<Duration>,
}

impl From<Until> for End {
    fn from(when: Until) -> Self {
        Self {
            when,
            run: None,
            window: None,
            interval: None,
            unreachable_after: Duration::from_secs(120),
            stall_after: None,
        }
    }
}

/// Everything about a pipeline but its feeds and its handler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub durable: Durable,
    pub rules: Rules,
    pub end: End,
    /// How long one call of the handler may take.
    pub timeout: Duration,
    /// How long running batches may go on after a stop.
    pub grace: Duration,
}

impl Settings {
    /// The defaults, for a pipeline of this name.
    pub fn new(name: &str) -> Self {
        Self {
            durable: Durable::new(name),
            rules: Rules::default(),
            end: Until::Never.into(),
            timeout: Duration::from_secs(300),
            grace: Duration::from_secs(25),
        }
    }

    pub fn is_job(&self) -> bool {
        self.end.when != Until::Never
    }
}

/// Which dead letters a redrive takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Redrive {
    pub selection: Selection,
    pub limit: Option<u64>,
}
