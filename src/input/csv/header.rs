//! A table's column names, and the JSON object that they make of a row.

use std::collections::HashMap;

use csv::StringRecord;

use crate::input::error::Fault;
use crate::input::text::BYTE_ORDER_MARK;
use crate::input::units::{LONGEST, too_long};

pub(super) struct Header {
    /// Up to the last that is not empty.
    names: Vec<String>,
    /// Each name as JSON, with its colon.
    keys: Vec<String>,
    line: u64,
}

impl Header {
    pub fn new(row: &StringRecord, line: u64) -> Result<Self, Fault> {
        let mut names: Vec<String> = row.iter().map(|cell| name(cell).into()).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let mut columns = HashMap::new();
        for (name, column) in names.iter().zip(1..).filter(|(name, _)| !name.is_empty()) {
            if let Some(earlier) = columns.insert(name, column) {
                let cause = format!(
                    "columns {earlier} and {column} of the header have the same name; rename one"
                );
                return Err(Fault::line(line, cause));
            }
        }
        let keys = names
            .iter()
            .map(|name| format!("{}:", serde_json::Value::from(&**name)))
            .collect();
        Ok(Self { names, keys, line })
    }

    /// What is odd about a header that is valid.
    pub fn doubt(&self) -> Option<&'static str> {
        let is_number = |name: &String| {
            name.ends_with(|c: char| c.is_ascii_digit()) && name.parse::<f64>().is_ok()
        };
        let is_fraction = |name: &String| is_number(name) && name.contains('.');
        match &self.names[..] {
            [only] if only.contains('|') => Some(
                "the table is read as one column; if `|` separates its cells, \
                 add a first line `sep=|`",
            ),
            [first, ..] if is_number(first) || self.names.iter().any(is_fraction) => Some(
                "it is taken as the header, yet it holds numbers; \
                 if it is data, add a row of column names above it",
            ),
            _ => None,
        }
    }

    /// Whether this row is the header again, as where tables were joined with `cat`.
    pub fn is_repeated_by(&self, row: &StringRecord) -> bool {
        let mut cells = row.iter().map(|cell| name(cell).trim_matches('"'));
        self.names.len() > 1
            && self.names.iter().all(|name| cells.next() == Some(name))
            && cells.all(str::is_empty)
    }

    /// The row as a JSON object. A misfit in the `first` row may as well be the header's.
    pub fn object(&self, row: &StringRecord, line: u64, first: bool) -> Result<Vec<u8>, Fault> {
        if let Some(mut cause) = self.misfit(row) {
            if first || self.names.len() == 1 || self.names.iter().any(String::is_empty) {
                cause += &format!(
                    "; if line {} is a title, remove all that is above the column names",
                    self.line
                );
            }
            return Err(Fault::line(line, cause));
        }
        let mut object = Vec::with_capacity(row.as_slice().len() + 16 * self.keys.len());
        for ((name, key), cell) in self.names.iter().zip(&self.keys).zip(row) {
            if !name.is_empty() {
                object.push(if object.is_empty() { b'{' } else { b',' });
                object.extend_from_slice(key.as_bytes());
                serde_json::to_writer(&mut object, cell)
                    .map_err(|error| Fault::line(line, error.to_string()))?;
            }
            if object.len() >= LONGEST {
                return Err(Fault::line(line, too_long("the row, as JSON,")));
            }
        }
        object.push(b'}');
        Ok(object)
    }

    fn misfit(&self, row: &StringRecord) -> Option<String> {
        let (cells, columns, header) = (row.len(), self.names.len(), self.line);
        let counts = || {
            let noun = if cells == 1 { "cell" } else { "cells" };
            format!("the row has {cells} {noun}, but the header on line {header} has {columns}")
        };
        if cells < columns {
            return Some(counts());
        }
        let is_unnamed = |index: usize| self.names.get(index).is_none_or(String::is_empty);
        let (index, _) = row
            .iter()
            .enumerate()
            .find(|(index, cell)| is_unnamed(*index) && !cell.trim().is_empty())?;
        Some(if index < columns {
            let column = index + 1;
            format!("column {column} has a value, but no name in the header on line {header}")
        } else {
            counts() + "; name each column, and quote a cell that holds the separator"
        })
    }
}

pub(super) fn name(cell: &str) -> &str {
    cell.trim_start_matches(BYTE_ORDER_MARK).trim()
}
