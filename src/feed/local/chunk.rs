//! The bytes of a chunk: a run of entries that is stored as one row.
//!
//! An entry is the lengths of its details and of its body, then the two. The
//! details are the key and the headers, and are empty if there is neither.
//! Numbers are little-endian, and lengths take four bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::feed::Credit;
use crate::unit::Unit;
use crate::unit::binary::{headers, length, put_bytes, put_headers, put_length, text};

/// Large enough that the cost of a row vanishes, and small enough to read for one entry.
const CHUNK_BYTES: usize = 32 << 10;

/// SQLite holds a row in memory more than once while it writes it.
const MAX_ENTRY_BYTES: usize = 128 << 20;

/// Bounds the recursion on nested headers.
const MAX_DEPTH: usize = 128;

pub(super) struct Chunk {
    pub entries: i64,
    pub data: Vec<u8>,
}

/// Packs units into chunks, in order.
#[derive(Default)]
pub(super) struct ChunkWriter {
    pub chunks: Vec<Chunk>,
    details: Vec<u8>,
}

impl ChunkWriter {
    /// Adds a unit, or says why it can never be stored.
    pub fn push(&mut self, unit: &Unit) -> Result<(), String> {
        self.details.clear();
        if unit.key.is_some() || !unit.headers.is_empty() {
            self.details.put_u8(unit.key.is_some().into());
            if let Some(key) = &unit.key {
                put_bytes(&mut self.details, key.as_bytes());
            }
            put_headers(&mut self.details, &unit.headers, MAX_DEPTH)
                .ok_or_else(|| format!("a unit's headers are nested more than {MAX_DEPTH} deep"))?;
        }
        let size = self.details.len() + unit.body.len();
        if size > MAX_ENTRY_BYTES {
            return Err(format!(
                "a unit of {size} bytes is over the limit of {} MiB",
                MAX_ENTRY_BYTES >> 20
            ));
        }
        let size = size + 2 * size_of::<u32>();
        let mut chunk = self
            .chunks
            .pop_if(|last| last.data.len() + size <= CHUNK_BYTES)
            .unwrap_or_else(|| Chunk {
                entries: 0,
                data: Vec::with_capacity(size),
            });
        put_length(&mut chunk.data, self.details.len());
        put_length(&mut chunk.data, unit.body.len());
        chunk.data.put_slice(&self.details);
        chunk.data.put_slice(&unit.body);
        chunk.entries += 1;
        self.chunks.push(chunk);
        Ok(())
    }
}

/// How much more one read may take.
pub(super) struct Budget {
    left: Credit,
    /// The first unit is taken whatever its size.
    is_first: bool,
}

impl Budget {
    pub fn new(credit: Credit) -> Self {
        Self {
            left: credit,
            is_first: true,
        }
    }

    pub fn units(&self) -> usize {
        self.left.units
    }

    pub fn is_exhausted(&self) -> bool {
        self.left.units == 0
    }

    pub fn exhaust(&mut self) {
        self.left.units = 0;
    }

    fn admit(&mut self, size: usize) -> bool {
        if self.is_exhausted() || (size > self.left.bytes && !self.is_first) {
            self.exhaust();
            return false;
        }
        self.left.units -= 1;
        self.left.bytes = self.left.bytes.saturating_sub(size);
        self.is_first = false;
        true
    }
}

/// Gives `emit` the entries at the indexes `wanted`, as far as the budget goes.
/// `None` if the chunk is malformed.
///
/// The bodies share one buffer, which holds only the entries taken.
pub(super) fn unpack(
    mut data: &[u8],
    wanted: Range<i64>,
    budget: &mut Budget,
    mut emit: impl FnMut(Unit),
) -> Option<()> {
    for _ in 0..wanted.start {
        entry(&mut data)?;
    }
    let mut taken = 0;
    let mut rest = data;
    for _ in wanted {
        let (details, body) = entry(&mut rest)?;
        if !budget.admit(details.len() + body.len()) {
            break;
        }
        taken = data.len() - rest.len();
    }
    let shared = Bytes::copy_from_slice(&data[..taken]);
    let mut rest = &shared[..];
    let mut last_key: Option<Arc<str>> = None;
    while !rest.is_empty() {
        let (mut details, body) = entry(&mut rest)?;
        let mut unit = Unit::new(shared.slice_ref(body));
        if !details.is_empty() {
            if details.try_get_u8().ok()? != 0 {
                let key = text(&mut details)?;
                if last_key.as_deref() != Some(key) {
                    last_key = Some(key.into());
                }
                unit.key.clone_from(&last_key);
            }
            unit.headers = headers(&mut details, MAX_DEPTH)?;
        }
        emit(unit);
    }
    Some(())
}

fn entry<'a>(data: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (details, body) = (length(data)?, length(data)?);
    Some((data.split_off(..details)?, data.split_off(..body)?))
}
