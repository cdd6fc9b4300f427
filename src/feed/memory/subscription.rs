//! The reader and the settler through which a pipeline uses a memory stream.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use tokio::time::Instant;

use super::log::Log;
use super::membership::Membership;
use super::progress::{Claim, FOREVER, Progress};
use super::shared::SharedLog;
use crate::feed::{
    Credit, Delivery, Durable, Failures, FeedError, Limits, Reader, Receipt, Received, Settlement,
    Settler, Subscription,
};

pub(super) fn open(stream: &Arc<SharedLog>, durable: &Durable) -> Subscription {
    let member = Arc::new(Membership::new(stream, durable));
    Subscription {
        reader: Box::new(MemoryReader(Arc::clone(&member))),
        settler: Arc::new(MemorySettler {
            stream: Arc::clone(stream),
            member: Mutex::new(Some(member)),
        }),
        limits: Limits {
            lease: Some(durable.lease),
            max_out: None,
            max_delay: Some(FOREVER),
            ..Limits::default()
        },
    }
}

struct MemoryReader(Arc<Membership>);

impl MemoryReader {
    fn take(&self, log: &mut Log, credit: Credit) -> Result<Received, FeedError> {
        let Membership { stream, claim } = &*self.0;
        if log.closed {
            return Err(stream.closed());
        }
        let mut deliveries = Vec::new();
        log.lease(claim, credit, |unit, count| {
            let mut delivery = Delivery::new(unit.clone(), unit.offset.unwrap_or_default());
            delivery.unit.deliveries = Some(count);
            deliveries.push(delivery);
        });
        let progress = log.durables.get_mut(&claim.durable);
        Ok(Received {
            deliveries,
            dropped: progress.and_then(|progress| progress.unreported.take()),
            ..Received::default()
        })
    }
}

#[async_trait]
impl Reader for MemoryReader {
    async fn receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        let attempt = |log: &mut Log| match self.take(log, credit) {
            Ok(got) if got.deliveries.is_empty() && got.dropped.is_none() => {
                Err(self.0.deadline(log))
            }
            result => Ok(result),
        };
        self.0.stream.wait(attempt).await
    }

    async fn try_receive(&mut self, credit: Credit) -> Result<Received, FeedError> {
        self.take(&mut self.0.stream.log(), credit)
    }

    async fn stop(&mut self) -> Result<Received, FeedError> {
        Ok(Received::default())
    }
}

struct MemorySettler {
    stream: Arc<SharedLog>,
    /// `None` once closed.
    member: Mutex<Option<Arc<Membership>>>,
}

impl MemorySettler {
    fn member(&self) -> MutexGuard<'_, Option<Arc<Membership>>> {
        self.member.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn each(
        &self,
        receipts: &[Receipt],
        mut act: impl FnMut(&mut Progress, u64, &Claim),
    ) -> Result<Failures, FeedError> {
        drop(self.stream.open_log()?);
        let ended = || FeedError::reopen(self.stream.name(), "the subscription is closed");
        let member = self.member().clone().ok_or_else(ended)?;
        member.edit(|progress| {
            for receipt in receipts {
                act(progress, receipt.number, &member.claim);
            }
        });
        Ok(Failures::new())
    }
}

#[async_trait]
impl Settler for MemorySettler {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let now = Instant::now();
        self.each(receipts, |progress, offset, _| match how {
            Settlement::Ack => progress.acknowledge(offset),
            Settlement::GiveBack(delay) => progress.give_back(offset, *delay, now),
            Settlement::Terminate(reason) => progress.terminate(offset, Some(reason)),
        })
    }

    async fn terminate(
        &self,
        receipts: &[Receipt],
        reasons: &[String],
    ) -> Result<Failures, FeedError> {
        let mut reasons = reasons.iter().map(String::as_str);
        self.each(receipts, |progress, offset, _| {
            progress.terminate(offset, reasons.next())
        })
    }

    async fn renew(&self, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let now = Instant::now();
        self.each(receipts, |progress, offset, claim| {
            progress.renew(offset, claim, now)
        })
    }

    async fn close(&self) -> Result<(), FeedError> {
        self.member().take();
        Ok(())
    }
}
