//! Checksums that show which of a file's bytes are ours.

use crc32fast::Hasher;

/// A write that a kill, a power cut or a full disk ends early, ends at a multiple of this.
const SECTOR: u64 = 512;

/// The first bytes of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Prefix {
    pub length: u64,
    pub crc: u32,
}

impl Prefix {
    pub fn extended(self, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        Self {
            length: self.length + bytes.len() as u64,
            crc: hasher.finalize(),
        }
    }
}

/// An append that is about to be made, and each state in which it could leave the file.
pub(super) struct Intent {
    from: u64,
    end: Prefix,
    /// The file's checksum at each sector's end between the two, as four little-endian bytes.
    steps: Vec<u8>,
}

impl Intent {
    pub fn new(from: Prefix, mut bytes: &[u8]) -> Self {
        let (mut end, mut steps) = (from, Vec::new());
        while let room = (SECTOR - end.length % SECTOR) as usize
            && room < bytes.len()
        {
            end = end.extended(&bytes[..room]);
            steps.extend(end.crc.to_le_bytes());
            bytes = &bytes[room..];
        }
        Self::stored(from.length, end.extended(bytes), steps)
    }

    pub fn stored(from: u64, end: Prefix, steps: Vec<u8>) -> Self {
        Self { from, end, steps }
    }

    pub fn end(&self) -> Prefix {
        self.end
    }

    pub fn steps(&self) -> &[u8] {
        &self.steps
    }

    /// Whether this is the file after a part of the append.
    pub fn was_torn_at(&self, file: Prefix) -> bool {
        let step = || {
            let index = (file.length / SECTOR).checked_sub(self.from / SECTOR + 1)?;
            self.steps.chunks(4).nth(index.try_into().ok()?)
        };
        file.length.is_multiple_of(SECTOR) && step() == Some(&file.crc.to_le_bytes())
    }
}
