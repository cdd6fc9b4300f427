//! Walks through one chunk, and decodes each message only when it is wanted.

use std::ops::Range;

use super::batch::{self, BatchError};
use super::block::Block;
use super::chunk::{BatchHeader, Chunk, Entry, MAX_CHUNK};
use super::decoder::Decoder;
use super::dialect::Dialect;
use super::fields::Fields;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::unit::Unit;

/// What a stream holds at one offset.
pub(in super::super) struct Record {
    pub offset: u64,
    pub unit: Unit,
    /// Why it cannot be decoded. The unit's body is then the raw bytes.
    pub refused: Option<Box<str>>,
}

pub(super) struct Records {
    dialect: Dialect,
    block: Block,
    /// Where the next entry begins.
    at: usize,
    /// The offset of the next message.
    offset: u64,
    /// Messages below this offset are passed over.
    from: u64,
    /// The batch that is being read, and where its remaining messages are.
    batch: Option<(Block, Range<usize>)>,
}

/// The failure for something that reading cannot get past.
pub(super) fn unreadable(what: &str, offsets: Range<u64>, why: &str) -> Fault {
    let message = format!(
        "{}; to go on without it, `feedmill seek` to offset {}",
        describe(what, &offsets, why),
        offsets.end
    );
    Fault::new(Cause::Unreadable, message)
}

fn describe(what: &str, offsets: &Range<u64>, why: &str) -> String {
    let (first, last) = (offsets.start, offsets.end.saturating_sub(1));
    format!("the {what} at offsets {first} to {last} {why}")
}

impl Records {
    /// Checks a chunk. A damaged one gives a passing fault, since it may have been damaged on its way.
    pub fn of(chunk: Chunk, from: u64, dialect: Dialect, decoder: &Decoder) -> Result<Self> {
        let Chunk { header, data } = chunk;
        let data = data.ok_or_else(|| {
            let (size, limit) = (header.size(), MAX_CHUNK >> 20);
            let why = format!("has {size} bytes, which is over the limit of {limit} MiB");
            unreadable("chunk", header.offsets(), &why)
        })?;
        header
            .check(&data)
            .map_err(|why| Fault::passing(describe("chunk", &header.offsets(), why)))?;
        Ok(Self {
            dialect,
            block: decoder.block(data),
            at: 0,
            offset: header.offsets().start,
            from,
            batch: None,
        })
    }

    /// The next record, or `None` at the chunk's end. After a fault it gives that fault again.
    pub fn next(&mut self, decoder: &mut Decoder) -> Result<Option<Record>> {
        loop {
            let (block, bytes) = if let Some((block, rest)) = &mut self.batch {
                let mut fields = Fields::new(&block[rest.clone()]);
                let Some(bytes) = fields.long() else {
                    self.batch = None;
                    continue;
                };
                rest.start = rest.end - fields.rest().len();
                (&*block, bytes)
            } else {
                let Some(entry) = Entry::at(&self.block, self.at) else {
                    return Ok(None);
                };
                if let Some(header) = entry.batch {
                    let damaged = self.enter(header, entry.content.clone(), decoder)?;
                    self.at = entry.content.end;
                    match damaged {
                        Some(record) => return Ok(Some(record)),
                        None => continue,
                    }
                }
                self.at = entry.content.end;
                (&self.block, &self.block[entry.content])
            };
            let offset = self.offset;
            self.offset += 1;
            if offset >= self.from {
                let (mut unit, refused) = match decoder.unit(self.dialect, block, bytes) {
                    Some(unit) => (unit, None),
                    None => {
                        let why = "the entry is not an AMQP 1.0 message that feedmill can read";
                        (Unit::new(block.body(bytes)), Some(why.into()))
                    }
                };
                decoder.place(&mut unit, offset);
                return Ok(Some(Record {
                    offset,
                    unit,
                    refused,
                }));
            }
        }
    }

    /// Begins a batch. A damaged one is a single record at its last offset, so that
    /// a durable that has settled it stands at the batch's end.
    fn enter(
        &mut self,
        header: BatchHeader,
        content: Range<usize>,
        decoder: &Decoder,
    ) -> Result<Option<Record>> {
        let offsets = self.offset..self.offset + u64::from(header.records);
        if offsets.is_empty() || offsets.end <= self.from {
            self.offset = offsets.end;
            return Ok(None);
        }
        self.batch = Some(match batch::unpack(header, &self.block[content.clone()]) {
            Ok(None) => (self.block.clone(), content),
            Ok(Some(unpacked)) => {
                let all = 0..unpacked.len();
                (decoder.block(unpacked), all)
            }
            Err(BatchError::Unsupported(why)) => {
                return Err(unreadable("sub-entry batch", offsets, &why));
            }
            Err(BatchError::Damaged(why)) => {
                self.offset = offsets.end;
                let mut unit = Unit::new(self.block.body(&self.block[content]));
                decoder.place(&mut unit, offsets.end - 1);
                return Ok(Some(Record {
                    offset: offsets.end - 1,
                    unit,
                    refused: Some(describe("sub-entry batch", &offsets, why).into()),
                }));
            }
        });
        Ok(None)
    }
}
