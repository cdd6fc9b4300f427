//! The bytes of a chunk: the format's version in one byte, then an entry for each unit.
//!
//! An entry is its position, the unit's size, when it began to wait, its history, and then the
//! unit, which stays as it is when the rest changes. Numbers are little-endian.

use std::io::Write;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;

use super::rows::{Chunk, Time, VERSION, before, between, damaged, signed};
use crate::store::error::StoreError;
use crate::store::record::{History, ParkedUnit};
use crate::unit::binary::{bytes, headers, put_bytes, put_headers, text};
use crate::unit::{Lineage, Origin, Unit, UnitId};

/// Large enough that the cost of a row vanishes, and small enough to write again for one unit.
const CHUNK_BYTES: usize = 16 << 10;

/// Headers that a feed has delivered must be parked, however deep they are.
const ANY_DEPTH: usize = usize::MAX;

/// The bits that say which parts a unit has. They follow in this order, then its headers and body.
mod has {
    pub const KEY: u8 = 1;
    pub const ID: u8 = 2;
    pub const OFFSET: u8 = 4;
    pub const TIMESTAMP: u8 = 8;
    pub const DELIVERIES: u8 = 16;
    pub const ORIGIN: u8 = 32;
    pub const INPUT: u8 = 64;
    pub const PARTITION: u8 = 128;
}

pub struct Entry<'a> {
    pub position: i64,
    pub size: i64,
    since: Time,
    pub history: History,
    unit: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The unit is encoded in `buffer`. The position is left for the caller to set.
    pub fn new(parked: ParkedUnit, now: Time, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        put_unit(buffer, &parked.unit);
        let input = (parked.unit.lineage.as_ref()).and_then(|lineage| lineage.input.as_ref());
        Self {
            position: 0,
            size: signed(parked.unit.size() + input.map_or(0, Bytes::len)),
            since: before(now, parked.waited),
            history: parked.history,
            unit: buffer,
        }
    }

    pub fn into_unit(self, now: Time) -> Result<ParkedUnit, StoreError> {
        Ok(ParkedUnit {
            unit: unit(self.unit).ok_or_else(|| damaged("a parked unit"))?,
            history: self.history,
            waited: between(self.since, now),
        })
    }

    /// Adds it to the last of a lane's new chunks, or to a further one.
    pub fn push_to(&self, chunks: &mut Vec<Chunk>, lane: i64) {
        let history = &self.history;
        let length = 3 * size_of::<i64>() + 5 * size_of::<u32>();
        let length = length + history.reason.len() + self.unit.len();
        let mut chunk = chunks
            .pop_if(|last| last.data.len() + length <= CHUNK_BYTES)
            .unwrap_or_else(|| {
                let mut data = Vec::with_capacity(1 + length);
                data.put_u8(VERSION.to_le_bytes()[0]);
                Chunk {
                    lane,
                    first: self.position,
                    last: self.position,
                    units: 0,
                    bytes: 0,
                    data,
                }
            });
        for number in [self.position, self.size, self.since] {
            chunk.data.put_i64_le(number);
        }
        for number in [history.attempts, history.put_off, history.batch_limit] {
            chunk.data.put_u32_le(number);
        }
        put_bytes(&mut chunk.data, history.reason.as_bytes());
        put_bytes(&mut chunk.data, self.unit);
        chunk.last = self.position;
        chunk.units += 1;
        chunk.bytes += self.size;
        chunks.push(chunk);
    }
}

pub fn entries(mut data: &[u8]) -> Result<Vec<Entry<'_>>, StoreError> {
    let malformed = || damaged("parked units");
    if data.try_get_u8().map(i32::from) != Ok(VERSION) {
        return Err(malformed());
    }
    let mut entries = Vec::new();
    while !data.is_empty() {
        entries.push(entry(&mut data).ok_or_else(malformed)?);
    }
    Ok(entries)
}

fn entry<'a>(data: &mut &'a [u8]) -> Option<Entry<'a>> {
    Some(Entry {
        position: data.try_get_i64_le().ok()?,
        size: data.try_get_i64_le().ok()?,
        since: data.try_get_i64_le().ok()?,
        history: History {
            attempts: data.try_get_u32_le().ok()?,
            put_off: data.try_get_u32_le().ok()?,
            batch_limit: data.try_get_u32_le().ok()?,
            reason: text(data)?.to_owned(),
        },
        unit: bytes(data)?,
    })
}

fn put_unit(out: &mut Vec<u8>, unit: &Unit) {
    let start = out.len();
    out.put_u8(0);
    if let Some(key) = &unit.key {
        out[start] |= has::KEY;
        put_bytes(out, key.as_bytes());
    }
    if let Some(id) = &unit.id {
        out[start] |= has::ID;
        // Written in place, and its length afterwards, which saves an allocation for each unit.
        out.put_u32_le(0);
        let at = out.len();
        drop(write!(out, "{id}"));
        let length = u32::try_from(out.len() - at).unwrap_or(u32::MAX);
        out[at - size_of::<u32>()..at].copy_from_slice(&length.to_le_bytes());
    }
    if let Some(offset) = unit.offset {
        out[start] |= has::OFFSET;
        out.put_u64_le(offset);
    }
    if let Some(timestamp) = unit.timestamp {
        out[start] |= has::TIMESTAMP;
        out.put_i64_le(timestamp.as_second());
        out.put_i32_le(timestamp.subsec_nanosecond());
    }
    if let Some(deliveries) = unit.deliveries {
        out[start] |= has::DELIVERIES;
        out.put_u32_le(deliveries);
    }
    if let Some(lineage) = &unit.lineage {
        out[start] |= has::ORIGIN;
        out.put_u64_le(lineage.origin.number);
        out.put_u64_le(lineage.origin.print);
        if let Some(input) = &lineage.input {
            out[start] |= has::INPUT;
            put_bytes(out, input);
        }
    }
    if let Some(partition) = unit.partition {
        out[start] |= has::PARTITION;
        out.put_u32_le(partition);
    }
    put_headers(out, &unit.headers, ANY_DEPTH);
    out.put_slice(&unit.body);
}

fn unit(mut data: &[u8]) -> Option<Unit> {
    let data = &mut data;
    let parts = data.try_get_u8().ok()?;
    let mut unit = Unit::default();
    if parts & has::KEY != 0 {
        unit.key = Some(text(data)?.into());
    }
    if parts & has::ID != 0 {
        unit.id = Some(UnitId::new(text(data)?));
    }
    if parts & has::OFFSET != 0 {
        unit.offset = Some(data.try_get_u64_le().ok()?);
    }
    if parts & has::TIMESTAMP != 0 {
        let (second, nanosecond) = (data.try_get_i64_le().ok()?, data.try_get_i32_le().ok()?);
        unit.timestamp = Some(Timestamp::new(second, nanosecond).ok()?);
    }
    if parts & has::DELIVERIES != 0 {
        unit.deliveries = Some(data.try_get_u32_le().ok()?);
    }
    if parts & has::ORIGIN != 0 {
        let (number, print) = (data.try_get_u64_le().ok()?, data.try_get_u64_le().ok()?);
        let input = match parts & has::INPUT {
            0 => None,
            _ => Some(Bytes::copy_from_slice(bytes(data)?)),
        };
        let origin = Origin { number, print };
        unit.lineage = Some(Arc::new(Lineage { origin, input }));
    }
    if parts & has::PARTITION != 0 {
        unit.partition = Some(data.try_get_u32_le().ok()?);
    }
    unit.headers = headers(data, ANY_DEPTH)?;
    // A copy, so that a unit which is held for long does not keep its whole chunk in memory.
    unit.body = Bytes::copy_from_slice(data);
    Some(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_keeps_its_lineage_in_the_bytes_of_version_1() {
        let origin = Origin {
            number: 1,
            print: 2,
        };
        let numbers = [1u64.to_le_bytes(), 2u64.to_le_bytes()].concat();
        for (input, parts, stored) in [(None, 32, &b""[..]), (Some("in"), 96, b"\x02\0\0\0in")] {
            let input = input.map(Bytes::from);
            let mut child = Unit::new("out");
            child.lineage = Some(Arc::new(Lineage { origin, input }));
            let mut data = Vec::new();
            put_unit(&mut data, &child);
            assert_eq!(
                data,
                [&[parts], &numbers[..], stored, b"\0\0\0\0out"].concat()
            );
            assert_eq!(unit(&data), Some(child));
        }
    }

    #[test]
    fn a_unit_keeps_its_partition_in_the_bytes_of_version_1() {
        let mut entry = Unit::new("body");
        entry.partition = Some(3);
        let mut data = Vec::new();
        put_unit(&mut data, &entry);
        assert_eq!(data, b"\x80\x03\0\0\0\0\0\0\0body");
        assert_eq!(unit(&data), Some(entry));
    }
}
