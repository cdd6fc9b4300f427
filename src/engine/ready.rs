//! The units that wait for a handler: in lanes, in the open batch, or to run again.
//! This is the only owner of key locks.

use std::collections::VecDeque;
use std::time::Instant;

use super::batcher::{Batcher, CloseReason};
use super::lanes::Lanes;
use super::ledger::{Ledger, Slot};
use super::rules::BatchLimits;

pub(super) struct Ready {
    lanes: Lanes,
    batcher: Batcher<Slot>,
    /// Batches that run as they are: halves, and units that are retried alone.
    reruns: VecDeque<Vec<Slot>>,
}

impl Ready {
    pub fn new(ordered: bool, limits: BatchLimits) -> Self {
        Self {
            lanes: Lanes::new(ordered),
            batcher: Batcher::new(limits),
            reruns: VecDeque::new(),
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.lanes.is_ordered()
    }

    /// Adds a unit that has just arrived.
    pub fn push(&mut self, key: u64, slot: Slot) {
        self.lanes.push(key, slot);
    }

    /// Locks a key for a unit that never waited here.
    pub fn lock(&mut self, key: u64) {
        self.lanes.lock(key);
    }

    /// Undoes one unit's lock on its key.
    pub fn unlock(&mut self, key: u64) {
        self.lanes.release(key);
    }

    /// Returns units, given in feed order, to the heads of their lanes.
    pub fn put_back(&mut self, slots: &[Slot], ledger: &Ledger) {
        for slot in slots.iter().rev() {
            self.lanes.put_back(ledger[*slot].key, *slot);
        }
    }

    pub fn rerun_alone(&mut self, slot: Slot) {
        self.reruns.push_back(vec![slot]);
    }

    /// Halves a batch. Under order, keys are parted first, so that the halves are independent.
    pub fn rerun_halves(&mut self, slots: &[Slot], ledger: &Ledger) {
        let (mut first, mut second) = slots.split_at(slots.len().div_ceil(2));
        let parted: (Vec<_>, Vec<_>);
        if self.is_ordered() {
            let mut keys: Vec<_> = slots.iter().map(|slot| ledger[*slot].key).collect();
            keys.sort_unstable();
            keys.dedup();
            if let [key] = keys[..] {
                self.put_back(second, ledger);
                self.lanes.mark_half(key, second.len());
                return self.reruns.push_front(first.to_vec());
            }
            let middle = keys[keys.len() / 2];
            parted = slots.iter().partition(|slot| ledger[**slot].key < middle);
            (first, second) = (&parted.0, &parted.1);
        }
        self.reruns.push_front(second.to_vec());
        self.reruns.push_front(first.to_vec());
    }

    pub fn take_rerun(&mut self) -> Option<Vec<Slot>> {
        self.reruns.pop_front().or_else(|| self.lanes.take_half())
    }

    /// Moves units into the open batch until it closes. Call it only for a free
    /// handler, so that no unit locks its key before it must.
    pub fn fill_batch(&mut self, ledger: &Ledger) {
        while !self.batcher.has_closed()
            && let Some(slot) = self.lanes.peek()
        {
            let entry = &ledger[slot];
            self.batcher.make_room(entry.bytes);
            if !self.batcher.has_closed() {
                self.lanes.take(entry.key);
                self.batcher.push(slot, entry.bytes, entry.arrived);
            }
        }
    }

    pub fn close_batch(&mut self) {
        self.batcher.force();
    }

    /// The batch, if it has closed by `now`.
    pub fn take_batch(&mut self, now: Instant) -> Option<(Vec<Slot>, CloseReason)> {
        let batch = self.batcher.pop(now)?;
        self.lanes.batch_closed();
        Some(batch)
    }

    /// Returns the open batch's units to their lanes.
    pub fn dissolve_batch(&mut self, ledger: &Ledger) {
        while let Some(slots) = self.batcher.flush() {
            self.put_back(&slots, ledger);
        }
        self.lanes.batch_closed();
    }

    /// One unit to test the handler with: up to `reach` places into the lanes, if order allows any.
    pub fn take_probe(&mut self, reach: usize, ledger: &Ledger) -> Option<Slot> {
        self.lanes.take_ahead(reach).or_else(|| {
            let group = self.reruns.pop_front()?;
            let (first, rest) = group.split_first()?;
            self.put_back(rest, ledger);
            Some(*first)
        })
    }

    /// Takes every unit, for a stop.
    pub fn drain(&mut self) -> Vec<Slot> {
        let mut slots = self.lanes.drain();
        slots.extend(self.reruns.drain(..).flatten());
        slots.extend(std::iter::from_fn(|| self.batcher.flush()).flatten());
        slots
    }

    /// Whether order allows some unit to run.
    pub fn has_runnable(&mut self) -> bool {
        !self.reruns.is_empty() || !self.batcher.is_empty() || self.lanes.peek().is_some()
    }

    pub fn in_batch(&self) -> usize {
        self.batcher.len()
    }

    pub fn in_lanes(&self) -> usize {
        self.lanes.len()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.batcher.deadline()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let reruns = self.reruns.iter().flatten();
        let others = reruns.chain(self.batcher.items()).copied();
        self.lanes.slots().chain(others)
    }
}
