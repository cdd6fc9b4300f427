//! A producer's calls on a feed, each repeated until it succeeds, cannot, or has taken too long.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::source::Chunk;
use crate::cli::Failure;
use crate::cli::signals::Signals;
use crate::daemon::{Backoff, GOODBYE};
use crate::feed::{Feed, FeedError, Marker, Publisher, Remedy};

/// Publishes to one feed and keeps its marker.
pub(in crate::cli) struct Producer {
    feed: Arc<dyn Feed>,
    publisher: Option<Box<dyn Publisher>>,
    unreachable_after: Duration,
    signals: Signals,
    /// The units that the broker has confirmed.
    pub confirmed: u64,
}

/// A run of failed calls.
struct Outage {
    since: Instant,
    backoff: Backoff,
}

impl Producer {
    pub fn new(feed: Arc<dyn Feed>, unreachable_after: Duration, signals: &Signals) -> Self {
        Self {
            feed,
            publisher: None,
            unreachable_after,
            signals: signals.clone(),
            confirmed: 0,
        }
    }

    /// Makes a call that is safe to repeat, and to drop at a signal.
    pub async fn call<T>(
        &self,
        call: impl AsyncFn(&dyn Feed) -> Result<T, FeedError>,
    ) -> Result<T, Failure> {
        let mut outage = None;
        loop {
            match self.signals.unless_stopped(call(&*self.feed)).await? {
                Ok(answer) => return Ok(answer),
                Err(error) => self.endure(error, &mut outage).await?,
            }
        }
    }

    pub async fn unseal(&self) -> Result<(), Failure> {
        self.call(async |feed| feed.set_marker(None).await).await
    }

    pub async fn seal(&self, marker: &Marker) -> Result<(), Failure> {
        let mut outage = None;
        loop {
            // A write that a signal cut off could still land, and we would have said that it did not.
            self.signals.unless_stopped(async {}).await?;
            match self.feed.set_marker(Some(marker)).await {
                Ok(()) => break,
                Err(error) => self.endure(error, &mut outage).await?,
            }
        }
        let (feed, run) = (self.feed.name(), &*marker.run);
        tracing::info!(event = "sealed", feed, run, "wrote the end marker");
        Ok(())
    }

    /// Returns once every unit is confirmed. After a first signal the confirms
    /// that are on their way are still awaited, so that the count is exact.
    pub async fn publish(&mut self, mut chunk: Chunk, source: &str) -> Result<(), Failure> {
        let mut outage = None;
        while !chunk.units.is_empty() {
            let publisher = match self.publisher.take() {
                Some(publisher) => publisher,
                None => self.call(async |feed| feed.publisher().await).await?,
            };
            let answer = self
                .signals
                .abort
                .run_until_cancelled(publisher.publish(&chunk.units))
                .await;
            let errors = match answer.ok_or_else(Signals::failure)? {
                Ok(mut failures) => {
                    failures.sort_by_key(|(index, _)| *index);
                    let confirmed = chunk.units.len().saturating_sub(failures.len());
                    self.confirmed += confirmed as u64;
                    outage.take_if(|_| confirmed > 0);
                    chunk.retain(|index| {
                        failures.binary_search_by_key(&index, |(at, _)| *at).is_ok()
                    });
                    failures.into_iter().map(|(_, error)| error).collect()
                }
                Err(error) => vec![error],
            };
            if errors.iter().all(|error| error.remedy() != Remedy::Reopen) {
                self.publisher = Some(publisher);
            }
            if let Some((error, line)) = errors
                .iter()
                .zip(&chunk.lines)
                .find(|(error, _)| is_final(error))
            {
                return Err(Failure::failed(format!("{source}, line {line}: {error}")));
            }
            if let Some(error) = errors.into_iter().next() {
                self.endure(error, &mut outage).await?;
            }
        }
        Ok(())
    }

    pub async fn close(&self) {
        let _ = timeout(GOODBYE, self.feed.close()).await;
    }

    /// Waits before the next try, or gives up.
    async fn endure(&self, error: FeedError, outage: &mut Option<Outage>) -> Result<(), Failure> {
        if is_final(&error) {
            return Err(error.into());
        }
        let outage = outage.get_or_insert_with(|| Outage {
            since: Instant::now(),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
        });
        let left = self
            .unreachable_after
            .saturating_sub(outage.since.elapsed());
        if left.is_zero() {
            let limit = humantime::format_duration(self.unreachable_after);
            return Err(Failure::failed(format!("{error}; gave up after {limit}")));
        }
        tracing::warn!(
            event = "publish_retrying",
            feed = self.feed.name(),
            "{error}; trying again"
        );
        self.signals
            .unless_stopped(sleep(outage.backoff.next().min(left)))
            .await
    }
}

fn is_final(error: &FeedError) -> bool {
    matches!(error.remedy(), Remedy::GiveUp | Remedy::Skip)
}
