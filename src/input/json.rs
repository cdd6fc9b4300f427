//! The format `json`: the elements of one array, of which only one is in memory at a time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::chunk::At;
use super::error::Fault;
use super::text::{Encoding, NOT_UTF8, Text};
use super::units::{LONGEST, Units, too_long};
use crate::unit::object::text_or_compact;

pub(super) fn elements(text: Text<'_>, flag: &str, units: &mut Units<'_>) -> Result<(), Fault> {
    let progress = Progress::default();
    let mut parser = serde_json::Deserializer::from_reader(Counted {
        bytes: text.bytes,
        progress: &progress,
    });
    let mut fault = None;
    let parsed = parser.deserialize_seq(Elements {
        progress: &progress,
        encoding: text.encoding,
        units,
        fault: &mut fault,
    });
    let has_array = parsed.is_ok();
    let Err(error) = parsed.and_then(|()| parser.end()) else {
        return Ok(());
    };
    if let Some(fault) = fault {
        return Err(fault);
    }
    let at = At::Line(progress.line());
    if error.is_io() {
        return Err(Fault::reading(at, error.into()));
    }
    let for_lines = format!("`{flag} lines` reads a document from each line");
    let cause = match progress.opening.get() {
        _ if has_array => format!("more follows the end of the array; {for_lines}"),
        None => "the input is empty, and an array with no elements is written `[]`".into(),
        Some(b'[') if error.is_eof() => "the input ends before its array does".into(),
        Some(b'[') => syntax(&error),
        Some(b'{') => format!(
            "it is a JSON object, not an array; {for_lines}, \
             and `jq .NAME` takes an array out of an object"
        ),
        Some(b'/') => "it is a comment, which JSON does not allow".into(),
        Some(_) => "it is not a JSON array, which begins with `[`".into(),
    };
    Err(Fault::at(at, cause))
}

/// The parser's own words, which for a fault of syntax quote nothing.
fn syntax(error: &serde_json::Error) -> String {
    let words = error.to_string();
    match words.split(" at line ").next().unwrap_or_default() {
        "invalid unicode code point" => NOT_UTF8.into(),
        words => format!("it is not valid JSON at column {}: {words}", error.column()),
    }
}

/// How far the parser has read.
#[derive(Default)]
struct Progress {
    /// The first byte that is not white space.
    opening: Cell<Option<u8>>,
    /// The line breaks before the latest byte.
    breaks: Cell<u64>,
    latest: Cell<u8>,
    since_element: Cell<usize>,
}

impl Progress {
    fn line(&self) -> u64 {
        self.breaks.get() + 1
    }
}

/// Gives the parser one byte at a time, which is how it asks.
struct Counted<'a, R> {
    bytes: R,
    progress: &'a Progress,
}

impl<R: BufRead> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(slot)) = (self.bytes.fill_buf()?.first(), buffer.first_mut()) else {
            return Ok(0);
        };
        self.bytes.consume(1);
        *slot = byte;
        let progress = self.progress;
        if progress.latest.replace(byte) == b'\n' {
            progress.breaks.set(progress.breaks.get() + 1);
        }
        if progress.opening.get().is_none() && !byte.is_ascii_whitespace() {
            progress.opening.set(Some(byte));
        }
        progress.since_element.set(progress.since_element.get() + 1);
        if progress.since_element.get() > LONGEST {
            return Err(Fault::line(progress.line(), too_long("an element")).into());
        }
        Ok(1)
    }
}

struct Elements<'a, 'u> {
    progress: &'a Progress,
    encoding: Encoding,
    units: &'a mut Units<'u>,
    /// The parser's errors can hold only text, so ours is left here.
    fault: &'a mut Option<Fault>,
}

impl Elements<'_, '_> {
    fn add(&mut self, json: &str) -> Result<(), Fault> {
        self.progress.since_element.set(0);
        let breaks = memchr::memchr_iter(b'\n', json.as_bytes()).count() as u64;
        let at = At::Element {
            line: self.progress.line() - breaks,
            element: self.units.count() + 1,
        };
        self.encoding.check(json.as_bytes(), at)?;
        let body = text_or_compact(json)
            .ok_or_else(|| Fault::at(at, "the string has half of a surrogate pair"))?;
        self.units.body(body, at)
    }
}

impl<'de> Visitor<'de> for Elements<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        // A raw value is scanned without recursion, and keeps its digits and the order of its keys.
        while let Some(element) = array.next_element::<Box<RawValue>>()? {
            if let Err(fault) = self.add(element.get()) {
                *self.fault = Some(fault);
                return Err(A::Error::custom("refused"));
            }
        }
        Ok(())
    }
}
