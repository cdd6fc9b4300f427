//! What a pipeline cannot reach just now, and since when.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::report::Conclusion;
use crate::engine::after;

/// Trouble that goes on is logged again this often.
const REMINDER: Duration = Duration::from_secs(30);

/// Each kind of call fails and recovers by itself: reading may work while settling does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Handler,
    Reading,
    Settling,
    DeadLetters,
    EndCheck,
}

struct Trouble {
    since: Instant,
    logged: Instant,
    error: String,
}

pub(super) struct Troubles {
    pipeline: Arc<str>,
    feed: String,
    current: BTreeMap<Source, Trouble>,
}

impl Troubles {
    pub fn new(pipeline: &Arc<str>, feed: &str) -> Self {
        Self {
            pipeline: Arc::clone(pipeline),
            feed: feed.to_owned(),
            current: BTreeMap::new(),
        }
    }

    /// Notes a failure that will be retried. Returns whether it is the first of its source.
    pub fn failed(&mut self, now: Instant, source: Source, error: String) -> bool {
        let known = self.current.remove(&source);
        let since = known.as_ref().map_or(now, |known| known.since);
        let told = known
            .as_ref()
            .filter(|known| known.error == error && now < known.logged + REMINDER);
        if told.is_none() {
            let event = match source {
                Source::Handler => "handler_unavailable",
                _ => "feed_unreachable",
            };
            warn!(
                event,
                pipeline = &*self.pipeline,
                feed = self.feed,
                "{error}; trying again"
            );
        }
        let logged = told.map_or(now, |known| known.logged);
        self.current.insert(
            source,
            Trouble {
                since,
                logged,
                error,
            },
        );
        known.is_none()
    }

    pub fn recovered(&mut self, now: Instant, source: Source) {
        if let Some(trouble) = self.current.remove(&source)
            && self.current.is_empty()
        {
            info!(
                event = "reconnected",
                pipeline = &*self.pipeline,
                feed = self.feed,
                seconds = (now - trouble.since).as_secs(),
                "working again"
            );
        }
    }

    /// The call is no longer being made, so nothing says that it works.
    pub fn forget(&mut self, source: Source) {
        self.current.remove(&source);
    }

    pub fn error(&self) -> Option<&str> {
        self.oldest().map(|trouble| trouble.error.as_str())
    }

    /// When a job with this much patience ends Failed.
    pub fn deadline(&self, patience: Duration) -> Option<Instant> {
        Some(after(self.oldest()?.since, patience))
    }

    /// The job's end, if that time has come.
    pub fn overdue(&self, now: Instant, patience: Duration) -> Option<Conclusion> {
        self.deadline(patience).filter(|due| *due <= now)?;
        let (error, patience) = (self.error()?, humantime::format_duration(patience));
        Some(Conclusion::failed(format!(
            "{error}; gave up after {patience}"
        )))
    }

    fn oldest(&self) -> Option<&Trouble> {
        self.current.values().min_by_key(|trouble| trouble.since)
    }
}
