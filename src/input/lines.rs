//! The formats that need no parser: `lines`, `jsonl`, `nul` and `raw`.

use std::io::{BufRead, Read};

use serde::de::IgnoredAny;

use super::chunk::At;
use super::error::Fault;
use super::format::{Choice, Format};
use super::text::{self, BYTE_ORDER_MARK, Text, UNMARKED_UTF16};
use super::units::{LONGEST, Units, too_long};
use crate::unit::object;

/// Cuts `lines`, or `jsonl` if that is the choice. `flag` is the one that names a format.
pub(super) fn lines(
    mut text: Text<'_>,
    choice: Choice,
    flag: &str,
    units: &mut Units<'_>,
) -> Result<(), Fault> {
    let for_array = format!("`{flag} json` makes a unit of each element of an array");
    let (mut piece, mut began_with_array) = (Vec::new(), None);
    for number in 1.. {
        let at = At::Line(number);
        if read_piece(&mut text.bytes, b'\n', &mut piece, at)?.is_none() {
            break;
        }
        let line = trim(&piece);
        let is_first = units.count() == 0;
        if piece.len() > LONGEST {
            let mut cause = too_long("it");
            if is_first && line.starts_with(b"[") {
                cause = format!("{cause}; {for_array}");
            }
            return Err(Fault::at(at, cause));
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        if choice == Choice::ByExtension && line.contains(&0) {
            return Err(Fault::at(at, binary(flag)));
        }
        validate(line, number).map_err(|cause| Fault::at(at, cause))?;
        text.encoding.check(line, at)?;
        if choice == Choice::Named(Format::Jsonl) {
            let unit = object::parse(line).map_err(|cause| Fault::at(at, cause))?;
            units.object(unit, line, at)?;
            continue;
        }
        if is_first {
            let document = "it looks like one JSON document, yet each line becomes a unit";
            match (line.trim_ascii(), choice) {
                (b"[" | b"{", _) => units.doubt(at, &format!("{document}; {for_array}")),
                ([b'`', b'`', b'`', ..], _) => {
                    units.doubt(
                        at,
                        "it is a Markdown fence, and becomes a unit like any line",
                    );
                }
                ([b'[', ..], Choice::Default | Choice::ByExtension) => {
                    match serde_json::from_slice::<IgnoredAny>(line) {
                        Ok(_) => began_with_array = Some(at),
                        Err(error) if error.is_eof() => {
                            units.doubt(at, &format!("{document}; {for_array}"));
                        }
                        Err(_) => {}
                    }
                }
                _ => {}
            }
        }
        units.body(line.to_vec(), at)?;
    }
    if let (Some(at), 1) = (began_with_array, units.count()) {
        let doubt = format!("it is one JSON array, and becomes a single unit; {for_array}");
        units.doubt(at, &doubt);
    }
    Ok(())
}

/// The clause for a binary file that was given where a list was expected.
pub(super) fn binary(flag: &str) -> String {
    format!("the input is binary, not a list; {}", for_names(flag))
}

pub(super) fn for_names(flag: &str) -> String {
    format!(
        "to pass the names of files, name their folder, or add `{flag} paths`, \
         or `{flag} nul` for the output of `find -print0`"
    )
}

/// Cuts entries that end with NUL. Empty ones are passed over, as blank lines are.
pub(super) fn nul(mut input: impl BufRead, flag: &str, units: &mut Units<'_>) -> Result<(), Fault> {
    let mut piece = Vec::new();
    for number in 1.. {
        let at = At::Entry(number);
        let Some(is_ended) = read_piece(&mut input, 0, &mut piece, at)? else {
            break;
        };
        if piece.len() > LONGEST {
            return Err(Fault::at(at, too_long("it")));
        }
        if number == 1 && !is_ended && piece.contains(&b'\n') {
            let cause = format!("it has line breaks and no NUL; `{flag} lines` reads lines");
            return Err(Fault::at(At::Whole, cause));
        }
        if !piece.is_empty() {
            units.body(piece.clone(), at)?;
        }
    }
    Ok(())
}

/// All of the input is one unit, even when it is empty.
pub(super) fn raw(input: impl Read, units: &mut Units<'_>) -> Result<(), Fault> {
    let mut body = Vec::new();
    input
        .take(LONGEST as u64 + 1)
        .read_to_end(&mut body)
        .map_err(|error| Fault::reading(At::Whole, error))?;
    if body.len() > LONGEST {
        return Err(Fault::at(At::Whole, too_long("the input")));
    }
    units.body(body, At::Whole)
}

/// Reads up to `end`, which is dropped, or to just past [`LONGEST`].
/// Returns whether `end` was met, or `None` if no input is left.
fn read_piece(
    input: &mut impl BufRead,
    end: u8,
    piece: &mut Vec<u8>,
    at: At,
) -> Result<Option<bool>, Fault> {
    piece.clear();
    let length = input
        .take(LONGEST as u64 + 1)
        .read_until(end, piece)
        .map_err(|error| Fault::reading(at, error))?;
    Ok((length > 0).then(|| piece.pop_if(|last| *last == end).is_some()))
}

/// Refuses a line that would be published as something other than its writer meant.
fn validate(line: &[u8], number: u64) -> Result<(), &'static str> {
    if number <= 2 && text::is_mostly_nul(line) {
        Err(text::misfit(line).unwrap_or(UNMARKED_UTF16))
    } else if memchr::memchr(b'\r', line).is_some() {
        Err(
            "it holds a carriage return that may or may not end a line; \
             end lines with LF or CRLF, or write it as \\r in the format `jsonl`",
        )
    } else {
        Ok(())
    }
}

/// Drops the line's end, and a byte-order mark, which `cat` leaves wherever a file began.
fn trim(mut line: &[u8]) -> &[u8] {
    while let Some(rest) = line.strip_prefix(BYTE_ORDER_MARK.as_bytes()) {
        line = rest;
    }
    while let [rest @ .., b'\r'] = line {
        line = rest;
    }
    line
}
