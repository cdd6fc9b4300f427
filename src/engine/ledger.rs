//! Every unit that the pipeline holds, from receipt until it is settled.
//! The other parts keep only slot numbers, so none of them can forget a lease.

use std::mem;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use slab::Slab;

use super::failure::FailureRecord;
use super::notice::Cause;
use super::selectors::Keys;
use crate::feed::{Credit, Receipt};
use crate::store::{Digest, Place};
use crate::unit::Unit;

/// A held unit's place in the ledger. It is reused once the unit is settled.
pub(super) type Slot = usize;

/// The feed's units are numbered from here, since a key's parked units come before its others.
const FIRST_FROM_FEED: u64 = 1 << 62;
/// Those that have not passed the steps come after all that have, and are numbered again when they do.
const FIRST_RAW: u64 = 1 << 63;

/// Which part has a unit's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has yet to go through the steps.
    Stepping,
    /// The steps have made several units of it. It keeps the lease until those are settled.
    Split,
    /// The store has yet to say whether its key is parked.
    Screening,
    /// The store has yet to say whether it is a duplicate.
    Checking,
    Ready,
    /// It waits for a unit with the same value under `dedupe`.
    BehindTwin,
    Running,
    /// It waits for its next try.
    Delayed,
    /// It is out of attempts, and waits for evidence that this was no outage.
    Exhausted,
    /// It waits for its key's breaker.
    Paused,
    /// It is on its way to the store.
    Parking,
    /// It is on its way to the dead letters.
    Writing,
    /// It is done, and its results are on their way to the output.
    Storing,
    /// It is done, and the store has yet to record its value under `dedupe`.
    Recording,
    Settling,
    /// It will not be handled. It stays under lease, so that it does not come round again.
    Left,
}

impl Stage {
    /// Whether it only waits to run, and so can be taken away.
    pub fn is_waiting(self) -> bool {
        matches!(
            self,
            Self::Checking | Self::Ready | Self::BehindTwin | Self::Delayed | Self::Paused
        )
    }
}

/// Where a unit lies in the store.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stored {
    /// Which of this worker's claims brought it.
    pub claim: u64,
    pub place: Place,
}

pub(super) struct Entry {
    /// Empty while a handler has it, and once it is no longer needed.
    pub unit: Unit,
    /// It means nothing if the unit is `stored`, or has a `source`.
    pub receipt: Receipt,
    pub stored: Option<Stored>,
    /// The unit that the steps have split into this one and others.
    pub source: Option<Slot>,
    /// Its value under `dedupe`, for as long as that concerns its twins.
    pub digest: Option<Digest>,
    pub follows_twin: bool,
    /// Its results wait for their turn in the input order.
    pub has_turn: bool,
    pub stage: Stage,
    /// Feed order. Never reused.
    pub sequence: u64,
    pub keys: Keys,
    pub bytes: usize,
    pub arrived: Instant,
    /// When its lease last began. `None` once it is being given back, which a renewal would undo.
    pub leased: Option<Instant>,
    /// Boxed, since most units never fail.
    pub failure: Option<Box<FailureRecord>>,
}

impl Entry {
    /// The hash of the key that its lane in a store would have, or zero.
    pub fn lane_key(&self) -> u64 {
        match self.keys.order {
            0 => self.keys.breaker,
            key => key,
        }
    }

    /// Whether it is as it arrived, in a pipeline that has steps or does not want it.
    pub fn is_raw(&self) -> bool {
        self.sequence >= FIRST_RAW
    }

    /// Whether it has a failure record, and this is true of that.
    pub fn has(&self, is_true: impl FnOnce(&FailureRecord) -> bool) -> bool {
        self.failure.as_deref().is_some_and(is_true)
    }

    /// Whether the handler has failed on it, or put it off.
    pub fn was_tried(&self) -> bool {
        self.has(|record| record.has_failed() || record.times_put_off() > 0)
    }

    /// When it may run again, if that is after `now`.
    pub fn due_after(&self, now: Instant) -> Option<Instant> {
        self.failure.as_ref()?.due_after(now)
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.failure.as_ref()?.waiting_since()
    }

    pub fn attempts(&self) -> u32 {
        self.failure.as_ref().map_or(0, |record| record.attempts())
    }

    /// Why it last failed, as far as that may be logged.
    pub fn reason(&self) -> &str {
        self.failure.as_ref().map_or("", |record| record.reason())
    }

    pub fn cause(&self) -> Cause {
        Cause {
            id: self.unit.id.clone(),
            reason: (self.failure.as_ref().map_or("", |it| it.full_reason())).to_owned(),
            attempts: self.attempts(),
            stage: None,
            origin: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: Slab<Entry>,
    bytes: usize,
    arrivals: u64,
    /// The part of it all that is from the store.
    stored: Credit,
}

impl Ledger {
    pub fn insert(&mut self, unit: Unit, receipt: Receipt, keys: Keys, now: Instant) -> Slot {
        let bytes = size_with_input(&unit);
        self.bytes += bytes;
        self.arrivals += 1;
        self.entries.insert(Entry {
            unit,
            receipt,
            stored: None,
            source: None,
            digest: None,
            follows_twin: false,
            has_turn: false,
            stage: Stage::Ready,
            sequence: FIRST_FROM_FEED + self.arrivals,
            keys,
            bytes,
            arrived: now,
            leased: Some(now),
            failure: None,
        })
    }

    /// Puts a unit that has just been entered after all that will pass the steps before it.
    pub fn set_raw(&mut self, slot: Slot, stage: Stage) {
        let entry = &mut self.entries[slot];
        (entry.sequence, entry.stage) = (FIRST_RAW + self.arrivals, stage);
    }

    /// A unit has passed the steps, and they may have put another in its place.
    pub fn set_passed(&mut self, slot: Slot, replacement: Option<Unit>) {
        self.arrivals += 1;
        self.entries[slot].sequence = FIRST_FROM_FEED + self.arrivals;
        if let Some(unit) = replacement {
            self.resize(slot, size_with_input(&unit));
            self.entries[slot].unit = unit;
        }
    }

    /// Enters one of the units that `source` was split into. The source has the lease.
    pub fn insert_part(&mut self, source: Slot, unit: Unit) -> Slot {
        let (arrived, bytes) = (self.entries[source].arrived, unit.size());
        let slot = self.insert(unit, Receipt::default(), Keys::default(), arrived);
        (self.entries[slot].source, self.entries[slot].leased) = (Some(source), None);
        // Any input that it keeps is counted once, with the source.
        self.resize(slot, bytes);
        slot
    }

    /// Makes a unit the store's, after all that are already. Returns its feed's receipt.
    pub fn set_stored(&mut self, slot: Slot, stored: Stored) -> Receipt {
        let entry = &mut self.entries[slot];
        self.arrivals += 1;
        (entry.stored, entry.sequence, entry.leased) = (Some(stored), self.arrivals, None);
        self.stored.units += 1;
        self.stored.bytes += entry.bytes;
        mem::take(&mut entry.receipt)
    }

    pub fn set_stage(&mut self, slots: &[Slot], stage: Stage) {
        for slot in slots {
            self.entries[*slot].stage = stage;
        }
    }

    /// Frees a unit's content, and keeps its lease.
    pub fn free_content(&mut self, slot: Slot) {
        self.entries[slot].unit = Unit::default();
        self.resize(slot, 0);
    }

    /// Sets how many bytes a unit counts for.
    pub fn resize(&mut self, slot: Slot, bytes: usize) {
        let entry = &mut self.entries[slot];
        let before = mem::replace(&mut entry.bytes, bytes);
        self.bytes = self.bytes + bytes - before;
        if entry.stored.is_some() {
            self.stored.bytes = self.stored.bytes + bytes - before;
        }
    }

    pub fn remove(&mut self, slot: Slot) -> Entry {
        let entry = self.entries.remove(slot);
        self.bytes -= entry.bytes;
        if entry.stored.is_some() {
            self.stored.units -= 1;
            self.stored.bytes -= entry.bytes;
        }
        entry
    }

    /// Whether the unit that arrived as `sequence` is still in `slot`, and not finished.
    pub fn is_unfinished(&self, slot: Slot, sequence: u64) -> bool {
        (self.stage_of(slot, sequence)).is_some_and(|stage| stage != Stage::Settling)
    }

    /// The stage of the unit that arrived as `sequence`, if it is still in `slot`.
    pub fn stage_of(&self, slot: Slot, sequence: u64) -> Option<Stage> {
        let entry = self.entries.get(slot)?;
        (entry.sequence == sequence).then_some(entry.stage)
    }

    /// The unit that arrived as `sequence`, if it is still in `slot`.
    pub fn find(&mut self, slot: Slot, sequence: u64) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(slot);
        entry.filter(|entry| entry.sequence == sequence)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Entry)> {
        self.entries.iter()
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

    pub fn size(&self) -> Credit {
        Credit {
            units: self.len(),
            bytes: self.bytes,
        }
    }

    /// It grows with every unit that enters.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn stored(&self) -> Credit {
        self.stored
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

fn size_with_input(unit: &Unit) -> usize {
    let input = unit.lineage.as_ref().and_then(|it| it.input.as_ref());
    unit.size() + input.map_or(0, |input| input.len())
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
