//! The units that have arrived, until the store has said whether it knows them or their keys.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use crate::engine::identity::Origins;
use crate::engine::ledger::{Entry, Ledger, Slot};
use crate::engine::rules::Rules;
use crate::store::{LaneEnd, Reply, Screen};

/// What the store knows of a unit.
pub(super) enum Finding {
    Nothing,
    /// This very unit has been parked, and its feed has sent it again.
    Copy,
    /// Its key has a lane.
    Lane(LaneEnd),
}

#[derive(Default)]
pub(super) struct Screening {
    queue: VecDeque<Slot>,
    /// How many of them the exchange that is out asks about.
    asked: usize,
    /// Their keys, unless the store was thought to have no lane.
    keys: Option<Vec<u64>>,
}

impl Screening {
    pub fn push(&mut self, slot: Slot) {
        self.queue.push_back(slot);
    }

    /// Returns units, given in feed order, to be asked about again. No exchange may be out.
    pub fn put_back(&mut self, slots: &[Slot]) {
        (slots.iter().rev()).for_each(|slot| self.queue.push_front(*slot));
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// When the unit that has waited longest arrived.
    pub fn oldest(&self, ledger: &Ledger) -> Option<Instant> {
        self.queue.front().map(|slot| ledger[*slot].arrived)
    }

    pub fn ask(
        &mut self,
        ledger: &Ledger,
        origins: &Origins,
        rules: &Rules,
        has_lanes: bool,
    ) -> Screen {
        let entries = || self.queue.iter().map(|slot| &ledger[*slot]);
        let mut screen = Screen::default();
        (screen.numbers).extend(entries().filter_map(|entry| origins.number(&entry.unit)));
        screen.numbers.sort_unstable();
        let mut keys = Vec::new();
        if let Some(by) = rules.lanes_by().filter(|_| has_lanes) {
            let mut seen = HashSet::default();
            for entry in entries().filter(|entry| seen.insert(entry.lane_key())) {
                keys.push(entry.lane_key());
                screen.keys.push(by.value(&entry.unit).into_owned().into());
            }
        }
        self.asked = self.queue.len();
        self.keys = (has_lanes || rules.lanes_by().is_none()).then_some(keys);
        screen
    }

    /// Takes the units that the reply settles, in feed order.
    pub fn answered(
        &mut self,
        reply: &Reply,
        ledger: &Ledger,
        origins: &Origins,
    ) -> Vec<(Slot, Finding)> {
        let asked = std::mem::take(&mut self.asked);
        let keys = self.keys.take();
        if keys.is_none() && reply.counts.keys > 0 {
            return Vec::new();
        }
        let lanes = keys.into_iter().flatten().zip(&reply.lanes);
        let lanes: HashMap<_, _> = lanes
            .filter_map(|(key, lane)| Some((key, (*lane)?)))
            .collect();
        let numbers: HashSet<_> = reply.tombstones.iter().map(|it| it.number).collect();
        let tombstones: HashSet<_> = reply.tombstones.iter().collect();
        let finding = |entry: &Entry| {
            let may_be_copy = origins
                .number(&entry.unit)
                .is_some_and(|it| numbers.contains(&it));
            if may_be_copy && tombstones.contains(&origins.of(&entry.unit, entry.sequence)) {
                return Finding::Copy;
            }
            lanes
                .get(&entry.lane_key())
                .map_or(Finding::Nothing, |end| Finding::Lane(*end))
        };
        let slots = self.queue.drain(..asked);
        slots.map(|slot| (slot, finding(&ledger[slot]))).collect()
    }

    pub fn failed(&mut self) {
        self.asked = 0;
    }

    /// Takes every unit, whatever has been asked.
    pub fn drain(&mut self) -> impl Iterator<Item = Slot> + use<> {
        std::mem::take(self).queue.into_iter()
    }

    /// Takes these units, whatever has been asked.
    pub fn extract(&mut self, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let asked = self.queue.iter().take(self.asked);
        self.asked -= asked.filter(|slot| is_taken(**slot)).count();
        let taken = self.slots().filter(|slot| is_taken(*slot)).collect();
        self.queue.retain(|slot| !is_taken(*slot));
        taken
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.queue.iter().copied()
    }
}
