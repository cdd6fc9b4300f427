//! The reader and the settler of one partition.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};

use feedmill::feed::{
    Credit, Delivery, Failures, Limits, Reader, Receipt, Received, Settlement, Settler,
    Subscription,
};
use feedmill::{FeedError, async_trait};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::super::chance::{millis, one_in};
use super::super::plan::Fault;
use super::super::stages::message;
use super::super::world::State;
use super::connection::Connection;

pub fn subscription(
    connection: &Arc<Connection>,
    (partition, tenure): (usize, usize),
    changed: Arc<Notify>,
) -> Subscription {
    let owned = Arc::new(Owned {
        connection: Arc::clone(connection),
        partition,
        tenure,
        held: Mutex::default(),
    });
    Subscription {
        limits: Limits::default(),
        settler: owned.clone(),
        reader: Box::new(PartitionReader {
            owned,
            changed,
            arrives_at: None,
            has_failed: false,
        }),
    }
}

struct Owned {
    connection: Arc<Connection>,
    partition: usize,
    tenure: usize,
    /// The messages that the worker has, and has not tried to settle.
    held: Mutex<BTreeSet<u64>>,
}

impl Owned {
    fn is_current(&self, state: &State) -> bool {
        state.partitions.is_current(self.partition, self.tenure)
    }

    fn read(&self, state: &mut State, most: usize) -> Received {
        if !self.is_current(state) {
            return Received::default();
        }
        let (seat, worker) = (self.connection.seat(), self.connection.link().worker);
        let messages = state.read_partition(self.partition, most.min(fastrand::usize(1..=20)));
        if !messages.is_empty() {
            state.log(format_args!("worker {worker}, seat {seat}: {messages:?}"));
        }
        let delivery = |number: usize| {
            state.note_delivery(worker, number);
            // What lies past the end of a run is held only as a receipt.
            if !state.is_beyond(worker, number) {
                self.held.lock().unwrap().insert(number as u64);
                state.seats.get_mut(seat).held += 1;
            }
            let receipt = Receipt {
                number: number as u64,
                token: self.tenure.to_le_bytes().to_vec().into(),
            };
            Delivery::new(message(&state.plan, number), receipt)
        };
        let deliveries: Vec<_> = messages.into_iter().map(delivery).collect();
        state.check_memory_is_bounded(worker, state.seats.get(seat).held);
        deliveries.into()
    }

    fn let_go(&self, is_let_go: impl Fn(u64) -> bool) {
        let mut held = self.held.lock().unwrap();
        let count = held.extract_if(.., |it| is_let_go(*it)).count();
        let mut state = self.connection.link().world.now();
        state.seats.get_mut(self.connection.seat()).held -= count;
    }
}

#[async_trait]
impl Settler for Owned {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        self.let_go(|number| receipts.iter().any(|it| it.number == number));
        let settle = |state: &mut State| {
            let mut failures = Failures::new();
            for (index, receipt) in receipts.iter().enumerate() {
                let issuer = usize::from_le_bytes(receipt.token[..].try_into().unwrap());
                state.check_receipt_is_current(issuer, self.tenure);
                if let Some(error) = self.connection.link().entry_fails(state) {
                    failures.push((index, error));
                } else if self.is_current(state) {
                    state.settle_in_partition(self.partition, receipt.number as usize, how);
                }
            }
            failures
        };
        self.connection.call(settle).await
    }

    async fn close(&self) -> Result<(), FeedError> {
        self.let_go(|_| true);
        let close = |state: &mut State| {
            if self.is_current(state) {
                state.close_partition(self.partition);
            }
        };
        self.connection.call(close).await
    }
}

/// A partition that was never closed, or whose take got no reply, comes free within a lease.
impl Drop for Owned {
    fn drop(&mut self) {
        self.let_go(|_| true);
        let link = self.connection.link();
        let mut state = link.world.now();
        if self.is_current(&state) {
            let lease = state.plan.layout().lease.as_millis() as u64;
            let awake = state.processes[link.worker].frozen_until;
            let from = awake.into_iter().fold(Instant::now(), Ord::max);
            state.lose_partition(self.partition, from + millis(0..=lease));
        }
    }
}

struct PartitionReader {
    owned: Arc<Owned>,
    changed: Arc<Notify>,
    /// When the messages that are on their way arrive.
    arrives_at: Option<Instant>,
    has_failed: bool,
}

impl PartitionReader {
    /// What a receive returns now, or else when to look again if nothing changes.
    fn look(&mut self, credit: Credit) -> Result<Result<Received, FeedError>, Option<Instant>> {
        let (connection, now) = (&self.owned.connection, Instant::now());
        let link = connection.link();
        let mut state = link.world.now();
        let process = &state.processes[link.worker];
        if process.frozen_until > Some(now) {
            return Err(process.frozen_until);
        }
        if let Err(error) = connection.check(&state) {
            return Ok(Err(error));
        }
        if process.unreachable_until > Some(now) {
            return match state.plan.layout().is_silent {
                true => Err(process.unreachable_until),
                false => Ok(Err(FeedError::retry("feed", "it cannot be reached"))),
            };
        }
        if mem::take(&mut self.has_failed) {
            return Ok(Ok(Received::default()));
        }
        let has_more = state.partitions.has_more(self.owned.partition);
        if credit.units == 0 || !has_more || !self.owned.is_current(&state) {
            return Err(None);
        }
        let arrives_at = *self.arrives_at.get_or_insert_with(|| now + millis(0..=10));
        if self.arrives_at.take_if(|it| *it <= now).is_none() {
            return Err(Some(arrives_at));
        }
        if state.suffers(Fault::BadCalls) && one_in(20) {
            state.log(format_args!("worker {}: a read fails", link.worker));
            state.processes[link.worker].trouble(Default::default());
            return Ok(Err(match one_in(4) {
                true => FeedError::reopen("feed", "the reader is gone"),
                false => FeedError::retry("feed", "the read failed"),
            }));
        }
        Ok(Ok(self.owned.read(&mut state, credit.units)))
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        let mut state = self.owned.connection.link().world.now();
        if self.owned.is_current(&state) {
            state.partitions.stop_reading(self.owned.partition);
        }
    }
}

#[async_trait]
impl Reader for PartitionReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            match self.look(credit) {
                Ok(result) => return result.inspect_err(|_| self.has_failed = true),
                Err(Some(due)) => sleep_until(due).await,
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// A reply that is lost loses no message, since the reader gives each exactly once.
    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let connection = &self.owned.connection;
        let asked = connection.call(|_| ()).await;
        self.has_failed = asked.is_err();
        asked.map(|()| (self.owned).read(&mut connection.link().world.now(), credit.units))
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        self.try_receive(Credit::default()).await
    }
}
