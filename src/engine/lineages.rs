//! Keeps with a unit what it was when it arrived, where the store or the output will ask for that.

use std::sync::Arc;

use super::identity::{Origins, origin_of_part};
use super::policy::Policy;
use crate::unit::{Lineage, Origin, Unit};

pub(super) struct Lineages {
    /// `None` if nothing needs them.
    origins: Option<Origins>,
    keeps_input: bool,
    /// Stands for a sequence in origins that are made up. No real one is as low.
    count: u64,
}

impl Lineages {
    pub fn new(policy: &Policy<'_>) -> Self {
        let output = policy.rules.output.unwrap_or_default();
        let are_needed = policy.has_store || output.exactly_once || output.with_input;
        Self {
            origins: are_needed.then_some(policy.origins),
            keeps_input: output.with_input,
            count: 0,
        }
    }

    /// Call it before a unit's id or time changes. A dead letter may have an `earlier` origin.
    pub fn note(&mut self, unit: &mut Unit, earlier: Option<Origin>) {
        let lineage = |origin| {
            Arc::new(Lineage {
                origin,
                input: None,
            })
        };
        unit.lineage = earlier.or_else(|| self.origin(unit)).map(lineage);
    }

    /// Call it first of all on a unit whose partition has an incarnation of its own.
    pub fn note_incarnation(&mut self, unit: &mut Unit, incarnation: u64) {
        if let Some(origins) = self.origins {
            let origin = origins.with_incarnation(incarnation).of(unit, 0);
            self.note(unit, Some(origin));
        }
    }

    /// The steps have made these units of the source, at these places among the transform's outputs.
    /// Returns whether they share its body.
    pub fn hand_down(&mut self, source: &Unit, units: &mut [Unit], places: &[usize]) -> bool {
        let origin = self.origin(source);
        for (unit, &place) in units.iter_mut().zip(places) {
            unit.lineage = origin.map(|origin| {
                Arc::new(Lineage {
                    origin: origin_of_part(origin, place),
                    input: self.keeps_input.then(|| source.body.clone()),
                })
            });
        }
        self.keeps_input
    }

    fn origin(&mut self, unit: &Unit) -> Option<Origin> {
        self.count += 1;
        Some(self.origins?.of(unit, self.count))
    }
}
