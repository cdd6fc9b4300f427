//! The calls that a pipeline makes on code it does not control, each under a deadline.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::engine::CLEAN_UP;
use crate::feed::FeedError;
use crate::handler::{Handler, HandlerError};
use crate::store::StoreError;
use crate::unit::{Answer, Batch, Results};

/// The built-in feeds and handlers have shorter deadlines. This is for a custom one that has none.
const DEADLINE: Duration = Duration::from_secs(120);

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

pub(super) async fn on_store<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let silent = |_| StoreError::retry(format!("no answer within {DEADLINE:?}"));
    timeout(DEADLINE, call).await.map_err(silent)?
}

pub(super) async fn on_handler(
    call: Option<impl Future<Output = Result<(), HandlerError>>>,
) -> Result<(), HandlerError> {
    let Some(call) = call else { return Ok(()) };
    let silent =
        |_| HandlerError::Unavailable(format!("the handler gave no answer within {DEADLINE:?}"));
    timeout(DEADLINE, call).await.map_err(silent)?
}

/// The handler's answer, or `None` if `interrupt` cut it short. It is asked for `results` if there is a place for them.
pub(super) async fn handle(
    handler: &dyn Handler,
    (batch, results): (&Batch, Option<&mut Results>),
    limit: Duration,
    interrupt: &CancellationToken,
) -> Option<Answer> {
    let call = async {
        match results {
            Some(results) => handler.handle_with_results(batch, results).await,
            None => handler.handle(batch).await,
        }
    };
    let call = AssertUnwindSafe(call).catch_unwind();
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
