//! Shows a stream's entries without taking them.

use std::sync::Arc;

use super::checkpoint::CheckpointData;
use super::entry::unit_of;
use super::inspector::Inspector;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::link::Link;
use crate::feed::amqp::protocol::Entries;
use crate::feed::amqp::stream_consumer::{At, StreamConsumer};
use crate::feed::{Credit, FeedError};
use crate::unit::Unit;

const PREFETCH: u16 = 64;
const READ_AHEAD: Credit = Credit {
    units: 1000,
    bytes: 8 << 20,
};

/// Visits the entries below `end` that `checkpoint` has not settled, until `visit` returns false.
/// There must be one from the checkpoint's position on.
pub(super) async fn visit(
    broker: &Broker,
    inspector: &Inspector,
    link: &Arc<Link>,
    checkpoint: &CheckpointData,
    end: u64,
    visit: &mut (dyn FnMut(Unit) -> bool + Send),
) -> Result<(), FeedError> {
    let mut goes_on = |offset: u64, unit: Unit| {
        (checkpoint.is_settled(offset) || visit(unit)) && offset < end - 1
    };
    if let Some(client) = inspector.client() {
        let mut entries = Entries::new(client, checkpoint.position(), READ_AHEAD);
        loop {
            match entries.pop().map(|it| goes_on(it.offset, it.unit)) {
                Some(true) => {}
                Some(false) => return Ok(()),
                None => broker.call(entries.fill()).await?,
            }
        }
    }
    let at = At::or_first(checkpoint.position());
    let open = async { StreamConsumer::open(link, &broker.queue()?, at, PREFETCH).await };
    let mut consumer = broker.call(open).await?;
    loop {
        let entry = broker.call(consumer.next()).await?;
        consumer.ack(entry.message.delivery_tag);
        if !goes_on(entry.offset, unit_of(broker, entry)) {
            return broker.call(consumer.close()).await;
        }
    }
}
