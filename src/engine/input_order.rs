//! Holds each unit's results back until every earlier unit has had its turn.

use std::collections::VecDeque;

use super::ledger::{Ledger, Slot, Stage};

#[derive(Default)]
pub(super) struct InputOrder {
    /// The units whose turn is still to come, each with its sequence.
    units: VecDeque<(Slot, u64)>,
    /// An earlier unit will not have its turn in this run, so no later one may.
    is_closed: bool,
}

impl InputOrder {
    pub fn push(&mut self, slot: Slot, ledger: &mut Ledger) {
        ledger[slot].has_turn = true;
        self.units.push_back((slot, ledger[slot].sequence));
    }

    /// Takes the units whose results may be written now, in order. A dead letter leaves a gap once it is confirmed.
    pub fn take_due(&mut self, ledger: &mut Ledger) -> Vec<Slot> {
        use Stage::{Parking, Recording, Screening, Settling, Storing};
        let mut due = Vec::new();
        while let Some(&(slot, sequence)) = self.units.front().filter(|_| !self.is_closed) {
            match ledger.stage_of(slot, sequence) {
                Some(Storing) => due.push(slot),
                None | Some(Recording | Settling) => {}
                // It follows units that were parked before there was this order, and comes here again.
                Some(Parking | Screening) => {}
                // Its twin has had its turn, so it runs only if the output refuses that one.
                Some(_) if ledger[slot].follows_twin => ledger[slot].has_turn = false,
                Some(_) => break,
            }
            self.units.pop_front();
        }
        due
    }

    /// The stage of the unit that the others wait for.
    pub fn first(&self, ledger: &Ledger) -> Option<Stage> {
        let (slot, sequence) = self.units.front()?;
        ledger.stage_of(*slot, *sequence)
    }

    /// The sequence of the last unit that has begun, or zero.
    pub fn begun_through(&self, ledger: &Ledger) -> u64 {
        let has_begun = |(slot, sequence): &&(Slot, u64)| {
            let stage = ledger.stage_of(*slot, *sequence);
            matches!(stage, Some(Stage::Running | Stage::Storing))
        };
        self.units.iter().rfind(has_begun).map_or(0, |it| it.1)
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Once it is closed, even a twin that gave up its turn must not write.
    pub fn keep_if_closed(&mut self, done: &[Slot], ledger: &mut Ledger) {
        for &slot in done {
            if self.is_closed && !ledger[slot].has_turn && ledger[slot].stored.is_none() {
                self.push(slot, ledger);
            }
        }
    }

    /// Takes the units that are done, if their turn will never come.
    pub fn take_if_closed(&mut self, ledger: &Ledger) -> Vec<Slot> {
        let is_done = |it: &&(Slot, u64)| ledger.stage_of(it.0, it.1) == Some(Stage::Storing);
        let units = self.units.iter().take_while(|_| self.is_closed);
        units.filter(is_done).map(|(slot, _)| *slot).collect()
    }
}
