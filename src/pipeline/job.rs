//! The feeds that a verdict is about, and the reads that the end check makes on them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::calls::{now, on_feed, on_store};
use super::log::Log;
use super::report::Report;
use crate::engine::{Action, Conclusion, End, JobFeeds, Read, Reading, Totals, Watcher};
use crate::feed::{Depth, Durable, Feed, FeedError};
use crate::output::Writer;
use crate::store::{Reply, Request, ScopedStore, StoreError, Sweep};
use crate::unit::{LogPlace, Unit};

/// SQS keeps a message for 14 days at most, so no copy of a parked unit can come later than this.
const REDELIVERY: Duration = Duration::from_hours(15 * 24);
/// Where a feed cannot name its units, tombstones only make it safe to repeat a failed exchange.
const REPEATED_EXCHANGE: Duration = Duration::from_hours(1);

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
        let mut watcher = Watcher::new(began, self.end.clone(), self.feeds(0));
        let conclusion = stop
            .run_until_cancelled(self.watch(&mut watcher, &mut log))
            .await;
        let conclusion = conclusion.unwrap_or(Conclusion::Stopped);
        let report = Report::new(&self.name, conclusion, Totals::default(), now() - began)
            .of_run(watcher.marker(), &self.end);
        log.ended(&report);
        report
    }

    async fn watch(&self, watcher: &mut Watcher, log: &mut Log) -> Conclusion {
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
            began: Timestamp::now(),
        }
    }

    /// What is not settled, with what is parked. Units move from the feed to
    /// the store and never back, so reading in that order misses none.
    pub async fn depth(&self) -> Result<Depth, FeedError> {
        let name = self.feed.name();
        let mut depth = on_feed(name, self.feed.depth(&self.durable)).await?;
        if let Some(ScopedStore { store, scope }) = &self.store {
            let counts = on_store(store.counts(scope)).await;
            depth.parked = counts.map_err(|error| error.of_feed(name))?.units;
        }
        Ok(depth)
    }

    /// It has no reader, so a receive takes nothing.
    pub(super) async fn read(&self, read: Read) -> Result<Reading, FeedError> {
        let (feed, name) = (&self.feed, self.feed.name());
        Ok(match read {
            Read::Marker => Reading::Marker(on_feed(name, feed.marker()).await?),
            Read::Depth => Reading::Depth(self.depth().await?),
            Read::DeadLetters => Reading::Depth(self.dead_letters().await?),
            Read::End => Reading::End(self.ends().await?),
            Read::Receive => Reading::Receive { took: false },
            Read::Audit(marker) => {
                Reading::Audit(on_feed(name, feed.audit(&self.durable, marker.as_ref())).await?)
            }
        })
    }

    /// The offset after the last entry of each partition, or of a log that has none.
    async fn ends(&self) -> Result<Vec<u64>, FeedError> {
        let terms = self.feed.terms();
        let mut logs = vec![Arc::clone(&self.feed)];
        if terms.offsets_by_partition {
            logs = (0..terms.partitions)
                .filter_map(|it| self.feed.partition(it))
                .collect();
        }
        let spans = try_join_all(logs.iter().map(|log| log.span()));
        let spans = on_feed(self.feed.name(), spans).await?;
        let ends = spans
            .iter()
            .map(|it| it.as_ref().map_or(0, |it| it.end().saturating_add(1)));
        // Where the partitions share their offsets, one end serves for all.
        Ok(ends
            .cycle()
            .take(terms.partitions.max(1) as usize)
            .collect())
    }

    /// The dead letters that count.
    async fn dead_letters(&self) -> Result<Depth, FeedError> {
        let dead = self.dead_letters.as_ref().unwrap_or(&self.feed);
        let durable = Durable::new(Durable::REDRIVE);
        let mut depth = on_feed(dead.name(), dead.depth(&durable)).await?;
        let has_older = |from: &u64| !depth.is_empty() && depth.position < Some(*from);
        if let Some(from) = self.end.letters_from.filter(has_older) {
            let mut newer = 0;
            let mut count = |letter: Unit| {
                newer += u64::from(letter.offset.is_none_or(|offset| offset >= from));
                true
            };
            on_feed(dead.name(), dead.peek(Some(&durable), &mut count)).await?;
            (depth.visible, depth.delayed, depth.in_flight) = (newer, 0, 0);
        }
        Ok(depth)
    }

    /// With an `output`, also lets that forget the units that cannot come again.
    pub(super) async fn trim(&self, output: Option<Arc<dyn Writer>>) -> Result<(), FeedError> {
        for feed in [&self.feed].into_iter().chain(&self.dead_letters) {
            on_feed(feed.name(), feed.trim()).await?;
        }
        if let Some(output) = output {
            let mut sweeps = Vec::new();
            // A parked unit lies below the position, and may still come again from the store.
            // A letter's origin is not its offset at all.
            if self.feed.terms().log && self.durable.name != Durable::REDRIVE {
                let depth = Some(self.depth().await?).filter(|it| it.parked == 0);
                sweeps.extend(depth.iter().flat_map(settled));
            }
            for which in or_by_age(sweeps, REDELIVERY) {
                output.sweep(which).await;
            }
        }
        self.sweep().await
    }

    pub(super) async fn exchange(&self, request: Request) -> Result<Reply, StoreError> {
        match &self.store {
            Some(ScopedStore { store, scope }) => on_store(store.exchange(scope, request)).await,
            None => Ok(Reply::default()),
        }
    }

    /// Removes the tombstones of units that the feed cannot deliver again.
    /// The exchanges tell of a store that fails, so that is no error here.
    async fn sweep(&self) -> Result<(), FeedError> {
        let Some(ScopedStore { store, scope }) = &self.store else {
            return Ok(());
        };
        if !on_store(store.counts(scope))
            .await
            .is_ok_and(|it| it.has_tombstones)
        {
            return Ok(());
        }
        let (name, terms) = (self.feed.name(), self.feed.terms());
        let mut sweeps = Vec::new();
        if terms.log {
            sweeps = settled(&on_feed(name, self.feed.depth(&self.durable)).await?);
        }
        let age = match terms.log || terms.own_ids {
            true => REDELIVERY,
            false => REPEATED_EXCHANGE,
        };
        for which in or_by_age(sweeps, age) {
            on_store(store.sweep(scope, which)).await.ok();
        }
        Ok(())
    }
}

/// The origins that a log has settled for good.
fn settled(depth: &Depth) -> Vec<Sweep> {
    if depth.partitions.is_empty() {
        return depth.position.map(Sweep::Below).into_iter().collect();
    }
    let of_partition = |(partition, depth): (u32, &Depth)| {
        let number = |offset| LogPlace { partition, offset }.number();
        let (from, below) = (number(0), number(depth.position?));
        Some(Sweep::Between { from, below })
    };
    (0..)
        .zip(&depth.partitions)
        .filter_map(of_partition)
        .collect()
}

fn or_by_age(sweeps: Vec<Sweep>, age: Duration) -> Vec<Sweep> {
    match sweeps.is_empty() {
        true => vec![Sweep::OlderThan(age)],
        false => sweeps,
    }
}
