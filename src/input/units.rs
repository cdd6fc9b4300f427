//! Where a format puts the units that it cuts from one input, and its doubts about that input.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::chunk::{At, Place};
use super::error::Fault;
use super::outbox::Outbox;
use crate::unit::Unit;

/// The longest line, row, element or raw body. Without a limit, input that never ends one would fill the memory.
pub(super) const LONGEST: usize = 64 << 20;

/// The clause for a piece that is longer than [`LONGEST`].
pub(super) fn too_long(what: &str) -> String {
    format!("{what} is longer than the limit of {} MiB", LONGEST >> 20)
}

pub(super) struct Units<'a> {
    name: &'a Arc<str>,
    outbox: &'a Outbox,
    hasher: Option<&'a mut Sha256>,
    warns: bool,
    count: u64,
}

impl<'a> Units<'a> {
    pub fn new(
        name: &'a Arc<str>,
        outbox: &'a Outbox,
        hasher: Option<&'a mut Sha256>,
        warns: bool,
    ) -> Self {
        Self {
            name,
            outbox,
            hasher,
            warns,
            count: 0,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Adds a unit that has only a body.
    pub fn body(&mut self, body: Vec<u8>, at: At) -> Result<(), Fault> {
        self.hash(&body);
        self.push(Unit::new(body), at)
    }

    /// Adds a unit that was parsed from `text`.
    pub fn object(&mut self, unit: Unit, text: &[u8], at: At) -> Result<(), Fault> {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(b"\nobject ");
        }
        self.hash(text);
        self.push(unit, at)
    }

    /// Warns of something that is valid, but is rarely what was meant.
    pub fn doubt(&self, at: At, doubt: &str) {
        if self.warns {
            let place = Place::new(self.name, at);
            tracing::warn!(event = "input_doubtful", "{place}: {doubt}");
        }
    }

    /// Units are hashed, not the file, so that saving it in another way makes no new run.
    /// Markers hold the digests of lines, so the way that a line is hashed must not change.
    fn hash(&mut self, body: &[u8]) {
        let Some(hasher) = &mut self.hasher else {
            return;
        };
        if body.is_empty() || memchr::memchr(b'\n', body).is_some() {
            hasher.update(format!("\n{} ", body.len()));
        }
        hasher.update(body);
        hasher.update(b"\n");
    }

    fn push(&mut self, unit: Unit, at: At) -> Result<(), Fault> {
        self.count += 1;
        if self.outbox.push(unit, Place::new(self.name, at)) {
            Ok(())
        } else {
            Err(Fault::Other("nobody reads the input any more".into()))
        }
    }
}
