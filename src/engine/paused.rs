//! The units that are set aside because their key's breaker is open.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::ledger::Slot;

#[derive(Default)]
pub(super) struct Paused {
    /// No list is empty.
    keys: BTreeMap<u64, VecDeque<Slot>>,
    /// Keys that have got their first unit since this was last taken.
    new_keys: Vec<u64>,
}

impl Paused {
    pub fn push(&mut self, key: u64, slot: Slot) {
        let units = self.keys.entry(key).or_default();
        if units.is_empty() {
            self.new_keys.push(key);
        }
        units.push_back(slot);
    }

    pub fn take_new_keys(&mut self) -> Vec<u64> {
        mem::take(&mut self.new_keys)
    }

    /// The unit that has been here longest. A probe that fails comes back last, so probes take turns.
    pub fn take_one(&mut self, key: u64) -> Option<Slot> {
        let units = self.keys.get_mut(&key)?;
        let slot = units.pop_front();
        if units.is_empty() {
            self.keys.remove(&key);
        }
        slot
    }

    pub fn take_all(&mut self, key: u64) -> Vec<Slot> {
        self.keys.remove(&key).unwrap_or_default().into()
    }

    pub fn extract(&mut self, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let taken = self.slots().filter(|slot| is_taken(*slot)).collect();
        self.keys.retain(|_, units| {
            units.retain(|slot| !is_taken(*slot));
            !units.is_empty()
        });
        taken
    }

    pub fn has(&self, key: u64) -> bool {
        self.keys.contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.keys.values().flatten().copied()
    }
}
