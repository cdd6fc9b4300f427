//! The memory stream as a [`Feed`].

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use tokio::time::Instant;

use super::MemoryStream;
use super::cursor::Holder;
use super::log::Log;
use super::progress::{Claim, FOREVER, Progress};
use crate::feed::{
    Credit, Delivery, Depth, Durable, Failures, Feed, FeedError, Limits, Marker, Publisher, Reader,
    Receipt, Received, Settlement, Settler, Shortfall, Start, Subscribe, Subscription, Terms,
};
use crate::unit::Unit;

impl MemoryStream {
    fn open_log(&self) -> Result<MutexGuard<'_, Log>, FeedError> {
        let log = self.log();
        if log.closed {
            Err(self.closed())
        } else {
            Ok(log)
        }
    }

    fn closed(&self) -> FeedError {
        FeedError::fatal(&self.0.name, "the memory stream is closed")
    }

    /// The log, as long as nobody is reading for this durable.
    fn idle_log(&self, durable: &Durable) -> Result<MutexGuard<'_, Log>, FeedError> {
        let (log, name) = (self.open_log()?, &durable.name);
        if log.durables.get(name).is_some_and(|d| d.holders > 0) {
            let message = format!("a worker holds the durable `{name}`; stop it first");
            return Err(FeedError::fatal(&self.0.name, message));
        }
        Ok(log)
    }
}

#[async_trait]
impl Feed for MemoryStream {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        drop(self.open_log()?);
        if !request.durable.subjects.is_empty() {
            let message = "a memory stream has no subjects; remove `subjects`";
            return Err(FeedError::fatal(self.name(), message));
        }
        let holder = Arc::new(Holder::new(self, &request.durable));
        Ok(Some(Subscription {
            reader: Box::new(MemoryReader(Arc::clone(&holder))),
            settler: Arc::new(MemorySettler {
                stream: self.clone(),
                holder: Mutex::new(Some(holder)),
            }),
            limits: Limits {
                lease: Some(request.durable.lease),
                max_out: None,
                max_delay: Some(FOREVER),
            },
        }))
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        Ok(self.open_log()?.depth(durable))
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        Ok(self.open_log()?.marker.clone())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        self.open_log()?.marker = marker.cloned();
        Ok(())
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        Ok(Box::new(MemoryPublisher(self.clone())))
    }

    async fn audit(
        &self,
        durable: &Durable,
        _marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let log = self.open_log()?;
        let lost = log.durables.get(&durable.name).map_or(0, |d| d.lost);
        let why = || format!("retention dropped {lost} entries that were not settled");
        Ok((lost > 0).then(|| Shortfall::Dropped(why())))
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        // Copied first, since `visit` may use the stream.
        let units = match durable {
            Some(durable) => self.open_log()?.unsettled(durable),
            None => self.open_log()?.entries().cloned().collect(),
        };
        units.into_iter().all(visit);
        Ok(())
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let mut log = self.idle_log(durable)?;
        let moved = log.starting_at(to);
        log.durables.insert(durable.name.clone(), moved);
        Ok(())
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        self.idle_log(durable)?.durables.remove(&durable.name);
        Ok(())
    }

    async fn purge(&self, _durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        Ok(Some(self.open_log()?.purge()))
    }
}

struct MemoryReader(Arc<Holder>);

impl MemoryReader {
    fn take(&self, log: &mut Log, credit: Credit) -> Result<Received, FeedError> {
        let Holder { stream, claim } = &*self.0;
        if log.closed {
            return Err(stream.closed());
        }
        let mut deliveries = Vec::new();
        log.lease(claim, credit, |unit, _| {
            deliveries.push(Delivery::new(unit.clone(), unit.offset.unwrap_or_default()));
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
    stream: MemoryStream,
    /// `None` once closed.
    holder: Mutex<Option<Arc<Holder>>>,
}

impl MemorySettler {
    fn holder(&self) -> MutexGuard<'_, Option<Arc<Holder>>> {
        self.holder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn each(
        &self,
        receipts: &[Receipt],
        act: impl Fn(&mut Progress, u64, &Claim),
    ) -> Result<Failures, FeedError> {
        drop(self.stream.open_log()?);
        let ended = || FeedError::reopen(self.stream.name(), "the subscription is closed");
        let holder = self.holder().clone().ok_or_else(ended)?;
        holder.edit(|progress| {
            for receipt in receipts {
                act(progress, receipt.number, &holder.claim);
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

    async fn renew(&self, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let now = Instant::now();
        self.each(receipts, |progress, offset, claim| {
            progress.renew(offset, claim, now)
        })
    }

    async fn close(&self) -> Result<(), FeedError> {
        self.holder().take();
        Ok(())
    }
}

struct MemoryPublisher(MemoryStream);

#[async_trait]
impl Publisher for MemoryPublisher {
    async fn publish(&self, units: &[Unit]) -> Result<Failures, FeedError> {
        drop(self.0.open_log()?);
        self.0.change(|log| {
            for unit in units {
                log.append(unit.clone());
            }
        });
        Ok(Failures::new())
    }
}
