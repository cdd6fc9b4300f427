//! The units that a partition has read ahead, and the reader that hands them to the pipeline.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::feed::boxing::box_methods;
use crate::feed::jetstream::lock::lock;
use crate::feed::{Credit, Delivery, FeedError, Reader, Received, Remedy};

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Notify,
    drained: Notify,
}

#[derive(Default)]
struct State {
    deliveries: VecDeque<Delivery>,
    bytes: usize,
    dropped: Option<RangeInclusive<u64>>,
    /// One that is worth another try is returned once, and any other for ever.
    error: Option<FeedError>,
    /// The pipeline has had an error, and is yet to hear that the server answers again.
    has_failed: bool,
    has_recovered: bool,
}

impl Queue {
    pub fn length(&self) -> Credit {
        let state = lock(&self.state);
        Credit {
            units: state.deliveries.len(),
            bytes: state.bytes,
        }
    }

    pub async fn drained(&self) {
        self.drained.notified().await;
    }

    pub fn push(&self, deliveries: Vec<Delivery>) {
        if deliveries.is_empty() {
            return;
        }
        let bytes: usize = deliveries.iter().map(|it| it.unit.size()).sum();
        self.change(|state| {
            state.bytes += bytes;
            match state.deliveries.is_empty() {
                true => state.deliveries = deliveries.into(),
                false => state.deliveries.extend(deliveries),
            }
        });
    }

    pub fn report_dropped(&self, dropped: Option<RangeInclusive<u64>>) {
        self.change(|state| state.dropped = state.dropped.take().or(dropped));
    }

    pub fn report_error(&self, error: FeedError) {
        self.change(|state| {
            state.error.take_if(|it| it.remedy() == Remedy::Retry);
            state.error.get_or_insert(error);
            state.has_recovered = false;
        });
    }

    pub fn report_working(&self) {
        self.change(|state| {
            state.error.take_if(|it| it.remedy() == Remedy::Retry);
            state.has_recovered = state.has_failed;
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.filled.notify_one();
    }

    fn take(&self, credit: Credit) -> Option<Result<Received, FeedError>> {
        let state = &mut *lock(&self.state);
        // What was read ahead may be another worker's by now.
        if let Some(error) = state
            .error
            .as_ref()
            .filter(|it| it.remedy() != Remedy::Retry)
        {
            return Some(Err(error.clone()));
        }
        let (mut count, mut bytes) = (0, 0);
        for delivery in state.deliveries.iter().take(credit.units) {
            if bytes >= credit.bytes {
                break;
            }
            (count, bytes) = (count + 1, bytes + delivery.unit.size());
        }
        if count == 0 && state.dropped.is_none() && !state.has_recovered {
            let error = state.error.take()?;
            state.has_failed = true;
            return Some(Err(error));
        }
        (state.has_failed, state.has_recovered) = (false, false);
        state.bytes -= bytes;
        self.drained.notify_one();
        let deliveries: Vec<_> = match count == state.deliveries.len() {
            true => std::mem::take(&mut state.deliveries).into(),
            false => state.deliveries.drain(..count).collect(),
        };
        let mut received = Received::from(deliveries);
        received.dropped = state.dropped.take();
        Some(Ok(received))
    }
}

pub struct QueueReader {
    queue: Arc<Queue>,
    fetcher: AbortOnDropHandle<()>,
}

impl QueueReader {
    pub fn new(queue: &Arc<Queue>, fetcher: AbortOnDropHandle<()>) -> Self {
        let queue = Arc::clone(queue);
        Self { queue, fetcher }
    }
}

impl Reader for QueueReader {
    box_methods!(Reader for QueueReader: receive, try_receive, stop);
}

impl QueueReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            if let Some(result) = self.queue.take(credit) {
                return result;
            }
            self.queue.filled.notified().await;
        }
    }

    /// A pull is always open, so what is at hand is the server's answer.
    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let at_hand = self.queue.take(credit);
        at_hand.unwrap_or_else(|| Ok(Received::default()))
    }

    /// What was read ahead has no lease to end, and is simply left for the next owner.
    async fn stop(&mut self) -> Result<Received, FeedError> {
        self.fetcher.abort();
        self.queue = Arc::default();
        Ok(Received::default())
    }
}
