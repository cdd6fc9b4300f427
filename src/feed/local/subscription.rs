//! One subscription's reader and settler.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::chunk::Budget;
use super::database::Durability;
use super::durables::Durables;
use super::held::runs;
use super::leases::{Change, Leased, Leases};
use super::log::Reading;
use super::store::{Call, Store};
use super::subscribers::{Subscriber, Subscribers};
use crate::feed::{
    Credit, Durable, Failures, FeedError, Limits, Reader, Receipt, Received, Settlement, Settler,
    Subscribe, Subscription,
};
use crate::mutex::lock;

/// The most that one transaction leases, so that others soon get the lock.
const MAX_TAKE: Credit = Credit {
    units: 8192,
    bytes: 8 << 20,
};

/// `None`: the request is for units in order, and another subscriber may hold the oldest.
pub(super) async fn subscribe(
    store: &Arc<Store>,
    request: &Subscribe,
) -> Result<Option<Subscription>, FeedError> {
    let (durable, in_order) = (request.durable.clone(), request.in_order);
    let mut call = store.creating(move |database| {
        // Synced, because a durable that starts at `next` must not start anew after a power cut.
        database.write(Durability::PowerLoss, |tx| {
            let id = Durables::of(tx).ensure(&durable)?;
            if in_order {
                if Subscribers::of(tx).remove_dead(id, None)? > 0 {
                    return Ok(None);
                }
                Leases::of(tx).end_delays(id)?;
            }
            Ok(Some((
                Subscribers::of(tx).register(id)?,
                tx.signal.subscribe()?,
                Durables::of(tx).recorded_start(id)?,
            )))
        })
    });
    let Some((subscriber, changes, recorded_start)) = call.answer().await? else {
        return Ok(None);
    };
    let Durable {
        name, start, lease, ..
    } = request.durable.clone();
    start.report_unused(&store.name, &name, recorded_start.as_deref());
    let settler = LocalSettler {
        store: Arc::clone(store),
        subscriber: Arc::new(subscriber),
        lease,
    };
    Ok(Some(Subscription {
        settler: Arc::new(settler.clone()),
        reader: Box::new(LocalReader {
            settler,
            changes,
            request: None,
            idle_until: None,
            failing: false,
            stopped: false,
        }),
        limits: Limits {
            lease: Some(lease),
            max_out: None,
            max_delay: Some(Duration::MAX),
            ..Limits::default()
        },
    }))
}

#[derive(Clone)]
struct LocalSettler {
    store: Arc<Store>,
    subscriber: Arc<Subscriber>,
    lease: Duration,
}

impl LocalSettler {
    async fn change(&self, receipts: &[Receipt], change: Change) -> Result<Failures, FeedError> {
        let (subscriber, runs) = (Arc::downgrade(&self.subscriber), runs(receipts));
        let mut call = self.store.creating(move |database| {
            let subscriber = Subscriber::upgrade(&subscriber)?;
            let lost = database.write(Durability::ProcessCrash, |tx| {
                Leases::of(tx).change(&subscriber, &runs, change)
            })?;
            if !matches!(change, Change::Renew(_)) {
                lock(&subscriber.held).release(&runs);
            }
            Ok(lost)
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

#[async_trait]
impl Settler for LocalSettler {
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
        let Subscriber { id, durable, .. } = *self.subscriber;
        let closed = self.store.existing(move |database| {
            database.write(Durability::PowerLoss, |tx| {
                Subscribers::of(tx).unregister(durable, id)
            })
        });
        closed.await.map(drop)
    }
}

struct LocalReader {
    settler: LocalSettler,
    changes: watch::Receiver<[u8; 8]>,
    /// Kept here so that a dropped `receive` loses nothing.
    request: Option<Call<Leased>>,
    idle_until: Option<Instant>,
    /// The last answer was an error, so the next is reported even if it is empty.
    failing: bool,
    stopped: bool,
}

impl LocalReader {
    fn may_request(&self, credit: Credit) -> bool {
        !self.stopped && credit.units > 0 && credit.bytes > 0
    }

    fn start_request(&mut self, credit: Credit) {
        self.changes.mark_unchanged();
        self.idle_until = None;
        let LocalSettler {
            store,
            subscriber,
            lease,
        } = &self.settler;
        let credit = Credit {
            units: credit.units.min(MAX_TAKE.units),
            bytes: credit.bytes.min(MAX_TAKE.bytes),
        };
        let (subscriber, lease) = (Arc::downgrade(subscriber), *lease);
        let reading = Reading::new(Budget::new(credit));
        self.request = Some(store.creating(move |database| {
            let subscriber = Subscriber::upgrade(&subscriber)?;
            let mut leased = database.write(Durability::ProcessCrash, |tx| {
                Leases::of(tx).lease(&subscriber, lease, reading)
            })?;
            // A unit that comes back after its lease lapsed has its lease again, and must not run twice.
            lock(&subscriber.held).admit(&mut leased.received.deliveries);
            Ok(leased)
        }));
    }

    /// What was requested, unless that turns out to be nothing.
    async fn collect(&mut self) -> Result<Option<Received>, FeedError> {
        let Some(call) = &mut self.request else {
            return Ok(None);
        };
        let answer = call.answer().await;
        // A call that timed out may yet lease units, which would then count as held.
        self.request.take_if(|call| call.is_answered());
        let Leased { received, idle_for } = answer?;
        self.idle_until = (!idle_for.is_zero()).then(|| Instant::now() + idle_for);
        Ok((!received.deliveries.is_empty() || received.dropped.is_some()).then_some(received))
    }
}

#[async_trait]
impl Reader for LocalReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        loop {
            let answering = self.request.is_some();
            let collected = self.collect().await;
            let recovered = answering && std::mem::replace(&mut self.failing, collected.is_err());
            match collected? {
                Some(received) => return Ok(received),
                None if recovered => return Ok(Received::default()),
                None => {}
            }
            if !self.may_request(credit) {
                return std::future::pending().await;
            }
            if let Some(deadline) = self.idle_until {
                drop(timeout_at(deadline, self.changes.changed()).await);
            }
            self.start_request(credit);
        }
    }

    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        if let Some(received) = self.collect().await? {
            return Ok(received);
        }
        if self.may_request(credit) {
            self.start_request(credit);
        }
        Ok(self.collect().await?.unwrap_or_default())
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        self.stopped = true;
        Ok(self.collect().await?.unwrap_or_default())
    }
}
