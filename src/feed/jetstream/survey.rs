//! Reads that change nothing: the depth, the audit and the peek.

use std::ops::RangeInclusive;

use super::api::{Api, Consumer, Stream};
use super::broker::Broker;
use super::content::Decoder;
use super::fault::Result;
use super::{bucket, consumer};
use crate::feed::{Depth, Durable, Marker, Shortfall, Start};
use crate::unit::Unit;

/// The durable's consumer, or what it would be. `None`: it would take the whole stream.
async fn view(api: &Api<'_>, durable: &Durable) -> Result<Option<Consumer>> {
    match api.consumer(&durable.name).await? {
        Some(found) => consumer::vet(&found, durable).map(|()| Some(found)),
        None if durable.start == Start::First && durable.subjects.is_empty() => Ok(None),
        None => consumer::rehearse(api, durable).await.map(Some),
    }
}

pub(super) async fn depth(broker: &Broker, durable: &Durable) -> Result<Depth> {
    let api = broker.api().await?;
    let mut depth = Depth::new(&broker.feed, false);
    let Some(stream) = broker.find(&api).await? else {
        return Ok(depth);
    };
    let oldest = stream.offsets().start;
    let Some(consumer) = view(&api, durable).await? else {
        (depth.visible, depth.position) = (stream.state.messages, Some(oldest));
        return Ok(depth);
    };
    depth.visible = waiting(&api, &stream, &consumer).await?;
    // This includes units given back, which the server does not count apart.
    depth.in_flight = consumer.num_ack_pending;
    depth.position = Some(consumer.floor().max(oldest));
    Ok(depth)
}

/// A consumer's own count follows a publish only after its confirm, so the stream is asked too.
async fn waiting(api: &Api<'_>, stream: &Stream, consumer: &Consumer) -> Result<u64> {
    let offsets = stream.offsets();
    let next = offsets.start.max(consumer.delivered.stream_seq + 1);
    let has_gaps = stream.state.messages != offsets.end.saturating_sub(offsets.start);
    if consumer.config.deliver_policy == "last_per_subject" {
        Ok(consumer.num_pending)
    } else if next >= offsets.end || (consumer.filters().is_empty() && !has_gaps) {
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
        && consumer.config.deliver_policy != "last_per_subject"
}

/// Entries that the stream's limits removed before their delivery. The stream must
/// have been read first. The consumer's next pull wipes this trace out.
pub(super) fn overtaken(stream: &Stream, consumer: &Consumer) -> Option<RangeInclusive<u64>> {
    let missed = consumer.delivered.stream_seq + 1..=stream.offsets().start - 1;
    (takes_every_entry(stream, consumer) && !missed.is_empty()).then_some(missed)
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
    let lost = bucket::loss(&api, name, since).await?;
    if let Some(offsets) = lost.or_else(|| overtaken(&stream, &consumer)) {
        let (first, last) = offsets.into_inner();
        return Ok(Some(Shortfall::Dropped(format!(
            "retention removed offsets {first} to {last} of the stream `{}` before the durable `{name}` had settled them",
            api.stream
        ))));
    }
    let (count, most) = (consumer.given_up(), consumer.config.max_deliver);
    Ok((count > 0).then(|| {
        Shortfall::SetAside(format!(
            "the consumer `{name}` has given up on {count} of its units, at its `max_deliver` of {most}"
        ))
    }))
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
        Some(durable) => view(&api, durable).await?,
        None => None,
    };
    let mut next = consumer.as_ref().map_or(1, Consumer::floor);
    let filters = consumer.as_ref().map_or(&[][..], Consumer::filters);
    let mut decoder = Decoder::new(api.stream, &stream);
    while next < stream.offsets().end
        && let Some(entry) = api.next_entry(next, filters).await?
    {
        next = entry.seq + 1;
        if !visit(decoder.stored(entry).0) {
            break;
        }
    }
    Ok(())
}
