//! The task that owns a reader. It is always waiting for units, so that each
//! one reaches the ledger, and its renewals, as soon as it arrives.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::calls::on_feed;
use crate::backoff::Backoff;
use crate::engine::Event;
use crate::feed::{Credit, Feed, FeedError, Reader, Received, Remedy};

/// Units and bytes counted from the start of a subscription. Credit is given
/// as such a total, so that units on their way to the loop are not granted twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally(Credit);

impl Tally {
    pub fn plus(self, more: Credit) -> Self {
        Self(Credit {
            units: self.0.units.saturating_add(more.units),
            bytes: self.0.bytes.saturating_add(more.bytes),
        })
    }

    fn beyond(self, taken: Self) -> Credit {
        let units = self.0.units.saturating_sub(taken.0.units);
        let bytes = self.0.bytes.saturating_sub(taken.0.bytes);
        if units == 0 || bytes == 0 {
            Credit::default()
        } else {
            Credit { units, bytes }
        }
    }
}

pub(super) enum Request {
    /// Receive once, and say whether that showed the feed to have nothing.
    ReceiveOnce(oneshot::Sender<bool>),
    Stop,
}

pub(super) struct ReaderTask {
    feed: Arc<dyn Feed>,
    reader: Box<dyn Reader>,
    /// Each event goes with all that has been taken so far.
    events: mpsc::UnboundedSender<(Event, Tally)>,
    taken: Tally,
}

impl ReaderTask {
    pub fn new(
        feed: Arc<dyn Feed>,
        reader: Box<dyn Reader>,
        events: mpsc::UnboundedSender<(Event, Tally)>,
    ) -> Self {
        Self {
            feed,
            reader,
            events,
            taken: Tally::default(),
        }
    }

    /// Runs until it is aborted, since dropping the reader may end the subscription.
    pub async fn run(
        mut self,
        mut granted: watch::Receiver<Tally>,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> Event {
        let mut backoff = Backoff::new(fastrand::u64(..));
        // After an error nothing new is asked for, but earlier requests may still bring units.
        let mut paused_until = None;
        let mut listening = true;
        loop {
            let credit = granted.borrow_and_update().beyond(self.taken);
            let credit = if paused_until.is_some() {
                Credit::default()
            } else {
                credit
            };
            tokio::select! {
                biased;
                Some(request) = requests.recv() => match request {
                    Request::ReceiveOnce(answer) => drop(answer.send(self.receive_once(credit).await)),
                    Request::Stop => break,
                },
                Ok(()) = granted.changed() => {}
                () = async { sleep_until(paused_until.unwrap_or_else(Instant::now)).await },
                    if paused_until.is_some() => (paused_until, listening) = (None, true),
                result = self.reader.receive(credit), if listening => {
                    match &result {
                        Ok(_) => backoff.reset(),
                        Err(_) if paused_until.is_some() => listening = false,
                        Err(_) => paused_until = Some(Instant::now() + backoff.failed()),
                    }
                    self.pass_on(result);
                    // A reader that is always ready must not keep the loop from running.
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
        let last = on_feed(self.feed.name(), self.reader.stop()).await;
        if !matches!(&last, Err(error) if error.remedy() == Remedy::Retry) {
            self.pass_on(last);
        }
        self.events.send((Event::ReaderStopped, self.taken)).ok();
        std::future::pending().await
    }

    async fn receive_once(&mut self, credit: Credit) -> bool {
        let credit = Credit {
            units: credit.units.max(1),
            bytes: credit.bytes.max(1),
        };
        let result = on_feed(self.feed.name(), self.reader.try_receive(credit)).await;
        let is_empty = matches!(&result, Ok(got) if got.deliveries.is_empty());
        self.pass_on(result);
        is_empty
    }

    fn pass_on(&mut self, result: Result<Received, FeedError>) {
        if let Ok(Received { deliveries, .. }) = &result {
            self.taken = self.taken.plus(Credit {
                units: deliveries.len(),
                bytes: deliveries.iter().map(|delivery| delivery.unit.size()).sum(),
            });
        }
        self.events.send((Event::Received(result), self.taken)).ok();
    }
}
