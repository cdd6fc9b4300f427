//! The oldest entry that a consumer has not settled, which its ack floor only comes near.

use std::collections::HashMap;
use std::sync::Mutex;

use jiff::Timestamp;

use super::api::Api;
use super::broker::Broker;
use super::fault::Result;
use super::info::{Consumer, Stream};
use super::lock::lock;

/// Where consumers stood when this process came to them, by name and with the time of their
/// creation. The server's floor may be zero until a consumer's first entry is acknowledged.
#[derive(Default)]
pub(super) struct Starts(Mutex<HashMap<String, (Timestamp, u64)>>);

impl Starts {
    pub fn note(&self, consumer: &Consumer) {
        let known = (consumer.created, self.floor(consumer));
        lock(&self.0).insert(consumer.name.clone(), known);
    }

    fn floor(&self, consumer: &Consumer) -> u64 {
        match lock(&self.0).get(&consumer.name) {
            Some(&(created, floor))
                if created == consumer.created && consumer.ack_floor.consumer_seq == 0 =>
            {
                floor.max(consumer.floor())
            }
            _ => consumer.floor(),
        }
    }
}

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
