//! The units that have arrived, until the steps have been through them. One call is out at a time.

use std::collections::VecDeque;
use std::mem;

use super::ledger::{Ledger, Slot, Stage};
use crate::feed::Credit;
use crate::step::StepInput;

/// A call may end early, and what it has not reached is copied again for the next.
const MOST_IN_A_CALL: usize = 1000;

#[derive(Default)]
pub(super) struct Stepping {
    /// Each with whether it is a dead letter that had passed the steps.
    queue: VecDeque<(Slot, bool)>,
    bytes: usize,
    is_asking: bool,
}

impl Stepping {
    pub fn push(&mut self, slot: Slot, has_passed: bool, ledger: &Ledger) {
        self.bytes += ledger[slot].bytes;
        self.queue.push_back((slot, has_passed));
    }

    pub fn next_call(&mut self, ledger: &Ledger, room: Credit) -> Option<Vec<StepInput>> {
        if self.is_asking || self.queue.is_empty() || room.units == 0 || room.bytes == 0 {
            return None;
        }
        self.is_asking = true;
        let input = |&(slot, has_passed): &(Slot, bool)| StepInput {
            unit: ledger[slot].unit.clone(),
            has_passed,
        };
        Some(self.queue.iter().take(MOST_IN_A_CALL).map(input).collect())
    }

    /// Takes the first units, which the call has been through.
    pub fn answered(&mut self, count: usize, ledger: &Ledger) -> Vec<(Slot, bool)> {
        let count = count.min(self.queue.len()) * usize::from(mem::take(&mut self.is_asking));
        let slots: Vec<_> = self.queue.drain(..count).collect();
        self.bytes -= slots.iter().map(|it| ledger[it.0].bytes).sum::<usize>();
        slots
    }

    /// Takes every unit, whatever has been asked.
    pub fn drain(&mut self) -> impl Iterator<Item = Slot> + use<> {
        mem::take(self).queue.into_iter().map(|(slot, _)| slot)
    }

    /// Takes these units, unless a call is out.
    pub fn take_unasked(&mut self, ledger: &Ledger, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        if self.is_asking {
            return Vec::new();
        }
        let all = self.queue.iter().map(|(slot, _)| *slot);
        let taken: Vec<_> = all.filter(|slot| is_taken(*slot)).collect();
        self.queue.retain(|(slot, _)| !is_taken(*slot));
        self.bytes -= taken.iter().map(|it| ledger[*it].bytes).sum::<usize>();
        taken
    }

    pub fn size(&self) -> Credit {
        Credit {
            units: self.queue.len(),
            bytes: self.bytes,
        }
    }

    /// How many units will come through with no further event. With no room, none will.
    pub fn moving(&self) -> usize {
        self.queue.len() * usize::from(self.is_asking)
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        self.queue.iter().map(|(slot, _)| (*slot, Stage::Stepping))
    }
}
