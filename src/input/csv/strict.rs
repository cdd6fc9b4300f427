//! Stands before the `csv` crate, which finds some reading for any bytes and holds a row of any length.
//!
//! It refuses broken quoting and rows past the limits, drops the spaces around quotes,
//! and counts lines however they end.

use std::io::{self, BufRead, Read};

use super::dialect::Dialect;
use crate::input::chunk::At;
use crate::input::error::Fault;
use crate::input::units::{LONGEST, too_long};

/// As many as a spreadsheet has. Each cell costs memory, even an empty one.
const MOST_COLUMNS: usize = 16_384;
const QUOTING: &str = "a quote inside a quoted cell is written twice";

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// In a cell that has had only spaces.
    Start,
    Plain,
    Quoted,
    /// After a quote that either closes the cell or is the first of two.
    Quote,
    Closed,
}

/// Gives out one row at a time, so that [`Strict::row_line`] is that of the row just parsed.
pub(super) struct Strict<R> {
    input: R,
    row: Row,
    given: usize,
}

impl<R: BufRead> Strict<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        let row = Row {
            dialect,
            bytes: Vec::new(),
            state: State::Start,
            cell_start: 0,
            column: 1,
            first_line: 1,
            quote_line: 1,
            line: 1,
            latest: 0,
        };
        Self {
            input,
            row,
            given: 0,
        }
    }

    /// The line on which the latest row begins.
    pub fn row_line(&self) -> u64 {
        self.row.first_line
    }

    fn read_row(&mut self) -> Result<(), Fault> {
        self.row.begin();
        self.given = 0;
        loop {
            let at = At::Line(self.row.line);
            let block = self.input.fill_buf();
            let block = block.map_err(|error| Fault::reading(at, error))?;
            if block.is_empty() {
                return self.row.end_of_input();
            }
            let (mut used, mut is_whole) = (0, false);
            while !is_whole && used < block.len() {
                is_whole = self.row.push(block[used])?;
                used += 1;
            }
            self.input.consume(used);
            self.row.check_length()?;
            if is_whole {
                return Ok(());
            }
        }
    }
}

impl<R: BufRead> Read for Strict<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.row.bytes.len() {
            self.read_row()?;
        }
        let length = (&self.row.bytes[self.given..]).read(buffer)?;
        self.given += length;
        Ok(length)
    }
}

struct Row {
    dialect: Dialect,
    bytes: Vec<u8>,
    state: State,
    cell_start: usize,
    column: usize,
    first_line: u64,
    /// Where the latest quoted cell opens.
    quote_line: u64,
    line: u64,
    latest: u8,
}

impl Row {
    fn begin(&mut self) {
        self.bytes.clear();
        (self.state, self.cell_start, self.column) = (State::Start, 0, 1);
        self.first_line = self.line;
    }

    /// True if this byte ends the row.
    fn push(&mut self, byte: u8) -> Result<bool, Fault> {
        if byte == b'\r' || byte == b'\n' && self.latest != b'\r' {
            self.line += 1;
        }
        self.latest = byte;
        self.state = match (self.state, byte) {
            (State::Quoted, b'"') => State::Quote,
            (State::Quoted, _) | (State::Quote, b'"') => State::Quoted,
            (_, b'\r' | b'\n') => {
                self.bytes.push(b'\n');
                return Ok(true);
            }
            _ if byte == self.dialect.separator => {
                (self.cell_start, self.column) = (self.bytes.len() + 1, self.column + 1);
                State::Start
            }
            (State::Start, b'"') => {
                self.bytes.truncate(self.cell_start);
                self.quote_line = self.line;
                State::Quoted
            }
            (State::Start, b' ') if self.dialect.is_spaced => return Ok(false),
            (State::Start, b' ') => State::Start,
            (State::Start | State::Plain, _) => State::Plain,
            (State::Quote | State::Closed, b' ') => {
                self.state = State::Closed;
                return Ok(false);
            }
            (State::Quote | State::Closed, _) => return Err(self.text_after_quote()),
        };
        self.bytes.push(byte);
        Ok(false)
    }

    fn text_after_quote(&self) -> Fault {
        let (column, line) = (self.column, self.line);
        let cause = if line == self.quote_line {
            format!("text follows the closing quote in column {column}; {QUOTING}")
        } else {
            format!(
                "the quote that opens column {column} is not closed, \
                 or text follows its closing quote on line {line}; {QUOTING}"
            )
        };
        Fault::line(self.quote_line, cause)
    }

    fn check_length(&self) -> Result<(), Fault> {
        if self.column > MOST_COLUMNS {
            let cause = format!("the row has more than the limit of {MOST_COLUMNS} columns");
            Err(Fault::line(self.first_line, cause))
        } else if self.bytes.len() <= LONGEST {
            Ok(())
        } else if self.state == State::Quoted {
            let (column, or) = (self.column, too_long("the row"));
            let cause = format!("the quote that opens column {column} is not closed, or {or}");
            Err(Fault::line(self.quote_line, cause))
        } else {
            Err(Fault::line(self.first_line, too_long("the row")))
        }
    }

    fn end_of_input(&mut self) -> Result<(), Fault> {
        if self.state == State::Quoted {
            let cause = format!("the quote that opens column {} is not closed", self.column);
            return Err(Fault::line(self.quote_line, cause));
        }
        if !self.bytes.is_empty() {
            self.bytes.push(b'\n');
        }
        Ok(())
    }
}
