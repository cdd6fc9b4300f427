//! A producer's calls on a feed, each repeated until it succeeds, cannot, or has taken too long.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::cli::Failure;
use crate::cli::signals::Signals;
use crate::daemon::CLOSE_TIMEOUT;
use crate::feed::{Feed, FeedError, Marker, Remedy, ReopeningPublisher};
use crate::input::Chunk;

/// Publishes to one feed and keeps its marker.
pub(in crate::cli) struct Producer {
    feed: Arc<dyn Feed>,
    publisher: ReopeningPublisher,
    unreachable_after: Duration,
    signals: Signals,
    confirmed: u64,
}

/// A run of failed calls.
struct Outage {
    since: Instant,
    backoff: Backoff,
}

impl Producer {
    pub fn new(feed: Arc<dyn Feed>, unreachable_after: Duration, signals: &Signals) -> Self {
        Self {
            publisher: ReopeningPublisher::new(Arc::clone(&feed)),
            feed,
            unreachable_after,
            signals: signals.clone(),
            confirmed: 0,
        }
    }

    /// How many units the broker has confirmed.
    pub fn confirmed(&self) -> u64 {
        self.confirmed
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
                Err(error) => self.wait_to_retry(error, &mut outage).await?,
            }
        }
    }

    /// Opens a run. A feed that cannot be published to keeps its old marker.
    pub async fn begin(&self) -> Result<(), Failure> {
        self.call(async |_| self.publisher.open().await).await?;
        self.unseal().await
    }

    pub async fn unseal(&self) -> Result<(), Failure> {
        self.call(async |feed| feed.set_marker(None).await).await
    }

    /// Writes the marker, with the time of sealing unless it has one.
    pub async fn seal(&self, marker: &Marker) -> Result<(), Failure> {
        let mut marker = marker.clone();
        marker.sealed.get_or_insert_with(Timestamp::now);
        let mut outage = None;
        loop {
            // A write that a signal cut off could still land, and we would have said that it did not.
            self.signals.unless_stopped(async {}).await?;
            match self.feed.set_marker(Some(&marker)).await {
                Ok(()) => break,
                Err(error) => self.wait_to_retry(error, &mut outage).await?,
            }
        }
        let (feed, run) = (self.feed.name(), &*marker.run);
        tracing::info!(event = "sealed", feed, run, "wrote the end marker");
        Ok(())
    }

    /// Returns once every unit is confirmed. After a first signal the confirms
    /// that are on their way are still awaited, so that the count is exact.
    pub async fn send(&mut self, mut chunk: Chunk) -> Result<(), Failure> {
        let mut outage = None;
        while !chunk.units.is_empty() {
            self.call(async |_| self.publisher.open().await).await?;
            let answer = self
                .signals
                .abort
                .run_until_cancelled(self.publisher.publish(&chunk.units))
                .await;
            let errors = match answer.ok_or_else(Signals::failure)? {
                Ok(mut failures) => {
                    failures.sort_by_key(|(index, _)| *index);
                    let confirmed = chunk.units.len().saturating_sub(failures.len());
                    self.confirmed += confirmed as u64;
                    outage.take_if(|_| confirmed > 0);
                    let unfit = failures
                        .iter()
                        .find(|(_, error)| error.remedy() == Remedy::Skip);
                    if let Some((index, error)) = unfit {
                        let place = &chunk.places[*index];
                        return Err(Failure::failed(format!("{place}: {error}")));
                    }
                    chunk.retain(|index| {
                        failures.binary_search_by_key(&index, |(at, _)| *at).is_ok()
                    });
                    failures.into_iter().map(|(_, error)| error).collect()
                }
                Err(error) => vec![error],
            };
            if let Some(error) = errors.into_iter().min_by_key(|error| !is_final(error)) {
                self.wait_to_retry(error, &mut outage).await?;
            }
        }
        Ok(())
    }

    pub async fn close(&self) {
        let _ = timeout(CLOSE_TIMEOUT, self.feed.close()).await;
    }

    /// Waits before the next try, or gives up.
    async fn wait_to_retry(
        &self,
        error: FeedError,
        outage: &mut Option<Outage>,
    ) -> Result<(), Failure> {
        if is_final(&error) {
            return Err(error.into());
        }
        let outage = outage.get_or_insert_with(|| Outage {
            since: Instant::now(),
            backoff: Backoff::new(fastrand::u64(..)),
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
            .unless_stopped(sleep(outage.backoff.failed().min(left)))
            .await
    }
}

fn is_final(error: &FeedError) -> bool {
    matches!(error.remedy(), Remedy::GiveUp | Remedy::Skip)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Mutex;

    use async_trait::async_trait;

    use super::*;
    use crate::feed::{Depth, Durable, Failures, Publisher, Subscribe, Subscription, Terms};
    use crate::input::Place;
    use crate::unit::Unit;

    /// Answers each publish from a script, and records what it was asked.
    #[derive(Clone, Default)]
    struct Scripted {
        answers: Arc<Mutex<VecDeque<Result<Failures, FeedError>>>>,
        calls: Arc<Mutex<Vec<String>>>,
    }

    #[async_trait]
    impl Publisher for Scripted {
        async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
            let bodies = units.iter().map(|unit| char::from(unit.body[0]));
            self.calls.lock().unwrap().push(bodies.collect());
            self.answers
                .lock()
                .unwrap()
                .pop_front()
                .unwrap_or(Err(FeedError::retry("f", "down")))
        }
    }

    #[async_trait]
    impl Feed for Scripted {
        fn name(&self) -> &str {
            "f"
        }
        fn terms(&self) -> Terms {
            Terms::default()
        }
        async fn subscribe(&self, _: &Subscribe) -> Result<Option<Subscription>, FeedError> {
            unreachable!()
        }
        async fn depth(&self, _: &Durable) -> Result<Depth, FeedError> {
            unreachable!()
        }
        async fn marker(&self) -> Result<Option<Marker>, FeedError> {
            unreachable!()
        }
        async fn set_marker(&self, _: Option<&Marker>) -> Result<(), FeedError> {
            unreachable!()
        }
        async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
            self.calls.lock().unwrap().push("open".into());
            Ok(Box::new(self.clone()))
        }
    }

    /// Publishes the units a to d. Returns the failure's message, the count confirmed and the calls.
    async fn publish(
        answers: Vec<Result<Failures, FeedError>>,
    ) -> (Option<String>, u64, Vec<String>) {
        let feed = Scripted::default();
        feed.answers.lock().unwrap().extend(answers);
        let mut producer = Producer::new(
            Arc::new(feed.clone()),
            Duration::from_secs(60),
            &Signals::default(),
        );
        let chunk = Chunk {
            units: ["a", "b", "c", "d"].map(Unit::new).into(),
            places: [1, 2, 5, 6].map(|line| Place::line("in", line)).into(),
        };
        let failure = producer.send(chunk).await.err();
        let calls = feed.calls.lock().unwrap().clone();
        (
            failure.map(|failure| failure.message),
            producer.confirmed,
            calls,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_entries_that_failed_are_sent_again() {
        let (busy, gone) = (
            FeedError::retry("f", "busy"),
            FeedError::reopen("f", "gone"),
        );
        let answers = vec![
            Ok(vec![(3, busy.clone()), (1, busy)]),
            Err(gone),
            Ok(vec![]),
        ];
        let (failure, confirmed, calls) = publish(answers).await;
        assert_eq!((failure, confirmed), (None, 4));
        assert_eq!(calls, ["open", "abcd", "bd", "open", "bd"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_unit_that_can_never_be_published_is_named_by_its_line() {
        let failures = vec![
            (0, FeedError::retry("f", "busy")),
            (2, FeedError::skip("f", "too large")),
        ];
        let (failure, confirmed, _) = publish(vec![Ok(failures)]).await;
        assert_eq!(
            (&*failure.unwrap(), confirmed),
            ("in, line 5: feed `f`: too large", 2)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_given_up_at_its_deadline() {
        let (failure, confirmed, _) = publish(vec![]).await;
        assert_eq!(
            (&*failure.unwrap(), confirmed),
            ("feed `f`: down; gave up after 1m", 0)
        );
    }
}
