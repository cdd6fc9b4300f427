//! Takes a partition: claims its record, makes a consumer at its position, and deletes the old one.

use std::sync::Arc;

use super::claim::Claim;
use super::consumers::{self, Listing};
use super::fetcher::Fetcher;
use super::lineage::Lineage;
use super::membership::Membership;
use super::name::ConsumerName;
use super::queue::QueueReader;
use super::records::{PartitionRecord, WorkerRecord};
use super::registry::{Key, Registry};
use super::tenure::Tenure;
use super::{acker, loss};
use crate::feed::jetstream::bucket;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::limit;
use crate::feed::jetstream::inspect::takes_every_entry;
use crate::feed::{Credit, Limits, Remedy, Subscription};

pub async fn take(
    membership: &Arc<Membership>,
    partition: u32,
    hold: Credit,
) -> Result<Option<Subscription>> {
    let (context, durable) = (membership.context(), &membership.durable().name);
    let (broker, layout) = (context.broker(), context.layout());
    if partition >= layout.count() {
        return Err(Fault::fatal(format!("it has no partition {partition}")));
    }
    if membership.ended().is_cancelled() {
        let why = "this worker must join again before it takes a partition";
        return Err(Fault::new(Remedy::Reopen, why));
    }
    let Some(mut claim) = Claim::reserve(membership, partition) else {
        return Ok(None);
    };
    let api = broker.api().await?;
    let registry = Registry::new(&api, durable);
    let stored = registry.get(Key::Partition(partition)).await?;
    if is_held(&registry, membership, stored.value.as_ref()).await? {
        return Ok(None);
    }
    let listing = Listing::read(&api, layout, durable).await?;
    let Some(old) = listing.get(partition) else {
        return Err(Fault::fatal(format!(
            "the consumer of partition {partition} of the durable `{durable}` was deleted"
        )));
    };
    let before = stored.value.filter(|it| it.is_about(old));
    let before = before.unwrap_or_default();
    let record = claiming(membership, old, &before);
    let Some(revision) = claim.take(&registry, stored.revision, &record).await? else {
        return Ok(None);
    };

    let stream = api.info().await?;
    let (found, consumer) = consumers::read(&api, old).await?;
    if found.lineage != old.lineage {
        return Ok(None);
    }
    let (lineage, offsets) = (Lineage::of(&consumer)?, stream.offsets());
    let floor = record.settled.skip(consumers::floor(&consumer));
    let is_dense = takes_every_entry(&stream, &consumer);
    let witness = if is_dense {
        Some(floor)
    } else {
        before.witness
    };
    let dropped = loss::behind(&api, &stream, Lineage::since(&consumer)?, witness).await?;
    bucket::share_loss(broker, &api, &stream, durable, dropped.clone()).await;

    let settled = record
        .settled
        .between(floor.max(offsets.start), offsets.end);
    // A worker that stalls here makes an older generation than the one that claims after it.
    // The revision falls short only if the bucket was made anew.
    let name = ConsumerName {
        generation: revision.max(old.generation.saturating_add(1)),
        ..old.clone()
    };
    let (filters, from) = (consumer.filters().to_vec(), settled.floor());
    let consumer = consumers::create(&api, &stream, &name, &lineage, filters, from).await?;
    let listing = Listing::read(&api, layout, durable).await?;
    listing.tidy(&api, Some(partition)).await?;
    if listing.get(partition) != Some(&name) {
        return Ok(None);
    }

    let tenure = Tenure::new(membership, name, claim, &consumer, &settled)?;
    let fetcher = Fetcher::open(&tenure, &api, &stream, &consumer, hold).await?;
    let known = membership.take_dropped();
    tenure.queue().report_dropped(known.or(dropped));
    let max_out = limit(consumer.config.max_ack_pending);
    Ok(Some(Subscription {
        reader: Box::new(QueueReader::new(tenure.queue(), fetcher.spawn())),
        settler: acker::start(tenure, max_out.is_some()),
        limits: Limits {
            max_out,
            ..Limits::default()
        },
    }))
}

/// Whether another session has the partition. A worker's record lasts until it leaves or is removed.
async fn is_held(
    registry: &Registry,
    membership: &Membership,
    record: Option<&PartitionRecord>,
) -> Result<bool> {
    let is_others = |it: &&PartitionRecord| it.session.is_some_and(|it| it != membership.session());
    let Some(record) = record.filter(is_others) else {
        return Ok(false);
    };
    let owner = registry.get::<WorkerRecord>(Key::Worker(&record.worker));
    Ok(owner.await?.value.map(|it| it.session) == record.session)
}

/// The record of the new owner. If nobody has had the partition since, this process knows best what is settled.
fn claiming(
    membership: &Membership,
    old: &ConsumerName,
    before: &PartitionRecord,
) -> PartitionRecord {
    let (memory, worker) = (membership.context().memory(), membership.worker());
    if before.worker != worker {
        memory.forget(old, worker);
    }
    PartitionRecord {
        worker: worker.to_owned(),
        session: Some(membership.session()),
        lineage: old.lineage,
        settled: (memory.recall(old, worker)).unwrap_or_else(|| before.settled.clone()),
        witness: None,
    }
}
