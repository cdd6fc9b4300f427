//! The units that wait for a handler, and which of them order allows to go.
//!
//! Under `order_by` each key has a lane. A unit that is taken locks its lane
//! until it is released; meanwhile only the batch that it joined may take more.

mod chain;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::{iter, mem};

use foldhash::HashMap;

use self::chain::{Chain, Links};
use super::ledger::Slot;

/// Most lanes last for one unit, so a lane is small and allocates nothing.
#[derive(Default)]
struct Lane {
    waiting: Chain,
    locks: usize,
    /// The batch that holds all of its locks. Zero is none.
    batch: u64,
    /// Its key is in `Lanes::candidates`.
    listed: bool,
}

#[derive(Default)]
pub(super) struct Lanes {
    ordered: bool,
    /// Everything that waits, when there is no order.
    unordered: VecDeque<Slot>,
    lanes: HashMap<u64, Lane>,
    links: Links,
    /// By lane, the sizes of the later halves of split batches, which lead its units; the next is last.
    halves: HashMap<u64, Vec<usize>>,
    /// Lanes that may be able to go. Those that cannot are dropped when they come up.
    candidates: VecDeque<u64>,
    /// Lanes that were unlocked with a half at their head.
    split: Vec<u64>,
    open_batch: u64,
    len: usize,
}

impl Lanes {
    pub fn new(ordered: bool) -> Self {
        Self {
            ordered,
            open_batch: 1,
            ..Self::default()
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.ordered
    }

    /// How many units wait, whether or not they may go.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, key: u64, slot: Slot) {
        self.len += 1;
        if !self.ordered {
            return self.unordered.push_back(slot);
        }
        let lane = self.lanes.entry(key).or_default();
        lane.waiting.push_back(slot, &mut self.links);
        if !mem::replace(&mut lane.listed, true) {
            self.candidates.push_back(key);
        }
    }

    /// Returns a unit that was taken to the head of its lane.
    pub fn put_back(&mut self, key: u64, slot: Slot) {
        self.len += 1;
        if !self.ordered {
            return self.unordered.push_front(slot);
        }
        let lane = self.lanes.entry(key).or_default();
        lane.waiting.push_front(slot, &mut self.links);
        self.release(key);
    }

    /// Says that the first `size` units of this locked lane should run as a batch of their own.
    pub fn mark_half(&mut self, key: u64, size: usize) {
        self.halves.entry(key).or_default().push(size);
    }

    /// Locks a lane for a unit that is not in it.
    pub fn lock(&mut self, key: u64) {
        if self.ordered {
            let lane = self.lanes.entry(key).or_default();
            lane.locks += 1;
            lane.batch = 0;
        }
    }

    /// Undoes the lock of one unit.
    pub fn release(&mut self, key: u64) {
        if !self.ordered {
            return;
        }
        let Entry::Occupied(mut entry) = self.lanes.entry(key) else {
            return;
        };
        let lane = entry.get_mut();
        lane.locks -= 1;
        if lane.locks > 0 {
            return;
        }
        if lane.waiting.is_empty() {
            entry.remove();
            if !self.halves.is_empty() {
                self.halves.remove(&key);
            }
            return;
        }
        if self.halves.get(&key).is_some_and(|sizes| !sizes.is_empty()) {
            self.split.push(key);
        }
        if !mem::replace(&mut lane.listed, true) {
            self.candidates.push_back(key);
        }
    }

    /// The next unit that may join the open batch.
    pub fn peek(&mut self) -> Option<Slot> {
        if !self.ordered {
            return self.unordered.front().copied();
        }
        while let Some(key) = self.candidates.front() {
            if let Some(lane) = self.lanes.get_mut(key) {
                let may_go = lane.locks == 0 || lane.batch == self.open_batch;
                match lane.waiting.front() {
                    Some(slot) if may_go => return Some(slot),
                    _ => lane.listed = false,
                }
            }
            self.candidates.pop_front();
        }
        None
    }

    /// Moves the unit that `peek` gave into the open batch.
    pub fn take(&mut self, key: u64) {
        self.len -= 1;
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.waiting.pop_front(&self.links);
            lane.locks += 1;
            lane.batch = self.open_batch;
            // If it stayed listed, the key's next unit would overtake those of other keys.
            if lane.waiting.is_empty() {
                lane.listed = false;
                self.candidates.pop_front();
            }
        } else {
            self.unordered.pop_front();
        }
    }

    /// Takes the unit that `peek` gave out of the way, with its lane locked. Returns false, and
    /// leaves it until the lane is released, if earlier units of that lane are in the open batch.
    pub fn set_aside(&mut self, key: u64) -> bool {
        let Some(lane) = self.lanes.get_mut(&key) else {
            self.take(key);
            return true;
        };
        lane.listed = false;
        self.candidates.pop_front();
        lane.locks == 0 && !self.take_apart(key, 1).is_empty()
    }

    /// The open batch has closed, so its lanes may give no more.
    pub fn batch_closed(&mut self) {
        self.open_batch += 1;
    }

    /// Takes the later half of a split batch whose earlier half is over.
    pub fn take_half(&mut self) -> Option<Vec<Slot>> {
        while let Some(key) = self.split.pop() {
            if self.is_unlocked(key)
                && let Some(size) = self.halves.get_mut(&key).and_then(Vec::pop)
            {
                return Some(self.take_apart(key, size));
            }
        }
        None
    }

    /// Takes a unit to run alone: the `reach`th of those that may go and are wanted, or the last of them.
    pub fn take_ahead(&mut self, reach: usize, is_wanted: impl Fn(Slot) -> bool) -> Option<Slot> {
        let wanted = self.heads().filter(|(_, slot)| is_wanted(*slot));
        let (place, _) = wanted.take(reach).last()?;
        if self.ordered {
            return self.take_apart(self.candidates[place], 1).pop();
        }
        self.len -= 1;
        self.unordered.remove(place)
    }

    /// The units that order allows to go by themselves, each with its place in the line for a handler.
    pub fn heads(&self) -> impl Iterator<Item = (usize, Slot)> {
        let head = |(place, key): (usize, &u64)| {
            let lane = self.lanes.get(key).filter(|lane| lane.locks == 0)?;
            Some((place, lane.waiting.front()?))
        };
        let unordered = self.unordered.iter().copied().enumerate();
        unordered.chain(self.candidates.iter().enumerate().filter_map(head))
    }

    /// Takes these units from wherever they wait. Each locks its lane.
    pub fn extract(&mut self, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let mut taken = Vec::new();
        if self.len == 0 {
            return taken;
        }
        taken.extend(self.unordered.iter().filter(|slot| is_taken(**slot)));
        self.unordered.retain(|slot| !is_taken(*slot));
        for (key, lane) in &mut self.lanes {
            let (before, mut all) = (taken.len(), mem::take(&mut lane.waiting));
            while let Some(slot) = all.pop_front(&self.links) {
                match is_taken(slot) {
                    true => taken.push(slot),
                    false => lane.waiting.push_back(slot, &mut self.links),
                }
            }
            if taken.len() > before {
                lane.locks += taken.len() - before;
                lane.batch = 0;
                self.halves.remove(key);
            }
        }
        self.len -= taken.len();
        taken
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let in_lanes = self
            .lanes
            .values()
            .flat_map(|lane| lane.waiting.iter(&self.links));
        self.unordered.iter().copied().chain(in_lanes)
    }

    fn is_unlocked(&self, key: u64) -> bool {
        let lane = self.lanes.get(&key);
        lane.is_some_and(|lane| lane.locks == 0 && !lane.waiting.is_empty())
    }

    fn take_apart(&mut self, key: u64, most: usize) -> Vec<Slot> {
        let lane = self.lanes.entry(key).or_default();
        let next = || lane.waiting.pop_front(&self.links);
        let slots: Vec<_> = iter::from_fn(next).take(most).collect();
        lane.locks += slots.len();
        lane.batch = 0;
        self.len -= slots.len();
        slots
    }
}
