//! Units, with where each came from.

use std::fmt;
use std::sync::Arc;

use crate::unit::Unit;

/// The most units that await their confirms at once, and so the most that a crash leaves in doubt.
pub(crate) const CHUNK_UNITS: usize = 2000;
pub(super) const CHUNK_BYTES: usize = 4 << 20;

/// Units that are published together.
#[derive(Default)]
pub(crate) struct Chunk {
    pub units: Vec<Unit>,
    /// Where each unit is from.
    pub places: Vec<Place>,
}

impl Chunk {
    /// Keeps the units at the indexes that `keep` picks. It is asked once for each, in order.
    pub fn retain(&mut self, keep: impl FnMut(usize) -> bool) {
        let kept: Vec<bool> = (0..self.units.len()).map(keep).collect();
        let (mut units, mut places) = (kept.iter(), kept.iter());
        self.units.retain(|_| units.next() == Some(&true));
        self.places.retain(|_| places.next() == Some(&true));
    }
}

/// A place within one input. All counts begin at 1.
#[derive(Clone, Copy, Debug)]
pub(super) enum At {
    Whole,
    Line(u64),
    Entry(u64),
    Element { line: u64, element: u64 },
}

/// Where a unit or a fault is, as a message says it.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    input: Arc<str>,
    at: At,
}

impl Place {
    pub(super) fn new(input: &Arc<str>, at: At) -> Self {
        Self {
            input: Arc::clone(input),
            at,
        }
    }

    #[cfg(test)]
    pub fn line(input: &str, line: u64) -> Self {
        Self::new(&input.into(), At::Line(line))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.input)?;
        match self.at {
            At::Whole => Ok(()),
            At::Line(line) => write!(f, ", line {line}"),
            At::Entry(entry) => write!(f, ", entry {entry}"),
            At::Element { line, element } => write!(f, ", line {line}, element {element}"),
        }
    }
}
