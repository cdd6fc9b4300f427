//! Publishes units in parallel batch calls, and on a FIFO queue in each group's order.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    MessageSystemAttributeNameForSends, MessageSystemAttributeValue, SendMessageBatchRequestEntry,
};
use foldhash::HashMap;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::pause_after;
use super::batch::{self, Answer, MAX_ENTRIES};
use super::message::{self, OWN_ID_PREFIX, Outgoing};
use super::queue::Queue;
use crate::Unit;
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Publisher, Remedy};

/// Longer than for other calls, since each may have a mebibyte to upload.
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
/// Some servers that speak SQS's protocol cap a batch where AWS once did.
const SAFE_BATCH_BYTES: usize = 256 << 10;

/// A message, with its unit's index.
type Entry = (usize, Outgoing);

pub(super) struct SqsPublisher {
    queue: Queue,
    /// Makes overlapping calls on a FIFO queue take effect in the order they began.
    order: Mutex<()>,
}

impl Publisher for SqsPublisher {
    box_methods!(Publisher for SqsPublisher: publish);
}

impl SqsPublisher {
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        let _guard = if self.queue.is_fifo() {
            Some(self.order.lock().await)
        } else {
            None
        };
        let (waves, mut failures) = self.plan(units);
        let call = unique();
        let mut blocking_error: Option<FeedError> = None;
        for wave in waves {
            if let Some(error) = &blocking_error {
                failures.extend(wave.iter().map(|(index, _)| (*index, error.clone())));
                continue;
            }
            let failed = self.send(wave, call).await;
            // A later unit must not overtake one that the caller will publish again.
            blocking_error = failed
                .iter()
                .map(|(_, error)| error)
                .find(|e| e.remedy() != Remedy::Skip)
                .cloned();
            failures.extend(failed);
        }
        batch::outcome(failures, units.len())
    }
}

impl SqsPublisher {
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            order: Mutex::new(()),
        }
    }

    /// Sorts the units into waves, each sent once the one before is stored. The
    /// entries of a call fail singly, so no wave holds two units of one group.
    fn plan(&self, units: &[Unit]) -> (Vec<Vec<Entry>>, Failures) {
        let (mut waves, mut refused) = (Vec::<Vec<Entry>>::new(), Failures::new());
        let mut counts = HashMap::<Option<&str>, usize>::default();
        for (index, unit) in units.iter().enumerate() {
            let message = match self.encode(unit) {
                Ok(message) => message,
                Err(error) => {
                    refused.push((index, error));
                    continue;
                }
            };
            let mut wave = 0;
            if self.queue.is_fifo() {
                let count = counts.entry(unit.key.as_deref()).or_default();
                wave = std::mem::replace(count, *count + 1);
            }
            if wave == waves.len() {
                waves.push(Vec::new());
            }
            waves[wave].push((index, message));
        }
        (waves, refused)
    }

    fn encode(&self, unit: &Unit) -> Result<Outgoing, FeedError> {
        let limit = self.queue.max_bytes;
        let message =
            (unit.body.len() <= limit).then(|| message::encode(unit, self.queue.is_fifo(), limit));
        match message.flatten() {
            Some(message) if message.size() <= limit => Ok(message),
            message => {
                let size = message.map_or(unit.size(), |message| message.size());
                let why = format_args!(
                    "the unit is too large: it takes {size} bytes as an SQS message, and the queue allows {limit}"
                );
                Err(FeedError::skip(self.queue.feed(), why))
            }
        }
    }

    /// Tries again here, because only within this call do deduplication ids stay the same.
    async fn send(&self, mut wave: Vec<Entry>, call: u128) -> Failures {
        let (mut permanent, mut tries, began) = (Failures::new(), 0, Instant::now());
        loop {
            let failures = batch::run(&self.queue, self.chunks(&wave), |chunk| {
                self.send_ten(chunk, call)
            })
            .await;
            let should_retry =
                failures.iter().any(batch::is_transient) && began.elapsed() < SEND_TIMEOUT * 3 / 2;
            if !should_retry || !pause_after(&mut tries).await {
                return [permanent, failures].concat();
            }
            permanent.extend(batch::keep_transient(&mut wave, failures));
        }
    }

    fn chunks<'a>(&self, mut rest: &'a [Entry]) -> Vec<&'a [Entry]> {
        let limit = self.queue.max_bytes.max(SAFE_BATCH_BYTES);
        let mut chunks = Vec::new();
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take(MAX_ENTRIES).take_while(|(_, message)| {
                bytes += message.size();
                bytes <= limit
            });
            let (chunk, after) = rest.split_at(fitting.count().max(1));
            chunks.push(chunk);
            rest = after;
        }
        chunks
    }

    async fn send_ten(&self, chunk: &[Entry], call: u128) -> Result<Answer, FeedError> {
        let entry = |(index, message): &Entry| {
            // Never the id that the unit came with. SQS drops a message whose id it has seen in
            // the last five minutes, and units of different queues or groups may share one.
            let deduplication_id = || format!("{OWN_ID_PREFIX}{call:032x}-{index}");
            let mut entry = SendMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .message_body(&message.body)
                .set_message_attributes(
                    Some(message.attributes.clone()).filter(|all| !all.is_empty()),
                )
                .set_message_group_id(message.group.clone())
                .set_message_deduplication_id(self.queue.is_fifo().then(deduplication_id));
            if let Some(trace) = &message.trace {
                let value = MessageSystemAttributeValue::builder()
                    .data_type("String")
                    .string_value(trace);
                entry = entry.message_system_attributes(
                    MessageSystemAttributeNameForSends::AwsTraceHeader,
                    value.build()?,
                );
            }
            entry.build()
        };
        let request = |client: &Client| {
            let request = client.send_message_batch().queue_url(&*self.queue.url);
            request
                .set_entries(Some(chunk.iter().flat_map(entry).collect()))
                .send()
        };
        let answer = self
            .queue
            .call("SendMessage", SEND_TIMEOUT, request)
            .await?;
        Ok(Answer::new(answer.successful, |ok| ok.id, answer.failed))
    }
}

/// SQS drops a message whose deduplication id it has seen, so this draws on the
/// system's randomness and not on a generator that a program could seed.
fn unique() -> u128 {
    let half = || u128::from(RandomState::new().hash_one(()));
    half() << 64 | half()
}
