//! A chunk, which is what the broker stores and sends at one time, and the entries in it.

use std::ops::Range;

use super::fields::Fields;

/// The broker sets no limit. This is twice the largest message that RabbitMQ 3 takes by default.
pub(super) const MAX_CHUNK: usize = 256 << 20;
/// The format's mark and version.
const MAGIC: u8 = 0x50;
/// The type of a chunk that holds messages. The others hold the broker's bookkeeping.
const USER: u8 = 0;
/// Marks an entry as a sub-entry batch. The next three bits name its codec.
const BATCH: u8 = 0x80;

#[derive(Clone, Copy, Debug)]
pub(super) struct ChunkHeader {
    kind: u8,
    first: u64,
    end: u64,
    crc: u32,
    size: usize,
}

impl ChunkHeader {
    pub const SIZE: usize = 48;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields::new(bytes);
        let (magic, kind, _entries) = (fields.u8()?, fields.u8()?, fields.u16()?);
        let (records, _time, _epoch) = (fields.u32()?, fields.u64()?, fields.u64()?);
        let first = fields.u64()?;
        (magic == MAGIC).then_some(Self {
            kind,
            first,
            end: first.checked_add(records.into())?,
            crc: fields.u32()?,
            size: fields.u32()? as usize,
        })
    }

    pub fn has_messages(&self) -> bool {
        self.kind == USER
    }

    pub fn offsets(&self) -> Range<u64> {
        self.first..self.end
    }

    /// The length of its data.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Checks the CRC, and that the entries fill the offsets, since the CRC leaves the header out.
    pub fn check(&self, data: &[u8]) -> Result<(), &'static str> {
        if crc32fast::hash(data) != self.crc {
            return Err("fails its CRC check");
        }
        let (mut at, mut records) = (0, 0);
        while at < data.len() {
            let entry = Entry::at(data, at).ok_or("has an entry that is cut short")?;
            (at, records) = (entry.content.end, records + entry.records());
        }
        match records == self.end - self.first {
            true => Ok(()),
            false => Err("does not hold as many messages as its header says"),
        }
    }
}

pub(super) struct Chunk {
    pub header: ChunkHeader,
    /// `None` if it is over [`MAX_CHUNK`].
    pub data: Option<Vec<u8>>,
}

impl Chunk {
    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.data.as_ref().map_or(0, Vec::len)
    }
}

/// One message, or a sub-entry batch of them.
pub(super) struct Entry {
    /// Where its bytes are in the chunk's data.
    pub content: Range<usize>,
    pub batch: Option<BatchHeader>,
}

/// What the producer says of a batch. The broker checks none of it.
#[derive(Clone, Copy)]
pub(super) struct BatchHeader {
    pub codec: u8,
    pub records: u16,
    pub unpacked_size: usize,
}

impl Entry {
    /// The entry that begins at this place in a chunk's data.
    pub fn at(data: &[u8], at: usize) -> Option<Self> {
        let mut fields = Fields::new(data.get(at..)?);
        let batch = match fields.rest().first()? & BATCH {
            0 => None,
            _ => Some(BatchHeader {
                codec: (fields.u8()? & !BATCH) >> 4,
                records: fields.u16()?,
                unpacked_size: fields.u32()? as usize,
            }),
        };
        let length = fields.long()?.len();
        let end = data.len() - fields.rest().len();
        Some(Self {
            content: end - length..end,
            batch,
        })
    }

    /// How many offsets it takes.
    pub fn records(&self) -> u64 {
        self.batch.map_or(1, |batch| batch.records.into())
    }
}
