//! Works out how a table was saved, from its first rows.

use crate::input::error::Fault;

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// Enough to see past a title, and to tell a separator from a decimal comma.
const ROWS: usize = 50;

/// How often each of [`SEPARATORS`] stands outside quotes in a row.
type Counts = [usize; 3];

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    /// The first line is `sep=X`, which is how Excel is told the separator.
    pub is_declared: bool,
    /// The header has a space after each separator, so such spaces are no part of any cell.
    pub is_spaced: bool,
}

impl Dialect {
    /// `sample` is the start of the input, or all of it if `is_whole`.
    pub fn of(sample: &[u8], is_whole: bool) -> Result<Self, Fault> {
        let mut lines = sample
            .split(|byte| matches!(byte, b'\r' | b'\n'))
            .filter(|line| !is_blank(line));
        let first = sample.split(|byte| matches!(byte, b'\r' | b'\n')).next();
        let declared = first.and_then(declared);
        let separator = match declared {
            Some(separator) => separator,
            None => choose(&count(sample, is_whole))?,
        };
        let header = lines.nth(declared.is_some().into()).unwrap_or_default();
        // Every second piece lies between quotes.
        let unquoted: Vec<_> = header.split(|byte| *byte == b'"').step_by(2).collect();
        let unquoted = unquoted.join(&b'"');
        let mut after_separators = unquoted
            .windows(2)
            .filter(|pair| pair[0] == separator && pair[1] != separator)
            .peekable();
        Ok(Self {
            separator,
            is_declared: declared.is_some(),
            is_spaced: after_separators.peek().is_some()
                && after_separators.all(|pair| pair[1] == b' '),
        })
    }
}

fn is_blank(line: &[u8]) -> bool {
    line.iter()
        .all(|byte| b" \"".contains(byte) || SEPARATORS.contains(byte))
}

fn declared(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (word, [separator, rest @ ..]) = line.split_at_checked(4)? else {
        return None;
    };
    let can_separate = *separator == b'\t' || separator.is_ascii_punctuation();
    (word.eq_ignore_ascii_case(b"sep=") && can_separate && *separator != b'"' && is_blank(rest))
        .then_some(*separator)
}

/// Counts in each row that is not blank.
fn count(sample: &[u8], is_whole: bool) -> Vec<Counts> {
    let (mut rows, mut counts) = (Vec::new(), Counts::default());
    let (mut in_quotes, mut may_open, mut has_text) = (false, true, false);
    for &byte in sample {
        let separator = SEPARATORS.iter().position(|it| *it == byte);
        match (byte, separator) {
            (b'"', _) if in_quotes || may_open => in_quotes = !in_quotes,
            _ if in_quotes => has_text = true,
            (b'\r' | b'\n', _) => {
                rows.extend(has_text.then_some(counts));
                (counts, may_open, has_text) = (Counts::default(), true, false);
                if rows.len() == ROWS {
                    return rows;
                }
            }
            (_, Some(index)) => (counts[index], may_open) = (counts[index] + 1, true),
            (b' ', _) => {}
            _ => (may_open, has_text) = (false, true),
        }
    }
    if has_text && (is_whole || rows.is_empty()) {
        rows.push(counts);
    }
    rows
}

fn choose(rows: &[Counts]) -> Result<u8, Fault> {
    let (Some(header), Some(last)) = (rows.first(), rows.last()) else {
        return Ok(b',');
    };
    let alike = |index: usize, as_in: &Counts| {
        let rows = rows.iter();
        rows.filter(|row| row[index] == as_in[index]).count()
    };
    let mut fitting: Vec<usize> = (0..SEPARATORS.len()).filter(|&it| header[it] > 0).collect();
    if fitting.is_empty() {
        // One column, unless this is a title. Then the rows below show the separator, and are refused.
        let below = (0..SEPARATORS.len()).find(|&it| last[it] > 0 && alike(it, last) > 1);
        return Ok(SEPARATORS[below.unwrap_or(0)]);
    }
    // Text seldom holds a tab, so of two that fit every row it is the separator.
    let merit = |index: usize| {
        (
            alike(index, header),
            SEPARATORS[index] == b'\t',
            header[index],
        )
    };
    fitting.sort_by_key(|&index| merit(index));
    match fitting[..] {
        [.., second, best] if merit(second) == merit(best) => Err(Fault::line(
            1,
            "commas and semicolons fit equally well as the separator; \
             say which with a first line `sep=,` or `sep=;`",
        )),
        _ => Ok(SEPARATORS[fitting.pop().unwrap_or(0)]),
    }
}
