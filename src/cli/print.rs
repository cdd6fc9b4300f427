//! Text for a person to read.

use std::fmt::Display;
use std::io::{self, Write};

use super::Failure;

/// Writes text and a line break to stdout. Unlike `println!`, it does not panic on a closed pipe.
pub(super) fn print(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout().lock(), "{text}").map_err(Failure::stdout)
}

/// A number with its noun, as in "2 units".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
