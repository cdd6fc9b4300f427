//! Headers, with the types that AMQP gives them.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Serialize, SerializeMap, Serializer};

/// Holds SQS's `AWSTraceHeader`.
pub(crate) const TRACE_HEADER: &str = "x-amzn-trace-id";
/// Holds the deduplication id that a producer gave a message on an SQS FIFO queue.
pub(crate) const DEDUPLICATION_HEADER: &str = "sqs-deduplication-id";

/// A unit's headers, in order. A name may repeat, as on NATS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(Vec<(String, HeaderValue)>);

impl Headers {
    /// The first value of this name.
    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        self.iter()
            .find(|(n, _)| *n == name)
            .map(|(_, value)| value)
    }

    /// The first value of this name, if it is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// Sets a header, replacing any of that name.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<HeaderValue>) {
        let name = name.into();
        self.remove(&name);
        self.push(name, value);
    }

    /// Adds a header after any of that name.
    pub fn push(&mut self, name: impl Into<String>, value: impl Into<HeaderValue>) {
        self.0.push((name.into(), value.into()));
    }

    /// Removes every header of this name, and returns the first.
    pub fn remove(&mut self, name: &str) -> Option<HeaderValue> {
        let removed = self.0.extract_if(.., |(n, _)| n == name);
        removed.reduce(|first, _| first).map(|(_, value)| value)
    }

    /// Each name and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &HeaderValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// How many headers there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no header.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.iter()
            .map(|(name, value)| name.len() + value.size())
            .sum()
    }
}

impl<N: Into<String>, V: Into<HeaderValue>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(n, v)| (n.into(), v.into()))
                .collect(),
        )
    }
}

/// An object, in which the values of a repeated name form a list.
impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // This runs for each unit that a handler gets, so the usual few are sorted on the stack.
        let (mut few, mut many) = ([("", &HeaderValue::Null); 16], Vec::new());
        let by_name = few.get_mut(..self.len()).unwrap_or_else(|| {
            many.resize(self.len(), ("", &HeaderValue::Null));
            &mut many
        });
        for (place, header) in by_name.iter_mut().zip(self.iter()) {
            *place = header;
        }
        by_name.sort_by_key(|(name, _)| *name);
        let mut map = serializer.serialize_map(None)?;
        for same in by_name.chunk_by(|a, b| a.0 == b.0) {
            if let [(name, value)] = same {
                map.serialize_entry(name, value)?;
            } else {
                let values: Vec<_> = same.iter().map(|(_, value)| value).collect();
                map.serialize_entry(same[0].0, &values)?;
            }
        }
        map.end()
    }
}

/// The value of one header.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum HeaderValue {
    /// UTF-8 text.
    Text(String),
    /// Any bytes.
    Bytes(Vec<u8>),
    /// True or false.
    Bool(bool),
    /// An integer of any width.
    Int(i64),
    /// A floating-point number of any width.
    Float(f64),
    /// `value` divided by ten to the power of `scale`.
    Decimal {
        /// How many digits follow the point.
        scale: u8,
        /// The digits.
        value: u32,
    },
    /// Seconds since the Unix epoch.
    Time(u64),
    /// An array.
    List(Vec<HeaderValue>),
    /// A nested table.
    Table(Headers),
    /// No value.
    Null,
}

impl HeaderValue {
    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Text as it is, and any other value in its JSON form.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            other => Cow::Owned(serde_json::to_string(other).unwrap_or_default()),
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(values) => values.iter().map(Self::size).sum(),
            Self::Table(headers) => headers.size(),
            _ => size_of::<u64>(),
        }
    }
}

/// The form that handlers see: plain JSON, with bytes as `{"base64": "…"}`.
impl Serialize for HeaderValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => {
                serializer.collect_map([("base64", BASE64_STANDARD.encode(bytes))])
            }
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Int(value) => serializer.serialize_i64(*value),
            Self::Float(value) => serializer.serialize_f64(*value),
            Self::Decimal { scale, value } => {
                serializer.serialize_f64(f64::from(*value) / 10f64.powi(i32::from(*scale)))
            }
            Self::Time(seconds) => serializer.serialize_u64(*seconds),
            Self::List(values) => values.serialize(serializer),
            Self::Table(headers) => headers.serialize(serializer),
            Self::Null => serializer.serialize_unit(),
        }
    }
}

impl From<String> for HeaderValue {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for HeaderValue {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<i64> for HeaderValue {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<bool> for HeaderValue {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}
