//! Removes entries from the stream: those that `keep` does not retain, or all.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::{Api, Consumer, Stream};
use super::broker::Broker;
use super::fault::{Fault, Result, code, optional};
use super::{bucket, consumer};
use crate::retention::{Keep, Log};

/// A round that takes longer cuts what it has found, and the next goes on from there.
const ROUND: Duration = Duration::from_secs(20);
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
    for durable in &broker.options.durables {
        if consumers.iter().all(|known| known.name != durable.name) {
            consumers.push(consumer::ensure(&api, durable).await?);
        }
    }
    let mut positions = Vec::new();
    for consumer in &consumers {
        positions.push(position(&api, &stream, consumer).await?);
    }
    let mut next = keep.clone();
    let cut = find_cut(&api, &stream, &positions, &mut next).await?;
    if cut > stream.offsets().start {
        for (Consumer { name, .. }, first) in consumers.iter().zip(positions) {
            if first >= cut {
                continue;
            }
            // Recorded first, so that no job can Complete between the two.
            bucket::record_loss(&api, &stream, name, first..=cut - 1).await?;
            let count = cut - first;
            tracing::error!(
                event = "entries_dropped",
                feed = broker.feed,
                durable = name,
                count,
                "`keep` drops up to {count} entries that the durable {name:?} has not settled"
            );
        }
        if !remove_below(&api, stream.offsets().start..cut).await? {
            return Ok(());
        }
    }
    *keep = next;
    Ok(())
}

/// Returns whether it got to the end of these offsets, which are the stream's oldest.
async fn remove_below(api: &Api<'_>, mut offsets: Range<u64>) -> Result<bool> {
    if api.link.is_at_least([2, 10, 0]) {
        return remove(api, json!({"seq": offsets.end})).await.map(|_| true);
    }
    // At any purge, 2.9 counts all that its consumers have out as acknowledged.
    let end = Instant::now() + ROUND;
    while !offsets.is_empty() && Instant::now() < end {
        let mut deletes = Vec::new();
        for offset in offsets.by_ref().take(DELETES) {
            deletes.push(delete(api, offset));
        }
        try_join_all(deletes).await?;
    }
    Ok(offsets.is_empty())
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
    #[derive(Deserialize)]
    struct Page {
        total: usize,
        consumers: Option<Vec<Consumer>>,
        missing: Option<Vec<String>>,
    }
    let mut all = Vec::new();
    loop {
        let request = json!({"offset": all.len()});
        let page: Page = api.ask("CONSUMER.LIST", None, request).await?;
        let found = page.consumers.unwrap_or_default();
        let is_short = found.is_empty() && all.len() < page.total;
        if is_short || page.missing.is_some_and(|names| !names.is_empty()) {
            return Err(Fault::passing(
                "a consumer of the stream does not answer, so nothing is trimmed",
            ));
        }
        all.extend(found);
        if all.len() >= page.total {
            return Ok(all);
        }
    }
}

/// The oldest entry that the consumer may still need.
async fn position(api: &Api<'_>, stream: &Stream, consumer: &Consumer) -> Result<u64> {
    let offsets = stream.offsets();
    // The server does not say where the entries that it gave up on are.
    let floor = match consumer.given_up() {
        0 => consumer.floor().max(offsets.start),
        _ => offsets.start,
    };
    if consumer.filters().is_empty() {
        return Ok(floor);
    }
    let next = api.next_entry(floor, consumer.filters()).await?;
    Ok(next.map_or(offsets.end, |entry| entry.seq))
}

pub(super) async fn purge(broker: &Broker) -> Result<u64> {
    let api = broker.api().await?;
    match broker.find(&api).await? {
        Some(_) => remove(&api, Value::Null).await,
        None => Ok(0),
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
