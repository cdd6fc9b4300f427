//! How one pipeline is set up, as plain data.

use std::time::Duration;

use super::rules::{OrderBy, Park, Rules};
use crate::feed::{Durable, Subscribe, Terms};

/// A redrive ends Stalled once it has left this many letters where they were.
const MOST_LETTERS_LEFT: usize = 250_000;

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
    /// When all is settled up to the entry that was a log's last as the pipeline started.
    CaughtUp,
}

/// How many dead letters a run may make before it ends Failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MaxDead {
    /// So many units.
    Units(u64),
    /// So many in a million of the units that it has finished, judged from 100 units on.
    PerMillion(u32),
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
    /// Ignore a marker that was written more than this long before the pipeline started.
    pub sealed_within: Option<Duration>,
    /// Take only this many units of the feed, finish them, and end Stopped unless there is a verdict by then.
    pub limit: Option<u64>,
    /// End Failed once this run has dead-lettered more than this.
    pub max_dead: Option<MaxDead>,
    /// Under [`Until::CaughtUp`], the first offset not to handle, in place of the log's end.
    /// There is one for each partition, and one for a log that has none.
    pub(crate) ends: Option<Vec<u64>>,
    /// Letters before this offset of the dead-letter log are an earlier run's, and do not count.
    /// With `u64::MAX` none does, in a feed of any kind, and only this run's own count stands.
    pub(crate) letters_from: Option<u64>,
    /// This process has just published the run, or has found it published: whether it resumes.
    pub(crate) resumed: Option<bool>,
    /// Having nothing to do is not worth a warning.
    pub(crate) may_find_nothing: bool,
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
            sealed_within: None,
            limit: None,
            max_dead: None,
            ends: None,
            letters_from: None,
            resumed: None,
            may_find_nothing: false,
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
        self.end.when != Until::Never || self.end.limit.is_some()
    }

    /// Whether it counts toward an end, which a new start would count from again.
    pub fn is_bounded(&self) -> bool {
        self.end.when == Until::CaughtUp || self.end.limit.is_some() || self.end.max_dead.is_some()
    }

    pub fn for_redrive(mut self) -> Self {
        self.durable = Durable {
            lease: self.durable.lease,
            ..Durable::new(Durable::REDRIVE)
        };
        (self.end.when, self.end.run, self.rules.is_suspended) = (Until::Empty, None, false);
        // What is mended goes at the end of an output.
        (self.rules.output.iter_mut()).for_each(|terms| terms.in_input_order = false);
        self.rules.retry.attempts = 1;
        self.rules.schedule.clear();
        (self.rules.max_age, self.rules.breaker_by) = (None, None);
        // Each letter that stays is held to the end, though only as a receipt.
        self.rules.hold_units = Some(self.rules.hold().units.max(MOST_LETTERS_LEFT));
        self
    }

    /// What to ask of the feed.
    pub fn subscription(&self) -> Subscribe {
        let (rules, hold) = (&self.rules, self.rules.hold());
        let batches = rules.concurrency.min.saturating_add(1);
        Subscribe {
            prefetch: rules.batch.size.saturating_mul(batches).min(hold.units),
            hold,
            job: self.is_job(),
            in_order: rules.is_in_input_order(),
            is_ordered: rules.order_by.is_some(),
            ..Subscribe::new(self.durable.clone())
        }
    }

    /// The rules as this feed's terms change them.
    pub(super) fn rules_on(&self, terms: Terms) -> Rules {
        let mut rules = self.rules.clone();
        if !rules.schedule.is_empty() {
            rules.retry.attempts = u32::try_from(rules.schedule.len() + 1).unwrap_or(u32::MAX);
        }
        rules.is_counted = self.end.limit.is_some();
        if rules.is_in_input_order() {
            rules.park = Park::OFF;
        }
        if terms.locks_keys {
            rules.order_by.get_or_insert(OrderBy::Key);
            // The rest of a key comes only once these are settled, so waiting for it is futile.
            rules.batch.wait = Duration::ZERO;
        }
        rules
    }

    /// Refuses what a program can set and no pipeline can run with.
    pub(super) fn check(&self, terms: Terms, can_dedupe: bool) -> Result<(), String> {
        let (rules, hold) = (&self.rules, self.rules.hold());
        let above_zero = [
            ("batch.size", rules.batch.size > 0),
            ("batch.bytes", rules.batch.bytes > 0),
            ("concurrency", rules.concurrency.min > 0),
            ("hold", hold.units > 0 && hold.bytes > 0),
            ("rate", rules.rate.is_none_or(|rate| rate > 0.0)),
            ("retry.attempts", rules.retry.attempts > 0),
            ("lease", !self.durable.lease.is_zero()),
            ("timeout", !self.timeout.is_zero()),
            ("end.interval", self.end.interval != Some(Duration::ZERO)),
        ];
        if let Some((name, _)) = above_zero.iter().find(|(_, holds)| !holds) {
            return Err(format!("`{name}` must be above zero"));
        }
        if self.end.when == Until::CaughtUp && !terms.log {
            return Err(
                "only a log can be caught up with; on a queue, run until it is empty".into(),
            );
        }
        if rules.is_in_input_order() && !terms.log {
            return Err("only a log has an input order for the output to keep".into());
        }
        if rules.is_in_input_order() && terms.partitions > 0 {
            return Err("partitions have no one input order for the output to keep".into());
        }
        if rules.dedupe.is_some() && !can_dedupe {
            return Err("`dedupe` needs a store".into());
        }
        if rules.concurrency.min > rules.concurrency.max {
            return Err("`concurrency.min` must not be above `concurrency.max`".into());
        }
        Ok(())
    }
}
