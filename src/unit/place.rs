//! A partition and an offset, as the one number that receipts and origins have room for.

/// No log comes near 2^48 entries.
const OFFSET_BITS: u32 = 48;

/// An entry's place in a log. A log without partitions has only partition 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogPlace {
    pub partition: u32,
    pub offset: u64,
}

impl LogPlace {
    /// In partition 0 this is the offset. Tombstones and output files hold it, so it must never change.
    pub fn number(self) -> u64 {
        u64::from(self.partition) << OFFSET_BITS | self.offset
    }

    /// Only for a number of a log that has partitions.
    pub fn of_number(number: u64) -> Self {
        Self {
            partition: (number >> OFFSET_BITS) as u32,
            offset: number & ((1 << OFFSET_BITS) - 1),
        }
    }
}
