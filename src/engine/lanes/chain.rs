//! Queues of slots that share one table of links, which works since a unit waits in only one.

use std::iter;

use crate::engine::ledger::Slot;

/// Stands for no slot.
const NONE: Slot = Slot::MAX;

/// For each slot in a chain but its last, the one that follows it.
#[derive(Default)]
pub(super) struct Links(Vec<Slot>);

impl Links {
    fn set(&mut self, slot: Slot, next: Slot) {
        if slot >= self.0.len() {
            self.0.resize(slot + 1, NONE);
        }
        self.0[slot] = next;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Chain {
    first: Slot,
    last: Slot,
}

impl Default for Chain {
    fn default() -> Self {
        Self::of(NONE)
    }
}

impl Chain {
    fn of(slot: Slot) -> Self {
        Self {
            first: slot,
            last: slot,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first == NONE
    }

    pub fn front(&self) -> Option<Slot> {
        (!self.is_empty()).then_some(self.first)
    }

    pub fn push_back(&mut self, slot: Slot, links: &mut Links) {
        if self.is_empty() {
            return *self = Self::of(slot);
        }
        links.set(self.last, slot);
        self.last = slot;
    }

    pub fn push_front(&mut self, slot: Slot, links: &mut Links) {
        if self.is_empty() {
            return *self = Self::of(slot);
        }
        links.set(slot, self.first);
        self.first = slot;
    }

    pub fn pop_front(&mut self, links: &Links) -> Option<Slot> {
        let slot = self.front()?;
        self.first = match slot == self.last {
            true => NONE,
            false => links.0[slot],
        };
        Some(slot)
    }

    pub fn iter(mut self, links: &Links) -> impl Iterator<Item = Slot> {
        iter::from_fn(move || self.pop_front(links))
    }
}
