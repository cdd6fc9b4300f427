//! One worker's time as the owner of one partition: its consumer, its ledger and its record.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use async_nats::HeaderMap;
use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::claim::{Claim, taken_over};
use super::consumers;
use super::ledger::Ledger;
use super::lineage::Lineage;
use super::membership::Membership;
use super::name::ConsumerName;
use super::queue::Queue;
use super::records::PartitionRecord;
use super::settled::Settled;
use crate::feed::jetstream::api::Api;
use crate::feed::jetstream::broker::Broker;
use crate::feed::jetstream::fault::{Cause, Fault, Result, code, optional};
use crate::feed::jetstream::info::Consumer;
use crate::feed::jetstream::lock::lock;

pub struct Tenure {
    membership: Arc<Membership>,
    name: ConsumerName,
    filters: Vec<String>,
    since: Timestamp,
    ledger: Arc<Mutex<Ledger>>,
    queue: Arc<Queue>,
    /// The ledger may have more to acknowledge or to record.
    changed: Notify,
    /// The sequence up to which the server has confirmed an ack.
    acknowledged: AtomicU64,
    /// The claim, and what was last recorded under it. `None` once the partition has been let go.
    claim: tokio::sync::Mutex<Option<(Claim, Settled)>>,
    closing: CancellationToken,
}

impl Tenure {
    pub fn new(
        membership: &Arc<Membership>,
        name: ConsumerName,
        claim: Claim,
        consumer: &Consumer,
        settled: &Settled,
    ) -> Result<Arc<Self>> {
        let ledger = Arc::new(Mutex::new(Ledger::new(settled)));
        (membership.context().memory()).keep(&name, membership.worker(), &ledger);
        Ok(Arc::new(Self {
            membership: Arc::clone(membership),
            name,
            filters: consumer.filters().to_vec(),
            since: Lineage::since(consumer)?,
            ledger,
            queue: Arc::default(),
            changed: Notify::new(),
            acknowledged: settled.floor().saturating_sub(1).into(),
            claim: Some((claim, settled.clone())).into(),
            closing: CancellationToken::new(),
        }))
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn broker(&self) -> &Broker {
        self.membership.context().broker()
    }

    pub fn partition(&self) -> u32 {
        self.name.partition
    }

    pub fn filters(&self) -> &[String] {
        &self.filters
    }

    /// When the durable was made or last moved.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    pub fn changed(&self) -> &Notify {
        &self.changed
    }

    /// Cancelled when the partition is about to be let go.
    pub fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    /// Reads the consumer, and says why if it is gone.
    pub async fn consumer(&self, api: &Api<'_>) -> Result<Consumer> {
        let (name, stream) = (self.name.to_string(), api.stream);
        let consumer = match optional(api.consumer(&name).await, &[code::NO_STREAM])? {
            Some(Some(consumer)) => consumer,
            None => return Err(Fault::fatal(format!("the stream `{stream}` was deleted"))),
            Some(None) if consumers::successor(api, &self.name).await?.is_some() => {
                return Err(taken_over(self.name.partition));
            }
            Some(None) => {
                return Err(Fault::fatal(format!(
                    "the consumer `{name}` of the stream `{stream}` was deleted"
                )));
            }
        };
        // A server that crashes can forget an ack that it has confirmed.
        let known = consumers::floor(&consumer) - 1;
        if self.acknowledged.fetch_min(known, Ordering::Relaxed) > known {
            self.changed.notify_one();
        }
        Ok(consumer)
    }

    /// Acknowledges all that lies before the oldest unsettled entry, with one message.
    pub async fn acknowledge(&self) -> Result<()> {
        let at = self.ledger().to_acknowledge();
        if at.stream_seq <= self.acknowledged.load(Ordering::Relaxed) {
            return Ok(());
        }
        let api = self.broker().api().await?;
        let subject = format!(
            "$JS.ACK.{}.{}.1.{}.{}.0.0",
            api.stream, self.name, at.stream_seq, at.consumer_seq
        );
        let confirmed = api
            .link
            .request(&subject, HeaderMap::new(), Bytes::new())
            .await;
        if matches!(&confirmed, Err(fault) if fault.cause == Cause::Unheard) {
            self.consumer(&api).await?;
        }
        confirmed?;
        self.acknowledged
            .fetch_max(at.stream_seq, Ordering::Relaxed);
        Ok(())
    }

    /// Records what is settled behind unsettled entries, which no ack can say.
    pub async fn record(&self) -> Result<()> {
        let mut claim = self.claim.lock().await;
        let record = self.to_record(Some(self.membership.session()), None);
        if let Some((claim, recorded)) = &mut *claim
            && !record.settled.runs().is_empty()
            && recorded.runs() != record.settled.runs()
        {
            claim.write(&record).await?;
            *recorded = record.settled;
        }
        Ok(())
    }

    /// Makes every settlement last, and lets the partition go.
    pub async fn release(&self) -> Result<()> {
        self.closing.cancel();
        let mut held = self.claim.lock().await;
        let Some((claim, _)) = &mut *held else {
            return Ok(());
        };
        self.acknowledge().await?;
        let witness = self.witness().await?;
        claim.write(&self.to_record(None, witness)).await?;
        let memory = self.membership.context().memory();
        memory.forget(&self.name, self.membership.worker());
        *held = None;
        Ok(())
    }

    /// The oldest entry that the next owner must get.
    async fn witness(&self) -> Result<Option<u64>> {
        let (oldest, settled) = {
            let ledger = self.ledger();
            (ledger.oldest_unsettled(), ledger.settled())
        };
        if oldest.is_some() {
            return Ok(oldest);
        }
        let api = self.broker().api().await?;
        let next = api.next_entry(settled.skip(0), &self.filters).await?;
        Ok(next
            .map(|entry| entry.seq)
            .filter(|&it| settled.skip(it) == it))
    }

    fn to_record(&self, session: Option<u32>, witness: Option<u64>) -> PartitionRecord {
        PartitionRecord {
            worker: self.membership.worker().to_owned(),
            session,
            lineage: self.name.lineage,
            settled: self.ledger().settled(),
            witness,
        }
    }
}
