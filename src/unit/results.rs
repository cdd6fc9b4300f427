//! What a handler has made of a batch.

use super::Unit;

/// Collects a batch's results, for the pipeline's output. Those of a unit that does not succeed are dropped.
#[derive(Debug, Default)]
pub struct Results {
    of_units: Vec<(usize, Unit)>,
    of_batch: Vec<Unit>,
}

impl Results {
    /// Adds a result of the unit at this index in the batch. With no key of its own, it takes that unit's.
    /// An index outside the batch fails the whole batch.
    pub fn push(&mut self, index: usize, result: Unit) {
        self.of_units.push((index, result));
    }

    /// Each result with its unit's index, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Unit)> {
        self.of_units.iter().map(|(index, unit)| (*index, unit))
    }

    /// Adds a result that belongs to all the units that succeed, and to none in particular.
    pub(crate) fn push_for_batch(&mut self, result: Unit) {
        self.of_batch.push(result);
    }

    /// The results of single units, and those of the batch.
    pub(crate) fn into_parts(self) -> (Vec<(usize, Unit)>, Vec<Unit>) {
        (self.of_units, self.of_batch)
    }
}
