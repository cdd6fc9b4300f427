//! Removes entries from the stream: those that `keep` does not retain, or all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::{Api, in_bulk};
use super::broker::Broker;
use super::fault::{DEADLINE, Fault, Result, code, optional};
use super::info::{Consumer, Stream};
use super::partitions::ConsumerName;
use super::{bucket, durables, settings};
use crate::retention::{Keep, Log};

/// A round that takes longer cuts what it has found, and the next goes on from there.
const ROUND: Duration = Duration::from_secs(20);
/// How long the record of a purge is tried for. A cluster that is electing a leader
/// answers with silence, so this spans several requests' deadlines.
const RECORDING: Duration = DEADLINE.saturating_mul(3);
/// How many entries are deleted at once, where they cannot be purged.
const DELETES: usize = 256;

pub(super) async fn trim(broker: &Broker, keep: &mut Keep) -> Result<()> {
    let api = broker.api().await?;
    let Some(stream) = broker.find(&api).await? else {
        return Ok(());
    };
    if !stream.is_log() {
        return Err(Fault::fatal(format!(
            "`keep` needs `limits` retention, and the stream `{}` removes its entries by itself",
            api.stream
        )));
    }
    let mut consumers = list(&api).await?;
    durables::complete(broker, &api, &stream, &mut consumers).await?;
    let positions = consumers
        .iter()
        .map(|it| position(broker, &api, &stream, it));
    let positions = in_bulk(positions.collect()).await?;
    let mut next = keep.clone();
    let cut = find_cut(&api, &stream, &positions, &mut next).await?;
    if cut > stream.offsets().start {
        let mut oldest = BTreeMap::new();
        for (consumer, position) in consumers.iter().zip(positions) {
            let durable = oldest.entry(ConsumerName::durable_of(&consumer.name));
            let first = durable.or_insert(position);
            *first = position.min(*first);
        }
        for (name, &first) in &oldest {
            if first >= cut {
                continue;
            }
            // Recorded first, so that no job can Complete between the two.
            bucket::record_loss(&api, &stream, name, first..=cut - 1).await?;
            let count = cut - first;
            tracing::error!(
                event = "entries_dropped",
                feed = broker.feed(),
                durable = name,
                count,
                "`keep` drops up to {count} entries that the durable {name:?} has not settled"
            );
        }
        if !remove_below(&api, stream.offsets().start..cut, consumers).await? {
            return Ok(());
        }
    }
    *keep = next;
    Ok(())
}

/// Returns whether it got to the end of these offsets, which are the stream's oldest.
///
/// A purge is fast, but harms consumers that have units out. 2.9 counts those units as
/// acknowledged. Later servers empty the queue of units that wait for redelivery, which then
/// come a lease later, behind newer ones. Deleting entries one by one does neither.
async fn remove_below(
    api: &Api<'_>,
    mut offsets: Range<u64>,
    mut consumers: Vec<Consumer>,
) -> Result<bool> {
    let can_purge = api.link.is_at_least([2, 10, 0]);
    let (end, mut count) = (Instant::now() + ROUND, 1);
    while !offsets.is_empty() {
        if Instant::now() >= end {
            return Ok(false);
        }
        if can_purge {
            let earlier = std::mem::replace(&mut consumers, list(api).await?);
            if !consumers.iter().any(|it| may_have_queued(it, &earlier)) {
                break;
            }
        }
        let deletes = offsets.clone().take(count).map(|at| delete(api, at));
        match try_join_all(deletes.collect::<Vec<_>>()).await {
            // The stream or the login forbids deletes, and the log must not grow for ever.
            Err(fault) if can_purge && fault.is_fatal() => break,
            deleted => offsets.start += deleted?.len() as u64,
        }
        count = DELETES.min(count * 4);
    }
    if !offsets.is_empty() {
        remove(api, json!({"seq": offsets.end})).await?;
    }
    Ok(true)
}

/// Whether units may be waiting in a pull consumer's redelivery queue. The server serves that
/// queue first, so it is empty if a pull is waiting or a new entry has just been delivered.
fn may_have_queued(consumer: &Consumer, earlier: &[Consumer]) -> bool {
    let has_advanced = |then: &Consumer| {
        then.name == consumer.name && then.delivered.stream_seq < consumer.delivered.stream_seq
    };
    consumer.num_ack_pending > 0
        && ConsumerName::parse(&consumer.name).is_none()
        && consumer.config.deliver_subject.is_empty()
        && (consumer.num_waiting == 0 || consumer.paused)
        && !earlier.iter().any(has_advanced)
}

async fn delete(api: &Api<'_>, offset: u64) -> Result<()> {
    let request = json!({"seq": offset, "no_erase": true});
    match api
        .ask::<IgnoredAny>("STREAM.MSG.DELETE", None, request)
        .await
    {
        Err(fault) if fault.message.contains("not permitted") => Err(Fault::fatal(fault.message)),
        // Both say that the entry has gone already.
        deleted => optional(deleted, &[code::NO_SEQUENCE, code::DELETE_FAILED]).map(drop),
    }
}

async fn find_cut(
    api: &Api<'_>,
    stream: &Stream,
    durables: &[u64],
    keep: &mut Keep,
) -> Result<u64> {
    let end = Instant::now() + ROUND;
    let mut search = keep.search(Log {
        now: Timestamp::now(),
        offsets: stream.offsets(),
        length: stream.state.messages,
        durables,
    });
    while let Some(offset) = search.wants()
        && Instant::now() < end
        && let Some(entry) = api.next_entry(offset, &[]).await?
    {
        search.answer(entry.time);
    }
    Ok(search.cut())
}

/// Every consumer of the stream, whoever made it.
async fn list(api: &Api<'_>) -> Result<Vec<Consumer>> {
    match api.consumers().await? {
        (all, true) => Ok(all),
        (_, false) => Err(Fault::passing(
            "a consumer of the stream does not answer, so nothing is trimmed",
        )),
    }
}

/// The oldest entry that the consumer may still need.
async fn position(
    broker: &Broker,
    api: &Api<'_>,
    stream: &Stream,
    consumer: &Consumer,
) -> Result<u64> {
    let offsets = stream.offsets();
    let mut durables = broker.options().durables.iter();
    let is_ours = durables.any(|durable| durable.name == consumer.name);
    // The server does not say where the entries that it gave up on are, and
    // counts them together with those that are out for a second time.
    let may_have_given_up = (consumer.config.max_deliver > 0 && consumer.num_redelivered > 0)
        || (is_ours && settings::forgets_given_up(consumer, api.link.version()));
    let floor = match may_have_given_up {
        true => offsets.start,
        false => consumer.floor().max(offsets.start),
    };
    if consumer.filters().is_empty() {
        return Ok(floor);
    }
    let next = api.next_entry(floor, consumer.filters()).await?;
    Ok(next.map_or(offsets.end, |entry| entry.seq))
}

pub(super) async fn purge(broker: &Broker) -> Result<u64> {
    let api = broker.api().await?;
    let Some(stream) = broker.find(&api).await? else {
        return Ok(0);
    };
    let count = remove(&api, Value::Null).await?;
    if (stream.config.num_replicas > 1 || broker.options().partitions.is_some())
        && let Err(fault) = record_purge(broker).await
    {
        tracing::warn!(
            event = "purge_not_recorded",
            feed = broker.feed(),
            "after a change of leader, a job may take this purge for a loss: {}",
            fault.message
        );
    }
    Ok(count)
}

/// Running the command again would purge newer entries too, so the record is tried again here.
async fn record_purge(broker: &Broker) -> Result<()> {
    let end = Instant::now() + RECORDING;
    loop {
        let record = async {
            let api = broker.api().await?;
            bucket::record_purge(&api, &api.info().await?).await
        };
        match record.await {
            Err(fault) if !fault.is_fatal() && Instant::now() < end => {
                tokio::time::sleep(RECORDING / 100).await;
            }
            recorded => return recorded,
        }
    }
}

async fn remove(api: &Api<'_>, which: Value) -> Result<u64> {
    #[derive(Deserialize)]
    struct Purged {
        purged: u64,
    }
    let Purged { purged } = api.ask("STREAM.PURGE", None, which).await?;
    Ok(purged)
}
