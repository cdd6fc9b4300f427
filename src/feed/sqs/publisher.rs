//! Publishes units in parallel batch calls, and on a FIFO queue in each group's order.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use foldhash::HashMap;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::pause_after;
use super::batch::{self, Answer, MAX_ENTRIES};
use super::message::{self, Outgoing};
use super::queue::Queue;
use crate::Unit;
use crate::feed::{Failures, FeedError, Publisher, Remedy};

/// Longer than for other calls, since each may have a mebibyte to upload.
const SEND_LIMIT: Duration = Duration::from_secs(20);
/// Some servers that speak SQS's protocol cap a batch where AWS once did.
const SAFE_BATCH_BYTES: usize = 256 << 10;

/// A message, with its unit's index.
type Entry = (usize, Outgoing);

pub(super) struct SqsPublisher {
    queue: Queue,
    /// Makes overlapping calls on a FIFO queue take effect in the order they began.
    turn: Mutex<()>,
}

#[async_trait]
impl Publisher for SqsPublisher {
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        let _turn = if self.queue.is_fifo() {
            Some(self.turn.lock().await)
        } else {
            None
        };
        let (waves, mut failures) = self.plan(units);
        let call = unique();
        let mut halt: Option<FeedError> = None;
        for wave in waves {
            if let Some(error) = &halt {
                failures.extend(wave.iter().map(|(index, _)| (*index, error.clone())));
                continue;
            }
            let failed = self.send(wave, call).await;
            // A later unit must not overtake one that the caller will publish again.
            halt = failed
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
            turn: Mutex::new(()),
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
            if message.group.is_some() {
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
            (unit.body.len() <= limit).then(|| message::encode(unit, self.queue.is_fifo()));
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
        let (mut lasting, mut tries, began) = (Failures::new(), 0, Instant::now());
        loop {
            let failures = batch::run(&self.queue, self.chunks(&wave), |chunk| {
                self.send_ten(chunk, call)
            })
            .await;
            let worth_it =
                failures.iter().any(batch::is_passing) && began.elapsed() < SEND_LIMIT * 3 / 2;
            if !worth_it || !pause_after(&mut tries).await {
                return [lasting, failures].concat();
            }
            lasting.extend(batch::keep_passing(&mut wave, failures));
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
        let entries = chunk.iter().map(|(index, message)| {
            SendMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .message_body(&message.body)
                .set_message_attributes(
                    Some(message.attributes.clone()).filter(|all| !all.is_empty()),
                )
                .set_message_group_id(message.group.clone())
                .set_message_deduplication_id(
                    message
                        .group
                        .as_ref()
                        .map(|_| format!("{call:032x}-{index}")),
                )
                .build()
        });
        let request = self
            .queue
            .client()
            .send_message_batch()
            .queue_url(&*self.queue.url);
        let request = request.set_entries(batch::build(&self.queue, entries)?);
        let answer = self
            .queue
            .call("SendMessage", SEND_LIMIT, request.send())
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
