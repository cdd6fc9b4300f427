//! Reads that change nothing: the span, the peek, the audit and the check.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::json;

use super::beginning::Beginning;
use super::consumers::{self, Listing};
use super::context::{Context, refuse_work_queue};
use super::cursor::{Cursor, survey};
use super::loss;
use super::name::ConsumerName;
use super::registry::{Key, Registry};
use crate::feed::jetstream::api::{Api, in_bulk};
use crate::feed::jetstream::content::{Decoder, is_stored_delete_marker};
use crate::feed::jetstream::fault::Result;
use crate::feed::jetstream::info::Stream;
use crate::feed::jetstream::routes::Routes;
use crate::feed::jetstream::{bucket, inspect, interest, settings};
use crate::feed::{Durable, Marker, Shortfall};
use crate::unit::Unit;

pub async fn span(context: &Context, only: Option<u32>) -> Result<Option<RangeInclusive<u64>>> {
    let broker = context.broker();
    let whole = inspect::span(broker).await?;
    let subject = only.and_then(|it| context.layout().subject(it));
    let (Some(subject), Some(_)) = (subject, &whole) else {
        return Ok(whole);
    };
    let api = broker.api().await?;
    let last = api.entry(json!({"last_by_subj": subject})).await?;
    let first = api.next_entry(1, &[subject]).await?;
    let span = first.zip(last).map(|(first, last)| first.seq..=last.seq);
    Ok(span.filter(|span| !span.is_empty()))
}

/// Merges the partitions, in the order of the stream.
pub async fn peek(
    context: &Context,
    durable: Option<&Durable>,
    only: Option<u32>,
    visit: &mut (dyn FnMut(Unit) -> bool + Send),
) -> Result<()> {
    let (api, partitions) = (context.broker().api().await?, context.partitions(only));
    let Some(stream) = context.broker().find(&api).await? else {
        return Ok(());
    };
    let cursors = cursors(context, &api, &stream, durable, &partitions).await?;
    let firsts = cursors.iter().map(|it| it.next(&api, &stream, 1));
    let firsts = in_bulk(firsts.collect()).await?.into_iter().enumerate();
    let firsts = firsts.filter_map(|(index, entry)| entry.map(|it| (it.seq, (index, it))));
    let mut heads: BTreeMap<_, _> = firsts.collect();
    let mut decoder = Decoder::new(api.stream, &stream);
    while let Some((offset, (index, entry))) = heads.pop_first()
        && offset < stream.offsets().end
    {
        if !is_stored_delete_marker(&entry) {
            let (mut unit, _) = decoder.stored(entry);
            unit.partition = Some(partitions[index]);
            if !visit(unit) {
                break;
            }
        }
        let next = cursors[index].next(&api, &stream, offset + 1).await?;
        heads.extend(next.map(|entry| (entry.seq, (index, entry))));
    }
    Ok(())
}

async fn cursors(
    context: &Context,
    api: &Api<'_>,
    stream: &Stream,
    durable: Option<&Durable>,
    partitions: &[u32],
) -> Result<Vec<Cursor>> {
    let layout = context.layout();
    let Some(durable) = durable else {
        let from_start = |&partition: &u32| Cursor::at(layout.filters(partition, &[]), 1);
        return Ok(partitions.iter().map(from_start).collect());
    };
    let (listing, beginning) = survey(context, api, stream, durable).await?;
    let reads = partitions
        .iter()
        .map(|&it| cursor(context, api, it, listing.get(it), beginning.as_ref()));
    in_bulk(reads.collect()).await
}

async fn cursor(
    context: &Context,
    api: &Api<'_>,
    partition: u32,
    name: Option<&ConsumerName>,
    beginning: Option<&Beginning>,
) -> Result<Cursor> {
    let layout = context.layout();
    let Some(name) = name else {
        let filters = beginning.map(|it| it.filters(layout, partition));
        let origin = beginning.map_or(1, |it| it.lineage().origin);
        return Ok(Cursor::at(filters.unwrap_or_default(), origin));
    };
    let (name, consumer) = consumers::read(api, name).await?;
    let registry = Registry::new(api, &name.durable);
    let record = registry.get(Key::Partition(partition)).await?;
    Ok(Cursor::of(&name, &consumer, record.value.as_ref()))
}

pub async fn audit(
    context: &Context,
    durable: &Durable,
    marker: Option<&Marker>,
) -> Result<Option<Shortfall>> {
    let (api, name) = (context.broker().api().await?, &durable.name);
    let Some(stream) = context.broker().find(&api).await? else {
        return Ok(None);
    };
    context.check(&api, &stream).await?;
    let all = consumers::current(&api, context.layout(), name).await?;
    if all.is_empty() {
        return Ok(None);
    }
    let (began, started) = (loss::since(&all)?, marker.and_then(|it| it.started));
    let since = started.map_or(began, |started| started.max(began));
    let lost = match bucket::loss(&api, name, since).await? {
        None => loss::overtaken(&api, context.layout(), &stream, &all).await?,
        recorded => recorded,
    };
    Ok(lost.map(|offsets| inspect::dropped(&api, name, offsets)))
}

/// Refuses and warns as joining and publishing would.
pub async fn check_use(
    context: &Context,
    durables: &[Durable],
    is_published_to: bool,
) -> Result<()> {
    let (broker, layout) = (context.broker(), context.layout());
    let api = broker.api().await?;
    durables
        .iter()
        .try_for_each(|it| layout.refuse_subjects(it))?;
    if is_published_to {
        layout.refuse_wildcards()?;
    }
    let Some(stream) = broker.find(&api).await? else {
        return Ok(());
    };
    context.check(&api, &stream).await?;
    settings::warn_of_stream(broker.feed(), &stream);
    for durable in durables {
        refuse_work_queue(&api, &stream)?;
        let listing = Listing::read(&api, layout, &durable.name).await?;
        if listing.any().is_some() || listing.has_plain() {
            Beginning::find(&api, layout, &stream, durable, &listing).await?;
        }
        settings::warn_of_durable(broker.feed(), &stream, &durable.name, None);
    }
    if is_published_to {
        let routes = Routes::new(broker, &stream)?;
        if stream.needs_interest() {
            interest::check(&api, &stream, durables, routes.subjects()).await?;
        }
    }
    Ok(())
}
