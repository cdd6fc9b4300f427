//! Carries headers that outgrow a frame through lapin, at the front of the message's body.
//!
//! RabbitMQ adds headers such as `x-death` to a message that already fills a frame, and takes
//! larger ones over other protocols. It then sends a frame beyond the size that it agreed to.

use lapin::message::Delivery as Message;
use lapin::types::parsing::parse_field_table;

use super::mend::{self, CLUSTER_ID, HEADERS, OURS, PREAMBLE};

pub(in super::super) const STREAM_OFFSET: &str = "x-stream-offset";
pub(in super::super) const DELIVERY_COUNT: &str = "x-delivery-count";

/// Splits a mended content header into one that fits any frame, and the table that begins the body.
pub(super) fn split_off_headers(payload: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut properties = mend::split(payload)?;
    let entries = properties[HEADERS]?;
    let table = [&(entries.len() as u32).to_be_bytes(), entries].concat();
    // Readers look at these two before they decode the message.
    let (_, parsed) = parse_field_table(&table[..]).ok()?;
    let mut kept = Vec::new();
    for name in [STREAM_OFFSET, DELIVERY_COUNT] {
        if let Some(count) = parsed
            .inner()
            .get(name)
            .and_then(|value| value.as_long_long_int())
        {
            mend::write_text(name.as_bytes(), &mut kept);
            kept.push(b'l');
            kept.extend(count.to_be_bytes());
        }
    }
    properties[HEADERS] = Some(&kept);
    properties[CLUSTER_ID] = Some(&[OURS]);
    let body_size = mend::body_size(payload)?.saturating_add(table.len() as u64);
    let mut header = [&payload[..PREAMBLE - 8], &body_size.to_be_bytes()[..]].concat();
    mend::write_properties(&properties, &mut header);
    Some((header, table))
}

/// Moves the headers back, if [`split_off_headers`] took them.
pub(in super::super) fn restore_headers(message: &mut Message) {
    let cluster_id = message.properties.cluster_id().as_ref();
    if cluster_id.is_some_and(|id| id.as_str().as_bytes() == [OURS])
        && let Ok((body, headers)) = parse_field_table(&message.data[..])
    {
        message.data.drain(..message.data.len() - body.len());
        message.properties = std::mem::take(&mut message.properties).with_headers(headers);
    }
}
