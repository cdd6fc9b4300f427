//! Removes some of a feed's dead letters.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::calls::now;
use super::driver::{Driver, signals};
use super::job::Job;
use super::monitor::Monitor;
use super::report::Report;
use super::work::Work;
use crate::engine::{End, Engine, OnFailure, Redrive, Settings, Setup};
use crate::feed::Feed;
use crate::unit::letter::Selection;

/// It needs the engine, since the letters that it passes over must stay leased until the end.
pub(crate) struct Purge {
    pub name: Arc<str>,
    pub letters: Arc<dyn Feed>,
    pub selection: Selection,
    pub end: End,
    pub monitor: Arc<Monitor>,
}

impl Purge {
    /// The report counts the letters removed as handled.
    pub async fn run(self, stop: CancellationToken, abort: CancellationToken) -> Report {
        let mut settings = Settings::new(&self.name);
        settings.end = self.end;
        let settings = settings.for_redrive();
        let job = Job {
            name: Arc::clone(&self.name),
            feed: self.letters,
            dead_letters: None,
            store: None,
            durable: settings.durable.clone(),
            end: settings.end.clone(),
        };
        let setup = Setup {
            pipeline: self.name,
            settings: settings.clone(),
            feeds: job.feeds(0),
            on_failure: OnFailure::StayDead,
            redrive: Some(Redrive {
                selection: self.selection,
                limit: None,
                purges: true,
            }),
            has_store: false,
            can_dedupe: false,
            notes: None,
            seed: fastrand::u64(..),
        };
        let driver = Driver::new(job, Work::default(), &settings, self.monitor);
        let engine = Engine::new(now(), setup);
        driver.run(engine, signals(stop, abort)).await
    }
}
