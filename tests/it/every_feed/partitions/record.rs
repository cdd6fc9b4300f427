//! What the handlers of all workers did, in the order in which they did it.

use std::collections::BTreeSet;

use serde::Deserialize;

/// One try of the `n`th unit of a key.
#[derive(Debug, Deserialize)]
pub struct Try {
    pub key: String,
    pub n: usize,
    pub partition: u32,
    pub attempt: u32,
    pub worker: String,
    pub done: bool,
}

pub struct Record(Vec<Try>);

impl Record {
    /// Leaves out a last line that is still being written.
    pub fn parse(text: &str) -> Self {
        let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        Self(lines.map(|it| serde_json::from_str(it).unwrap()).collect())
    }

    pub fn tries(&self) -> &[Try] {
        &self.0
    }

    /// The numbers of this key's units that succeeded, with any repeats.
    pub fn done(&self, key: &str) -> Vec<usize> {
        let done = self.0.iter().filter(|it| it.done && it.key == key);
        done.map(|it| it.n).collect()
    }

    /// The same, with only the first success of each.
    pub fn first_done(&self, key: &str) -> Vec<usize> {
        let (mut done, mut seen) = (self.done(key), BTreeSet::new());
        done.retain(|n| seen.insert(*n));
        done
    }
}
