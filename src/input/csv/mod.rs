//! The format `csv`: each row under the header becomes a JSON object of strings.

mod dialect;
mod header;
mod strict;

use csv::{ErrorKind, ReaderBuilder, StringRecord};

use super::chunk::At;
use super::error::Fault;
use super::text::{BLOCK, NOT_UTF8, Text};
use super::units::Units;
use dialect::Dialect;
use header::{Header, name};
use strict::Strict;

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub(super) fn rows(text: Text<'_>, units: &mut Units<'_>) -> Result<(), Fault> {
    let (sample, text) = text.sample(BLOCK)?;
    if matches!(
        sample.trim_ascii_start(),
        [b'{', b'"', ..] | [b'[', b'{' | b'\r' | b'\n', ..]
    ) {
        return Err(Fault::line(1, "it looks like JSON, not a table"));
    }
    let dialect = Dialect::of(&sample, sample.len() < BLOCK)?;
    let mut reader = ReaderBuilder::new()
        .delimiter(dialect.separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(Strict::new(text.bytes, dialect));
    let (mut row, mut header) = (StringRecord::new(), None::<Header>);
    let (mut has_repeated, mut totals) = (false, None);
    loop {
        let read = reader.read_record(&mut row);
        let line = reader.get_ref().row_line();
        let at = At::Line(line);
        if !read.map_err(|error| fault(error, at))? {
            break;
        }
        if dialect.is_declared && line == 1 || row.iter().all(|cell| name(cell).is_empty()) {
            continue;
        }
        text.encoding.check(row.as_slice().as_bytes(), at)?;
        match &header {
            None => {
                if let Some(doubt) = header.insert(Header::new(&row, line)?).doubt() {
                    units.doubt(at, doubt);
                }
            }
            Some(header) if header.is_repeated_by(&row) => {
                if !std::mem::replace(&mut has_repeated, true) {
                    units.doubt(at, "it repeats the header, and such rows are left out");
                }
            }
            Some(header) => {
                units.body(header.object(&row, line, units.count() == 0)?, at)?;
                totals = is_totals(&row).then_some(at);
            }
        }
    }
    if let Some(at) = totals {
        units.doubt(
            at,
            "it looks like a row of totals, and becomes a unit like any row",
        );
    }
    Ok(())
}

fn is_totals(row: &StringRecord) -> bool {
    let first = row.iter().map(name).find(|cell| !cell.is_empty());
    let word = first.unwrap_or_default().trim_end_matches(':');
    row.len() > 1 && TOTALS.iter().any(|it| word.eq_ignore_ascii_case(it))
}

fn fault(error: csv::Error, at: At) -> Fault {
    match error.into_kind() {
        ErrorKind::Io(error) => Fault::reading(at, error),
        // Rows of any length are taken, so no other error is left.
        _ => Fault::at(at, NOT_UTF8),
    }
}
