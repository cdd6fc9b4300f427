//! Reads a worker's partitions in turn.

use std::collections::VecDeque;
use std::future::pending;
use std::task::Poll;

use async_trait::async_trait;
use futures_util::future::select_all;
use futures_util::{FutureExt, poll};
use tokio::sync::mpsc;

use crate::feed::{Credit, FeedError, FromPartition, Reader, Received};
use crate::unit::LogPlace;

pub(super) enum Change {
    Add {
        number: u32,
        incarnation: u64,
        reader: Box<dyn Reader>,
    },
    Remove(u32),
}

type Readers = VecDeque<(FromPartition, Box<dyn Reader>)>;

pub(super) struct PartitionsReader {
    /// The one whose turn it is comes first.
    readers: Readers,
    changes: mpsc::UnboundedReceiver<Change>,
}

impl PartitionsReader {
    pub fn new(changes: mpsc::UnboundedReceiver<Change>) -> Self {
        let readers = Readers::new();
        Self { readers, changes }
    }
}

#[async_trait]
impl Reader for PartitionsReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            let change = tokio::select! {
                biased;
                Some(change) = self.changes.recv() => change,
                (index, received) = first_ready(&mut self.readers, credit) => {
                    let from = self.readers[index].0;
                    self.readers.rotate_left(index + 1);
                    return received.map(|received| marked(received, from));
                }
            };
            match change {
                Change::Add {
                    number,
                    incarnation,
                    reader,
                } => {
                    let from = FromPartition {
                        number,
                        incarnation,
                        is_last: false,
                    };
                    self.readers.push_front((from, reader));
                }
                Change::Remove(number) => {
                    self.readers.retain(|(from, _)| from.number != number);
                    let from = FromPartition {
                        number,
                        incarnation: 0,
                        is_last: true,
                    };
                    return Ok(marked(Received::default(), from));
                }
            }
        }
    }

    /// A partition's counts are exact, so an end check needs no more than what is at hand.
    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let at_hand = self.receive(credit).now_or_never();
        at_hand.unwrap_or_else(|| Ok(Received::default()))
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        self.readers.clear();
        Ok(Received::default())
    }
}

/// Offers all of the credit to each reader in turn. Only one of them returns, so it is used once.
async fn first_ready(
    readers: &mut Readers,
    credit: Credit,
) -> (usize, Result<Received, FeedError>) {
    let mut waiting = Vec::new();
    for (_, reader) in readers {
        let mut call = reader.receive(credit);
        match poll!(&mut call) {
            Poll::Ready(received) => return (waiting.len(), received),
            Poll::Pending => waiting.push(call),
        }
    }
    if waiting.is_empty() {
        return pending().await;
    }
    let (received, index, _) = select_all(waiting).await;
    (index, received)
}

fn marked(mut received: Received, from: FromPartition) -> Received {
    let partition = from.number;
    for delivery in &mut received.deliveries {
        let offset = delivery.receipt.number;
        delivery.receipt.number = LogPlace { partition, offset }.number();
        delivery.unit.partition = Some(partition);
    }
    received.partition = Some(from);
    received
}
