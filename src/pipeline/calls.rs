//! The calls that a pipeline makes on code it does not control, each under a deadline.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{DeadLetters, Pipeline};
use crate::engine::Cause;
use crate::feed::{Failures, Feed, FeedError, Publisher, Remedy};
use crate::handler::{Handler, HandlerError};
use crate::unit::letter::{self, Death};
use crate::unit::{Answer, Batch, Unit};

/// Ours keep shorter deadlines of their own; this is for a feed or handler that does not.
const DEADLINE: Duration = Duration::from_secs(120);
/// How long a handler may take to end what it was doing.
pub(super) const CLEAN_UP: Duration = Duration::from_secs(10);

/// The time on Tokio's clock, which a test may have paused.
pub(super) fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

pub(super) async fn on_feed<T>(
    feed: &str,
    call: impl Future<Output = Result<T, FeedError>>,
) -> Result<T, FeedError> {
    let silent = |_| FeedError::retry(feed, format!("no answer within {DEADLINE:?}"));
    timeout(DEADLINE, call).await.map_err(silent)?
}

pub(super) async fn on_handler(
    call: impl Future<Output = Result<(), HandlerError>>,
) -> Result<(), HandlerError> {
    let silent =
        |_| HandlerError::Unavailable(format!("the handler gave no answer within {DEADLINE:?}"));
    timeout(DEADLINE, call).await.map_err(silent)?
}

/// The handler's answer, or `None` if `interrupt` cut it short.
pub(super) async fn handle(
    handler: &dyn Handler,
    batch: &Batch,
    limit: Duration,
    interrupt: &CancellationToken,
) -> Option<Answer> {
    let call = AssertUnwindSafe(async { handler.handle(batch).await }).catch_unwind();
    let timed_out = tokio::select! {
        biased;
        answer = call => return Some(answer.unwrap_or_else(|panic| panicked(&*panic))),
        () = sleep(limit) => true,
        () = interrupt.cancelled() => false,
    };
    let hint = timeout(CLEAN_UP, handler.interrupted(batch))
        .await
        .ok()
        .flatten();
    let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
    let limit = humantime::format_duration(limit);
    timed_out.then(|| Answer::failed(format!("the handler timed out after {limit}{hint}")))
}

fn panicked(panic: &(dyn Any + Send)) -> Answer {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    Answer::failed(format!(
        "the handler panicked: {}",
        text.unwrap_or("no message")
    ))
}

/// Publishes a pipeline's dead letters, and opens a new publisher after a failure.
pub(super) struct Undertaker {
    pipeline: Arc<str>,
    source: Arc<dyn Feed>,
    dead: Arc<dyn Feed>,
    publisher: tokio::sync::Mutex<Option<Box<dyn Publisher>>>,
}

impl Undertaker {
    pub fn of(pipeline: &Pipeline) -> Option<Arc<Self>> {
        let DeadLetters::Feed(dead) = &pipeline.dead_letters else {
            return None;
        };
        Some(Arc::new(Self {
            pipeline: Arc::clone(&pipeline.name),
            source: Arc::clone(&pipeline.feed),
            dead: Arc::clone(dead),
            publisher: tokio::sync::Mutex::default(),
        }))
    }

    /// With no letters, this only shows that the feed is there.
    pub async fn publish(&self, letters: Vec<(Unit, Cause)>) -> Result<Failures, FeedError> {
        let units: Vec<_> = letters
            .into_iter()
            .map(|letter| self.mark(letter))
            .collect();
        let mut kept = self.publisher.lock().await;
        let publisher = match kept.take() {
            Some(publisher) => publisher,
            None => on_feed(self.dead.name(), self.dead.publisher()).await?,
        };
        let mut failures = Failures::new();
        if !units.is_empty() {
            failures = on_feed(self.dead.name(), publisher.publish(&units)).await?;
        }
        if failures
            .iter()
            .all(|(_, error)| error.remedy() == Remedy::Skip)
        {
            *kept = Some(publisher);
        }
        Ok(failures)
    }

    fn mark(&self, (mut unit, cause): (Unit, Cause)) -> Unit {
        let death = Death {
            reason: &cause.reason,
            attempts: cause.attempts,
            pipeline: &self.pipeline,
            feed: self.source.name(),
            at: Timestamp::now(),
        };
        letter::mark(&mut unit, &death);
        unit
    }
}

pub(super) async fn trim(feeds: Vec<Arc<dyn Feed>>) -> Result<(), FeedError> {
    for feed in feeds {
        on_feed(feed.name(), feed.trim()).await?;
    }
    Ok(())
}
