//! All that belongs to one subscription, so that losing it is dropping one value.
//! It owns the parts that a unit passes through, and only it moves units between them.

use std::mem;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use super::action::{Action, Destination};
use super::ages::Ages;
use super::effects::Effects;
use super::exits::Exits;
use super::failure::FailureRecord;
use super::leases::Leases;
use super::ledger::{Entry, Ledger, Slot, Stage, Stored};
use super::outgoing::{How, Outgoing};
use super::paused::Paused;
use super::ready::Ready;
use super::retries::Retries;
use super::rules::{BatchLimits, OnFailure, Rules};
use super::selectors::Keys;
use crate::feed::{Failures, Limits, Receipt};
use crate::unit::{KeyHashes, Unit};

/// Why a unit may not run now, although its turn has come.
#[derive(Clone, Copy)]
pub(super) enum Barrier {
    Delay(Instant),
    /// It is out of attempts.
    Evidence,
    /// The breaker of this key is open.
    Key(u64),
}

pub(super) struct Held {
    ledger: Ledger,
    ready: Ready,
    retries: Retries,
    paused: Paused,
    exits: Exits,
    leases: Leases,
    ages: Ages,
    /// Some unit has begun to wait since this was last asked.
    has_new_wait: bool,
}

impl Held {
    /// `locked` has a key for each unit that still runs from an earlier subscription.
    pub fn new(
        (rules, on_failure, has_store): (&Rules, OnFailure, bool),
        (batch, limits): (BatchLimits, Limits),
        locked: impl Iterator<Item = u64>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let mut ready = Ready::new(rules.order_by.is_some(), batch);
        locked.for_each(|key| ready.lock(key));
        Self {
            ledger: Ledger::default(),
            ready,
            retries: Retries::default(),
            paused: Paused::default(),
            exits: Exits::new(on_failure, has_store, rng),
            leases: Leases::new(limits.lease),
            ages: Ages::new(rules.max_age),
            has_new_wait: false,
        }
    }

    // Arrival.

    /// Enters a unit. The caller must move it on.
    pub fn insert(&mut self, now: Instant, unit: Unit, receipt: Receipt, keys: Keys) -> Slot {
        self.ledger.insert(unit, receipt, keys, now)
    }

    pub fn restore(&mut self, slot: Slot, record: Box<FailureRecord>) {
        self.ages.watch(record.waiting_since());
        self.ledger[slot].failure = Some(record);
    }

    /// Puts a unit in line for a handler.
    pub fn admit(&mut self, slot: Slot) {
        self.ledger[slot].stage = Stage::Ready;
        self.ready.push(self.ledger[slot].keys.order, slot);
    }

    /// Gives up a unit that has only just been entered.
    pub fn refuse(&mut self, slot: Slot, out: &mut Effects) {
        self.ready.lock(self.ledger[slot].keys.order);
        self.fail_permanently(slot, out);
    }

    /// Keeps a unit that will not be handled, until the stop gives it back.
    pub fn leave(&mut self, slot: Slot) {
        self.exits.leave(slot, &mut self.ledger);
    }

    // Towards the handler. What is taken here must be lent.

    pub fn take_rerun(&mut self, barrier: impl Fn(&Entry) -> Option<Barrier>) -> Option<Vec<Slot>> {
        loop {
            let slots = self.ready.take_rerun()?;
            if slots.iter().all(|it| barrier(&self.ledger[*it]).is_none()) {
                return Some(slots);
            }
            self.put_back(&slots);
        }
    }

    /// Returns a batch that was taken, to be the next.
    pub fn rerun_first(&mut self, slots: Vec<Slot>) {
        self.ready.rerun_first(slots);
    }

    pub fn take_probe(
        &mut self,
        reach: usize,
        is_wanted: impl Fn(&Entry) -> bool,
        barrier: impl Fn(&Entry) -> Option<Barrier>,
    ) -> Option<Slot> {
        loop {
            let is_wanted = |slot| is_wanted(&self.ledger[slot]);
            let slot = self.ready.take_probe(reach, &self.ledger, is_wanted)?;
            match barrier(&self.ledger[slot]) {
                Some(barrier) => self.wait(slot, barrier),
                None => return Some(slot),
            }
        }
    }

    /// A unit to test a paused key with.
    pub fn take_paused(&mut self, key: u64) -> Option<Slot> {
        let slot = self.paused.take_one(key)?;
        self.ledger[slot].stage = Stage::Ready;
        Some(slot)
    }

    pub fn take_newly_paused_keys(&mut self) -> Vec<u64> {
        self.paused.take_new_keys()
    }

    pub fn fill_batch(&mut self, barrier: impl Fn(&Entry) -> Option<Barrier>) {
        for slot in (self.ready).fill_batch(&self.ledger, |entry| barrier(entry).is_some()) {
            if let Some(barrier) = barrier(&self.ledger[slot]) {
                self.wait(slot, barrier);
            }
        }
    }

    /// Returns the open batch's units to their lanes, since some of them may now have to wait.
    pub fn dissolve_batch(&mut self) {
        self.ready.dissolve_batch(&self.ledger);
    }

    pub fn close_batch(&mut self) {
        self.ready.close_batch();
    }

    pub fn take_batch(&mut self, now: Instant, out: &mut Effects) -> Option<Vec<Slot>> {
        let (mut slots, reason) = self.ready.take_batch(now)?;
        self.ledger.sort(&mut slots);
        out.count().batches_closed[reason as usize] += 1;
        Some(slots)
    }

    /// Gives up the units for a batch, and under order their keys too.
    pub fn lend(&mut self, slots: &[Slot]) -> (Vec<Unit>, Vec<u64>) {
        let mut keys = Vec::new();
        if self.ready.is_ordered() {
            keys.extend(slots.iter().map(|slot| self.ledger[*slot].keys.order));
        }
        let lend = |slot: &Slot| {
            let entry = &mut self.ledger[*slot];
            entry.stage = Stage::Running;
            entry.unit.attempt = entry.attempts().saturating_add(1);
            entry.unit.key_hashes = KeyHashes {
                order: NonZeroU64::new(entry.keys.order),
                breaker: NonZeroU64::new(entry.keys.breaker),
            };
            mem::take(&mut entry.unit)
        };
        (slots.iter().map(lend).collect(), keys)
    }

    // Back from the handler.

    pub fn take_back(&mut self, slots: &[Slot], units: Vec<Unit>) {
        for (slot, unit) in slots.iter().zip(units) {
            self.ledger[*slot].unit = unit;
        }
    }

    /// A batch of an earlier subscription has ended.
    pub fn unlock(&mut self, keys: &[u64]) {
        keys.iter().for_each(|key| self.ready.unlock(*key));
    }

    /// These units, each of which has a lock on its key, are done.
    pub fn acknowledge(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|slot| self.unlock_key(*slot));
        self.exits.settle(How::Ack, slots, &mut self.ledger);
    }

    /// Returns units, given in feed order, to the front of those that wait.
    pub fn put_back(&mut self, slots: &[Slot]) {
        self.ledger.set_stage(slots, Stage::Ready);
        self.ready.put_back(slots, &self.ledger);
    }

    pub fn split(&mut self, slots: &[Slot]) {
        self.ledger.set_stage(slots, Stage::Ready);
        self.ready.rerun_halves(slots, &mut self.ledger);
    }

    pub fn failure(&mut self, slot: Slot) -> &mut FailureRecord {
        self.ledger[slot].failure.get_or_insert_default()
    }

    /// Starts the time that `max_age` limits, unless it runs already.
    pub fn start_waiting(&mut self, slot: Slot, since: Instant) {
        let since = self.failure(slot).start_waiting(since);
        self.ages.watch(Some(since));
    }

    /// Sets aside a unit that has a lock on its key.
    pub fn wait(&mut self, slot: Slot, barrier: Barrier) {
        self.has_new_wait = true;
        self.ledger[slot].stage = match barrier {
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
        };
    }

    /// A key's breaker has closed.
    pub fn resume(&mut self, key: u64) {
        let mut slots = self.paused.take_all(key);
        self.ledger.sort(&mut slots);
        self.put_back(&slots);
    }

    pub fn give_back(&mut self, slots: &[Slot], delay: Duration, out: &mut Effects) {
        slots.iter().for_each(|it| self.ledger[*it].leased = None);
        self.exits
            .settle(How::GiveBack(delay), slots, &mut self.ledger);
        out.count().given_back += slots.len() as u64;
    }

    /// The unit will not be handled. Its failure record says why, and it holds its key's lock.
    pub fn fail_permanently(&mut self, slot: Slot, out: &mut Effects) {
        self.failure(slot).give_up();
        let key = self.ledger[slot].keys.order;
        if self.exits.fail(slot, &mut self.ledger, out) {
            self.ready.unlock(key);
        }
    }

    // To and from the store.

    /// Takes these units, in feed order, from wherever they wait. Each has a lock on its key.
    pub fn take_waiting(&mut self, is_taken: impl Fn(&Entry) -> bool) -> Vec<Slot> {
        let is_taken = |slot| is_taken(&self.ledger[slot]);
        let mut slots = self.ready.extract(&self.ledger, is_taken);
        slots.extend(self.retries.extract(is_taken));
        slots.extend(self.paused.extract(is_taken));
        self.ledger.sort(&mut slots);
        slots
    }

    pub fn unlock_key(&mut self, slot: Slot) {
        self.ready.unlock(self.ledger[slot].keys.order);
    }

    /// Says that a part outside this one has the units.
    pub fn set_stage(&mut self, slots: &[Slot], stage: Stage) {
        self.ledger.set_stage(slots, stage);
    }

    /// The feed may forget these units, which have no lock on their keys.
    pub fn acknowledge_untaken(&mut self, slots: &[Slot]) {
        self.exits.settle(How::Ack, slots, &mut self.ledger);
    }

    /// A unit has come from the store.
    pub fn insert_stored(&mut self, now: Instant, unit: Unit, keys: Keys, stored: Stored) -> Slot {
        let slot = self.insert(now, unit, Receipt::default(), keys);
        self.ledger.set_stored(slot, stored);
        slot
    }

    /// The store has a copy of a unit that goes on here, so its feed may forget it.
    pub fn move_to_store(&mut self, now: Instant, slot: Slot, stored: Stored) {
        let leased = self.ledger[slot].leased;
        let receipt = self.ledger.set_stored(slot, stored);
        let copy = self.insert(now, Unit::default(), receipt, Keys::default());
        self.ledger[copy].leased = leased;
        self.exits.settle(How::Ack, &[copy], &mut self.ledger);
    }

    /// Forgets a unit that stays in the store.
    pub fn drop_stored(&mut self, slot: Slot) {
        self.ledger.remove(slot);
    }

    pub fn take_stored_left(&mut self) -> Vec<Slot> {
        self.exits.take_stored_left(&self.ledger)
    }

    pub fn take_finished(&mut self) -> Vec<Stored> {
        self.exits.take_finished()
    }

    pub fn take_new_wait(&mut self) -> bool {
        mem::take(&mut self.has_new_wait)
    }

    // As time passes.

    /// Makes the units whose retry delay is over ready again.
    pub fn wake_retries(&mut self, now: Instant) {
        let mut together = Vec::new();
        while let Some(slot) = self.retries.take_due(now) {
            if self.failure(slot).batch_limit() == Some(1) {
                self.ledger[slot].stage = Stage::Ready;
                self.ready.rerun_alone(slot);
            } else {
                together.push(slot);
            }
        }
        self.ledger.sort(&mut together);
        self.put_back(&together);
    }

    /// Gives up the units that have waited for `max_age`.
    pub fn fail_expired(&mut self, now: Instant, out: &mut Effects) {
        let Some(max_age) = self.ages.take_due(now, &self.ledger) else {
            return;
        };
        let is_expired = |it: &Entry| it.waiting_since().is_some_and(|at| now - at >= max_age);
        for slot in self.take_waiting(is_expired) {
            let reason = Ages::reason(max_age, self.ledger[slot].reason());
            self.failure(slot).explain(reason);
            self.fail_permanently(slot, out);
        }
    }

    /// Gives up the exhausted units that are poison. `is_poison` is told whether nothing else can be tried.
    pub fn fail_poison(
        &mut self,
        now: Instant,
        is_running: bool,
        is_poison: impl Fn(&FailureRecord, bool) -> bool,
        out: &mut Effects,
    ) {
        if !self.retries.has_exhausted() {
            return;
        }
        let nothing_else = !is_running && !self.ready.has_runnable();
        let failure = |slot: Slot| self.ledger[slot].failure.as_deref();
        let is_poison = |slot| failure(slot).is_some_and(|it| is_poison(it, nothing_else));
        for slot in self.retries.take_poison(now, nothing_else, is_poison) {
            self.fail_permanently(slot, out);
        }
    }

    pub fn records(&mut self) -> impl Iterator<Item = &mut FailureRecord> {
        (self.ledger.iter_mut()).filter_map(|(_, entry)| entry.failure.as_deref_mut())
    }

    pub fn take_record(&mut self, slot: Slot) -> Option<Box<FailureRecord>> {
        self.ledger[slot].failure.take()
    }

    /// The breaker has opened, so the attempts of `streak` were not the units' fault.
    pub fn outage_began(&mut self, now: Instant, streak: Option<u64>, attempts: u32) {
        if let Some(streak) = streak {
            self.records().for_each(|record| record.refund(streak));
        }
        for slot in self.retries.take_exhausted() {
            self.failure(slot).allow_another_try(attempts);
            self.wait(slot, Barrier::Delay(now));
        }
        self.dissolve_batch();
    }

    /// For a stop: keeps anything more from starting. `others` are the units of parts outside this one.
    pub fn wind_down(&mut self, others: Vec<Slot>) {
        let mut slots = self.take_waiting(|_| true);
        slots.extend(self.exits.outgoing_mut().abandon_failing_writes());
        slots
            .into_iter()
            .chain(others)
            .for_each(|slot| self.leave(slot));
    }

    /// Takes the units that will not be handled, in feed order.
    pub fn take_left(&mut self) -> Vec<Slot> {
        let mut slots = self.exits.take_left();
        self.ledger.sort(&mut slots);
        slots
    }

    // Towards the brokers.

    pub fn make_calls(&mut self, now: Instant, out: &mut Effects) {
        let is_renewing = self.leases.is_renewing();
        while let Some(call) = self
            .exits
            .outgoing_mut()
            .next_call(now, is_renewing, &self.ledger)
        {
            out.ask(call);
        }
        if let Some(receipts) = self.leases.due(now, &mut self.ledger) {
            out.ask(Action::Renew(receipts));
        }
    }

    pub fn written(&mut self, now: Instant, to: Destination, failed: &Failures, out: &mut Effects) {
        let confirmed = self.exits.written(now, (to, failed), &mut self.ledger, out);
        self.acknowledge(&confirmed);
    }

    /// Returns how many of the units had lost their lease.
    pub fn settled(&mut self, now: Instant, failures: &Failures, is_stopping: bool) -> usize {
        let gone = |slot| drop(self.ledger.remove(slot));
        self.exits
            .outgoing_mut()
            .settled(now, failures, is_stopping, gone)
    }

    /// Returns how many held units have lost their lease.
    pub fn renewed(&mut self, failures: &Failures) -> usize {
        self.leases.renewed(failures, &mut self.ledger)
    }

    // Questions.

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn paused(&self) -> &Paused {
        &self.paused
    }

    /// How many units will not be handled.
    pub fn left(&self) -> usize {
        self.exits.left()
    }

    /// Whether some unit waits for its next try or for its key's breaker.
    pub fn has_waits(&self) -> bool {
        !self.retries.is_empty() || !self.paused.is_empty()
    }

    pub fn ready(&self) -> &Ready {
        &self.ready
    }

    pub fn outgoing(&self) -> &Outgoing {
        self.exits.outgoing()
    }

    pub fn has_runnable(&mut self) -> bool {
        self.ready.has_runnable()
    }

    /// Whether some unit will be given to the handler, now or later.
    pub fn has_work(&mut self) -> bool {
        let waits_for_a_write = self.ready.in_lanes() > 0 && self.outgoing().is_writing();
        self.ready.has_runnable() || self.has_waits() || waits_for_a_write
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let own = [
            self.ready.deadline(),
            self.leases.deadline(),
            self.ages.deadline(),
        ];
        own.into_iter()
            .chain(self.retries.deadlines())
            .chain(self.outgoing().deadlines())
    }

    /// Panics unless each unit is in exactly the part that its stage names.
    pub fn assert_stages(&self, others: impl Iterator<Item = (Slot, Stage)>) {
        let found = others
            .chain(self.ready.slots().map(|slot| (slot, Stage::Ready)))
            .chain(self.retries.slots())
            .chain(self.paused.slots().map(|slot| (slot, Stage::Paused)))
            .chain(self.exits.slots());
        self.ledger.assert_stages(found);
    }
}
