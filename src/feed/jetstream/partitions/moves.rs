//! Moves a durable's partitions, or removes them.

use std::collections::HashSet;

use super::beginning::{self, Beginning};
use super::consumers::{self, Listing};
use super::context::Context;
use super::membership::channel;
use super::name::ConsumerName;
use super::records::{PartitionRecord, WorkerRecord};
use super::registry::{Key, Registry};
use crate::feed::jetstream::api::{Api, check_name, in_bulk};
use crate::feed::jetstream::broker::Broker;
use crate::feed::jetstream::bucket::escaped;
use crate::feed::jetstream::consumer;
use crate::feed::jetstream::fault::Result;
use crate::feed::jetstream::info::Stream;
use crate::feed::{Durable, Start};

/// It is a takeover by nobody: the new consumers are made before the old ones go.
pub async fn seek(
    context: &Context,
    durable: &Durable,
    only: Option<u32>,
    to: Start,
) -> Result<()> {
    let (broker, layout, name) = (context.broker(), context.layout(), durable.name.as_str());
    check_name("durable", name)?;
    layout.refuse_subjects(durable)?;
    let api = broker.api().await?;
    let stream = broker.ensure(&api).await?;
    consumer::require_log(&stream)?;
    context.check(&api, &stream).await?;
    refuse_if_held(&api, name).await?;
    if only.is_some() {
        beginning::ensure(broker, &api, layout, &stream, durable).await?;
    }
    let listing = Listing::read(&api, layout, name).await?;
    if listing.any().is_some() {
        Beginning::find(&api, layout, &stream, durable, &listing).await?;
    }
    let registry = Registry::new(&api, name);
    remove_workers(&registry).await?;
    let beginning = Beginning::at(&api, layout, &stream, durable, to).await?;
    let seek = Seek {
        context,
        api: &api,
        stream: &stream,
        durable,
        registry,
        beginning,
    };
    let partitions = context.partitions(only).into_iter();
    let moves = partitions.map(|it| seek.replace(it, listing.get(it)));
    let made = in_bulk(moves.collect()).await?;
    let listing = Listing::read(&api, layout, name).await?;
    listing.tidy(&api, None).await?;
    if listing.has_plain() {
        consumer::delete(&api, name).await?;
    }
    let holds = |it: &ConsumerName| {
        listing
            .get(it.partition)
            .is_some_and(|now| now.continues(it))
    };
    match made.iter().all(holds) {
        true => Ok(()),
        false => Err(consumer::held(name)),
    }
}

struct Seek<'a> {
    context: &'a Context,
    api: &'a Api<'a>,
    stream: &'a Stream,
    durable: &'a Durable,
    registry: Registry,
    beginning: Beginning,
}

impl Seek<'_> {
    async fn replace(&self, partition: u32, old: Option<&ConsumerName>) -> Result<ConsumerName> {
        let (key, record) = (Key::Partition(partition), PartitionRecord::default());
        let revision = self.registry.put(self.stream, key, &record).await?;
        let generation = revision.max(old.map_or(0, |it| it.generation.saturating_add(1)));
        let (layout, place) = (self.context.layout(), (partition, generation));
        (self
            .beginning
            .create(self.api, layout, self.stream, self.durable, place))
        .await
    }
}

/// None of them is connected, so the next worker need not wait for their leases to end.
async fn remove_workers(registry: &Registry) -> Result<()> {
    for worker in registry.workers().await? {
        let stored = registry.get::<WorkerRecord>(Key::Worker(&worker)).await?;
        registry
            .remove(Key::Worker(&worker), stored.revision)
            .await?;
    }
    Ok(())
}

/// Removes the durable whatever count of partitions it has, so that this is the cure for a wrong one.
pub async fn forget(broker: &Broker, durable: &Durable) -> Result<()> {
    let (api, name) = (broker.api().await?, durable.name.as_str());
    check_name("durable", name)?;
    if broker.find(&api).await?.is_none() {
        return Ok(());
    }
    let is_partitioned = broker.options().partitions.is_some();
    let mut names = match is_partitioned {
        true => api.consumer_names().await?,
        false => consumer::names_if_allowed(&api).await?,
    };
    names.retain(|it| ConsumerName::parse(it).is_some_and(|it| it.durable == name));
    if names.is_empty() && !is_partitioned {
        return consumer::forget(broker, durable).await;
    }
    refuse_if_held(&api, name).await?;
    consumers::delete_all(&api, names).await?;
    consumer::delete(&api, name).await?;
    let registry = Registry::new(&api, name);
    registry.clear(&escaped(name)).await?;
    if Durable::replayed_by(name).is_some() {
        clear_dead_replays(&api, &registry).await?;
    }
    Ok(())
}

/// The server removes the consumers of a replay that was killed, but not its keys.
async fn clear_dead_replays(api: &Api<'_>, registry: &Registry) -> Result<()> {
    let replays = registry.replays().await?;
    let names = api.consumer_names().await?;
    let live: HashSet<_> = names
        .iter()
        .map(|it| escaped(&ConsumerName::durable_of(it)))
        .collect();
    for replay in replays {
        if !live.contains(&replay) {
            registry.clear(&replay).await?;
        }
    }
    Ok(())
}

async fn refuse_if_held(api: &Api<'_>, durable: &str) -> Result<()> {
    let is_plainly_held = match api.consumer(durable).await? {
        Some(plain) => consumer::is_held(api, &plain).await?,
        None => false,
    };
    if is_plainly_held || consumer::has_listener(api, &channel(api.stream, durable)).await? {
        return Err(consumer::held(durable));
    }
    Ok(())
}
