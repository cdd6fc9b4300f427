//! Every unit that the pipeline holds, from receipt until it is settled.

use std::mem;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use slab::Slab;

use super::breaker::Blame;
use crate::feed::Receipt;
use crate::unit::Unit;

/// A held unit's place in the ledger. It is reused once the unit is settled.
pub(super) type Slot = usize;

pub(super) struct Held {
    /// Empty while a handler has it, and once it is no longer needed.
    pub unit: Unit,
    pub receipt: Receipt,
    /// Arrival order. Never reused.
    pub sequence: u64,
    /// The hash of what it is ordered by.
    pub key: u64,
    pub bytes: usize,
    pub arrived: Instant,
    /// When its lease last began. `None` once it is being given back, which a renewal would undo.
    pub leased: Option<Instant>,
    /// Boxed, since most units never fail.
    pub blame: Option<Box<Blame>>,
}

impl Held {
    pub fn attempts(&self) -> u32 {
        self.blame.as_ref().map_or(0, |blame| blame.attempts)
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    held: Slab<Held>,
    bytes: usize,
    arrivals: u64,
}

impl Ledger {
    pub fn insert(&mut self, unit: Unit, receipt: Receipt, key: u64, now: Instant) -> Slot {
        let bytes = unit.size();
        self.bytes += bytes;
        self.arrivals += 1;
        self.held.insert(Held {
            unit,
            receipt,
            sequence: self.arrivals,
            key,
            bytes,
            arrived: now,
            leased: Some(now),
            blame: None,
        })
    }

    /// Frees a unit's content, and keeps its lease.
    pub fn shed(&mut self, slot: Slot) {
        let held = &mut self.held[slot];
        held.unit = Unit::default();
        self.bytes -= mem::take(&mut held.bytes);
    }

    pub fn remove(&mut self, slot: Slot) {
        self.bytes -= self.held.remove(slot).bytes;
    }

    pub fn clear(&mut self) {
        self.held.clear();
        self.bytes = 0;
    }

    /// The unit that arrived as `sequence`, if it is still in `slot`.
    pub fn find(&mut self, slot: Slot, sequence: u64) -> Option<&mut Held> {
        self.held
            .get_mut(slot)
            .filter(|held| held.sequence == sequence)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Slot, &mut Held)> {
        self.held.iter_mut()
    }

    pub fn sort(&self, slots: &mut [Slot]) {
        slots.sort_by_key(|slot| self.held[*slot].sequence);
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Index<Slot> for Ledger {
    type Output = Held;

    fn index(&self, slot: Slot) -> &Held {
        &self.held[slot]
    }
}

impl IndexMut<Slot> for Ledger {
    fn index_mut(&mut self, slot: Slot) -> &mut Held {
        &mut self.held[slot]
    }
}
