//! The oldest entry that a consumer has not settled, which its ack floor only comes near.

use super::api::Api;
use super::broker::Broker;
use super::fault::Result;
use super::info::{Consumer, Stream};

/// Past the newest entry if all is settled. The stream must have been read before the consumer.
pub(super) async fn oldest_unsettled(
    broker: &Broker,
    api: &Api<'_>,
    stream: &Stream,
    consumer: &Consumer,
) -> Result<u64> {
    let (offsets, filters) = (stream.offsets(), consumer.filters());
    let floor = broker.starts().floor(consumer).max(offsets.start);
    if floor >= offsets.end || (filters.is_empty() && !stream.has_gaps()) {
        return Ok(floor);
    }
    // The floor may rest on an entry that was deleted, or that the filters do not take.
    let next = api.next_entry(floor, filters).await?;
    Ok(next.map_or(offsets.end, |entry| entry.seq))
}
