//! Finds entries that retention removed before their partition had settled them.
//!
//! A partition's sequences have gaps anyway, and the server does not say whose a removed entry
//! was. So a loss is reported only with proof: an entry that is known to have been waiting is
//! gone, or the stream's oldest entry is beyond all that any partition has been given.

use std::ops::RangeInclusive;

use jiff::Timestamp;

use super::agreement::covers;
use super::consumers;
use super::layout::Layout;
use super::lineage::Lineage;
use crate::feed::jetstream::api::Api;
use crate::feed::jetstream::bucket;
use crate::feed::jetstream::fault::Result;
use crate::feed::jetstream::info::{Consumer, Stream};
use crate::feed::jetstream::inspect::takes_every_entry;

pub type Loss = Option<RangeInclusive<u64>>;

/// What was removed before any of these consumers came to it. The stream must have been read first.
pub async fn overtaken(
    api: &Api<'_>,
    layout: &Layout,
    stream: &Stream,
    all: &[Consumer],
) -> Result<Loss> {
    let reads_all = match layout.template() {
        Some(_) => covers(layout, stream),
        None => all.iter().all(|it| takes_every_entry(stream, it)),
    };
    if !reads_all || all.len() < layout.count() as usize {
        return Ok(None);
    }
    let next = |it: &Consumer| consumers::floor(it).max(it.delivered.stream_seq + 1);
    behind(api, stream, since(all)?, all.iter().map(next).max()).await
}

/// When the oldest of these consumers' lineages began.
pub fn since(all: &[Consumer]) -> Result<Timestamp> {
    let earlier = |oldest: Timestamp, it| Ok(oldest.min(Lineage::since(it)?));
    all.iter().try_fold(Timestamp::MAX, earlier)
}

/// The loss, if the stream begins after `witness`, an entry that was waiting. A purge is no loss.
pub async fn behind(
    api: &Api<'_>,
    stream: &Stream,
    since: Timestamp,
    witness: Option<u64>,
) -> Result<Loss> {
    let oldest = stream.offsets().start;
    let Some(first) = witness.filter(|it| *it < oldest && stream.is_log()) else {
        return Ok(None);
    };
    let purged = match bucket::purged(api, since).await {
        // A daemon's login need not be allowed to read the bucket.
        Err(fault) if fault.is_fatal() => None,
        purged => purged?,
    };
    let first = first.max(purged.unwrap_or(0).saturating_add(1));
    Ok((first < oldest).then(|| first..=oldest - 1))
}
