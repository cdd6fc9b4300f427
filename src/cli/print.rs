//! What the commands write to stdout.

use std::fmt::Display;
use std::io::{self, Write};

use super::Failure;
use crate::unit::Unit;
use crate::unit::object::{self, BodyForm};

/// Writes text and a line break to stdout. Unlike `println!`, it does not panic on a closed pipe.
pub(super) fn print(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout().lock(), "{text}").map_err(Failure::stdout)
}

/// Writes a unit as one line of JSON.
pub(super) fn write_unit(out: &mut impl Write, unit: &Unit) -> io::Result<()> {
    let mut line = Vec::new();
    object::write(&mut line, unit, BodyForm::Text, None).map_err(io::Error::other)?;
    line.push(b'\n');
    out.write_all(&line)
}

/// A number with its noun, as in "2 units".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[derive(Clone, Copy)]
pub(super) enum Align {
    Left,
    Right,
}

/// The lines of a table, with its headings first.
pub(super) fn columns<const N: usize>(
    headings: [(&str, Align); N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let first = headings.map(|(heading, _)| heading.to_owned());
    let rows: Vec<_> = std::iter::once(first).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|cells| cells[column].chars().count());
        widths.max().unwrap_or(0)
    });
    let line = |cells: &[String; N]| {
        let padded: [String; N] = std::array::from_fn(|column| {
            let (cell, width) = (&cells[column], widths[column]);
            match headings[column].1 {
                Align::Left if column == N - 1 => cell.clone(),
                Align::Left => format!("{cell:<width$}"),
                Align::Right => format!("{cell:>width$}"),
            }
        });
        padded.join("  ")
    };
    rows.iter().map(line).collect()
}
