//! Reads that change nothing: the depth, the span, the audit, the peek and the check.

use std::ops::RangeInclusive;

use super::api::Api;
use super::broker::Broker;
use super::content::{Decoder, is_stored_delete_marker};
use super::fault::Result;
use super::info::{Consumer, Stream};
use super::routes::Routes;
use super::{bucket, consumer, interest, position, settings};
use crate::feed::{Depth, Durable, Marker, Shortfall, Start};
use crate::unit::Unit;

/// The durable's consumer, or what it would be. `None`: it would take the whole stream.
async fn view(api: &Api<'_>, stream: &Stream, durable: &Durable) -> Result<Option<Consumer>> {
    match api.consumer(&durable.name).await? {
        Some(found) => {
            settings::validate(&found, durable, api.link.version()).map(|()| Some(found))
        }
        None if durable.start == Start::First && durable.subjects.is_empty() => Ok(None),
        None => consumer::temporary(api, stream, durable).await.map(Some),
    }
}

pub(super) async fn depth(broker: &Broker, durable: &Durable) -> Result<Depth> {
    let api = broker.api().await?;
    let mut depth = Depth::new(broker.feed(), false);
    let Some(stream) = broker.find(&api).await? else {
        return Ok(depth);
    };
    let oldest = stream.offsets().start;
    let Some(consumer) = view(&api, &stream, durable).await? else {
        (depth.visible, depth.position) = (stream.state.messages, Some(oldest));
        return Ok(depth);
    };
    depth.visible = waiting(&api, &stream, &consumer).await?;
    // This includes units given back, which the server does not count apart.
    depth.in_flight = consumer.num_ack_pending;
    depth.position = Some(position::oldest_unsettled(broker, &api, &stream, &consumer).await?);
    Ok(depth)
}

pub(super) async fn span(broker: &Broker) -> Result<Option<RangeInclusive<u64>>> {
    let stream = broker.find(&broker.api().await?).await?;
    let state = stream.map(|it| it.state).filter(|state| state.messages > 0);
    Ok(state.map(|state| state.first_seq..=state.last_seq))
}

/// A consumer's own count follows a publish only after its confirm, so the stream is asked too.
async fn waiting(api: &Api<'_>, stream: &Stream, consumer: &Consumer) -> Result<u64> {
    let offsets = stream.offsets();
    let next = offsets.start.max(consumer.delivered.stream_seq + 1);
    if !consumer.skips_nothing() {
        Ok(consumer.num_pending)
    } else if next >= offsets.end || (consumer.filters().is_empty() && !stream.has_gaps()) {
        Ok(offsets.end.saturating_sub(next))
    } else {
        let found = api.next_entry(next, consumer.filters()).await?;
        Ok(found.map_or(0, |_| consumer.num_pending.max(1)))
    }
}

/// Whether a gap in what this consumer is given can only be entries that it has lost.
pub(super) fn takes_every_entry(stream: &Stream, consumer: &Consumer) -> bool {
    let filters = consumer.filters();
    stream.is_log()
        && (filters.is_empty() || filters == stream.config.subjects)
        && consumer.skips_nothing()
}

/// Entries that the stream's limits removed before their delivery. The stream must
/// have been read first. The consumer's next pull wipes this trace out.
pub(super) async fn overtaken(
    api: &Api<'_>,
    stream: &Stream,
    consumer: &Consumer,
) -> Result<Option<RangeInclusive<u64>>> {
    let (mut first, last) = (
        consumer.delivered.stream_seq + 1,
        stream.offsets().start - 1,
    );
    if first > last || !takes_every_entry(stream, consumer) {
        return Ok(None);
    }
    if stream.config.num_replicas > 1 {
        match bucket::purged(api, consumer.created).await {
            Ok(purged) => first = first.max(purged.unwrap_or(0).saturating_add(1)),
            // A daemon's login need not be allowed to read the bucket.
            Err(fault) if fault.is_fatal() => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok((first <= last).then_some(first..=last))
}

pub(super) async fn audit(
    broker: &Broker,
    durable: &Durable,
    marker: Option<&Marker>,
) -> Result<Option<Shortfall>> {
    let (api, name) = (broker.api().await?, &durable.name);
    let Some(stream) = broker.find(&api).await? else {
        return Ok(None);
    };
    let Some(consumer) = api.consumer(name).await? else {
        return Ok(None);
    };
    // A seek makes the consumer anew, and so forgives what it had lost.
    let started = marker.and_then(|marker| marker.started);
    let since = started.map_or(consumer.created, |started| started.max(consumer.created));
    let lost = match bucket::loss(&api, name, since).await? {
        None => overtaken(&api, &stream, &consumer).await?,
        recorded => recorded,
    };
    if let Some(offsets) = lost {
        return Ok(Some(dropped(&api, name, offsets)));
    }
    let (count, most) = (consumer.given_up(), consumer.config.max_deliver);
    Ok((count > 0).then(|| {
        Shortfall::SetAside(format!(
            "the consumer `{name}` has given up on {count} of its units, at its `max_deliver` of {most}"
        ))
    }))
}

pub(super) fn dropped(api: &Api<'_>, durable: &str, offsets: RangeInclusive<u64>) -> Shortfall {
    let (first, last) = offsets.into_inner();
    Shortfall::Dropped(format!(
        "retention removed offsets {first} to {last} of the stream `{}` before the durable `{durable}` had settled them",
        api.stream
    ))
}

pub(super) async fn peek(
    broker: &Broker,
    durable: Option<&Durable>,
    visit: &mut (dyn FnMut(Unit) -> bool + Send),
) -> Result<()> {
    let api = broker.api().await?;
    let Some(stream) = broker.find(&api).await? else {
        return Ok(());
    };
    let consumer = match durable {
        Some(durable) => view(&api, &stream, durable).await?,
        None => None,
    };
    let mut next = consumer.as_ref().map_or(1, Consumer::floor);
    let filters = consumer.as_ref().map_or(&[][..], Consumer::filters);
    let mut decoder = Decoder::new(api.stream, &stream);
    while next < stream.offsets().end
        && let Some(entry) = api.next_entry(next, filters).await?
    {
        next = entry.seq + 1;
        if !is_stored_delete_marker(&entry) && !visit(decoder.stored(entry).0) {
            break;
        }
    }
    Ok(())
}

/// Refuses and warns as subscribing and publishing would.
pub(super) async fn check_use(
    broker: &Broker,
    durables: &[Durable],
    is_published_to: bool,
) -> Result<()> {
    let api = broker.api().await?;
    let Some(stream) = broker.find(&api).await? else {
        return Ok(());
    };
    settings::warn_of_stream(broker.feed(), &stream);
    for durable in durables {
        let found = api.consumer(&durable.name).await?;
        match &found {
            Some(found) => settings::validate(found, durable, api.link.version())?,
            None => consumer::refuse_if_partitioned(&api, &durable.name).await?,
        }
        settings::warn_of_durable(broker.feed(), &stream, &durable.name, found.as_ref());
    }
    if is_published_to {
        let routes = Routes::new(broker, &stream)?;
        if stream.needs_interest() {
            interest::check(&api, &stream, durables, routes.subjects()).await?;
        }
    }
    Ok(())
}
