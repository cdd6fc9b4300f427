//! A config's text, however an editor saved it, and the places in it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::{ConfigError, Place, Problem};

/// Room for thousands of pipelines, and a quick refusal of a data file named by mistake.
const MAX_BYTES: u64 = 4 << 20;

/// One typo can upset the parser for the rest of the file, so later errors say little.
const MAX_SYNTAX_ERRORS: usize = 10;

pub(super) struct Source {
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Self { text, line_starts }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let bytes = read_at_most(path, MAX_BYTES).map_err(|e| {
            ConfigError::of_file(path, None, format!("cannot read the config: {e}"))
        })?;
        let (text, whole) = decode(&bytes);
        let source = Self::new(&text);
        let fault = source
            .text
            .find('\0')
            .or((!whole).then_some(source.text.len()));
        match fault {
            None => Ok(source),
            Some(at) => Err(ConfigError::of_file(
                path,
                Some(source.place(at)),
                "this is not UTF-8, or UTF-16 with a byte-order mark; save the file as UTF-8",
            )),
        }
    }

    pub fn place(&self, offset: usize) -> Place {
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let before = self
            .text
            .get(self.line_starts[line - 1]..offset)
            .unwrap_or_default();
        Place {
            line,
            column: before.chars().count() + 1,
        }
    }

    /// The first error of each line. The line itself is not shown, since it may hold a password.
    pub fn syntax_problems(&self, errors: &[toml::de::Error]) -> Vec<Problem> {
        let mut errors: Vec<_> = errors.iter().collect();
        errors.sort_by_key(|error| error.span().map(|span| span.start));
        let mut problems: Vec<Problem> = Vec::new();
        let mut line_end = 0;
        for error in errors {
            let start = error.span().map(|span| span.start);
            if problems.len() == MAX_SYNTAX_ERRORS || start.is_some_and(|at| at < line_end) {
                continue;
            }
            let place = start.map(|at| self.place(at));
            if let Some(place) = place {
                line_end = self
                    .line_starts
                    .get(place.line)
                    .copied()
                    .unwrap_or(usize::MAX);
            }
            let cause =
                place.and_then(|place| likely_cause(self.text.lines().nth(place.line - 1)?));
            let message = match cause {
                Some(cause) => format!("not valid TOML: {}; {cause}", error.message()),
                None => format!("not valid TOML: {}", error.message()),
            };
            problems.push(Problem {
                place,
                key: String::new(),
                message,
            });
        }
        problems
    }
}

/// What pasting or a word processor has done to a line, which the parser's own words do not name.
fn likely_cause(line: &str) -> Option<&'static str> {
    let is_invisible =
        |c: char| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{feff}');
    if line.starts_with("```") {
        Some("remove this Markdown fence")
    } else if line.contains(is_invisible) {
        Some("the line holds a no-break or invisible space, so type it again")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("the line holds curly quotes, and TOML needs straight ones")
    } else if line.contains('\\') && line.contains('"') {
        Some("a backslash is an escape between double quotes, but not between single ones")
    } else {
        None
    }
}

pub(super) fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!(
            "it is larger than {}",
            bytesize::ByteSize(limit)
        )));
    }
    Ok(bytes)
}

/// The text up to the first fault, and whether that is all of it.
pub(super) fn decode(bytes: &[u8]) -> (String, bool) {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let chars = || char::decode_utf16(pairs.iter().copied().map(unit));
        (
            chars().map_while(Result::ok).collect(),
            odd.is_empty() && chars().all(|c| c.is_ok()),
        )
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            let valid = rest.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (valid.to_owned(), valid.len() == rest.len())
        }
    }
}
