//! The data that every other module passes around. It depends on none of them.

pub(crate) mod binary;
#[cfg(test)]
mod fuzz;
pub(crate) mod headers;
pub(crate) mod kept;
pub(crate) mod letter;
mod lineage;
pub(crate) mod object;
mod place;
mod results;
mod verdict;

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

pub use headers::{HeaderValue, Headers};
pub(crate) use lineage::Lineage;
pub use lineage::Origin;
pub(crate) use place::LogPlace;
pub use results::Results;
pub use verdict::{Answer, Verdict};

/// One message.
///
/// Its body, headers and key are its content, which publishing carries over.
/// The other fields describe one delivery, and a publisher ignores them.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Unit {
    /// The payload, exactly as it was published.
    pub body: Bytes,
    /// The headers. A content type is the header `content-type`.
    pub headers: Headers,
    /// The routing key, subject or message group.
    pub key: Option<Arc<str>>,
    /// The same on every delivery of this unit, so a handler can deduplicate on it.
    pub id: Option<UnitId>,
    /// The unit's place in a log.
    pub offset: Option<u64>,
    /// The partition of its log, if that has partitions.
    pub partition: Option<u32>,
    /// When the unit was published.
    pub timestamp: Option<Timestamp>,
    /// Which try this is, from 1. Zero outside a handler.
    pub attempt: u32,
    /// How often the broker has delivered it, this time too, if the broker counts that.
    pub deliveries: Option<u32>,
    pub(crate) key_hashes: KeyHashes,
    pub(crate) lineage: Option<Arc<Lineage>>,
}

/// The hashes of the keys of a unit that is in a handler, under `order_by` and `breaker.by`.
/// They are no part of the unit's value, so all are equal.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyHashes {
    pub order: Option<NonZeroU64>,
    pub breaker: Option<NonZeroU64>,
}

impl PartialEq for KeyHashes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Unit {
    /// A unit with only a body.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            ..Self::default()
        }
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Arc<str>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets a header, replacing any of that name.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.headers.set(name, value);
        self
    }

    /// The bytes of content, which is what `batch.bytes` and `hold.bytes` count.
    pub fn size(&self) -> usize {
        self.body.len() + self.headers.size() + self.key.as_ref().map_or(0, |key| key.len())
    }
}

/// Leaves the content out, since a body must never reach a log.
impl fmt::Debug for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unit")
            .field("id", &self.id)
            .field("size", &self.size())
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}

/// A unit's identity: a broker's message id, or `log:offset`.
#[derive(Clone)]
pub struct UnitId {
    name: Arc<str>,
    offset: Option<u64>,
}

impl UnitId {
    /// An id that the broker or the producer gave.
    pub fn new(id: impl Into<Arc<str>>) -> Self {
        Self {
            name: id.into(),
            offset: None,
        }
    }

    /// The id `log:offset`. It shares `log`, so it allocates nothing.
    pub fn at(log: &Arc<str>, offset: u64) -> Self {
        Self {
            name: Arc::clone(log),
            offset: Some(offset),
        }
    }
}

impl fmt::Display for UnitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.offset.map_or(Ok(()), |offset| write!(f, ":{offset}"))
    }
}

impl fmt::Debug for UnitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

/// Ids are equal when they read the same, however they were made.
impl PartialEq for UnitId {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for UnitId {}

/// The units that one call of a handler gets, in feed order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Counts the calls of this pipeline's handler, from 1.
    pub number: u64,
    /// The pipeline's name.
    pub pipeline: Arc<str>,
    /// Never empty when a pipeline made the batch.
    pub units: Vec<Unit>,
    /// Under `order_by`, what stands for each unit's key. Otherwise empty.
    pub(crate) keys: Vec<u64>,
}

impl Batch {
    /// A batch, for calling a handler from a test.
    pub fn new(pipeline: impl Into<Arc<str>>, number: u64, units: Vec<Unit>) -> Self {
        Self {
            number,
            pipeline: pipeline.into(),
            units,
            keys: Vec::new(),
        }
    }

    /// What stands for each unit's keys, even if a handler has since filtered or sorted the
    /// units. One that the handler made anew is ordered as the unit that it replaced.
    pub(crate) fn key_hashes(&self) -> Vec<KeyHashes> {
        let is_aligned = self.keys.len() == self.units.len();
        let hashes = |(index, unit): (usize, &Unit)| KeyHashes {
            order: (unit.key_hashes.order.filter(|_| !self.keys.is_empty()))
                .or_else(|| is_aligned.then(|| NonZeroU64::new(self.keys[index]))?),
            ..unit.key_hashes
        };
        let has_breaker_keys = self.units.iter().any(|it| it.key_hashes.breaker.is_some());
        match self.keys.is_empty() && !has_breaker_keys {
            true => Vec::new(),
            false => self.units.iter().enumerate().map(hashes).collect(),
        }
    }
}
