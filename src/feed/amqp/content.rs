//! Units as AMQP messages, and back.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use lapin::BasicProperties;
use lapin::message::Delivery as Message;
use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString};

use super::broker::Kind;
use super::wire;
use crate::feed::packed::{self, KEY_HEADER};
use crate::unit::{HeaderValue, Headers, Unit, UnitId, kept};

pub(super) use wire::{DELIVERY_COUNT, STREAM_OFFSET};

/// From RabbitMQ 4.3 this counts every earlier delivery, and [`DELIVERY_COUNT`] only those that failed.
const ACQUIRED_COUNT: &str = "x-acquired-count";
/// Headers that describe a delivery, and are no part of a unit's content.
const BOOKKEEPING: [&str; 3] = [STREAM_OFFSET, DELIVERY_COUNT, ACQUIRED_COUNT];
/// Headers that the broker acts on: the first two send copies to other queues,
/// and a stream keeps a message's route in the others.
const ACTED_ON: [&str; 4] = ["CC", "BCC", "x-exchange", "x-routing-key"];
/// The beginnings of names that a stream drops, renames or fails on.
const STREAMS_OWN: [&str; 5] = ["x-amqp-1.0-", "x-basic-", "x-cc", "x-death", "x-stream-"];
/// Room in the header frame for its own fields and for every property, of which seven may have 255 bytes.
const FRAME_RESERVE: usize = 2048;
/// More than the length fields, the type and a number take in one entry of a table.
const ENTRY_OVERHEAD: usize = 16;
/// Well inside what lapin will parse.
const MAX_NESTING: usize = 16;
const PRIORITY: &str = "amqp-priority";
pub(super) const PERSISTENT: u8 = 2;
/// The headers under which a unit shows the properties that are text.
pub(super) const TEXT_PROPERTIES: [&str; 8] = [
    "content-type",
    "content-encoding",
    "correlation-id",
    "reply-to",
    "amqp-type",
    "amqp-app-id",
    "amqp-user-id",
    "amqp-expiration",
];

/// The properties of a message that a unit shows, whichever protocol brought it.
#[derive(Default)]
pub(super) struct Properties<'a> {
    /// In the order of [`TEXT_PROPERTIES`].
    pub texts: [Option<Cow<'a, str>>; TEXT_PROPERTIES.len()],
    pub priority: u8,
    pub id: Option<Cow<'a, str>>,
    pub seconds: Option<u64>,
}

/// A header of the broker's that holds a count.
pub(super) fn count(message: &Message, name: &str) -> Option<u64> {
    match value_of(message.properties.headers().as_ref()?.inner().get(name)?) {
        HeaderValue::Int(count) => count.try_into().ok(),
        _ => None,
    }
}

/// How often a queue has delivered this message, this time too. Only a quorum queue
/// counts, and its headers begin with the second delivery.
pub(super) fn deliveries(message: &Message, is_known_quorum: bool) -> Option<u32> {
    if !message.redelivered {
        return is_known_quorum.then_some(1);
    }
    let earlier = count(message, ACQUIRED_COUNT).max(count(message, DELIVERY_COUNT))?;
    earlier.saturating_add(1).try_into().ok()
}

pub(super) fn decode(mut message: Message, queue: &str) -> Unit {
    wire::restore_headers(&mut message);
    // lapin grows a body by doubling, and `hold` counts only its length.
    message.data.shrink_to_fit();
    let all = &message.properties;
    let headers = all.headers().iter().flat_map(FieldTable::inner);
    let headers = headers.map(|(name, value)| (name.as_str(), value_of(value)));
    let texts = [
        all.content_type(),
        all.content_encoding(),
        all.correlation_id(),
        all.reply_to(),
        all.kind(),
        all.app_id(),
        all.user_id(),
        all.expiration(),
    ];
    let properties = Properties {
        texts: texts.map(|text| text.as_ref().map(|text| text.as_str().into())),
        priority: all.priority().unwrap_or(0),
        id: all.message_id().as_ref().map(|id| id.as_str().into()),
        seconds: *all.timestamp(),
    };
    let (exchange, route) = (message.exchange.as_str(), message.routing_key.as_str());
    let key = || is_key(exchange.as_bytes(), route.as_bytes(), queue).then(|| route.into());
    assemble(message.data.into(), headers, &properties, key)
}

/// Whether a routing key says more than where the message was sent.
pub(super) fn is_key(exchange: &[u8], route: &[u8], queue: &str) -> bool {
    let only_an_address = exchange.is_empty() && route == queue.as_bytes();
    !only_an_address && !route.is_empty()
}

/// Makes a unit of a message's parts. `route_key` gives its key unless a header does.
pub(super) fn assemble(
    body: Bytes,
    headers: impl Iterator<Item = (impl AsRef<str> + Into<String>, HeaderValue)>,
    properties: &Properties<'_>,
    route_key: impl FnOnce() -> Option<Arc<str>>,
) -> Unit {
    let mut unit = Unit::new(body);
    for (name, value) in headers {
        match value {
            _ if BOOKKEEPING.contains(&name.as_ref()) => {}
            HeaderValue::Text(key) if name.as_ref() == KEY_HEADER => unit.key = Some(key.into()),
            value => unit.headers.push(name, value),
        }
    }
    for (name, property) in TEXT_PROPERTIES.iter().zip(&properties.texts) {
        if let Some(text) = property
            && unit.headers.get(name).is_none()
        {
            unit.headers.push(*name, &**text);
        }
    }
    // Zero is the default, which some clients write on every message.
    if properties.priority > 0 && unit.headers.get(PRIORITY).is_none() {
        unit.headers.push(PRIORITY, properties.priority.to_string());
    }
    if unit.key.is_none() {
        unit.key = route_key();
    }
    let id = properties.id.as_deref().filter(|id| !id.is_empty());
    unit.id = id.map(UnitId::new);
    let seconds = properties.seconds.and_then(|it| i64::try_from(it).ok());
    unit.timestamp = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
    packed::unpack(&mut unit);
    unit
}

fn value_of(value: &AMQPValue) -> HeaderValue {
    match value {
        AMQPValue::Boolean(value) => HeaderValue::Bool(*value),
        AMQPValue::ShortShortInt(value) => HeaderValue::Int((*value).into()),
        AMQPValue::ShortShortUInt(value) => HeaderValue::Int((*value).into()),
        AMQPValue::ShortInt(value) => HeaderValue::Int((*value).into()),
        AMQPValue::ShortUInt(value) => HeaderValue::Int((*value).into()),
        AMQPValue::LongInt(value) => HeaderValue::Int((*value).into()),
        AMQPValue::LongUInt(value) => HeaderValue::Int((*value).into()),
        AMQPValue::LongLongInt(value) => HeaderValue::Int(*value),
        AMQPValue::Float(value) => HeaderValue::Float((*value).into()),
        AMQPValue::Double(value) => HeaderValue::Float(*value),
        &AMQPValue::DecimalValue(DecimalValue { scale, value }) => {
            HeaderValue::Decimal { scale, value }
        }
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => match String::from_utf8(text.as_bytes().to_vec()) {
            Ok(text) => HeaderValue::Text(text),
            Err(error) => HeaderValue::Bytes(error.into_bytes()),
        },
        AMQPValue::FieldArray(values) => {
            HeaderValue::List(values.as_slice().iter().map(value_of).collect())
        }
        AMQPValue::Timestamp(seconds) => HeaderValue::Time(*seconds),
        AMQPValue::FieldTable(table) => HeaderValue::Table(
            table
                .inner()
                .iter()
                .map(|(name, value)| (name.as_str(), value_of(value)))
                .collect(),
        ),
        AMQPValue::ByteArray(bytes) => HeaderValue::Bytes(bytes.as_slice().to_vec()),
        AMQPValue::Void => HeaderValue::Null,
    }
}

/// The body and properties that carry a unit. An id that it keeps is its `message_id` too, where that can hold it.
pub(super) fn encode(unit: &Unit, kind: Kind, frame_max: usize) -> (Bytes, BasicProperties) {
    let (body, properties) = encode_content(unit, kind, frame_max);
    let id = kept::carried_id(unit).filter(|id| kind == Kind::Queue || id.is_ascii());
    match id.and_then(|id| ShortString::try_new(id).ok()) {
        Some(id) => (body, properties.with_message_id(id)),
        None => (body, properties),
    }
}

/// The unit is packed if the broker would alter or refuse it.
fn encode_content(unit: &Unit, kind: Kind, frame_max: usize) -> (Bytes, BasicProperties) {
    let room = frame_max.saturating_sub(FRAME_RESERVE);
    let convert = |unit: &Unit| HeaderEncoder { kind, room }.properties(unit);
    let reserved =
        |name| name == KEY_HEADER || BOOKKEEPING.contains(&name) || ACTED_ON.contains(&name);
    let plain = !packed::looks_packed(unit) && !unit.headers.iter().any(|(name, _)| reserved(name));
    if plain && let Some(properties) = packed::fit(unit, convert) {
        return (unit.body.clone(), properties);
    }
    let packed = packed::pack(unit);
    let mut table = FieldTable::default();
    for (name, value) in packed.headers.iter() {
        table.insert(
            ShortString::truncated(name),
            AMQPValue::LongString(value.to_text().as_bytes().into()),
        );
    }
    (packed.body, BasicProperties::default().with_headers(table))
}

/// Converts headers for as long as they fit the destination.
struct HeaderEncoder {
    kind: Kind,
    /// Bytes left in the header frame.
    room: usize,
}

impl HeaderEncoder {
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.room = self.room.checked_sub(bytes)?;
        Some(())
    }

    fn properties(&mut self, unit: &Unit) -> Option<BasicProperties> {
        let mut properties = BasicProperties::default();
        let mut table = FieldTable::default();
        for (name, value) in distinct(&unit.headers)? {
            // A stream stores some properties as ASCII symbols.
            let short = value
                .as_str()
                .filter(|text| (1..=255).contains(&text.len()) && text.is_ascii())
                .filter(|text| !text.contains('\0'));
            // The user id, the expiration and the priority stay headers. The broker would check
            // the first against our login, drop the copy after the second, and reorder by the third.
            properties = match (name, short) {
                ("amqp-type", Some(text)) => properties.with_type(text.into()),
                ("amqp-app-id", Some(text)) => properties.with_app_id(text.into()),
                ("content-type", Some(text)) => properties.with_content_type(text.into()),
                ("content-encoding", Some(text)) => properties.with_content_encoding(text.into()),
                ("correlation-id", Some(text)) => properties.with_correlation_id(text.into()),
                // The broker refuses a direct reply-to from a channel that does not await one.
                ("reply-to", Some(text)) if text != "amq.rabbitmq.reply-to" => {
                    properties.with_reply_to(text.into())
                }
                _ => {
                    table.insert(self.name(name)?, self.value(value, 0)?);
                    properties
                }
            };
        }
        if let Some(key) = &unit.key {
            self.spend(key.len())?;
            table.insert(
                KEY_HEADER.into(),
                AMQPValue::LongString(key.as_bytes().into()),
            );
        }
        Some(if table.inner().is_empty() {
            properties
        } else {
            properties.with_headers(table)
        })
    }

    fn name(&mut self, name: &str) -> Option<ShortString> {
        self.spend(name.len())?;
        let streams_own = || STREAMS_OWN.iter().any(|start| name.starts_with(start));
        // lapin drops the connection on a short string with a NUL.
        if name.contains('\0') || (self.kind == Kind::Stream && streams_own()) {
            return None;
        }
        ShortString::try_new(name).ok()
    }

    fn value(&mut self, value: &HeaderValue, depth: usize) -> Option<AMQPValue> {
        self.spend(ENTRY_OVERHEAD)?;
        // A stream drops lists and tables, and closes the connection on a decimal.
        let rich = self.kind == Kind::Queue && depth < MAX_NESTING;
        Some(match value {
            HeaderValue::Text(text) => {
                self.spend(text.len())?;
                AMQPValue::LongString(text.as_bytes().into())
            }
            HeaderValue::Bytes(bytes) if rich => {
                self.spend(bytes.len())?;
                AMQPValue::ByteArray(bytes.as_slice().into())
            }
            HeaderValue::Bool(value) => AMQPValue::Boolean(*value),
            HeaderValue::Int(value) => AMQPValue::LongLongInt(*value),
            // Erlang has no NaN and no infinity.
            HeaderValue::Float(value) if value.is_finite() => AMQPValue::Double(*value),
            &HeaderValue::Decimal { scale, value } if rich => {
                AMQPValue::DecimalValue(DecimalValue { scale, value })
            }
            // A stream stores a time as signed milliseconds.
            HeaderValue::Time(seconds) if *seconds < 1 << 53 => AMQPValue::Timestamp(*seconds),
            HeaderValue::List(values) if rich => {
                let values = values.iter().map(|value| self.value(value, depth + 1));
                AMQPValue::FieldArray(values.collect::<Option<Vec<_>>>()?.into())
            }
            HeaderValue::Table(headers) if rich => {
                let mut table = FieldTable::default();
                for (name, value) in distinct(headers)? {
                    table.insert(self.name(name)?, self.value(value, depth + 1)?);
                }
                AMQPValue::FieldTable(table)
            }
            HeaderValue::Null if rich => AMQPValue::Void,
            _ => return None,
        })
    }
}

/// The headers, unless a name repeats: a table holds each name once.
fn distinct(headers: &Headers) -> Option<impl Iterator<Item = (&str, &HeaderValue)>> {
    let mut seen = HashSet::new();
    (headers.len() < 2 || headers.iter().all(|(name, _)| seen.insert(name))).then(|| headers.iter())
}
