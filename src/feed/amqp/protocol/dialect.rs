//! Reads a stored message as the broker would present it over AMQP 0-9-1.
//!
//! A handler must see the same unit whichever protocol brought it, and RabbitMQ 3.13 changed how it
//! converts. Where a broker would fail on a message, this follows the newer one.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode;

use super::header_values::{HeaderValues, name, text_or_bytes, uuid};
use super::message::Message;
use super::value::{Items, Value};
use crate::feed::amqp::content::{Properties, TEXT_PROPERTIES};
use crate::unit::HeaderValue;

/// The longest name or property in AMQP 0-9-1.
const SHORT: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Before RabbitMQ 3.13.
    Old,
    New,
}

/// All of a message but its body.
pub(super) struct Envelope<'a> {
    pub headers: Vec<(String, HeaderValue)>,
    pub properties: Properties<'a>,
    pub exchange: &'a [u8],
    pub routing_key: Option<&'a [u8]>,
}

impl Dialect {
    pub fn of(version: (u32, u32)) -> Self {
        match version {
            (3, ..13) => Self::Old,
            _ => Self::New,
        }
    }

    /// Reads a message of `size` bytes. `None`: one of its sections is malformed.
    pub fn read<'a>(self, message: &Message<'a>, size: usize) -> Option<Envelope<'a>> {
        let mut reading = Reading {
            is_new: self == Self::New,
            headers: HeaderValues::new(size),
            exchange: &[],
            routing_key: None,
            kind: None,
            app_id: None,
            expiration: None,
            priority: 0,
        };
        reading.annotations(message.annotations)?;
        reading.header(message.header)?;
        reading.application_properties(message.application_properties)?;
        if message.is_encoded {
            reading.kind = Some(b"amqp-1.0");
        }
        reading.finish(message.properties)
    }
}

/// What has been found so far. Several properties may be in more than one section.
struct Reading<'a> {
    is_new: bool,
    headers: HeaderValues,
    exchange: &'a [u8],
    routing_key: Option<&'a [u8]>,
    kind: Option<&'a [u8]>,
    app_id: Option<&'a [u8]>,
    expiration: Option<Cow<'a, [u8]>>,
    priority: u8,
}

impl<'a> Reading<'a> {
    fn annotations(&mut self, mut items: Items<'a>) -> Option<()> {
        while !items.is_empty() {
            let (Value::Symbol(key), value) = (items.take()?, items.take()?) else {
                continue;
            };
            match (key, value) {
                (b"x-exchange", Value::Text(exchange)) => self.exchange = exchange,
                (b"x-routing-key", Value::Text(key))
                    if self.is_new || self.routing_key.is_none() =>
                {
                    self.routing_key = Some(key);
                }
                (b"x-basic-priority", Value::Int(priority)) => self.priority = priority as u8,
                (b"x-basic-expiration", _) => self.expiration = value.bytes().map(Cow::from),
                _ if !self.is_new => {}
                (b"x-basic-type", _) => self.kind = self.kind.or(value.bytes()),
                (b"x-cc", _) => self.headers.add(b"CC", value)?,
                (b"x-opt-rabbitmq-received-time", Value::Time(milliseconds)) => {
                    self.headers.push("timestamp_in_ms", milliseconds);
                }
                (b"x-opt-deaths", _) => self.headers.add_deaths(value)?,
                (b"x-exchange" | b"x-routing-key" | b"x-death", _) => {}
                _ if key.starts_with(b"x-basic-") || key.len() > SHORT => {}
                _ if key.starts_with(b"x-") => self.headers.add(key, value)?,
                _ => {}
            }
        }
        Some(())
    }

    fn header(&mut self, mut items: Items<'a>) -> Option<()> {
        let (_durable, priority, ttl) = (items.take()?, items.take()?, items.take()?);
        if let Value::Int(priority) = priority {
            self.priority = priority as u8;
        }
        if let Value::Int(ttl) = ttl {
            self.expiration = Some(ttl.to_string().into_bytes().into());
        }
        Some(())
    }

    fn application_properties(&mut self, mut items: Items<'a>) -> Option<()> {
        while !items.is_empty() {
            match (items.take()?, items.take()?, self.is_new) {
                (Value::Text(key), value, true) if key.len() <= SHORT => {
                    self.headers.add(key, value)?;
                }
                (_, _, true) => {}
                (Value::Text(b"x-basic-type"), value, _) if self.kind.is_none() => {
                    self.kind = value.bytes();
                }
                (Value::Text(b"x-basic-app-id"), value, _) if self.app_id.is_none() => {
                    self.app_id = value.bytes();
                }
                (key, Value::Binary(bytes), _) => {
                    (self.headers).push(name(key.bytes()?), HeaderValue::Bytes(bytes.to_vec()));
                }
                (key, value, _) => self.headers.add(key.bytes()?, value)?,
            }
        }
        Some(())
    }

    fn finish(mut self, mut items: Items<'a>) -> Option<Envelope<'a>> {
        let (id, user_id, _to) = (items.take()?, items.take()?, items.take()?);
        let (_subject, reply_to, correlation_id) = (items.take()?, items.take()?, items.take()?);
        let (content_type, content_encoding) = (items.take()?, items.take()?);
        let (_expiry, created, group_id) = (items.take()?, items.take()?, items.take()?);
        let mut user_id = user_id.bytes();
        let mut reply_to = reply_to.bytes().map(Cow::from);
        if self.is_new {
            let is_text = |id: &&[u8]| str::from_utf8(id).is_ok() && !id.contains(&0);
            user_id = user_id.filter(|id| id.len() <= SHORT).filter(is_text);
            reply_to = reply_to.filter(|to| to.len() <= SHORT).map(queue_of);
            self.app_id = group_id.bytes().filter(|id| id.len() <= SHORT);
        }
        let mut properties = Properties {
            priority: self.priority,
            id: self.id(id, "x-message-id").map(|id| match id {
                Cow::Borrowed(id) => name(id),
                Cow::Owned(id) => name(&id).into_owned().into(),
            }),
            seconds: match created {
                Value::Time(milliseconds) => Some((milliseconds / 1000).cast_unsigned()),
                _ => None,
            },
            ..Properties::default()
        };
        let texts = [
            content_type.bytes().map(Cow::from),
            content_encoding.bytes().map(Cow::from),
            self.id(correlation_id, "x-correlation-id"),
            reply_to,
            self.kind.map(Cow::from),
            self.app_id.map(Cow::from),
            user_id.map(Cow::from),
            self.expiration.take(),
        ];
        for (index, bytes) in texts.into_iter().enumerate() {
            properties.texts[index] = bytes.and_then(|it| self.text(TEXT_PROPERTIES[index], it));
        }
        Some(Envelope {
            headers: self.headers.finish(),
            properties,
            exchange: self.exchange,
            routing_key: self.routing_key,
        })
    }

    /// A property as text. One that is not UTF-8 becomes a header of bytes instead.
    fn text(&mut self, header: &str, bytes: Cow<'a, [u8]>) -> Option<Cow<'a, str>> {
        let text = match &bytes {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::from),
            Cow::Owned(bytes) => str::from_utf8(bytes).map(|text| text.to_owned().into()),
        };
        if text.is_err() {
            (self.headers).push(header, HeaderValue::Bytes(bytes.into_owned()));
        }
        text.ok()
    }

    /// A message id or a correlation id as a short string. What does not fit one goes into `header`.
    fn id(&mut self, id: Value<'a>, header: &str) -> Option<Cow<'a, [u8]>> {
        let (text, kind) = match id {
            Value::Text(text) | Value::Symbol(text) if text.len() <= SHORT => {
                return Some(text.into());
            }
            Value::Uuid(id) if self.is_new => (format!("urn:uuid:{}", uuid(id)), "uuid"),
            Value::Uuid(id) => (uuid(id), "uuid"),
            Value::Ulong(number) => (number.to_string(), "ulong"),
            Value::Binary(bytes) if self.is_new => {
                (self.headers).push(header, HeaderValue::Bytes(bytes.to_vec()));
                return None;
            }
            Value::Binary(bytes) if bytes.len().div_ceil(3) * 4 <= SHORT + 1 => {
                (BASE64_STANDARD.encode(bytes), "binary")
            }
            other => {
                self.headers.push(header, text_or_bytes(other.bytes()?));
                return None;
            }
        };
        if !self.is_new {
            self.headers.push(format!("{header}-type"), kind);
        }
        Some(text.into_bytes().into())
    }
}

/// RabbitMQ 4 stores the name of a queue to reply to as an address.
fn queue_of(address: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    match address.strip_prefix(b"/queues/") {
        Some(queue) => Cow::Owned(percent_decode(queue).collect()),
        None => address,
    }
}
