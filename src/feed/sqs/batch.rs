//! Batch calls: any number of entries, sent in parallel calls of ten, with a result for each.

use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::api::{CALL_TIMEOUT, pause_after};
use super::errors;
use super::queue::{Queue, seconds};
use crate::feed::{Failures, FeedError, Remedy};

/// The most messages in one call of any kind.
pub(super) const MAX_ENTRIES: usize = 10;

/// A receipt handle, with the index by which its failure is reported.
pub(super) type Handle = (usize, String);

/// What SQS answered with 200. An entry's id is its index, so no two are alike.
pub(super) struct Answer {
    succeeded: Vec<String>,
    failed: Vec<BatchResultErrorEntry>,
}

/// Makes one call for each chunk. Once a whole call has failed no other starts,
/// so an endpoint that is silent costs one timeout and not one for each chunk.
pub(super) async fn run<'a, T, F>(
    queue: &Queue,
    chunks: Vec<&'a [(usize, T)]>,
    call: impl Fn(&'a [(usize, T)]) -> F,
) -> Failures
where
    F: Future<Output = Result<Answer, FeedError>>,
{
    let mut waiting = chunks.into_iter();
    let mut running = FuturesUnordered::new();
    let mut failures = Failures::new();
    loop {
        let room = queue.call_limit().get().saturating_sub(running.len());
        for chunk in waiting.by_ref().take(room) {
            let (began, answer) = (Instant::now(), call(chunk));
            running.push(async move { (chunk, began, answer.await) });
        }
        match running.next().await {
            Some((chunk, began, Ok(answer))) => {
                queue.call_limit().observe(began.elapsed());
                failures.extend(
                    chunk
                        .iter()
                        .filter_map(|&(i, _)| Some((i, answer.failure(queue, i)?))),
                );
            }
            Some((chunk, _, Err(error))) => {
                queue.call_limit().set(queue.call_limit().get() / 2);
                let unsent = waiting.by_ref().flatten();
                failures.extend(chunk.iter().chain(unsent).map(|&(i, _)| (i, error.clone())));
            }
            None => return failures,
        }
    }
}

impl Answer {
    pub fn new<T>(
        succeeded: Vec<T>,
        id: fn(T) -> String,
        failed: Vec<BatchResultErrorEntry>,
    ) -> Self {
        let succeeded = succeeded.into_iter().map(id).collect();
        Self { succeeded, failed }
    }

    /// An entry counts as done only if SQS says that it is.
    fn failure(&self, queue: &Queue, index: usize) -> Option<FeedError> {
        let is_it = |id: &String| id.parse() == Ok(index);
        if let Some(entry) = self.failed.iter().find(|entry| is_it(&entry.id)) {
            let (remedy, why) = errors::of_entry(entry);
            Some(FeedError::new(
                remedy,
                queue.feed(),
                format_args!("SQS refused an entry: {why}"),
            ))
        } else if self.succeeded.iter().any(is_it) {
            None
        } else {
            Some(FeedError::retry(
                queue.feed(),
                "SQS left an entry out of its answer",
            ))
        }
    }
}

/// The result of a bulk call of `total` entries: an error if one is fatal, or
/// if nothing at all got through, and else the failures in order.
pub(super) fn outcome(mut failures: Failures, total: usize) -> Result<Failures, FeedError> {
    let all_transient = failures.len() == total && failures.iter().all(is_transient);
    if let Some((_, error)) = failures
        .iter()
        .find(|(_, error)| all_transient || error.is_fatal())
    {
        return Err(error.clone());
    }
    failures.sort_by_key(|(index, _)| *index);
    Ok(failures)
}

pub(super) fn is_transient((_, error): &(usize, FeedError)) -> bool {
    error.remedy() == Remedy::Retry
}

/// Keeps in `entries` those that are worth another try, and returns the other failures.
pub(super) fn keep_transient<T>(entries: &mut Vec<(usize, T)>, failures: Failures) -> Failures {
    let (transient, permanent): (Failures, Failures) = failures.into_iter().partition(is_transient);
    let again: foldhash::HashSet<_> = transient.iter().map(|(index, _)| *index).collect();
    entries.retain(|(index, _)| again.contains(index));
    permanent
}

pub(super) async fn delete(queue: &Queue, handles: &[Handle]) -> Failures {
    run(queue, handles.chunks(MAX_ENTRIES).collect(), |chunk| {
        delete_ten(queue, chunk)
    })
    .await
}

async fn delete_ten(queue: &Queue, handles: &[Handle]) -> Result<Answer, FeedError> {
    let entry = |(index, handle): &Handle| {
        DeleteMessageBatchRequestEntry::builder()
            .id(index.to_string())
            .receipt_handle(handle)
            .build()
    };
    let request = |client: &Client| {
        let request = client.delete_message_batch().queue_url(&*queue.url);
        request
            .set_entries(Some(handles.iter().flat_map(entry).collect()))
            .send()
    };
    let answer = queue.call("DeleteMessage", CALL_TIMEOUT, request).await?;
    Ok(Answer::new(answer.successful, |ok| ok.id, answer.failed))
}

/// Hides these messages for `time` from now. Zero shows them at once.
pub(super) async fn hide(queue: &Queue, handles: &[Handle], time: Duration) -> Failures {
    run(queue, handles.chunks(MAX_ENTRIES).collect(), |chunk| {
        hide_ten(queue, chunk, time)
    })
    .await
}

/// As [`hide`], with retries, for messages that no pipeline holds and so none would retry.
pub(super) async fn hide_with_retries(
    queue: &Queue,
    mut handles: Vec<Handle>,
    time: Duration,
) -> Failures {
    let (mut permanent, mut tries) = (Failures::new(), 0);
    loop {
        let failures = hide(queue, &handles, time).await;
        if !failures.iter().any(is_transient) || !pause_after(&mut tries).await {
            return [permanent, failures].concat();
        }
        permanent.extend(keep_transient(&mut handles, failures));
    }
}

async fn hide_ten(queue: &Queue, handles: &[Handle], time: Duration) -> Result<Answer, FeedError> {
    let entry = |(index, handle): &Handle| {
        ChangeMessageVisibilityBatchRequestEntry::builder()
            .id(index.to_string())
            .receipt_handle(handle)
            .visibility_timeout(seconds(time))
            .build()
    };
    let request = |client: &Client| {
        let request = client
            .change_message_visibility_batch()
            .queue_url(&*queue.url);
        request
            .set_entries(Some(handles.iter().flat_map(entry).collect()))
            .send()
    };
    let answer = queue
        .call("ChangeMessageVisibility", CALL_TIMEOUT, request)
        .await?;
    Ok(Answer::new(answer.successful, |ok| ok.id, answer.failed))
}
