//! A file of the journal that has one record for each unit.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::print::Print;

pub(super) const EXTENSION: &str = ".units";
/// A part that is still being written, perhaps by a process that has yet to get the lock.
pub(super) const DRAFT: &str = ".draft";
/// Seven numbers of 64 bits, little-endian: the print's five, the offset, and whether it is owed.
const WORDS: usize = 7;
const NO_OFFSET: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub print: Print,
    /// Where the unit is in a log, if that is known. Where partitions count
    /// their own offsets, this is the number of its `LogPlace`.
    pub offset: Option<u64>,
    /// Its absence from the feed is no sign of success: it may never have got there, or was taken out.
    pub is_owed: bool,
    /// Which part of the journal it was read from.
    pub part: usize,
}

impl From<Print> for Record {
    fn from(print: Print) -> Self {
        Self {
            print,
            offset: None,
            is_owed: false,
            part: 0,
        }
    }
}

/// What the journal's index says of one file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Part {
    pub file: String,
    pub units: u64,
    crc: u32,
    /// Until the feed has confirmed all its units, each is owed.
    pub is_confirmed: bool,
    /// The end of the log before the first unit was sent.
    pub start: Option<u64>,
    /// The same for each partition, if they count their own offsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<u64>,
    /// The offset of the first unit, if the others follow it with no gap.
    pub first: Option<u64>,
    /// The input's digest, if all of it was published whatever had succeeded before.
    pub whole: Option<String>,
    pub is_completed: bool,
}

impl Part {
    /// `ends` has the end of each section of the log.
    pub fn starting_at(self, mut ends: Vec<u64>) -> Self {
        match ends.len() {
            0 | 1 => Self {
                start: ends.pop(),
                ..self
            },
            _ => Self {
                starts: ends,
                ..self
            },
        }
    }

    pub fn read(&self, folder: &Path, part: usize, into: &mut Vec<Record>) -> io::Result<()> {
        let mut file = BufReader::new(File::open(folder.join(&self.file))?);
        let (mut bytes, mut crc) = ([[0; 8]; WORDS], crc32fast::Hasher::new());
        for index in 0..self.units {
            file.read_exact(bytes.as_flattened_mut())?;
            crc.update(bytes.as_flattened());
            let [b0, b1, labels, i0, i1, offset, owed] = bytes.map(u64::from_le_bytes);
            let (body, id) = ([b0, b1], [i0, i1]);
            into.push(Record {
                print: Print { body, labels, id },
                offset: (self.first.and_then(|first| first.checked_add(index)))
                    .or((offset != NO_OFFSET).then_some(offset)),
                is_owed: owed != 0 || !self.is_confirmed,
                part,
            });
        }
        match crc.finalize() == self.crc {
            true => Ok(()),
            false => Err(io::Error::other("its checksum is wrong")),
        }
    }
}

/// Writes a part. The file is removed unless it is finished.
pub(super) struct PartWriter {
    file: BufWriter<NamedTempFile>,
    crc: crc32fast::Hasher,
    units: u64,
    error: Option<io::Error>,
}

impl PartWriter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .prefix("")
            .rand_bytes(12)
            .suffix(DRAFT)
            .tempfile_in(folder)?;
        Ok(Self {
            file: BufWriter::with_capacity(64 << 10, file),
            crc: crc32fast::Hasher::new(),
            units: 0,
            error: None,
        })
    }

    /// An error is kept for [`finish`](Self::finish).
    pub fn push(&mut self, record: &Record) {
        let Print { body, labels, id } = record.print;
        let (offset, owed) = (record.offset.unwrap_or(NO_OFFSET), record.is_owed.into());
        let words: [u64; WORDS] = [body[0], body[1], labels, id[0], id[1], offset, owed];
        let bytes = words.map(u64::to_le_bytes);
        self.crc.update(bytes.as_flattened());
        self.units += 1;
        if self.error.is_none() {
            self.error = self.file.write_all(bytes.as_flattened()).err();
        }
    }

    pub fn finish(self) -> io::Result<Part> {
        self.error.map_or(Ok(()), Err)?;
        let file = self.file.into_inner()?;
        file.as_file().sync_data()?;
        let path = file.path().with_extension(&EXTENSION[1..]);
        file.persist(&path)?;
        let name = path.file_name().unwrap_or_default();
        Ok(Part {
            file: name.to_string_lossy().into_owned(),
            units: self.units,
            crc: self.crc.finalize(),
            ..Part::default()
        })
    }
}
