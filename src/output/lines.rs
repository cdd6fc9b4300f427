//! A parcel's results as lines of a file.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memchr2;
use serde::de::IgnoredAny;

use super::contract::Parcel;
use crate::unit::object::put;

#[derive(Debug, thiserror::Error)]
#[error(
    "a result that is not JSON holds a line break, so it cannot be one line of the output file; \
     return JSON, or set `output.with_input = true`, which quotes text"
)]
pub(super) struct LineBreak;

/// Appends a line for each result. After an error, `out` is as it was.
pub(super) fn write(out: &mut Vec<u8>, parcel: &Parcel) -> Result<(), LineBreak> {
    let start = out.len();
    let mut first_input = None;
    for result in &parcel.results {
        if let Some(input) = &parcel.input {
            let line = out.len();
            match first_input.clone() {
                Some(written) => out.extend_from_within(written),
                None => {
                    put_field(out, r#"{"input"#, input);
                    first_input = Some(line..out.len());
                }
            }
            put_field(out, r#","result"#, &result.body);
            out.push(b'}');
        } else {
            put_bare(out, &result.body).inspect_err(|_| out.truncate(start))?;
        }
        out.push(b'\n');
    }
    Ok(())
}

fn put_bare(out: &mut Vec<u8>, body: &[u8]) -> Result<(), LineBreak> {
    let body = body.strip_suffix(b"\n").unwrap_or(body);
    let body = body.strip_suffix(b"\r").unwrap_or(body);
    // Python and Node end a line at a lone carriage return too.
    let has_break = memchr2(b'\n', b'\r', body).is_some();
    // With no white space there is nothing to compact, so it need not be parsed.
    if (has_break || memchr2(b' ', b'\t', body).is_some()) && is_json(body) {
        put_compact(out, body);
    } else if has_break {
        return Err(LineBreak);
    } else {
        out.extend_from_slice(body);
    }
    Ok(())
}

/// `start` ends within the field's name, which gains `_base64` for a body that is not text.
fn put_field(out: &mut Vec<u8>, start: &str, body: &[u8]) {
    out.extend_from_slice(start.as_bytes());
    if is_json(body) {
        out.extend_from_slice(br#"":"#);
        put_compact(out, body);
    } else if let Ok(text) = str::from_utf8(body) {
        put(out, r#"":"#, text);
    } else {
        put(out, r#"_base64":"#, &BASE64_STANDARD.encode(body));
    }
}

/// serde_json skips a value without recursion, so any depth is safe.
fn is_json(body: &[u8]) -> bool {
    str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// Copies valid JSON without the white space between its tokens, so digits and the order of keys stay.
fn put_compact(out: &mut Vec<u8>, mut json: &[u8]) {
    while let Some((&byte, rest)) = json.split_first() {
        json = if byte == b'"' {
            let (string, rest) = json.split_at(string_length(json));
            out.extend_from_slice(string);
            rest
        } else {
            if !byte.is_ascii_whitespace() {
                out.push(byte);
            }
            rest
        };
    }
}

/// The length of the string with which `json` begins, with both its quotes.
fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = json.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found;
        if json[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    json.len()
}
