//! The feeds that a verdict is about, and the reads that the end check makes on them.

use std::sync::Arc;

use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::calls::{now, on_feed};
use super::log::Log;
use super::report::Report;
use crate::engine::{Action, Conclusion, End, JobFeeds, Read, Reading, Totals, Watcher};
use crate::feed::{Depth, Durable, Feed, FeedError};
use crate::store::ScopedStore;

/// A pipeline without its handler.
#[derive(Clone)]
pub(crate) struct Job {
    pub name: Arc<str>,
    pub feed: Arc<dyn Feed>,
    pub dead_letters: Option<Arc<dyn Feed>>,
    pub store: Option<ScopedStore>,
    pub durable: Durable,
    pub end: End,
}

impl Job {
    /// Gives the verdict of all the job's workers, without subscribing.
    pub async fn wait(self, stop: CancellationToken) -> Report {
        let began = now();
        let mut log = Log::new(&self.name, self.feed.name(), began);
        let conclusion = stop.run_until_cancelled(self.watch(&mut log)).await;
        let conclusion = conclusion.unwrap_or(Conclusion::Stopped);
        let report = Report::new(&self.name, conclusion, Totals::default(), now() - began);
        log.ended(&report);
        report
    }

    async fn watch(&self, log: &mut Log) -> Conclusion {
        let mut watcher = Watcher::new(now(), self.end.clone(), self.feeds(0));
        loop {
            let (turn, mut asked) = (now(), None);
            for action in watcher.poll(turn) {
                match action {
                    Action::Read(read) => asked = Some(read),
                    Action::Log(notice) => log.notice(turn, notice),
                    _ => {}
                }
            }
            match (watcher.ended(), asked) {
                (Some(conclusion), _) => return conclusion,
                (None, Some(read)) => {
                    let result = self.read(read).await;
                    watcher.read(now(), result);
                }
                (None, None) => sleep_until(watcher.deadline(turn).unwrap_or(turn).into()).await,
            }
        }
    }

    pub(super) fn feeds(&self, upstream: usize) -> JobFeeds {
        JobFeeds {
            name: self.feed.name().to_owned(),
            terms: self.feed.terms(),
            dead_letters: self.dead_letters.as_ref().map(|dead| dead.terms()),
            upstream,
        }
    }

    /// What is not settled, with what is parked. Units move from the feed to
    /// the store and never back, so reading in that order misses none.
    pub async fn depth(&self) -> Result<Depth, FeedError> {
        let name = self.feed.name();
        let mut depth = on_feed(name, self.feed.depth(&self.durable)).await?;
        if let Some(ScopedStore { store, scope }) = &self.store {
            let counts = async { store.counts(scope).await.map_err(|it| it.of_feed(name)) };
            depth.parked = on_feed(name, counts).await?.units;
        }
        Ok(depth)
    }

    /// It has no reader, so a receive takes nothing.
    pub(super) async fn read(&self, read: Read) -> Result<Reading, FeedError> {
        let (feed, name) = (&self.feed, self.feed.name());
        Ok(match read {
            Read::Marker => Reading::Marker(on_feed(name, feed.marker()).await?),
            Read::Depth => Reading::Depth(self.depth().await?),
            Read::DeadLetters => {
                let dead = self.dead_letters.as_ref().unwrap_or(feed);
                let durable = Durable::new(Durable::REDRIVE);
                Reading::Depth(on_feed(dead.name(), dead.depth(&durable)).await?)
            }
            Read::Receive => Reading::Receive { took: false },
            Read::Audit(marker) => {
                Reading::Audit(on_feed(name, feed.audit(&self.durable, marker.as_ref())).await?)
            }
        })
    }

    pub(super) async fn trim(&self) -> Result<(), FeedError> {
        for feed in [&self.feed].into_iter().chain(&self.dead_letters) {
            on_feed(feed.name(), feed.trim()).await?;
        }
        Ok(())
    }
}
