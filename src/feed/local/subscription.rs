//! One worker's reader and settler.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::chunk::Budget;
use super::database::Survive;
use super::leases::{Change, Leased};
use super::log::Reading;
use super::store::{Call, Store};
use super::workers::Worker;
use crate::feed::{
    Credit, Durable, Failures, FeedError, Limits, Reader, Receipt, Received, Settlement, Settler,
    Subscription,
};

/// The most that one transaction leases, so that others soon get the lock.
const MAX_TAKE: Credit = Credit {
    units: 8192,
    bytes: 8 << 20,
};

pub(super) async fn subscribe(
    store: &Arc<Store>,
    durable: &Durable,
) -> Result<Subscription, FeedError> {
    let (durable, lease) = (durable.clone(), durable.lease);
    let mut call = store.creating(move |database| {
        // Synced, because a durable that starts at `next` must not start anew after a power cut.
        database.write(Survive::PowerLoss, |tx| {
            Ok((tx.enrol(tx.ensure(&durable)?)?, tx.bell.listen()?))
        })
    });
    let (worker, bell) = call.answer().await?;
    let holder = Holder {
        store: Arc::clone(store),
        worker: Arc::new(worker),
        lease,
    };
    Ok(Subscription {
        settler: Arc::new(holder.clone()),
        reader: Box::new(LocalReader {
            holder,
            bell,
            asked: None,
            rest_until: None,
            failing: false,
            stopped: false,
        }),
        limits: Limits {
            lease: Some(lease),
            max_out: None,
            max_delay: Some(Duration::MAX),
        },
    })
}

#[derive(Clone)]
struct Holder {
    store: Arc<Store>,
    worker: Arc<Worker>,
    lease: Duration,
}

impl Holder {
    async fn change(&self, receipts: &[Receipt], change: Change) -> Result<Failures, FeedError> {
        let (worker, runs) = (Arc::downgrade(&self.worker), runs(receipts));
        let mut call = self.store.creating(move |database| {
            database.write(Survive::Crash, |tx| {
                tx.change(&*Worker::upgrade(&worker)?, &runs, change)
            })
        });
        let lost = call.answer().await?;
        if lost.is_empty() {
            return Ok(Failures::new());
        }
        let error = FeedError::skip(
            &self.store.name,
            "the unit's lease has ended, and it is delivered again",
        );
        let is_lost = |offset| {
            let candidate = lost.get(lost.partition_point(|range| range.end <= offset));
            candidate.is_some_and(|range| range.contains(&offset))
        };
        let failed = receipts
            .iter()
            .enumerate()
            .filter(|(_, receipt)| is_lost(receipt.number.cast_signed()));
        Ok(failed.map(|(index, _)| (index, error.clone())).collect())
    }
}

/// The receipts' offsets as ascending runs.
fn runs(receipts: &[Receipt]) -> Vec<Range<i64>> {
    let mut offsets: Vec<_> = receipts
        .iter()
        .map(|receipt| receipt.number.cast_signed())
        .collect();
    offsets.sort_unstable();
    let runs = offsets.chunk_by(|a, b| a.abs_diff(*b) <= 1);
    runs.map(|run| run[0]..run[run.len() - 1].saturating_add(1))
        .collect()
}

#[async_trait]
impl Settler for Holder {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let change = match how {
            Settlement::Ack | Settlement::Terminate(_) => Change::Settle,
            Settlement::GiveBack(delay) => Change::GiveBack(*delay),
        };
        self.change(receipts, change).await
    }

    async fn renew(&self, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        self.change(receipts, Change::Renew(self.lease)).await
    }

    async fn close(&self) -> Result<(), FeedError> {
        let Worker { id, durable, .. } = *self.worker;
        let closed = self.store.existing(move |database| {
            database.write(Survive::PowerLoss, |tx| tx.dismiss(durable, id))
        });
        closed.await.map(drop)
    }
}

struct LocalReader {
    holder: Holder,
    bell: watch::Receiver<[u8; 8]>,
    /// Kept here so that a dropped `receive` loses nothing.
    asked: Option<Call<Leased>>,
    rest_until: Option<Instant>,
    /// The last answer was an error, so the next is reported even if it is empty.
    failing: bool,
    stopped: bool,
}

impl LocalReader {
    fn may_ask(&self, credit: Credit) -> bool {
        !self.stopped && credit.units > 0 && credit.bytes > 0
    }

    fn ask(&mut self, credit: Credit) {
        self.bell.mark_unchanged();
        self.rest_until = None;
        let Holder {
            store,
            worker,
            lease,
        } = &self.holder;
        let credit = Credit {
            units: credit.units.min(MAX_TAKE.units),
            bytes: credit.bytes.min(MAX_TAKE.bytes),
        };
        let (worker, lease) = (Arc::downgrade(worker), *lease);
        let reading = Reading::new(&store.name, Budget::new(credit));
        self.asked = Some(store.creating(move |database| {
            database.write(Survive::Crash, |tx| {
                tx.lease(&*Worker::upgrade(&worker)?, lease, reading)
            })
        }));
    }

    /// What was asked for, unless that turns out to be nothing.
    async fn collect(&mut self) -> Result<Option<Received>, FeedError> {
        let Some(call) = &mut self.asked else {
            return Ok(None);
        };
        let answer = call.answer().await;
        self.asked = None;
        let Leased { received, rest } = answer?;
        self.rest_until = (!rest.is_zero()).then(|| Instant::now() + rest);
        Ok((!received.deliveries.is_empty() || received.dropped.is_some()).then_some(received))
    }
}

#[async_trait]
impl Reader for LocalReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            let answering = self.asked.is_some();
            let collected = self.collect().await;
            let recovered = answering && std::mem::replace(&mut self.failing, collected.is_err());
            match collected? {
                Some(received) => return Ok(received),
                None if recovered => return Ok(Received::default()),
                None => {}
            }
            if !self.may_ask(credit) {
                return std::future::pending().await;
            }
            if let Some(deadline) = self.rest_until {
                drop(timeout_at(deadline, self.bell.changed()).await);
            }
            self.ask(credit);
        }
    }

    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        if let Some(received) = self.collect().await? {
            return Ok(received);
        }
        if self.may_ask(credit) {
            self.ask(credit);
        }
        Ok(self.collect().await?.unwrap_or_default())
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        self.stopped = true;
        Ok(self.collect().await?.unwrap_or_default())
    }
}
