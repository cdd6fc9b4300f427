//! Units as NATS messages, and back.

use std::borrow::Cow;
use std::sync::Arc;

use async_nats::{HeaderMap, HeaderName, Message};
use bytes::Bytes;
use jiff::Timestamp;

use super::info::{Entry, Sequences, Stream};
use crate::feed::Receipt;
use crate::feed::packed::{self, KEY_HEADER};
use crate::unit::{HeaderValue, Headers, Unit, UnitId};

/// The server acts on headers named so, and 2.9 finds such a name anywhere in the block.
const ACTIVE: &str = "Nats-";
/// Stands for [`ACTIVE`] in the name of a header that is only content.
const INERT: &str = "feedmill-nats-";
const MESSAGE_ID: &str = "Nats-Msg-Id";
/// The server sets this on the empty entry that it leaves in place of a subject's last message.
const MARKER_REASON: &str = "Nats-Marker-Reason";
/// JetStream stores no more than 64 KiB of headers.
const MAX_HEADERS: usize = 60_000;

/// What a delivery's reply subject says of it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DeliveryInfo {
    pub deliveries: u64,
    pub at: Sequences,
    pub nanoseconds: u64,
}

impl DeliveryInfo {
    /// Reads `$JS.ACK.[domain.account.]stream.consumer.deliveries.seq.consumer_seq.time.pending`.
    pub fn parse(reply: &[u8]) -> Option<Self> {
        let rest = reply.strip_prefix(b"$JS.ACK.")?;
        let names = match rest.iter().filter(|&&byte| byte == b'.').count() {
            6 => 2,
            8.. => 4,
            _ => return None,
        };
        let mut numbers = rest.split(|&byte| byte == b'.').skip(names).map(number);
        Some(Self {
            deliveries: numbers.next()??,
            at: Sequences {
                stream_seq: numbers.next()??,
                consumer_seq: numbers.next()??,
            },
            nanoseconds: numbers.next()??,
        })
    }
}

/// Nineteen digits hold any of Go's signed numbers, and cannot overflow.
fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| sum * 10 + u64::from(digit - b'0'))
    };
    let fits = (1..=19).contains(&digits.len());
    fits.then(|| digits.iter().try_fold(0, add))?
}

/// Whether the server wrote this message to note a deletion. It is not a unit.
pub(super) fn is_delete_marker(message: &Message) -> bool {
    let has_reason = |headers: &HeaderMap| headers.get(MARKER_REASON).is_some();
    message.payload.is_empty() && message.headers.as_ref().is_some_and(has_reason)
}

/// [`is_delete_marker`] for an entry that was read through the API.
pub(super) fn is_stored_delete_marker(entry: &Entry) -> bool {
    entry.data.is_empty() && header_lines(&entry.hdrs).any(|(name, _)| name == MARKER_REASON)
}

/// Takes the message's ack subject, whose allocation passes through unchanged.
pub(super) fn receipt(message: &mut Message, info: &DeliveryInfo) -> Receipt {
    let token = message.reply.take().map(|reply| reply.into_string().into());
    Receipt {
        number: info.at.stream_seq,
        token: token.unwrap_or_default(),
    }
}

/// Makes the units of one stream.
#[derive(Clone)]
pub(super) struct Decoder {
    stream: Arc<str>,
    /// A subject that every entry has is no key.
    only_subject: Option<Box<str>>,
    last_key: Arc<str>,
}

impl Decoder {
    pub fn new(name: &str, stream: &Stream) -> Self {
        Self {
            stream: name.into(),
            only_subject: stream.only_subject().map(Into::into),
            last_key: "".into(),
        }
    }

    pub fn delivered(&mut self, message: &Message, info: &DeliveryInfo) -> Unit {
        // Holding the payload itself would pin the client's whole read buffer.
        let mut unit = Unit::new(Bytes::copy_from_slice(&message.payload));
        let (seconds, rest) = (
            info.nanoseconds / 1_000_000_000,
            info.nanoseconds % 1_000_000_000,
        );
        unit.timestamp = Timestamp::new(seconds as i64, rest as i32).ok();
        unit.deliveries = info.deliveries.try_into().ok();
        if let Some(headers) = &message.headers {
            // The client keeps them in a hash map, whose order changes from run to run.
            let named = headers.iter().map(|(name, values)| (name.as_ref(), values));
            let mut sorted: Vec<(&str, _)> = named.collect();
            sorted.sort_by_key(|(name, _)| *name);
            for (name, values) in sorted {
                for value in values {
                    unit.headers.push(restored(name), value.as_str());
                }
            }
            unit.id = headers.get(MESSAGE_ID).map(|id| UnitId::new(id.as_str()));
        }
        self.finish(&mut unit, &message.subject, info.at.stream_seq);
        unit
    }

    /// A stored entry as a unit, and the flaw in it that async-nats cannot parse, if one shows.
    pub fn stored(&mut self, entry: Entry) -> (Unit, Option<&'static str>) {
        let subject = entry.subject;
        let mut unit = Unit::new(entry.data);
        unit.timestamp = Some(entry.time);
        let mut flaw = None;
        if !entry.hdrs.is_empty() && !is_readable(&entry.hdrs) {
            flaw = Some("its headers are malformed or not UTF-8");
        }
        if !entry.hdrs.is_empty() && subject.contains(char::is_whitespace) {
            flaw = Some("its subject holds a blank");
        }
        for (name, value) in header_lines(&entry.hdrs) {
            if let (MESSAGE_ID, Some(id)) = (&*name, value.as_str()) {
                unit.id.get_or_insert_with(|| UnitId::new(id));
            }
            unit.headers.push(restored(&name), value);
        }
        self.finish(&mut unit, &subject, entry.seq);
        (unit, flaw)
    }

    fn finish(&mut self, unit: &mut Unit, subject: &str, offset: u64) {
        unit.offset = Some(offset);
        unit.id
            .get_or_insert_with(|| UnitId::at(&self.stream, offset));
        if let Some(key) = unit.headers.remove(KEY_HEADER) {
            unit.key = Some(key.to_text())
                .filter(|key| !key.is_empty())
                .map(Into::into);
        } else if self.only_subject.as_deref() != Some(subject) {
            if *self.last_key != *subject {
                self.last_key = subject.into();
            }
            unit.key = Some(Arc::clone(&self.last_key));
        }
        packed::unpack(unit);
    }
}

fn restored(name: &str) -> String {
    match name.strip_prefix(INERT) {
        Some(rest) => [ACTIVE, rest].concat(),
        None => name.to_owned(),
    }
}

/// The headers of a stored block. A value that is not UTF-8 stays bytes.
pub(super) fn header_lines(block: &[u8]) -> impl Iterator<Item = (Cow<'_, str>, HeaderValue)> {
    let lines = block.split(|&byte| byte == b'\n').skip(1);
    let lines = lines
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    lines.map(|line| {
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let value = parts.next().unwrap_or_default().trim_ascii();
        let text = str::from_utf8(value).map(HeaderValue::from);
        (
            name,
            text.unwrap_or_else(|_| HeaderValue::Bytes(value.into())),
        )
    })
}

/// Whether async-nats can parse this block. It drops the connection on one that it cannot.
fn is_readable(block: &[u8]) -> bool {
    let mut lines = str::from_utf8(block).unwrap_or_default().lines();
    let Some(status) = lines.next().and_then(|line| line.strip_prefix("NATS/1.0")) else {
        return false;
    };
    let status = status.trim().split(' ').next().unwrap_or_default().trim();
    let mut may_fold = false;
    (status.is_empty() || status.parse::<async_nats::StatusCode>().is_ok())
        && lines.all(|line| {
            let is_folded = may_fold && line.starts_with(char::is_whitespace);
            may_fold = !line.is_empty();
            let name = line.split_once(':').map(|(name, _)| name);
            line.is_empty() || is_folded || name.is_some_and(|n| n.parse::<HeaderName>().is_ok())
        })
}

/// A unit's headers and body on the wire, and their size together.
///
/// `subject_is_key` says that a reader would take the subject for a missing key.
pub(super) fn encode(unit: &Unit, subject_is_key: bool) -> (HeaderMap, Bytes, usize) {
    let key = match unit.key.as_deref() {
        None if subject_is_key => Some(""),
        key => key,
    };
    let is_plain = !packed::looks_packed(unit)
        && unit.key.as_deref() != Some("")
        && unit.headers.get(KEY_HEADER).is_none();
    let ((headers, size), body) = match is_plain
        .then(|| packed::fit(unit, |unit| wire(&unit.headers, key)))
        .flatten()
    {
        Some(headers) => (headers, unit.body.clone()),
        None => {
            let packed = packed::pack(unit);
            (wire(&packed.headers, None).unwrap_or_default(), packed.body)
        }
    };
    let size = size + body.len();
    (headers, body, size)
}

/// `None` if any of them would not come back as it is.
fn wire(headers: &Headers, key: Option<&str>) -> Option<(HeaderMap, usize)> {
    let (mut map, mut size) = (HeaderMap::new(), 0);
    let texts = headers.iter().map(|(name, value)| (name, value.as_str()));
    for (name, value) in texts.chain(key.map(|key| (KEY_HEADER, Some(key)))) {
        let value = value.filter(|value| {
            value.trim() == *value && !value.contains(char::is_control) && !value.contains(ACTIVE)
        })?;
        let name = match name.strip_prefix(ACTIVE) {
            Some(rest) => Cow::Owned([INERT, rest].concat()),
            None if name.is_empty() || name.starts_with(INERT) => return None,
            None => Cow::Borrowed(name),
        };
        if name.contains(ACTIVE) || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        size += name.len() + ": \r\n".len() + value.len();
        map.append(name.parse::<HeaderName>().ok()?, value);
    }
    if size > 0 {
        size += "NATS/1.0\r\n\r\n".len();
    }
    (size <= MAX_HEADERS).then_some((map, size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_reply_subject_give_the_same_delivery_info() {
        let info = DeliveryInfo {
            deliveries: 2,
            at: Sequences {
                stream_seq: 41,
                consumer_seq: 7,
            },
            nanoseconds: 1_767_607_200_000_000_000,
        };
        for reply in [
            "$JS.ACK.orders.work.2.41.7.1767607200000000000.9",
            "$JS.ACK._.HASH.orders.work.2.41.7.1767607200000000000.9",
            "$JS.ACK.hub.HASH.orders.work.2.41.7.1767607200000000000.9.token",
        ] {
            assert_eq!(DeliveryInfo::parse(reply.as_bytes()).as_ref(), Some(&info));
        }
    }

    #[test]
    fn any_other_reply_subject_has_no_delivery_info() {
        for reply in [
            "_INBOX.a.b.1.2.3.4.5",
            "$JS.ACK.orders.work.2.41.7.1",
            "$JS.ACK.orders.work.2.x.7.1.9",
            "$JS.ACK.orders.work.2..7.1.9",
            "$JS.ACK.orders.work.2.99999999999999999999.7.1.9",
        ] {
            assert_eq!(DeliveryInfo::parse(reply.as_bytes()), None, "{reply}");
        }
    }
}
