//! Where the partitions of a durable begin, and making their first consumers.

use super::adoption::adopt;
use super::consumers::{self, Listing};
use super::layout::Layout;
use super::lineage::Lineage;
use super::name::ConsumerName;
use crate::feed::jetstream::api::{Api, in_bulk};
use crate::feed::jetstream::broker::Broker;
use crate::feed::jetstream::consumer;
use crate::feed::jetstream::fault::{Fault, Result};
use crate::feed::jetstream::info::Stream;
use crate::feed::{Durable, Remedy, Start};

/// What a partition that has no consumer starts with.
pub struct Beginning {
    id: u32,
    lineage: Lineage,
    /// The filters of a partition that is the whole stream.
    whole: Vec<String>,
}

impl Beginning {
    /// That of the durable's other partitions, else its position without partitions, else its `start`.
    pub async fn find(
        api: &Api<'_>,
        layout: &Layout,
        stream: &Stream,
        durable: &Durable,
        listing: &Listing,
    ) -> Result<Self> {
        if let Some(name) = listing.any() {
            let (name, sibling) = consumers::read(api, name).await?;
            let wanted = layout.filters(name.partition, &durable.subjects);
            consumers::validate(&sibling, &durable.name, wanted)?;
            return Ok(Self {
                id: name.lineage,
                lineage: Lineage::of(&sibling)?,
                whole: sibling.filters().to_vec(),
            });
        }
        if !listing.has_plain() {
            return Self::at(api, layout, stream, durable, durable.start).await;
        }
        let plain = api.consumer(&durable.name).await?;
        let plain = plain.ok_or_else(|| Fault::passing("the durable is being given partitions"))?;
        consumers::validate(&plain, &durable.name, durable.subjects.clone())?;
        Ok(Self {
            id: fastrand::u32(..),
            lineage: adopt(layout, stream, durable, &plain)?,
            whole: plain.filters().to_vec(),
        })
    }

    /// A new one. A time, or `next`, becomes one sequence for all partitions.
    pub async fn at(
        api: &Api<'_>,
        layout: &Layout,
        stream: &Stream,
        durable: &Durable,
        start: Start,
    ) -> Result<Self> {
        let offsets = stream.offsets();
        let origin = match start {
            Start::First => offsets.start,
            Start::Next => offsets.end,
            Start::Offset(offset) => offset,
            Start::Time(_) | Start::Ago(_) => {
                let mut probe = Durable::new(&durable.name);
                probe.start = start;
                consumer::temporary(api, stream, &probe).await?.floor()
            }
        };
        let origin = origin.max(offsets.start).min(offsets.end);
        Ok(Self {
            id: fastrand::u32(..),
            lineage: Lineage::new(durable, origin),
            whole: whole_filters(api, layout, durable).await?,
        })
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub fn filters(&self, layout: &Layout, partition: u32) -> Vec<String> {
        layout.filters(partition, &self.whole)
    }

    pub async fn create(
        &self,
        api: &Api<'_>,
        layout: &Layout,
        stream: &Stream,
        durable: &Durable,
        (partition, generation): (u32, u64),
    ) -> Result<ConsumerName> {
        let name = ConsumerName {
            durable: durable.name.clone(),
            partition,
            count: layout.count(),
            lineage: self.id,
            generation,
        };
        let (filters, from) = (self.filters(layout, partition), self.lineage.origin);
        consumers::create(api, stream, &name, &self.lineage, filters, from).await?;
        Ok(name)
    }
}

/// A pipeline without `subjects` keeps the filters that its durable has, and so does its replay.
async fn whole_filters(api: &Api<'_>, layout: &Layout, durable: &Durable) -> Result<Vec<String>> {
    if layout.template().is_some() || !durable.subjects.is_empty() {
        return Ok(durable.subjects.clone());
    }
    let original = Durable::replayed_by(&durable.name).unwrap_or(&durable.name);
    let listing = Listing::read(api, layout, original).await?;
    let found = match listing.any() {
        Some(name) => Some(consumers::read(api, name).await?.1),
        None if listing.has_plain() => api.consumer(original).await?,
        None => None,
    };
    Ok(found.map_or_else(Vec::new, |it| it.filters().to_vec()))
}

/// Makes the consumers that the durable lacks. It returns false, and makes none,
/// while a worker without partitions holds the durable.
pub async fn ensure(
    broker: &Broker,
    api: &Api<'_>,
    layout: &Layout,
    stream: &Stream,
    durable: &Durable,
) -> Result<bool> {
    let name = durable.name.as_str();
    layout.refuse_subjects(durable)?;
    let mut listing = Listing::read(api, layout, name).await?;
    if listing.has_plain()
        && let Some(plain) = api.consumer(name).await?
        && consumer::is_held(api, &plain).await?
    {
        return Ok(false);
    }
    if listing.any().is_none() {
        // Workers that start together each make one consumer, and all follow the same one of those.
        let first = Beginning::find(api, layout, stream, durable, &listing).await?;
        first.create(api, layout, stream, durable, (0, 0)).await?;
        announce(broker, name, first.lineage.origin, listing.has_plain());
        listing = Listing::read(api, layout, name).await?;
    }
    let missing = listing.missing();
    if !missing.is_empty() {
        let beginning = Beginning::find(api, layout, stream, durable, &listing).await?;
        let create = |partition| beginning.create(api, layout, stream, durable, (partition, 0));
        in_bulk(missing.iter().copied().map(create).collect()).await?;
    }
    // The first consumers of a worker that started at the same time may have been replaced already.
    if !missing.is_empty() {
        listing = Listing::read(api, layout, name).await?;
    }
    listing.tidy(api, None).await?;
    if listing.has_plain() {
        consumer::delete(api, name).await?;
    }
    Ok(true)
}

pub fn held_without_partitions(durable: &Durable) -> Fault {
    let name = &durable.name;
    Fault::new(
        Remedy::Retry,
        format!(
            "a worker without `partitions` holds the durable `{name}`; the partitions go on from its position once it has stopped"
        ),
    )
}

fn announce(broker: &Broker, durable: &str, origin: u64, was_plain: bool) {
    let feed = broker.feed();
    if was_plain {
        tracing::info!(
            event = "durable_partitioned",
            feed,
            durable,
            "the durable {durable:?} had no partitions, and they go on from its oldest unsettled entry, at sequence {origin}"
        );
    } else {
        tracing::info!(
            event = "durable_created",
            feed,
            durable,
            "the durable {durable:?} did not exist, and was created at sequence {origin}"
        );
    }
}
