//! Collects a message's headers, with the types that they would have over AMQP 0-9-1.

use std::borrow::Cow;

use super::value::{Items, Value};
use crate::feed::amqp::wire::escape;
use crate::unit::{HeaderValue, Headers};

/// Only this many levels survive being packed into a dead letter.
const MAX_NESTING: usize = 32;
/// More values than fit the headers of an AMQP 0-9-1 message. Each takes far more memory than bytes.
const MAX_VALUES: usize = 1 << 18;
/// An array of nulls or booleans may have more values than bytes.
const SPARE_VALUES: usize = 64;

pub(super) struct HeaderValues {
    headers: Vec<(String, HeaderValue)>,
    /// How many more values the message may have.
    room: usize,
}

/// A name or an id as text, in the form that it gets over AMQP 0-9-1.
pub(super) fn name(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| escape(bytes).into(), Cow::Borrowed)
}

pub(super) fn text_or_bytes(bytes: &[u8]) -> HeaderValue {
    str::from_utf8(bytes).map_or_else(|_| HeaderValue::Bytes(bytes.to_vec()), HeaderValue::from)
}

pub(super) fn uuid(bytes: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|group| &digits[group])
        .join("-")
}

/// Orders entries as an AMQP 0-9-1 table is read: by name, with each name once.
fn sort(entries: &mut Vec<(String, HeaderValue)>) {
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries.dedup_by(|later, earlier| later.0 == earlier.0);
}

/// AMQP 0-9-1 has no such value, so RabbitMQ 4 leaves it out.
fn is_left_out(value: Value<'_>) -> bool {
    matches!(value, Value::Decimal) || matches!(value, Value::Float(it) if !it.is_finite())
}

impl HeaderValues {
    /// For a message of this many bytes.
    pub fn new(size: usize) -> Self {
        Self {
            headers: Vec::new(),
            room: (size + SPARE_VALUES).min(MAX_VALUES),
        }
    }

    /// Of two headers with one name, the first is kept.
    pub fn push(&mut self, name: impl Into<String>, value: impl Into<HeaderValue>) {
        self.headers.push((name.into(), value.into()));
    }

    /// `None`: the value is malformed, or one too many.
    pub fn add(&mut self, key: &[u8], value: Value<'_>) -> Option<()> {
        if !is_left_out(value) {
            let value = self.convert(value, 0)?;
            self.push(name(key), value);
        }
        Some(())
    }

    /// Adds the record of a message's dead-letterings, under the names that AMQP 0-9-1 gives them.
    pub fn add_deaths(&mut self, value: Value<'_>) -> Option<()> {
        let HeaderValue::List(mut deaths) = self.convert(value, 0)? else {
            return Some(());
        };
        for death in &mut deaths {
            let HeaderValue::Table(table) = death else {
                continue;
            };
            let renamed = table.iter().filter_map(|(name, value)| match name {
                "last-time" => None,
                "first-time" => Some(("time".into(), value.clone())),
                "ttl" => Some(("original-expiration".into(), (&*value.to_text()).into())),
                _ => Some((name.into(), value.clone())),
            });
            let mut entries = renamed.collect();
            sort(&mut entries);
            *table = entries.into_iter().collect();
        }
        self.push("x-death", HeaderValue::List(deaths));
        Some(())
    }

    pub fn finish(mut self) -> Vec<(String, HeaderValue)> {
        sort(&mut self.headers);
        self.headers
    }

    fn convert(&mut self, value: Value<'_>, depth: usize) -> Option<HeaderValue> {
        self.room = self.room.checked_sub(1)?;
        Some(match value {
            Value::Null | Value::Decimal => HeaderValue::Null,
            Value::Bool(value) => value.into(),
            Value::Int(value) => value.into(),
            Value::Ulong(value) => value.cast_signed().into(),
            Value::Float(value) => HeaderValue::Float(value),
            Value::Char(code) => char::from_u32(code)?.to_string().into(),
            Value::Time(milliseconds) => HeaderValue::Time((milliseconds / 1000).cast_unsigned()),
            Value::Uuid(bytes) => uuid(bytes).into(),
            Value::Binary(bytes) | Value::Text(bytes) | Value::Symbol(bytes) => {
                text_or_bytes(bytes)
            }
            Value::List(items) | Value::Map(items) if depth >= MAX_NESTING => {
                HeaderValue::Bytes(items.encoded().to_vec())
            }
            Value::List(items) => HeaderValue::List(self.list(items, depth + 1)?),
            Value::Map(items) => HeaderValue::Table(self.table(items, depth + 1)?),
        })
    }

    fn list(&mut self, mut items: Items<'_>, depth: usize) -> Option<Vec<HeaderValue>> {
        let mut values = Vec::new();
        while !items.is_empty() {
            let value = items.take()?;
            if !is_left_out(value) {
                values.push(self.convert(value, depth)?);
            }
        }
        Some(values)
    }

    fn table(&mut self, mut items: Items<'_>, depth: usize) -> Option<Headers> {
        let mut entries = Vec::new();
        while !items.is_empty() {
            let (key, value) = (items.take()?, items.take()?);
            let key = match key.bytes() {
                Some(bytes) => name(bytes).into_owned(),
                // Written as text, keys within keys would double in length at each level.
                None => self.convert(key, MAX_NESTING)?.to_text().into_owned(),
            };
            if !is_left_out(value) {
                entries.push((key, self.convert(value, depth)?));
            }
        }
        sort(&mut entries);
        Some(entries.into_iter().collect())
    }
}
