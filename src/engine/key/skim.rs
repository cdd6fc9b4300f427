//! Finds a member in the usual kind of JSON object, in a third of a general parser's time.
//!
//! It accepts only what `serde_json` does, and with the same result. Whatever else it meets,
//! it leaves to that parser.

/// Bounds the recursion.
const MAX_DEPTH: usize = 16;
/// So many bytes of a long string are checked at once, which the compiler does with vectors.
const BLOCK: usize = 32;

/// The text of the last member of this name. `None` means only that this cannot tell.
pub(super) fn member<'a>(json: &'a [u8], name: &str) -> Option<&'a str> {
    let mut rest = skip_space(json).strip_prefix(b"{")?;
    let mut found = None;
    loop {
        let (text, value) = named(rest)?;
        rest = skip_value(value, MAX_DEPTH)?;
        if text == name.as_bytes() {
            found = Some(str::from_utf8(&value[..value.len() - rest.len()]).ok()?);
        } else if !text.is_ascii() || text.contains(&b'\\') {
            return None;
        }
        match skip_space(rest) {
            [b',', more @ ..] => rest = more,
            [b'}', more @ ..] => return found.filter(|_| skip_space(more).is_empty()),
            _ => return None,
        }
    }
}

/// A member's name as it is written, and all from its value on.
#[inline(always)]
fn named(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = skip_space(json).strip_prefix(b"\"")?;
    let rest = skip_string(text)?;
    let value = skip_space(skip_space(rest).strip_prefix(b":")?);
    Some((&text[..text.len() - rest.len() - 1], value))
}

#[inline(always)]
fn skip_value(json: &[u8], depth: usize) -> Option<&[u8]> {
    match json {
        [b'"', text @ ..] => skip_string(text),
        [b'{', rest @ ..] => skip_items(rest, b'}', depth.checked_sub(1)?),
        [b'[', rest @ ..] => skip_items(rest, b']', depth.checked_sub(1)?),
        [b't', ..] => json.strip_prefix(b"true"),
        [b'f', ..] => json.strip_prefix(b"false"),
        [b'n', ..] => json.strip_prefix(b"null"),
        [b'-', digits @ ..] | digits => skip_number(digits),
    }
}

fn skip_items(json: &[u8], close: u8, depth: usize) -> Option<&[u8]> {
    let mut rest = skip_space(json);
    if let Some(after) = rest.strip_prefix(&[close]) {
        return Some(after);
    }
    loop {
        let value = match close {
            b'}' => named(rest)?.1,
            _ => skip_space(rest),
        };
        match skip_space(skip_value(value, depth)?).split_first()? {
            (b',', more) => rest = more,
            (&byte, after) => return (byte == close).then_some(after),
        }
    }
}

#[inline(always)]
fn skip_number(json: &[u8]) -> Option<&[u8]> {
    let mut rest = json.strip_prefix(b"0").or_else(|| skip_digits(json))?;
    if let [b'.', fraction @ ..] = rest {
        rest = skip_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', power @ ..] | [b'e' | b'E', power @ ..] => skip_digits(power),
        _ => Some(rest),
    }
}

fn skip_digits(json: &[u8]) -> Option<&[u8]> {
    let count = json.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &json[count..])
}

#[inline(always)]
fn skip_space(mut json: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = json {
        json = rest;
    }
    json
}

/// `text` begins after the opening quote.
#[inline(always)]
fn skip_string(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        text = match skip_plain(text) {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', b'u', rest @ ..] => {
                let (code, rest) = rest.split_at_checked(4)?;
                code.iter().all(u8::is_ascii_hexdigit).then_some(rest)?
            }
            [b'\\', letter, rest @ ..] if br#""\/bfnrt"#.contains(letter) => rest,
            _ => return None,
        };
    }
}

/// Skips to the first quote, backslash or control character.
#[inline(always)]
fn skip_plain(mut text: &[u8]) -> &[u8] {
    let is_special = |byte: &u8| (*byte == b'"') | (*byte == b'\\') | (*byte < b' ');
    while let Some((word, mut rest)) = text.split_first_chunk() {
        if let Some(at) = first_special(u64::from_le_bytes(*word)) {
            return &text[at..];
        }
        while let Some((block, after)) = rest.split_first_chunk::<BLOCK>()
            && !block.iter().fold(false, |any, byte| any | is_special(byte))
        {
            rest = after;
        }
        text = rest;
    }
    &text[text.iter().take_while(|byte| !is_special(byte)).count()..]
}

/// The same test on eight bytes. A borrow can mark a byte wrongly, but only after one that is right.
fn first_special(word: u64) -> Option<usize> {
    let each = |byte| u64::from_le_bytes([byte; 8]);
    let below = |word: u64, bound| word.wrapping_sub(each(bound));
    let marks = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
    let marks = marks & !word & each(0x80);
    (marks != 0).then(|| marks.trailing_zeros() as usize / 8)
}
