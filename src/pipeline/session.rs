//! One open subscription, with its reader and every call that is out on it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;

use super::calls::on_feed;
use super::dead_letters::DeadLetterPublisher;
use super::partitions::Partitions;
use super::reader::{ReaderTask, Request, Tally};
use crate::engine::{Cause, Destination, Event, PartitionCall, Reading, Settle};
use crate::feed::{
    Credit, Failures, Feed, FeedError, Receipt, Settlement, Settler, Subscribe, Subscription,
};
use crate::output::{Parcel, Unstored, Writer};
use crate::unit::Unit;

/// A subscription, and the way to change its partitions if its feed has any.
pub(super) struct Opened {
    pub subscription: Subscription,
    partitions: Option<Arc<Partitions>>,
}

impl Opened {
    /// `None` means that another worker is the active one.
    pub async fn open(feed: Arc<dyn Feed>, request: Subscribe) -> Result<Option<Self>, FeedError> {
        let (subscription, partitions) = match feed.terms().partitions {
            0 => (on_feed(feed.name(), feed.subscribe(&request)).await?, None),
            _ => {
                let (subscription, partitions) = Partitions::join(feed, request).await?;
                (Some(subscription), Some(partitions))
            }
        };
        Ok(subscription.map(|subscription| Self {
            subscription,
            partitions,
        }))
    }
}

/// Dropping it drops every call that is out and every answer not yet read,
/// so nothing from an old connection reaches a new one.
pub(super) struct Session {
    feed: Arc<dyn Feed>,
    settler: Arc<dyn Settler>,
    partitions: Option<Arc<Partitions>>,
    calls: JoinSet<Event>,
    requests: mpsc::UnboundedSender<Request>,
    from_reader: mpsc::UnboundedReceiver<(Event, Tally)>,
    granted: watch::Sender<Tally>,
    /// What the engine has been given so far.
    taken: Tally,
}

impl Session {
    pub fn new(
        feed: &Arc<dyn Feed>,
        Opened {
            subscription,
            partitions,
        }: Opened,
    ) -> Self {
        let granted = watch::Sender::default();
        let (requests, asked) = mpsc::unbounded_channel();
        let (events, from_reader) = mpsc::unbounded_channel();
        let reader = ReaderTask::new(Arc::clone(feed), subscription.reader, events);
        let mut calls = JoinSet::new();
        calls.spawn(reader.run(granted.subscribe(), asked));
        Self {
            feed: Arc::clone(feed),
            settler: subscription.settler,
            partitions,
            calls,
            requests,
            from_reader,
            granted,
            taken: Tally::default(),
        }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event, JoinError>> {
        tokio::select! {
            biased;
            Some(result) = self.calls.join_next() => Some(result),
            Some((event, taken)) = self.from_reader.recv() => {
                self.taken = taken;
                Some(Ok(event))
            }
            else => None,
        }
    }

    pub fn grant(&self, credit: Credit) {
        let total = self.taken.plus(credit);
        (self.granted).send_if_modified(|current| std::mem::replace(current, total) != total);
    }

    pub fn settle(&mut self, how: Settle, receipts: Vec<Receipt>) {
        let (feed, settler) = (Arc::clone(&self.feed), Arc::clone(&self.settler));
        self.calls.spawn(async move {
            let call = async {
                match how {
                    Settle::Ack => settler.settle(&Settlement::Ack, &receipts).await,
                    Settle::GiveBack(delay) => {
                        (settler.settle(&Settlement::GiveBack(delay), &receipts)).await
                    }
                    Settle::Terminate(reasons) => settler.terminate(&receipts, &reasons).await,
                }
            };
            Event::Settled(for_each(receipts.len(), on_feed(feed.name(), call).await))
        });
    }

    pub fn renew(&mut self, receipts: Vec<Receipt>) {
        let (feed, settler) = (Arc::clone(&self.feed), Arc::clone(&self.settler));
        self.calls.spawn(async move {
            let result = on_feed(feed.name(), settler.renew(&receipts)).await;
            Event::Renewed(for_each(receipts.len(), result))
        });
    }

    pub fn dead_letter(&mut self, to: Arc<DeadLetterPublisher>, letters: Vec<(Unit, Cause)>) {
        self.calls.spawn(async move {
            let failed = for_each(letters.len(), to.publish(letters).await);
            Event::Written(
                Destination::DeadLetters,
                Unstored {
                    failed,
                    ..Unstored::default()
                },
            )
        });
    }

    pub fn store(&mut self, to: Arc<dyn Writer>, parcels: Vec<Arc<Parcel>>) {
        let results = parcels.iter().map(|parcel| parcel.results.len()).sum();
        self.calls.spawn(async move {
            let nothing = |error| Unstored {
                failed: for_each(results, Err(error)),
                ..Unstored::default()
            };
            let unstored = on_feed("output", to.write(parcels)).await;
            Event::Written(Destination::Output, unstored.unwrap_or_else(nothing))
        });
    }

    pub fn on_partitions(&mut self, call: PartitionCall) {
        if let Some(call) = self.partitions.clone().and_then(|it| it.call(call)) {
            self.calls.spawn(call.map(Event::Partition));
        }
    }

    /// Makes some other call whose answer is about this subscription's units.
    pub fn call(&mut self, call: impl Future<Output = Event> + Send + 'static) {
        self.calls.spawn(call);
    }

    /// Has the reader ask the broker once. Anything but an empty answer counts as taking a unit.
    pub fn receive_once(&self) -> impl Future<Output = Event> + use<> {
        let (answer, is_empty) = oneshot::channel();
        self.requests.send(Request::ReceiveOnce(answer)).ok();
        async {
            let took = is_empty.await != Ok(true);
            Event::Read(Ok(Reading::Receive { took }))
        }
    }

    pub fn stop_reader(&self) {
        self.requests.send(Request::Stop).ok();
    }

    pub async fn close(mut self, patience: Duration) -> Result<(), FeedError> {
        let closed = timeout(patience, self.settler.close()).await;
        self.calls.shutdown().await;
        closed.map_err(|_| FeedError::retry(self.feed.name(), "no answer to closing"))?
    }
}

/// A call that failed as a whole has failed for each of its entries.
fn for_each(entries: usize, result: Result<Failures, FeedError>) -> Failures {
    result.unwrap_or_else(|error| (0..entries).map(|index| (index, error.clone())).collect())
}
