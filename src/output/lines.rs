//! A parcel's results as lines of a file.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memchr2;
use serde_json::value::RawValue;

use super::contract::Parcel;
use crate::feed::FeedError;
use crate::unit::object::{put, text_or_compact};

/// The errors of a file name no feed.
pub(super) const NO_FEED: &str = "";

const LINE_BREAK: &str = "a result that is not JSON holds a line break, so it cannot be one line of the \
                          output; return JSON, or set `output.with_input = true`, which quotes text";

/// Appends a line for each result. After an error, which refuses them all, `out` is as it was.
pub(super) fn write(out: &mut Vec<u8>, parcel: &Parcel) -> Result<(), FeedError> {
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

fn put_bare(out: &mut Vec<u8>, body: &[u8]) -> Result<(), FeedError> {
    let body = body.strip_suffix(b"\n").unwrap_or(body);
    let body = body.strip_suffix(b"\r").unwrap_or(body);
    // Python and Node end a line at a lone carriage return too.
    let has_break = memchr2(b'\n', b'\r', body).is_some();
    // With no white space there is nothing to compact, so it need not be parsed.
    if (has_break || memchr2(b' ', b'\t', body).is_some())
        && let Some(json) = compact(body)
    {
        out.extend(json);
    } else if has_break {
        return Err(FeedError::skip(NO_FEED, LINE_BREAK));
    } else {
        out.extend_from_slice(body);
    }
    Ok(())
}

/// `start` ends within the field's name, which gains `_base64` for a body that is not text.
fn put_field(out: &mut Vec<u8>, start: &str, body: &[u8]) {
    out.extend_from_slice(start.as_bytes());
    if let Some(json) = compact(body) {
        out.extend_from_slice(br#"":"#);
        out.extend(json);
    } else if let Ok(text) = str::from_utf8(body) {
        put(out, r#"":"#, text);
    } else {
        put(out, r#"_base64":"#, &BASE64_STANDARD.encode(body));
    }
}

/// The body without white space between its tokens, if it is JSON. Digits and the order of keys stay.
fn compact(body: &[u8]) -> Option<Vec<u8>> {
    // serde_json reads a raw value without recursion, so any depth is safe.
    match serde_json::from_slice::<&RawValue>(body).ok()?.get() {
        string if string.starts_with('"') => Some(string.into()),
        other => text_or_compact(other),
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::unit::Unit;

    fn written(input: Option<&[u8]>, results: &[&[u8]]) -> Option<Vec<u8>> {
        let result = |body: &&[u8]| Unit::new(body.to_vec());
        let parcel = Parcel {
            origins: Vec::new(),
            input: input.map(Bytes::copy_from_slice),
            results: results.iter().map(result).collect(),
        };
        let mut out = b"before".to_vec();
        let is_taken = write(&mut out, &parcel).is_ok();
        let added = out.strip_prefix(b"before").unwrap().to_vec();
        assert!(is_taken || added.is_empty());
        is_taken.then_some(added)
    }

    #[test]
    fn json_is_compacted_with_its_digits_and_its_order_and_text_is_left_alone() {
        let cases: [(&[u8], &[u8]); 8] = [
            (
                b"{\r\n\t\"z\": 19.90, \"a\": [1e400 , 12345678901234567890123]\n}\n",
                br#"{"z":19.90,"a":[1e400,12345678901234567890123]}"#,
            ),
            (br#"[ "a \" b \\", " c" ]"#, br#"["a \" b \\"," c"]"#),
            (b" two  words\r\n", b" two  words"),
            (b"{ not json }", b"{ not json }"),
            (b"1 2", b"1 2"),
            (br#" "a\n b" "#, br#""a\n b""#),
            (b"caf\xe9 \0", b"caf\xe9 \0"),
            (b"", b""),
        ];
        for (result, line) in cases {
            assert_eq!(written(None, &[result]).unwrap(), [line, b"\n"].concat());
        }
    }

    #[test]
    fn json_of_any_depth_is_compacted() {
        let deep = "[ ".repeat(200_000) + &"]".repeat(200_000);
        let line = written(None, &[deep.as_bytes()]).unwrap();
        assert_eq!(line.len(), 400_001);
    }

    #[test]
    fn text_with_a_line_break_is_refused_with_all_of_its_parcel() {
        assert_eq!(written(None, &[b"fine", b"a\nb"]), None);
        assert_eq!(written(None, &[b"a\rb"]), None);
    }

    #[test]
    fn with_the_input_every_line_is_json() {
        let lines = written(Some(b"{ \"n\": 1.0 }"), &[b"a\nb", b"\xff", b"[ 1 ]"]).unwrap();
        let expected = r#"{"input":{"n":1.0},"result":"a\nb"}
{"input":{"n":1.0},"result_base64":"/w=="}
{"input":{"n":1.0},"result":[1]}
"#;
        assert_eq!(String::from_utf8(lines).unwrap(), expected);
        let lines = written(Some(b"\xff"), &[b"007"]).unwrap();
        assert_eq!(lines, b"{\"input_base64\":\"/w==\",\"result\":\"007\"}\n");
    }
}
