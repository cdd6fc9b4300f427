//! Inputs that have been read through once, and are valid.

use super::pass::Pass;
use super::reader::Reader;

pub(crate) struct Checked {
    pass: Pass,
}

impl Checked {
    pub(super) fn new(pass: Pass) -> Self {
        Self { pass }
    }

    /// Hex digits that depend on the units and their order, and not on how they were saved.
    pub fn digest(&self) -> &str {
        self.pass.inputs.last().map_or("", |input| &input.digest)
    }

    /// Reads the units again. A file that has changed is an error, at its end at the latest.
    pub fn read(&self) -> Reader {
        Reader::start(self.pass.clone())
    }
}
