//! Every unit that the pipeline holds, from receipt until it is settled.
//! The other parts keep only slot numbers, so none of them can forget a lease.

use std::mem;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use slab::Slab;

use super::failure::FailureRecord;
use super::notice::Cause;
use crate::feed::Receipt;
use crate::unit::Unit;

/// A held unit's place in the ledger. It is reused once the unit is settled.
pub(super) type Slot = usize;

/// Which part has a unit's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Ready,
    Running,
    Retries,
    Outgoing,
    /// It will not be handled. It stays under lease, so that it does not come round again.
    Left,
}

pub(super) struct Entry {
    /// Empty while a handler has it, and once it is no longer needed.
    pub unit: Unit,
    pub receipt: Receipt,
    pub stage: Stage,
    /// Arrival order. Never reused.
    pub sequence: u64,
    /// The hash of what it is ordered by.
    pub key: u64,
    pub bytes: usize,
    pub arrived: Instant,
    /// When its lease last began. `None` once it is being given back, which a renewal would undo.
    pub leased: Option<Instant>,
    /// Boxed, since most units never fail.
    pub failure: Option<Box<FailureRecord>>,
}

impl Entry {
    pub fn attempts(&self) -> u32 {
        self.failure.as_ref().map_or(0, |record| record.attempts())
    }

    pub fn reason(&self) -> &str {
        self.failure.as_ref().map_or("", |record| record.reason())
    }

    pub fn cause(&self) -> Cause {
        Cause {
            id: self.unit.id.clone(),
            reason: self.reason().to_owned(),
            attempts: self.attempts(),
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: Slab<Entry>,
    bytes: usize,
    arrivals: u64,
}

impl Ledger {
    pub fn insert(&mut self, unit: Unit, receipt: Receipt, key: u64, now: Instant) -> Slot {
        let bytes = unit.size();
        self.bytes += bytes;
        self.arrivals += 1;
        self.entries.insert(Entry {
            unit,
            receipt,
            stage: Stage::Ready,
            sequence: self.arrivals,
            key,
            bytes,
            arrived: now,
            leased: Some(now),
            failure: None,
        })
    }

    pub fn set_stage(&mut self, slots: &[Slot], stage: Stage) {
        for slot in slots {
            self.entries[*slot].stage = stage;
        }
    }

    /// Frees a unit's content, and keeps its lease.
    pub fn free_content(&mut self, slot: Slot) {
        let entry = &mut self.entries[slot];
        entry.unit = Unit::default();
        self.bytes -= mem::take(&mut entry.bytes);
    }

    pub fn remove(&mut self, slot: Slot) {
        self.bytes -= self.entries.remove(slot).bytes;
    }

    /// The unit that arrived as `sequence`, if it is still in `slot`.
    pub fn find(&mut self, slot: Slot, sequence: u64) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(slot);
        entry.filter(|entry| entry.sequence == sequence)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Slot, &mut Entry)> {
        self.entries.iter_mut()
    }

    /// Puts slots in feed order.
    pub fn sort(&self, slots: &mut [Slot]) {
        slots.sort_by_key(|slot| self.entries[*slot].sequence);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Panics unless `found` has each unit exactly once, in the part that its stage names.
    pub fn assert_stages(&self, found: impl Iterator<Item = (Slot, Stage)>) {
        let mut seen = vec![false; self.entries.capacity()];
        let mut count = 0;
        for (slot, part) in found {
            let stage = self.entries.get(slot).map(|entry| entry.stage);
            assert_eq!(stage, Some(part), "slot {slot} is in the wrong part");
            assert!(!mem::replace(&mut seen[slot], true), "{slot} is in twice");
            count += 1;
        }
        assert_eq!(count, self.len(), "a held unit is in no part");
    }
}

impl Index<Slot> for Ledger {
    type Output = Entry;

    fn index(&self, slot: Slot) -> &Entry {
        &self.entries[slot]
    }
}

impl IndexMut<Slot> for Ledger {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry {
        &mut self.entries[slot]
    }
}
