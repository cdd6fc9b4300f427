//! Units as SQS messages, and back. AWS's limits on a message are checked here.

use std::collections::HashMap;

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{Message, MessageAttributeValue, MessageSystemAttributeName};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::feed::packed::{self, KEY_HEADER};
use crate::unit::headers::{DEDUPLICATION_HEADER, TRACE_HEADER};
use crate::unit::{HeaderValue, Unit, UnitId};

/// The most bytes in a message, and in a batch of them.
pub(super) const MAX_BYTES: usize = 1 << 20;
const MAX_ATTRIBUTES: usize = 10;
/// A FIFO queue wants a group even for a unit that has no key.
const NO_KEY: &str = "feedmill-no-key";
/// Begins the deduplication ids that feedmill makes, which are no part of a unit.
pub(super) const OWN_ID_PREFIX: &str = "feedmill-";
/// What a receive asks for.
pub(super) const SYSTEM_ATTRIBUTES: [MessageSystemAttributeName; 5] = [
    MessageSystemAttributeName::SentTimestamp,
    MessageSystemAttributeName::ApproximateReceiveCount,
    MessageSystemAttributeName::MessageGroupId,
    MessageSystemAttributeName::MessageDeduplicationId,
    MessageSystemAttributeName::AwsTraceHeader,
];

/// A unit in a form that SQS takes, if it is small enough.
#[derive(Debug)]
pub(super) struct Outgoing {
    pub body: String,
    pub attributes: HashMap<String, MessageAttributeValue>,
    /// Always set on a FIFO queue.
    pub group: Option<String>,
    /// The system attribute `AWSTraceHeader`.
    pub trace: Option<String>,
}

/// A message that SQS delivered.
pub(super) struct Arrival {
    pub id: String,
    pub handle: String,
    pub unit: Unit,
    /// Why it must be dead-lettered without a try.
    pub refused: Option<&'static str>,
}

impl Outgoing {
    /// The size as SQS counts it.
    pub fn size(&self) -> usize {
        let attribute = |(name, value): (&String, &MessageAttributeValue)| {
            let text = value.string_value().map_or(0, str::len);
            let binary = value.binary_value().map_or(0, |blob| blob.as_ref().len());
            name.len() + value.data_type.len() + text + binary
        };
        self.body.len() + self.attributes.iter().map(attribute).sum::<usize>()
    }
}

/// The unit as it is if SQS can carry that, and else packed. It may be over `max_bytes`,
/// but not because of anything that could be left out.
pub(super) fn encode(unit: &Unit, fifo: bool, max_bytes: usize) -> Option<Outgoing> {
    let key = unit.key.as_deref();
    let group = group_of(key);
    let key_is_group = key == Some(&group);
    let trace = unit
        .headers
        .text(TRACE_HEADER)
        .filter(|text| is_trace_header(text));
    let fits = |message: &Outgoing| message.size() <= max_bytes;
    let plain = |unit: &Unit| {
        let message = to_message(unit, key.filter(|_| !key_is_group), trace)?;
        let has_optional = message
            .attributes
            .keys()
            .any(|name| packed::is_optional(name));
        (!has_optional || fits(&message)).then_some(message)
    };
    let may_be_plain = !packed::looks_packed(unit) && unit.headers.get(KEY_HEADER).is_none();
    let mut message = match may_be_plain.then(|| packed::fit(unit, plain)).flatten() {
        // Consumers of a standard queue may look for the key in its attribute.
        Some(mut message) if key_is_group && !fifo && message.attributes.len() < MAX_ATTRIBUTES => {
            message
                .attributes
                .insert(KEY_HEADER.into(), attribute(&group.as_str().into())?);
            if !fits(&message) {
                message.attributes.remove(KEY_HEADER);
            }
            message
        }
        Some(message) => message,
        None => to_message(&packed::pack(unit), None, None)?,
    };
    message.group = (fifo || key_is_group).then_some(group);
    message.trace = trace.map(str::to_owned);
    Some(message)
}

/// `None` if SQS would refuse or change anything. `trace` travels outside the attributes.
fn to_message(unit: &Unit, key: Option<&str>, trace: Option<&str>) -> Option<Outgoing> {
    let body = str::from_utf8(&unit.body)
        .ok()
        .filter(|body| is_text(body))?;
    let key = key.map(HeaderValue::from);
    let mut attributes = HashMap::new();
    for (name, value) in unit
        .headers
        .iter()
        .filter(|(name, _)| trace.is_none() || *name != TRACE_HEADER)
        .chain(key.iter().map(|key| (KEY_HEADER, key)))
    {
        let fits = attributes.len() < MAX_ATTRIBUTES && is_name(name);
        if !fits
            || attributes
                .insert(name.to_owned(), attribute(value)?)
                .is_some()
        {
            return None;
        }
    }
    Some(Outgoing {
        body: body.to_owned(),
        attributes,
        group: None,
        trace: None,
    })
}

/// SQS refuses a message whose `AWSTraceHeader` is not in X-Ray's form,
/// so any other text travels as an ordinary attribute.
fn is_trace_header(text: &str) -> bool {
    let is_hex =
        |text: &str, length| text.len() == length && text.bytes().all(|b| b.is_ascii_hexdigit());
    let is_field = |field: &str| match field.split_once('=') {
        Some(("Root", id)) => {
            let parts = id.strip_prefix("1-").and_then(|id| id.split_once('-'));
            parts.is_some_and(|(time, random)| is_hex(time, 8) && is_hex(random, 24))
        }
        Some(("Parent", id)) => is_hex(id, 16),
        Some((_, value)) => !value.is_empty() && field.bytes().all(|b| b.is_ascii_graphic()),
        None => false,
    };
    text.len() <= 256 && text.contains("Root=") && text.split(';').all(is_field)
}

fn attribute(value: &HeaderValue) -> Option<MessageAttributeValue> {
    let of = |kind| MessageAttributeValue::builder().data_type(kind);
    let attribute = match value {
        HeaderValue::Text(text) if is_text(text) => of("String").string_value(text),
        HeaderValue::Int(number) => of("Number").string_value(number.to_string()),
        HeaderValue::Bytes(bytes) if !bytes.is_empty() => {
            of("Binary").binary_value(Blob::new(&**bytes))
        }
        _ => return None,
    };
    attribute.build().ok()
}

fn is_text(text: &str) -> bool {
    let allowed = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{FFFD}' | '\u{10000}'..);
    !text.is_empty() && text.chars().all(allowed)
}

fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let reserved = |(prefix, _): (&str, _)| {
        ["aws", "amazon"]
            .iter()
            .any(|r| prefix.eq_ignore_ascii_case(r))
    };
    name.len() <= 256
        && name
            .split('.')
            .all(|part| !part.is_empty() && part.chars().all(allowed))
        && !name.split_once('.').is_some_and(reserved)
}

/// The key itself where SQS allows that, and else its hash, which groups the same units.
fn group_of(key: Option<&str>) -> String {
    match key {
        None => NO_KEY.to_owned(),
        Some(key)
            if key != NO_KEY
                && (1..=128).contains(&key.len())
                && key.bytes().all(|b| b.is_ascii_graphic()) =>
        {
            key.to_owned()
        }
        Some(key) => BASE64_STANDARD.encode(Sha256::digest(key)),
    }
}

/// `None` for a message without an id or a handle, which nothing could settle.
pub(super) fn decode(message: Message, fifo: bool) -> Option<Arrival> {
    let (id, handle) = (message.message_id?, message.receipt_handle?);
    let mut system = message.attributes.unwrap_or_default();
    let sent = system
        .get(&MessageSystemAttributeName::SentTimestamp)
        .and_then(|ms| ms.parse().ok());
    let deliveries = system
        .get(&MessageSystemAttributeName::ApproximateReceiveCount)
        .and_then(|count| count.parse().ok());
    let group = system.remove(&MessageSystemAttributeName::MessageGroupId);

    let attributes = message.message_attributes.into_iter().flatten();
    let mut headers: Vec<_> = attributes
        .map(|(name, value)| (name, header(value)))
        .collect();
    let trace = system.remove(&MessageSystemAttributeName::AwsTraceHeader);
    let deduplication_id = system
        .remove(&MessageSystemAttributeName::MessageDeduplicationId)
        .filter(|id| !id.starts_with(OWN_ID_PREFIX));
    for (name, text) in [
        (TRACE_HEADER, trace),
        (DEDUPLICATION_HEADER, deduplication_id),
    ] {
        if let Some(text) = text
            && !headers.iter().any(|(other, _)| other == name)
        {
            headers.push((name.into(), text.into()));
        }
    }
    headers.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut unit = Unit::new(message.body.unwrap_or_default());
    unit.headers = headers.into_iter().collect();
    unit.id = Some(UnitId::new(id.as_str()));
    unit.timestamp = sent.and_then(|ms| Timestamp::from_millisecond(ms).ok());
    unit.deliveries = deliveries;

    // On a FIFO queue the key must stand for the group, or order would be lost.
    let named = unit.headers.text(KEY_HEADER);
    if let Some(key) = named.filter(|&key| !fifo || group == Some(group_of(Some(key)))) {
        unit.key = Some(key.into());
        unit.headers.remove(KEY_HEADER);
    } else {
        unit.key = group.filter(|group| group != NO_KEY).map(Into::into);
    }
    packed::unpack(&mut unit);
    Some(Arrival {
        id,
        handle,
        unit,
        refused: None,
    })
}

/// A number stays text unless it is an integer that would be written the same again.
fn header(value: MessageAttributeValue) -> HeaderValue {
    match (value.string_value, value.binary_value) {
        (Some(text), _) if value.data_type.starts_with("Number") => match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => HeaderValue::Int(number),
            _ => HeaderValue::Text(text),
        },
        (Some(text), _) => HeaderValue::Text(text),
        (None, Some(blob)) => HeaderValue::Bytes(blob.into_inner()),
        (None, None) => HeaderValue::Null,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::feed::packed::PACKED_HEADER;

    fn deliver(sent: Outgoing, fifo: bool) -> Unit {
        let group = sent
            .group
            .map(|group| [(MessageSystemAttributeName::MessageGroupId, group)].into());
        let message = Message::builder()
            .message_id("m")
            .receipt_handle("h")
            .body(sent.body);
        let message = message
            .set_message_attributes(Some(sent.attributes))
            .set_attributes(group);
        Unit {
            id: None,
            ..decode(message.build(), fifo).unwrap().unit
        }
    }

    fn is_packed(unit: &Unit) -> bool {
        encode(unit, false, MAX_BYTES)
            .unwrap()
            .attributes
            .contains_key(PACKED_HEADER)
    }

    #[test]
    fn only_what_aws_would_refuse_or_change_is_packed() {
        let with = |name: &str, value: HeaderValue| Unit::new("x").with_header(name, value);
        let ten = (0..10).fold(Unit::new("é\t🙂"), |unit, n| {
            unit.with_header(format!("a.{n}"), n)
        });
        assert!(!is_packed(&ten));
        assert!(!is_packed(
            &with("awsome", HeaderValue::Bytes(vec![0])).with_key("any key")
        ));
        for unit in [
            Unit::new(""),
            Unit::new("\0"),
            Unit::new("\u{FFFE}"),
            Unit::new(&b"\xff"[..]),
            ten.with_key("no group"),
        ] {
            assert!(is_packed(&unit));
        }
        for name in [
            "",
            "a b",
            ".a",
            "a.",
            "a..b",
            "AWS.a",
            "amazon.a",
            KEY_HEADER,
            &"n".repeat(257),
        ] {
            assert!(is_packed(&with(name, "v".into())), "{name}");
        }
        for value in [
            "".into(),
            "\u{1b}".into(),
            true.into(),
            HeaderValue::Bytes(vec![]),
        ] {
            assert!(is_packed(&with("a", value)));
        }
    }

    #[test]
    fn on_a_fifo_queue_an_attribute_cannot_take_a_unit_out_of_its_group() {
        let mut sent = encode(&Unit::new("x").with_key("other"), false, MAX_BYTES).unwrap();
        sent.group = Some("group".into());
        assert_eq!(
            deliver(sent, true),
            Unit::new("x")
                .with_key("group")
                .with_header(KEY_HEADER, "other")
        );
    }

    proptest! {
        #[test]
        fn any_unit_comes_back_from_either_kind_of_queue(
            body in prop_oneof![any::<Vec<u8>>(), any::<String>().prop_map(String::into_bytes)],
            mut headers in prop::collection::vec(("[a-c.]{1,2}|feedmill-(key|packed)", prop_oneof![
                "1|.{0,4}".prop_map(HeaderValue::Text),
                any::<i64>().prop_map(HeaderValue::Int),
                any::<Vec<u8>>().prop_map(HeaderValue::Bytes),
            ]), 0..4),
            key in prop::option::of("[a-z]{0,3}|.{1,140}|feedmill-no-key"),
            fifo: bool,
        ) {
            headers.sort_by(|a, b| a.0.cmp(&b.0));
            let unit = Unit {
                headers: headers.into_iter().collect(),
                key: key.map(Into::into),
                ..Unit::new(body)
            };
            prop_assert_eq!(deliver(encode(&unit, fifo, MAX_BYTES).unwrap(), fifo), unit);
        }
    }
}
