//! Packs a unit that a broker cannot carry as it is into ASCII JSON, and restores it.
//!
//! A publisher packs what does not fit its broker, and any unit that
//! [`looks_packed`]. A reader calls [`unpack`] once on every unit.

use std::fmt::Write;
use std::sync::Once;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::unit::headers::{DEDUPLICATION_HEADER, TRACE_HEADER};
use crate::unit::{HeaderValue, Headers, Unit};

/// Marks a packed unit. Its value is the format's version.
pub(crate) const PACKED_HEADER: &str = "feedmill-packed";
/// Carries the key on a broker that has no place for one.
pub(crate) const KEY_HEADER: &str = "feedmill-key";

/// Headers that stand for one broker's own properties. They are not worth packing for,
/// since that would hide the body from consumers that are not feedmill.
const OPTIONAL_HEADERS: [&str; 7] = [
    "amqp-type",
    "amqp-app-id",
    "amqp-user-id",
    "amqp-expiration",
    "amqp-priority",
    TRACE_HEADER,
    DEDUPLICATION_HEADER,
];

const VERSION: &str = "1";
/// Lists and tables within a header. At three JSON levels each, this stays
/// inside the parser's own limit of 128, which guards the stack.
const MAX_NESTING: usize = 32;
/// Past this many bytes, fitting the broker matters more than being readable.
const READABLE_BODY: usize = 32 << 10;

pub(crate) fn is_optional(header: &str) -> bool {
    OPTIONAL_HEADERS.contains(&header)
}

/// Converts a unit to a broker's own form, leaving out any optional header that
/// makes `convert` fail. `None` means that the unit must be packed.
pub(crate) fn fit<T>(unit: &Unit, mut convert: impl FnMut(&Unit) -> Option<T>) -> Option<T> {
    let whole = convert(unit);
    if whole.is_some() || !unit.headers.iter().any(|(name, _)| is_optional(name)) {
        return whole;
    }
    let mut reduced = unit.clone();
    for name in OPTIONAL_HEADERS {
        reduced.headers.remove(name);
    }
    let mut converted = convert(&reduced)?;
    for (name, value) in unit.headers.iter().filter(|(name, _)| is_optional(name)) {
        let mut larger = reduced.clone();
        larger.headers.push(name, value.clone());
        match convert(&larger) {
            Some(with_header) => (reduced, converted) = (larger, with_header),
            None => warn_of_omission(name),
        }
    }
    Some(converted)
}

fn warn_of_omission(header: &str) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            event = "header_left_out",
            "a unit was published without its header `{header}`, which the broker could not \
             carry unless the unit were packed"
        );
    });
}

/// A unit that any broker can carry: an ASCII body, one header and no key.
pub(crate) fn pack(unit: &Unit) -> Unit {
    let text = str::from_utf8(&unit.body)
        .ok()
        .filter(|text| suits_json(text));
    let form = PackedForm {
        key: unit.key.as_deref().map(str::to_owned),
        headers: pairs(&unit.headers),
        body: text.map(str::to_owned),
        body_base64: text.is_none().then(|| BASE64_STANDARD.encode(&unit.body)),
    };
    let json =
        serde_json::to_string(&form).expect("the form holds only strings, integers and lists");
    Unit::new(to_ascii(json)).with_header(PACKED_HEADER, VERSION)
}

/// Whether a reader might take this unit for a packed one. Only packing it
/// makes sure that it comes back as it is.
pub(crate) fn looks_packed(unit: &Unit) -> bool {
    unit.headers.get(PACKED_HEADER).is_some()
}

/// Undoes one [`pack`], and keeps the fields that describe the delivery.
/// Any other unit stays as it is, so no content is ever lost here.
pub(crate) fn unpack(unit: &mut Unit) {
    let Some(version) = unit.headers.text(PACKED_HEADER) else {
        return;
    };
    if version != VERSION {
        if let Ok(version) = version.parse::<u32>() {
            warn_of_version(version);
        }
    } else if let Some(content) = open(&unit.body) {
        (unit.body, unit.headers, unit.key) = (content.body, content.headers, content.key);
    }
}

fn warn_of_version(version: u32) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            event = "unknown_packed_version",
            "a unit is packed in format {version}, and this feedmill reads only format {VERSION}; \
             such units stay packed until feedmill is upgraded"
        );
    });
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PackedForm {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    headers: Vec<(String, Value)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

/// Text is a bare string. Every other type is an object that names it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Value {
    Base64(String),
    Bool(bool),
    Int(i64),
    /// A string, since a JSON number has no infinity and parsers round it.
    Float(String),
    Decimal {
        scale: u8,
        value: u32,
    },
    Time(u64),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
    Null(()),
    #[serde(untagged)]
    Text(String),
}

fn pairs(headers: &Headers) -> Vec<(String, Value)> {
    headers
        .iter()
        .map(|(name, value)| (name.to_owned(), encode(value)))
        .collect()
}

fn encode(value: &HeaderValue) -> Value {
    match *value {
        HeaderValue::Text(ref text) => Value::Text(text.clone()),
        HeaderValue::Bytes(ref bytes) => Value::Base64(BASE64_STANDARD.encode(bytes)),
        HeaderValue::Bool(value) => Value::Bool(value),
        HeaderValue::Int(value) => Value::Int(value),
        HeaderValue::Float(nan) if nan.is_nan() => Value::Float(format!("{:#x}", nan.to_bits())),
        HeaderValue::Float(value) => Value::Float(format!("{value:?}")),
        HeaderValue::Decimal { scale, value } => Value::Decimal { scale, value },
        HeaderValue::Time(seconds) => Value::Time(seconds),
        HeaderValue::List(ref values) => Value::List(values.iter().map(encode).collect()),
        HeaderValue::Table(ref table) => Value::Table(pairs(table)),
        HeaderValue::Null => Value::Null(()),
    }
}

fn open(json: &[u8]) -> Option<Unit> {
    let form: PackedForm = serde_json::from_slice(json).ok()?;
    let body = match (form.body, form.body_base64) {
        (Some(text), None) => Bytes::from(text),
        (None, Some(base64)) => BASE64_STANDARD.decode(base64).ok()?.into(),
        _ => return None,
    };
    let mut unit = Unit::new(body);
    unit.headers = decode_table(form.headers, MAX_NESTING)?;
    unit.key = form.key.map(Into::into);
    Some(unit)
}

fn decode_table(pairs: Vec<(String, Value)>, levels: usize) -> Option<Headers> {
    pairs
        .into_iter()
        .map(|(name, value)| Some((name, decode(value, levels)?)))
        .collect()
}

fn decode(value: Value, levels: usize) -> Option<HeaderValue> {
    Some(match value {
        Value::Text(text) => HeaderValue::Text(text),
        Value::Base64(text) => HeaderValue::Bytes(BASE64_STANDARD.decode(text).ok()?),
        Value::Bool(value) => HeaderValue::Bool(value),
        Value::Int(value) => HeaderValue::Int(value),
        Value::Float(text) => HeaderValue::Float(match text.strip_prefix("0x") {
            Some(bits) => f64::from_bits(u64::from_str_radix(bits, 16).ok()?),
            None => text.parse().ok()?,
        }),
        Value::Decimal { scale, value } => HeaderValue::Decimal { scale, value },
        Value::Time(seconds) => HeaderValue::Time(seconds),
        Value::List(values) => {
            let levels = levels.checked_sub(1)?;
            let values = values.into_iter().map(|value| decode(value, levels));
            HeaderValue::List(values.collect::<Option<_>>()?)
        }
        Value::Table(pairs) => HeaderValue::Table(decode_table(pairs, levels.checked_sub(1)?)?),
        Value::Null(()) => HeaderValue::Null,
    })
}

/// Escapes can make text six times as long, where base64 adds a third.
fn suits_json(text: &str) -> bool {
    let escaped = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ' '..='~' => 1,
        _ => 6 * c.len_utf16(),
    };
    text.chars().map(escaped).sum::<usize>() <= READABLE_BODY.max(text.len() / 3 * 4)
}

/// In JSON, such characters occur only inside strings, where an escape means the same.
fn to_ascii(json: String) -> String {
    if json.bytes().all(|byte| byte <= b'~') {
        return json;
    }
    let mut ascii = String::with_capacity(json.len() * 2);
    for c in json.chars() {
        if c <= '~' {
            ascii.push(c);
        } else {
            for half in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(ascii, "\\u{half:04x}");
            }
        }
    }
    ascii
}

#[cfg(test)]
mod tests;
