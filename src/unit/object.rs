//! The unit object: a unit as one line of JSON, as handlers get it and `peek` prints it.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{HeaderValue, Headers, Unit};

/// How a body appears in a unit object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum BodyForm {
    /// A string in `body`, or `body_base64` if it is not UTF-8.
    #[default]
    Text,
    /// A JSON value in `body`.
    Json,
    /// Always `body_base64`.
    Base64,
}

/// A body that had to be JSON and is not. It says where, and quotes nothing.
#[derive(Debug, thiserror::Error)]
#[error("the body is not JSON (line {line}, column {column})")]
pub(crate) struct NotJson {
    line: usize,
    column: usize,
}

impl From<&serde_json::Error> for NotJson {
    fn from(error: &serde_json::Error) -> Self {
        Self {
            line: error.line(),
            column: error.column(),
        }
    }
}

/// Appends the unit's object, with no line break in or after it. `index` is its
/// place in a batch; with `None`, `index` and `attempt` are left out.
///
/// Only [`BodyForm::Json`] can fail, and `out` is then as it was.
pub(crate) fn write(
    out: &mut Vec<u8>,
    unit: &Unit,
    form: BodyForm,
    index: Option<usize>,
) -> Result<(), NotJson> {
    let start = out.len();
    out.push(b'{');
    if let Some(index) = index {
        put(out, r#""index":"#, &index);
        out.push(b',');
    }
    if let Some(id) = &unit.id {
        put(out, r#""id":"#, &Shown(id));
        out.push(b',');
    }
    put_body(out, &unit.body, form).inspect_err(|_| out.truncate(start))?;
    if !unit.headers.is_empty() {
        put(out, r#","headers":"#, &unit.headers);
    }
    if let Some(key) = &unit.key {
        put(out, r#","key":"#, &**key);
    }
    if index.is_some() {
        put(out, r#","attempt":"#, &unit.attempt);
    }
    if let Some(deliveries) = unit.deliveries {
        put(out, r#","deliveries":"#, &deliveries);
    }
    if let Some(partition) = unit.partition {
        put(out, r#","partition":"#, &partition);
    }
    if let Some(offset) = unit.offset {
        put(out, r#","offset":"#, &offset);
    }
    if let Some(timestamp) = &unit.timestamp {
        put(out, r#","timestamp":"#, &Shown(timestamp));
    }
    out.push(b'}');
    escape_separators(out, start);
    Ok(())
}

/// Appends `prefix` as it is, then `value` as JSON.
pub(crate) fn put(out: &mut Vec<u8>, prefix: &str, value: &(impl Serialize + ?Sized)) {
    out.extend_from_slice(prefix.as_bytes());
    serde_json::to_writer(out, value).expect("our values are JSON, and a Vec takes every write");
}

fn put_body(out: &mut Vec<u8>, body: &[u8], form: BodyForm) -> Result<(), NotJson> {
    if form == BodyForm::Json {
        let value: &RawValue = serde_json::from_slice(body).map_err(|e| NotJson::from(&e))?;
        let json = value.get().as_bytes();
        out.extend_from_slice(br#""body":"#);
        let start = out.len();
        out.extend_from_slice(json);
        // In valid JSON a raw line break can only be white space.
        for at in memchr::memchr2_iter(b'\n', b'\r', json) {
            out[start + at] = b' ';
        }
    } else if let (BodyForm::Text, Ok(text)) = (form, str::from_utf8(body)) {
        put(out, r#""body":"#, text);
    } else {
        let encoded = base64::display::Base64Display::new(body, &BASE64_STANDARD);
        put(out, r#""body_base64":"#, &Shown(encoded));
    }
    Ok(())
}

/// JSON allows U+2028 and U+2029 in a string, but Node's `readline` ends a line at them.
fn escape_separators(out: &mut Vec<u8>, start: usize) {
    let object = &out[start..];
    let is_separator = |at: usize| matches!(object[at..], [_, 0x80, 0xA8 | 0xA9, ..]);
    if memchr::memchr_iter(0xE2, object).any(is_separator) {
        let escaped = String::from_utf8_lossy(object)
            .replace('\u{2028}', r"\u2028")
            .replace('\u{2029}', r"\u2029");
        out.truncate(start);
        out.extend_from_slice(escaped.as_bytes());
    }
}

/// Serializes as its `Display` text, without allocating.
struct Shown<T>(T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// The fields that describe one delivery, which publishing ignores.
const DELIVERY: [&str; 7] = [
    "index",
    "id",
    "attempt",
    "deliveries",
    "partition",
    "offset",
    "timestamp",
];

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow, default, deserialize_with = "even_null")]
    body: Option<&'a RawValue>,
    body_base64: Option<Value>,
    headers: Option<Value>,
    key: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

fn even_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// Reads the body, headers and key of a unit object. A `body` that is a string
/// is that text; any other JSON value is taken as it is written.
/// An error is a clause that quotes no body.
pub(crate) fn parse(line: &[u8]) -> Result<Unit, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(r#"it is not a unit object such as {"body":"text"}"#.into());
    }
    let fields: Fields<'_> = serde_json::from_slice(line).map_err(|error| {
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        format!(
            "it is not a valid unit object: {cause} at column {}",
            error.column()
        )
    })?;
    if let Some(name) = fields
        .others
        .keys()
        .find(|name| !DELIVERY.contains(&name.as_str()))
    {
        return Err(format!(
            "a unit object has `body` or `body_base64`, `headers` and `key`, but no `{:.40}`; \
             to publish each line as a body, use the format `lines`",
            name.escape_debug().to_string()
        ));
    }
    let body = parse_body(fields.body, fields.body_base64)?;
    Ok(with_content(body, fields.headers, fields.key)?)
}

/// One entry of a reply's `results`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `index` and `body`")]
pub(crate) struct ResultObject<'a> {
    index: usize,
    #[serde(borrow, default, deserialize_with = "even_null")]
    body: Option<&'a RawValue>,
    body_base64: Option<Box<Value>>,
    headers: Option<Box<Value>>,
    key: Option<Box<Value>>,
}

impl ResultObject<'_> {
    /// The place in its batch of the unit whose result this is.
    pub fn index(&self) -> usize {
        self.index
    }

    /// An error is a clause that quotes no body.
    pub fn into_unit(self) -> Result<Unit, &'static str> {
        let body = match (self.body, self.body_base64) {
            (Some(json), None) => text_or_compact(json.get()).ok_or(HALF_A_PAIR)?.into(),
            (body, base64) => parse_body(body, base64.map(|it| *it))?,
        };
        with_content(body, self.headers.map(|it| *it), self.key.map(|it| *it))
    }
}

/// Takes valid JSON. Gives a string's text, or any other value without its white space and
/// otherwise as it is written. A string with half of a surrogate pair has no text.
pub(crate) fn text_or_compact(json: &str) -> Option<Vec<u8>> {
    if json.starts_with('"') {
        return serde_json::from_str(json).map(String::into_bytes).ok();
    }
    let (mut rest, mut out) = (json.as_bytes(), Vec::with_capacity(json.len()));
    while let Some(&byte) = rest.first() {
        let mut end = 1;
        if byte == b'"' {
            loop {
                end += memchr::memchr2(b'"', b'\\', rest.get(end..)?)? + 1;
                if rest[end - 1] == b'"' {
                    break;
                }
                end += 1;
            }
            out.extend_from_slice(&rest[..end]);
        } else if !byte.is_ascii_whitespace() {
            out.push(byte);
        }
        rest = &rest[end..];
    }
    // It may become a body, and limits count only a body's length.
    out.shrink_to_fit();
    Some(out)
}

fn with_content(
    body: Bytes,
    headers: Option<Value>,
    key: Option<Value>,
) -> Result<Unit, &'static str> {
    let mut unit = Unit::new(body);
    unit.key = match key {
        None => None,
        Some(Value::String(key)) => Some(key.into()),
        Some(_) => return Err("`key` must be a string"),
    };
    match headers {
        None => {}
        Some(Value::Object(headers)) => unit.headers = parse_headers(headers)?,
        Some(_) => return Err("`headers` must be an object"),
    }
    Ok(unit)
}

const HALF_A_PAIR: &str = "`body` holds half of a surrogate pair; use `body_base64` for bytes";

fn parse_body(body: Option<&RawValue>, base64: Option<Value>) -> Result<Bytes, &'static str> {
    match (body.map(RawValue::get), base64) {
        (Some(json), None) if json.starts_with('"') => serde_json::from_str::<String>(json)
            .map(Bytes::from)
            .map_err(|_| HALF_A_PAIR),
        (Some(json), None) => Ok(Bytes::copy_from_slice(json.as_bytes())),
        (None, Some(encoded)) => decode(&encoded)
            .map(Bytes::from)
            .ok_or("`body_base64` is not base64"),
        (Some(_), Some(_)) => Err("it has both `body` and `body_base64`"),
        (None, None) => Err("it has no `body` or `body_base64`"),
    }
}

fn decode(encoded: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(encoded.as_str()?).ok()
}

fn parse_headers(object: Map<String, Value>) -> Result<Headers, &'static str> {
    let mut headers = Headers::default();
    for (name, value) in object {
        match value {
            // This is how a repeated name is printed.
            Value::Array(texts) if texts.len() > 1 && texts.iter().all(Value::is_string) => {
                for text in texts {
                    headers.push(name.clone(), parse_header(text)?);
                }
            }
            value => headers.push(name, parse_header(value)?),
        }
    }
    Ok(headers)
}

fn parse_header(value: Value) -> Result<HeaderValue, &'static str> {
    Ok(match value {
        Value::Null => HeaderValue::Null,
        Value::Bool(value) => HeaderValue::Bool(value),
        Value::String(text) => HeaderValue::Text(text),
        Value::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => HeaderValue::Int(integer),
            (None, Some(float)) if number.is_f64() => HeaderValue::Float(float),
            _ => return Err("a header's integer does not fit 64 signed bits; make it a string"),
        },
        Value::Array(values) => HeaderValue::List(
            values
                .into_iter()
                .map(parse_header)
                .collect::<Result<_, _>>()?,
        ),
        Value::Object(table) => match table.get("base64").and_then(decode) {
            Some(bytes) if table.len() == 1 => HeaderValue::Bytes(bytes),
            _ => {
                let entries = table
                    .into_iter()
                    .map(|(name, value)| Ok((name, parse_header(value)?)));
                HeaderValue::Table(entries.collect::<Result<_, &str>>()?)
            }
        },
    })
}
