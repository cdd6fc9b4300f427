//! A stream's entries as units.

use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::content;
use crate::feed::amqp::stream_consumer::Entry;
use crate::unit::{Unit, UnitId};

pub(super) fn unit_of(broker: &Broker, Entry { offset, message }: Entry) -> Unit {
    let mut unit = content::decode(message, &broker.options.queue);
    unit.offset = Some(offset);
    unit.id
        .get_or_insert_with(|| UnitId::at(&broker.feed, offset));
    unit
}
