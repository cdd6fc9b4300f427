//! The units that wait for a handler: those that are ready, and those that something holds up.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use foldhash::HashSet;

use super::effects::Effects;
use super::failure::FailureRecord;
use super::ledger::{Entry, Ledger, Slot, Stage};
use super::paused::Paused;
use super::ready::Ready;
use super::retries::Retries;

/// Why a unit may not run now, although its turn has come.
#[derive(Clone, Copy)]
pub(super) enum Barrier {
    Delay(Instant),
    /// It is out of attempts.
    Evidence,
    /// The breaker of this key is open.
    Key(u64),
    /// An earlier unit has the same value under `dedupe`.
    Twin,
}

pub(super) struct Waiting {
    ready: Ready,
    retries: Retries,
    paused: Paused,
    behind_twins: BTreeSet<Slot>,
    /// Some unit has begun to wait since this was last asked.
    has_new_wait: bool,
}

impl Waiting {
    pub fn new(ready: Ready) -> Self {
        Self {
            ready,
            retries: Retries::default(),
            paused: Paused::default(),
            behind_twins: BTreeSet::new(),
            has_new_wait: false,
        }
    }

    /// Puts a unit in line for a handler.
    pub fn push(&mut self, slot: Slot, ledger: &mut Ledger) {
        ledger[slot].stage = Stage::Ready;
        self.ready.push(ledger[slot].keys.order, slot);
    }

    pub fn lock(&mut self, key: u64) {
        self.ready.lock(key);
    }

    pub fn unlock(&mut self, key: u64) {
        self.ready.unlock(key);
    }

    // Towards the handler. What is taken here must be lent.

    pub fn take_rerun(
        &mut self,
        ledger: &mut Ledger,
        barrier: impl Fn(&Entry) -> Option<Barrier>,
    ) -> Option<Vec<Slot>> {
        loop {
            let slots = self.ready.take_rerun()?;
            if slots.iter().all(|it| barrier(&ledger[*it]).is_none()) {
                return Some(slots);
            }
            self.put_back(&slots, ledger);
        }
    }

    /// Returns a batch that was taken, to be the next.
    pub fn rerun_first(&mut self, slots: Vec<Slot>) {
        self.ready.rerun_first(slots);
    }

    pub fn take_probe(
        &mut self,
        (ledger, reach): (&mut Ledger, usize),
        is_wanted: impl Fn(&Entry) -> bool,
        barrier: impl Fn(&Entry) -> Option<Barrier>,
    ) -> Option<Slot> {
        loop {
            let is_wanted = |slot| is_wanted(&ledger[slot]);
            let slot = self.ready.take_probe(reach, ledger, is_wanted)?;
            match barrier(&ledger[slot]) {
                Some(barrier) => self.wait(slot, barrier, ledger),
                None => return Some(slot),
            }
        }
    }

    /// A unit to test a paused key with.
    pub fn take_paused(&mut self, key: u64, ledger: &mut Ledger) -> Option<Slot> {
        let slot = self.paused.take_one(key)?;
        ledger[slot].stage = Stage::Ready;
        Some(slot)
    }

    pub fn take_newly_paused_keys(&mut self) -> Vec<u64> {
        self.paused.take_new_keys()
    }

    pub fn fill_batch(&mut self, ledger: &mut Ledger, barrier: impl Fn(&Entry) -> Option<Barrier>) {
        for slot in (self.ready).fill_batch(ledger, |entry| barrier(entry).is_some()) {
            if let Some(barrier) = barrier(&ledger[slot]) {
                self.wait(slot, barrier, ledger);
            }
        }
    }

    /// Returns the open batch's units to their lanes, since some of them may now have to wait.
    pub fn dissolve_batch(&mut self, ledger: &Ledger) {
        self.ready.dissolve_batch(ledger);
    }

    pub fn close_batch(&mut self) {
        self.ready.close_batch();
    }

    pub fn take_batch(
        &mut self,
        now: Instant,
        ledger: &Ledger,
        out: &mut Effects,
    ) -> Option<Vec<Slot>> {
        let (mut slots, reason) = self.ready.take_batch(now)?;
        ledger.sort(&mut slots);
        out.count().batches_closed[reason as usize] += 1;
        Some(slots)
    }

    // Back from the handler. Each of these units has a lock on its key.

    /// Returns units, given in feed order, to the front of those that wait.
    pub fn put_back(&mut self, slots: &[Slot], ledger: &mut Ledger) {
        ledger.set_stage(slots, Stage::Ready);
        self.ready.put_back(slots, ledger);
    }

    pub fn split(&mut self, slots: &[Slot], ledger: &mut Ledger) {
        ledger.set_stage(slots, Stage::Ready);
        self.ready.rerun_halves(slots, ledger);
    }

    pub fn wait(&mut self, slot: Slot, barrier: Barrier, ledger: &mut Ledger) {
        self.has_new_wait |= !matches!(barrier, Barrier::Twin);
        ledger[slot].stage = match barrier {
            Barrier::Delay(until) => {
                self.retries.delay(slot, until);
                Stage::Delayed
            }
            Barrier::Evidence => {
                self.retries.exhaust(slot);
                Stage::Exhausted
            }
            Barrier::Key(key) => {
                self.paused.push(key, slot);
                Stage::Paused
            }
            Barrier::Twin => {
                self.behind_twins.insert(slot);
                Stage::BehindTwin
            }
        };
    }

    // When a wait is over.

    /// A key's breaker has closed.
    pub fn resume(&mut self, key: u64, ledger: &mut Ledger) {
        let mut slots = self.paused.take_all(key);
        ledger.sort(&mut slots);
        self.put_back(&slots, ledger);
    }

    /// The twin that this unit followed is gone, and has not succeeded.
    pub fn twin_left(&mut self, slot: Slot, ledger: &mut Ledger) {
        if self.behind_twins.remove(&slot) {
            self.put_back(&[slot], ledger);
        }
    }

    /// Makes the units whose retry delay is over ready again.
    pub fn wake_retries(&mut self, now: Instant, ledger: &mut Ledger) {
        let mut together = Vec::new();
        while let Some(slot) = self.retries.take_due(now) {
            if ledger[slot].has(|record| record.batch_limit() == Some(1)) {
                ledger[slot].stage = Stage::Ready;
                self.ready.rerun_alone(slot);
            } else {
                together.push(slot);
            }
        }
        ledger.sort(&mut together);
        self.put_back(&together, ledger);
    }

    /// Takes the exhausted units that are poison. `is_poison` is told whether nothing else can be tried.
    pub fn take_poison(
        &mut self,
        (now, ledger): (Instant, &Ledger),
        is_running: bool,
        is_poison: impl Fn(&FailureRecord, bool) -> bool,
    ) -> Vec<Slot> {
        if !self.retries.has_exhausted() {
            return Vec::new();
        }
        let nothing_else = !is_running && !self.ready.has_runnable();
        let is_poison = |slot: Slot| ledger[slot].has(|it| is_poison(it, nothing_else));
        self.retries.take_poison(now, nothing_else, is_poison)
    }

    pub fn take_exhausted(&mut self) -> Vec<Slot> {
        self.retries.take_exhausted()
    }

    /// Takes these units from wherever they wait. Each has a lock on its key.
    pub fn extract(&mut self, ledger: &Ledger, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let mut slots = self.ready.extract(ledger, &is_taken);
        slots.extend(self.retries.extract(&is_taken));
        slots.extend(self.paused.extract(&is_taken));
        slots.extend(self.behind_twins.extract_if(.., |slot| is_taken(*slot)));
        slots
    }

    /// Takes units that follow a twin. Only those whose turn has not come need a search.
    pub fn take_followers(&mut self, mut slots: Vec<Slot>, ledger: &Ledger) -> Vec<Slot> {
        let in_line: HashSet<_> = slots
            .extract_if(.., |it| !self.behind_twins.remove(it))
            .collect();
        if !in_line.is_empty() {
            slots.extend(self.ready.extract(ledger, |slot| in_line.contains(&slot)));
        }
        slots
    }

    pub fn take_new_wait(&mut self) -> bool {
        mem::take(&mut self.has_new_wait)
    }

    // Questions.

    pub fn ready(&self) -> &Ready {
        &self.ready
    }

    pub fn is_paused(&self, key: u64) -> bool {
        self.paused.has(key)
    }

    /// Whether some unit waits for its next try or for its key's breaker.
    pub fn has_waits(&self) -> bool {
        !self.retries.is_empty() || !self.paused.is_empty()
    }

    pub fn has_runnable(&mut self) -> bool {
        self.ready.has_runnable()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        (self.retries.deadlines().into_iter()).chain([self.ready.deadline()])
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        (self.ready.slots().map(|slot| (slot, Stage::Ready)))
            .chain(self.retries.slots())
            .chain(self.paused.slots().map(|slot| (slot, Stage::Paused)))
            .chain(self.behind_twins.iter().map(|it| (*it, Stage::BehindTwin)))
    }
}
