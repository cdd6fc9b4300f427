//! Cuts input into units, however its file was saved. It does no I/O.

use bytes::{Bytes, BytesMut};

use super::blocks::Block;
use crate::unit::{Unit, object};

/// The longest line, or raw body. Without a limit, input with no line break would fill the memory.
const LONGEST: usize = 64 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();
const GZIP: &[u8] = b"\x1f\x8b\x08";
const ZIP: &[u8] = b"PK\x03\x04";

/// How input holds its units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(in crate::cli) enum Format {
    /// Each line that is not blank is a body
    Lines,
    /// Each line is a unit object, as `peek` prints them
    Jsonl,
    /// All of the input is one body, byte for byte
    Raw,
}

/// Holds the input that has not become units yet.
pub(super) struct Cutter {
    format: Format,
    buffer: BytesMut,
    /// This much of the buffer is known to hold no line break.
    searched: usize,
    was_utf16: bool,
    ended: bool,
    /// The line that the latest unit or error is from.
    pub line: u64,
    /// About how many bytes of input have been cut.
    pub position: u64,
}

impl Cutter {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            buffer: BytesMut::new(),
            searched: 0,
            was_utf16: false,
            ended: false,
            line: 0,
            position: 0,
        }
    }

    pub fn push(&mut self, block: &Block) {
        self.buffer.extend_from_slice(&block.bytes);
        self.was_utf16 = block.was_utf16;
    }

    /// The input is whole, so what is left is its last line.
    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The next unit, unless more input is needed. An error is a clause that quotes no content.
    pub fn next(&mut self) -> Result<Option<Unit>, String> {
        while let Some(piece) = self.cut()? {
            if self.format == Format::Raw {
                return Ok(Some(Unit::new(piece)));
            }
            let line = trim(&piece);
            if line.trim_ascii().is_empty() {
                continue;
            }
            self.validate(line)?;
            return match self.format {
                Format::Jsonl => object::parse(line).map(Some),
                _ => Ok(Some(Unit::new(piece.slice_ref(line)))),
            };
        }
        Ok(None)
    }

    fn cut(&mut self) -> Result<Option<Bytes>, String> {
        let raw = self.format == Format::Raw;
        let line_break = memchr::memchr(b'\n', &self.buffer[self.searched..]).filter(|_| !raw);
        self.searched = line_break.map_or(self.buffer.len(), |index| self.searched + index);
        if self.searched > LONGEST {
            self.line += 1;
            let what = if raw { "the input" } else { "it" };
            return Err(format!(
                "{what} is longer than the limit of {} MiB",
                LONGEST >> 20
            ));
        }
        // Raw input is one unit even when it is empty.
        let last = self.ended && (!self.buffer.is_empty() || raw && self.line == 0);
        if line_break.is_none() && !last {
            return Ok(None);
        }
        let length = std::mem::take(&mut self.searched) + usize::from(line_break.is_some());
        self.line += 1;
        self.position += length as u64 * if self.was_utf16 { 2 } else { 1 };
        Ok(Some(self.buffer.split_to(length).freeze()))
    }

    /// Refuses a line that would be published as something other than its writer meant.
    fn validate(&self, line: &[u8]) -> Result<(), &'static str> {
        let nuls = || memchr::memchr_iter(0, line).count();
        if self.line == 1 && (line.starts_with(GZIP) || line.starts_with(ZIP)) {
            Err("the input is compressed; unpack it first")
        } else if self.line <= 2 && nuls() * 3 >= line.len() {
            Err(
                "it looks like UTF-16 without a byte-order mark, or UTF-32; save the input as UTF-8",
            )
        } else if self.was_utf16 && memchr::memmem::find(line, REPLACEMENT).is_some() {
            Err("it is damaged UTF-16, or holds U+FFFD; save the input as UTF-8")
        } else if memchr::memchr(b'\r', line).is_some() {
            Err(
                "it holds a carriage return that may or may not end a line; \
                 end lines with LF or CRLF, or write it as \\r in the format `jsonl`",
            )
        } else {
            Ok(())
        }
    }
}

/// Drops the line's end, and a byte-order mark, which `cat` leaves wherever a file began.
fn trim(mut line: &[u8]) -> &[u8] {
    while let Some(rest) = line.strip_prefix(BYTE_ORDER_MARK) {
        line = rest;
    }
    while let [rest @ .., b'\n' | b'\r'] = line {
        line = rest;
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn block(bytes: &[u8]) -> Block {
        Block {
            bytes: bytes.to_vec(),
            was_utf16: false,
        }
    }

    proptest! {
        #[test]
        fn bodies_do_not_depend_on_line_ends_or_on_where_reads_end(
            lines in prop::collection::vec(("[ a-zé]{0,9}[a-z] ?", "\r?\n( *\r?\n){0,2}"), 0..20),
            read in 1..30usize,
        ) {
            let text: String = lines.iter().flat_map(|(body, end)| [&**body, end]).collect();
            let text = format!("\u{feff}{}", text.trim_end_matches(['\r', '\n']));
            let mut cutter = Cutter::new(Format::Lines);
            let mut bodies = Vec::new();
            for bytes in text.as_bytes().chunks(read).map(Some).chain([None]) {
                match bytes {
                    Some(bytes) => cutter.push(&block(bytes)),
                    None => cutter.end(),
                }
                while let Some(unit) = cutter.next().unwrap() {
                    bodies.push(unit.body);
                }
            }
            prop_assert_eq!(bodies, lines.into_iter().map(|(body, _)| body).collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_endless_line_is_refused_at_the_limit() {
        let mut cutter = Cutter::new(Format::Lines);
        cutter.push(&block(b"first\n"));
        assert!(cutter.next().unwrap().is_some());
        cutter.push(&block(&vec![b'x'; LONGEST]));
        assert_eq!(cutter.next(), Ok(None));
        cutter.push(&block(b"x"));
        assert!(cutter.next().unwrap_err().contains("64 MiB"));
        assert_eq!(cutter.line, 2);
    }
}
