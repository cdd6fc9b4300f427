//! The units that wait for a handler: in lanes, in the open batch, or to run again.
//! This is the only owner of key locks.

use std::collections::VecDeque;
use std::time::Instant;

use super::batcher::{Batcher, CloseReason};
use super::lanes::Lanes;
use super::ledger::{Entry, Ledger, Slot};
use super::rules::BatchLimits;

pub(super) struct Ready {
    lanes: Lanes,
    batcher: Batcher<Slot>,
    /// The lowest batch limit among the units of the open batch.
    batch_limit: usize,
    /// Batches that run as they are: halves, and units that are retried alone.
    reruns: VecDeque<Vec<Slot>>,
}

impl Ready {
    pub fn new(ordered: bool, limits: BatchLimits) -> Self {
        Self {
            lanes: Lanes::new(ordered),
            batcher: Batcher::new(limits),
            batch_limit: usize::MAX,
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
            self.lanes.put_back(ledger[*slot].keys.order, *slot);
        }
    }

    pub fn rerun_alone(&mut self, slot: Slot) {
        self.reruns.push_back(vec![slot]);
    }

    /// Makes these the next batch to run.
    pub fn rerun_first(&mut self, slots: Vec<Slot>) {
        self.reruns.push_front(slots);
    }

    /// Halves a batch. Keys are parted first, so that the halves are independent.
    pub fn rerun_halves(&mut self, slots: &[Slot], ledger: &mut Ledger) {
        let key = |slot: &Slot| match self.is_ordered() {
            true => ledger[*slot].keys.order,
            false => ledger[*slot].keys.breaker,
        };
        let mut keys: Vec<_> = slots.iter().map(key).collect();
        keys.sort_unstable();
        keys.dedup();
        let (first, second): (Vec<_>, Vec<_>) = if keys.len() == 1 {
            let (first, second) = slots.split_at(slots.len().div_ceil(2));
            (first.to_vec(), second.to_vec())
        } else {
            slots
                .iter()
                .partition(|slot| key(slot) < keys[keys.len() / 2])
        };
        for half in [&first, &second] {
            for slot in half {
                (ledger[*slot].failure.get_or_insert_default()).limit_batch(half.len());
            }
        }
        if let ([key], true) = (&keys[..], self.is_ordered()) {
            self.put_back(&second, ledger);
            self.lanes.mark_half(*key, second.len());
        } else {
            self.reruns.push_front(second);
        }
        self.reruns.push_front(first);
    }

    pub fn take_rerun(&mut self) -> Option<Vec<Slot>> {
        self.reruns.pop_front().or_else(|| self.lanes.take_half())
    }

    /// Moves units into the open batch until it closes. Call it only for a free handler, so that no
    /// unit locks its key before it must. Returns those that it met which `must_wait`, each with its lock.
    pub fn fill_batch(&mut self, ledger: &Ledger, must_wait: impl Fn(&Entry) -> bool) -> Vec<Slot> {
        let mut aside = Vec::new();
        while !self.batcher.has_closed()
            && let Some(slot) = self.lanes.peek()
        {
            let entry = &ledger[slot];
            if must_wait(entry) {
                if self.lanes.set_aside(entry.keys.order) {
                    aside.push(slot);
                } else if entry.follows_twin {
                    // Its twin may be in this batch, and its key gives no more until that has run.
                    self.batcher.force();
                }
                continue;
            }
            let limit = entry.failure.as_ref().and_then(|it| it.batch_limit());
            if limit.is_some_and(|limit| self.batcher.len() >= limit) {
                self.batcher.force();
            }
            self.batcher.make_room(entry.bytes);
            if !self.batcher.has_closed() {
                self.lanes.take(entry.keys.order);
                self.batcher.push(slot, entry.bytes, entry.arrived);
                self.batch_limit = self.batch_limit.min(limit.unwrap_or(usize::MAX));
                if self.batcher.len() >= self.batch_limit {
                    self.batcher.force();
                }
            }
        }
        aside
    }

    pub fn close_batch(&mut self) {
        self.batcher.force();
    }

    /// The batch, if it has closed by `now`.
    pub fn take_batch(&mut self, now: Instant) -> Option<(Vec<Slot>, CloseReason)> {
        let batch = self.batcher.pop(now)?;
        self.batch_closed();
        Some(batch)
    }

    /// Returns the open batch's units to their lanes.
    pub fn dissolve_batch(&mut self, ledger: &Ledger) {
        while let Some(slots) = self.batcher.flush() {
            self.put_back(&slots, ledger);
        }
        self.batch_closed();
    }

    /// One wanted unit to test the handler with: up to `reach` places into the lanes, if order allows any.
    pub fn take_probe(
        &mut self,
        reach: usize,
        ledger: &Ledger,
        is_wanted: impl Fn(Slot) -> bool,
    ) -> Option<Slot> {
        // Each unit keeps its batch limit, and in the lanes it has its turn as a probe.
        while let Some(group) = self.reruns.pop_back() {
            self.put_back(&group, ledger);
        }
        self.lanes.take_ahead(reach, is_wanted)
    }

    /// The units that could be a probe.
    pub fn heads(&self) -> impl Iterator<Item = Slot> {
        let reruns = self.reruns.iter().map(|group| group[0]);
        self.lanes.heads().map(|(_, slot)| slot).chain(reruns)
    }

    /// Takes these units from wherever they wait. Each has a lock on its key.
    pub fn extract(&mut self, ledger: &Ledger, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        if self.batcher.items().any(|slot| is_taken(*slot)) {
            self.dissolve_batch(ledger);
        }
        let mut slots = self.lanes.extract(&is_taken);
        self.reruns.retain_mut(|group| {
            slots.extend(group.extract_if(.., |slot| is_taken(*slot)));
            !group.is_empty()
        });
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

    fn batch_closed(&mut self) {
        self.lanes.batch_closed();
        self.batch_limit = usize::MAX;
    }
}
