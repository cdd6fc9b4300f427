//! Unpacks an input, and turns it into UTF-8 if a byte-order mark says that it is UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

use super::chunk::At;
use super::error::Fault;
use super::signature::{self, Signature};

/// What one read of a full pipe gives.
pub(super) const BLOCK: usize = 64 << 10;
pub(super) const BYTE_ORDER_MARK: &str = "\u{feff}";
pub(super) const UNMARKED_UTF16: &str =
    "it looks like UTF-16 without a byte-order mark, or UTF-32; save the input as UTF-8";
pub(super) const NOT_UTF8: &str =
    "it is not UTF-8; save the input as UTF-8, or convert it, as with `iconv -f WINDOWS-1252`";

/// An input that is ready to be cut.
pub(super) struct Text<'a> {
    pub bytes: BufReader<Box<dyn Read + 'a>>,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Unchanged,
    Utf16,
}

impl Encoding {
    /// Refuses a piece in which the decoder may have replaced something.
    pub fn check(self, piece: &[u8], at: At) -> Result<(), Fault> {
        if self == Self::Utf16 && memchr::memmem::find(piece, "\u{fffd}".as_bytes()).is_some() {
            let cause = "it is damaged UTF-16, or holds U+FFFD; save the input as UTF-8";
            return Err(Fault::at(at, cause));
        }
        Ok(())
    }
}

/// Unpacks gzip and zstd, and passes anything else on.
pub(super) fn unpack<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (signature, input) = signature::read(input)?;
    Ok(match signature {
        Some(Signature::Gzip) => Box::new(MultiGzDecoder::new(input)),
        Some(Signature::Zstd) => Box::new(zstd::Decoder::new(input)?),
        Some(Signature::Unreadable(cause)) => return Err(Fault::line(1, cause).into()),
        _ => Box::new(input),
    })
}

impl<'a> Text<'a> {
    pub fn open(input: impl Read + 'a) -> Result<Self, Fault> {
        Self::try_open(input).map_err(|error| Fault::reading(At::Line(1), error))
    }

    fn try_open(input: impl Read + 'a) -> io::Result<Self> {
        let (signature, mut input) = signature::read(unpack(input)?)?;
        let (input, encoding): (Box<dyn Read + 'a>, _) = match signature {
            None => (Box::new(input), Encoding::Unchanged),
            Some(Signature::Utf8) => {
                input.read_exact(&mut [0; BYTE_ORDER_MARK.len()])?;
                (Box::new(input), Encoding::Unchanged)
            }
            Some(Signature::Utf16) => (Box::new(DecodeReaderBytes::new(input)), Encoding::Utf16),
            Some(Signature::Gzip | Signature::Zstd) => {
                let cause = "the input is compressed twice; unpack it first";
                return Err(Fault::line(1, cause).into());
            }
            Some(Signature::Unreadable(cause)) => return Err(Fault::line(1, cause).into()),
        };
        Ok(Self {
            bytes: BufReader::with_capacity(BLOCK, input),
            encoding,
        })
    }

    /// Returns up to `length` bytes of the first line, which stay to be read.
    pub fn first_line(self, length: usize) -> Result<(Vec<u8>, Self), Fault> {
        self.look(|bytes, start| bytes.take(length as u64).read_until(b'\n', start))
    }

    /// Returns the first `length` bytes, which stay to be read.
    pub fn sample(self, length: usize) -> Result<(Vec<u8>, Self), Fault> {
        self.look(|bytes, start| bytes.take(length as u64).read_to_end(start))
    }

    fn look(
        mut self,
        read: impl FnOnce(&mut dyn BufRead, &mut Vec<u8>) -> io::Result<usize>,
    ) -> Result<(Vec<u8>, Self), Fault> {
        let mut start = Vec::new();
        read(&mut self.bytes, &mut start).map_err(|error| Fault::reading(At::Whole, error))?;
        let again = Cursor::new(start.clone()).chain(self.bytes);
        self.bytes = BufReader::with_capacity(BLOCK, Box::new(again));
        Ok((start, self))
    }
}

/// The clause for a first line that belongs to an archive, or to text in wider units than bytes.
pub(super) fn misfit(start: &[u8]) -> Option<&'static str> {
    let visible = |bytes: &[u8]| bytes.iter().all(|byte| matches!(byte, 0 | 9..=13 | 32..));
    if start.get(257..262) == Some(b"ustar") && start[..257].contains(&0) {
        Some("the input is a tar archive; unpack it first")
    } else if is_mostly_nul(start) && visible(start) {
        Some(UNMARKED_UTF16)
    } else {
        None
    }
}

pub(super) fn is_mostly_nul(line: &[u8]) -> bool {
    !line.is_empty() && memchr::memchr_iter(0, line).count() * 3 >= line.len()
}

/// Whether a first line is that of a picture, a document or the like, or a list with NULs.
pub(super) fn is_binary(start: &[u8]) -> bool {
    let signatures: [&[u8]; 3] = [b"\xff\xd8\xff", b"\x89PNG", b"%PDF-"];
    start.contains(&0) || signatures.iter().any(|bytes| start.starts_with(bytes))
}
