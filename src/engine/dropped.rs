//! The units that a step or `dedupe` has dropped, until their neighbours are acknowledged too.
//! A log settles a range of offsets far more cheaply than every other one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::ledger::{Ledger, Slot};

/// How long they wait for neighbours that are slow.
const PATIENCE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Dropped {
    slots: VecDeque<Slot>,
    /// The highest sequence that has been acknowledged.
    through: u64,
    /// When all go, unless some have gone with their neighbours by then.
    deadline: Option<Instant>,
}

impl Dropped {
    pub fn push(&mut self, slot: Slot) {
        self.slots.push_back(slot);
    }

    /// Other units are being acknowledged.
    pub fn acknowledged(&mut self, slots: &[Slot], ledger: &Ledger) {
        if let Some(last) = slots.last() {
            self.through = self.through.max(ledger[*last].sequence);
        }
    }

    /// Takes those that should be acknowledged now: all of them, unless they `may_wait`.
    pub fn take_due(&mut self, now: Instant, may_wait: bool, ledger: &Ledger) -> Vec<Slot> {
        let is_late = !may_wait || self.deadline.is_some_and(|due| due <= now);
        let is_due = |slot: &&Slot| is_late || ledger[**slot].sequence < self.through;
        let count = self.slots.iter().take_while(is_due).count();
        let due = self.slots.drain(..count).collect();
        let deadline = self
            .deadline
            .filter(|_| count == 0)
            .unwrap_or(now + PATIENCE);
        self.deadline = (!self.slots.is_empty()).then_some(deadline);
        due
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().copied()
    }
}
