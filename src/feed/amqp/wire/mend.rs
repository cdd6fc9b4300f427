//! Rewrites the payload of a frame so that lapin can parse it. A good one comes out unchanged.
//!
//! | lapin fails on | it becomes |
//! |---|---|
//! | a property that is not UTF-8 | a header of bytes, under the name that a unit gives it |
//! | a name, routing key or message id that is not UTF-8 | text, with `%XX` for each invalid byte |
//! | a list or table that is nested too deeply | bytes, in AMQP's encoding |
//! | a field of an unknown type, and all after it | bytes, under the name `amqp-unreadable` |

use std::fmt::Write;

/// The class, the weight and the body's size, which come before a content header's flags.
pub(super) const PREAMBLE: usize = 12;
/// lapin reads 63 levels, but only this many survive being packed into a dead letter.
const MAX_NESTING: usize = 32;
const SHORT_MAX: usize = u8::MAX as usize;
const UNREADABLE: &[u8] = b"amqp-unreadable";

#[derive(Clone, Copy)]
enum Field {
    Fixed(usize),
    /// A short string, which is escaped where it stands.
    Text,
    /// A short string that moves to this header if it is not UTF-8.
    Movable(&'static str),
    Table,
}
use Field::{Fixed, Movable, Table, Text};

/// A message's properties, in the order of their flags.
const PROPERTIES: [Field; 14] = [
    Movable("content-type"),
    Movable("content-encoding"),
    Table,
    Fixed(1), // delivery mode
    Fixed(1), // priority
    Movable("correlation-id"),
    Movable("reply-to"),
    Movable("amqp-expiration"),
    Text,     // message id
    Fixed(8), // timestamp
    Movable("amqp-type"),
    Movable("amqp-user-id"),
    Movable("amqp-app-id"),
    Text, // cluster id
];
pub(super) const HEADERS: usize = 2;
pub(super) const CLUSTER_ID: usize = 13;
/// Begins a cluster id that feedmill wrote. AMQP reserves that property, and no unit shows it.
pub(super) const OURS: u8 = 0;

/// Each property that is set, without the length that precedes it.
pub(super) type Properties<'a> = [Option<&'a [u8]>; PROPERTIES.len()];

/// Mends a method that carries a producer's or the broker's text. `None` for any other.
pub(super) fn method(mut payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let fields: &[Field] = match payload.first_chunk()? {
        // basic.deliver and basic.get-ok end in the exchange and the routing key.
        [0, 60, 0, 60] => &[Fixed(4), Text, Fixed(9), Text, Text],
        [0, 60, 0, 71] => &[Fixed(13), Text, Text, Fixed(4)],
        // The broker may cut the reason of a close in the middle of a character.
        [0, 10, 0, 50] | [0, 20, 0, 40] => &[Fixed(6), Text, Fixed(4)],
        _ => return None,
    };
    for &field in fields {
        let bytes = take(&mut payload, field)?;
        match field {
            Text => write_text(bytes, out),
            _ => out.extend_from_slice(bytes),
        }
    }
    Some(())
}

/// Mends the frame that holds a message's properties.
pub(super) fn content_header(payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut properties = split(payload)?;
    properties[CLUSTER_ID].take_if(|id| id.first() == Some(&OURS));
    let mut moved = Vec::new();
    for (property, field) in properties.iter_mut().zip(PROPERTIES) {
        if let Movable(name) = field
            && let Some(bytes) = property.take_if(|bytes| str::from_utf8(bytes).is_err())
        {
            write_text(name.as_bytes(), &mut moved);
            write_bytes(bytes, &mut moved);
        }
    }
    if !moved.is_empty() {
        // The producer's own headers come last, so that one of the same name wins.
        moved.extend_from_slice(properties[HEADERS].unwrap_or_default());
        properties[HEADERS] = Some(&moved);
    }
    out.extend_from_slice(&payload[..PREAMBLE]);
    write_properties(&properties, out);
    Some(())
}

/// The size of the body that a content header announces.
pub(super) fn body_size(payload: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*payload.get(..PREAMBLE)?.last_chunk()?))
}

/// The properties of a content header. One that is cut short is left out.
pub(super) fn split(payload: &[u8]) -> Option<Properties<'_>> {
    let (flags, mut rest) = payload.get(PREAMBLE..)?.split_first_chunk()?;
    let flags = u16::from_be_bytes(*flags);
    Some(std::array::from_fn(|index| {
        (flags & flag(index) != 0).then(|| take(&mut rest, PROPERTIES[index]))?
    }))
}

/// Writes the flags and the properties.
pub(super) fn write_properties(properties: &Properties<'_>, out: &mut Vec<u8>) {
    let set = || {
        (0..)
            .zip(properties)
            .filter_map(|(index, bytes)| Some((index, (*bytes)?)))
    };
    out.extend(
        set()
            .fold(0, |flags, (index, _)| flags | flag(index))
            .to_be_bytes(),
    );
    for (index, bytes) in set() {
        match PROPERTIES[index] {
            Fixed(_) => out.extend_from_slice(bytes),
            Text | Movable(_) => write_text(bytes, out),
            Table => write_nested(b'F', bytes, 0, out),
        }
    }
}

fn flag(index: usize) -> u16 {
    0x8000 >> index
}

/// Takes one field from the front of `input`, and returns it without its length.
fn take<'a>(input: &mut &'a [u8], field: Field) -> Option<&'a [u8]> {
    let length = match field {
        Fixed(length) => length,
        Text | Movable(_) => usize::from(*input.split_off_first()?),
        Table => u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize,
    };
    input.split_off(..length)
}

/// Writes the length and the entries of a table (`F`) or a list (`A`).
fn write_nested(kind: u8, mut entries: &[u8], depth: usize, out: &mut Vec<u8>) {
    let at = out.len();
    out.extend([0; 4]);
    while !entries.is_empty() {
        let (rest, end) = (entries, out.len());
        if write_entry(kind, &mut entries, depth, out).is_none() {
            out.truncate(end);
            if kind == b'F' {
                write_text(UNREADABLE, out);
            }
            write_bytes(rest, out);
            break;
        }
    }
    let length = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

fn write_entry(parent: u8, input: &mut &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    if parent == b'F' {
        write_text(take(input, Text)?, out);
    }
    let whole = *input;
    let kind = *input.split_off_first()?;
    let field = match kind {
        b'V' => Fixed(0),
        b't' | b'b' | b'B' => Fixed(1),
        b's' | b'U' | b'u' => Fixed(2),
        b'I' | b'i' | b'f' => Fixed(4),
        b'D' => Fixed(5),
        b'L' | b'l' | b'd' | b'T' => Fixed(8),
        // All of these have a length of four bytes, as a table does.
        b'S' | b'x' | b'A' | b'F' => Table,
        _ => return None,
    };
    let content = take(input, field)?;
    let whole = &whole[..whole.len() - input.len()];
    match kind {
        b'A' | b'F' if depth >= MAX_NESTING => write_bytes(whole, out),
        b'A' | b'F' => {
            out.push(kind);
            write_nested(kind, content, depth + 1, out);
        }
        _ => out.extend_from_slice(whole),
    }
    Some(())
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'x');
    out.extend((bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Writes a short string, which has at most 255 bytes.
pub(super) fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
        out.push(bytes.len() as u8);
        out.extend_from_slice(bytes);
    } else {
        write_text(escape(bytes).as_bytes(), out);
    }
}

/// Text that outgrows a short string ends in a checksum, so that ids and keys stay distinct.
pub(in super::super) fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('%', "%25");
        for byte in chunk.invalid() {
            _ = write!(text, "%{byte:02X}");
        }
    }
    if text.len() > SHORT_MAX {
        let checksum = format!("~{:08x}", crc32fast::hash(bytes));
        text.truncate(text.floor_char_boundary(SHORT_MAX - checksum.len()));
        text += &checksum;
    }
    text
}
