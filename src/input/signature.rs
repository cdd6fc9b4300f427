//! Tells what kind of file an input is from its first bytes.

use std::io::{self, Cursor, Read};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signature {
    Gzip,
    Zstd,
    Utf16,
    /// The byte-order mark of UTF-8.
    Utf8,
    /// A file that no format can read, and the clause that says so.
    Unreadable(&'static str),
}

const BZIP2: Signature =
    Signature::Unreadable("the input is compressed with bzip2; unpack it first, as with `bzcat`");

/// `?` stands for any byte.
const SIGNATURES: &[(&[u8], Signature)] = &[
    (b"\x1f\x8b\x08", Signature::Gzip),
    (b"\x28\xb5\x2f\xfd", Signature::Zstd),
    // The skippable frame with which `pzstd` begins.
    (b"\x50\x2a\x4d\x18", Signature::Zstd),
    (b"\xff\xfe", Signature::Utf16),
    (b"\xfe\xff", Signature::Utf16),
    (b"\xef\xbb\xbf", Signature::Utf8),
    (b"BZh?1AY&SY", BZIP2),
    (b"BZh?\x17rE8P\x90", BZIP2),
    (
        b"\xfd7zXZ\0",
        Signature::Unreadable("the input is compressed with xz; unpack it first, as with `xzcat`"),
    ),
    (
        b"\x04\x22\x4d\x18",
        Signature::Unreadable(
            "the input is compressed with lz4; unpack it first, as with `lz4cat`",
        ),
    ),
    (
        b"7z\xbc\xaf\x27\x1c",
        Signature::Unreadable("the input is compressed with 7-Zip; unpack it first"),
    ),
    (
        b"PK\x03\x04",
        Signature::Unreadable(
            "the input is compressed as a zip archive; unpack it first, \
             or if it is a workbook, save the sheet as CSV",
        ),
    ),
    (
        b"\xd0\xcf\x11\xe0\xa1\xb1",
        Signature::Unreadable("the input is an Office document; save the sheet as CSV"),
    ),
    (
        b"PAR1\x15",
        Signature::Unreadable("the input is a Parquet file; export it as CSV or as lines of JSON"),
    ),
];

/// Returns the signature, and the input from its first byte. It waits for no byte
/// that a signature does not need, so a short first line on a pipe is not held up.
pub(super) fn read<R: Read>(mut input: R) -> io::Result<(Option<Signature>, impl Read)> {
    let mut start = Vec::new();
    let found = loop {
        let fits = |pattern: &[u8]| {
            let mut pairs = pattern.iter().zip(&start);
            pairs.all(|(wanted, byte)| wanted == byte || *wanted == b'?')
        };
        match SIGNATURES.iter().find(|(pattern, _)| fits(pattern)) {
            Some((pattern, signature)) if pattern.len() <= start.len() => break Some(*signature),
            Some(_) if input.by_ref().take(1).read_to_end(&mut start)? > 0 => {}
            _ => break None,
        }
    };
    Ok((found, Cursor::new(start).chain(input)))
}
