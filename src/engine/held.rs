//! All that belongs to one subscription, so that losing it is dropping one value.
//! It owns the parts that a unit passes through, and only it moves units between them.

use std::mem;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use super::action::{Action, Destination};
use super::effects::Effects;
use super::failure::FailureRecord;
use super::leases::Leases;
use super::ledger::{Ledger, Slot, Stage};
use super::notice::Notice;
use super::outgoing::{How, Outgoing};
use super::ready::Ready;
use super::retries::Retries;
use super::rules::{BatchLimits, OnFailure};
use crate::feed::{Credit, Delivery, Failures, Limits};
use crate::unit::{OrderKey, Unit};

pub(super) struct Held {
    on_failure: OnFailure,
    ledger: Ledger,
    ready: Ready,
    retries: Retries,
    outgoing: Outgoing,
    left: Vec<Slot>,
    leases: Leases,
}

impl Held {
    /// `locked` has a key for each unit that still runs from an earlier subscription.
    pub fn new(
        (on_failure, ordered): (OnFailure, bool),
        (batch, limits): (BatchLimits, Limits),
        locked: impl Iterator<Item = u64>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let mut ready = Ready::new(ordered, batch);
        locked.for_each(|key| ready.lock(key));
        Self {
            on_failure,
            ledger: Ledger::default(),
            ready,
            retries: Retries::default(),
            outgoing: Outgoing::new(rng),
            left: Vec::new(),
            leases: Leases::new(limits.lease),
        }
    }

    pub fn receive(&mut self, now: Instant, delivery: Delivery, key: u64, out: &mut Effects) {
        let slot = (self.ledger).insert(delivery.unit, delivery.receipt, key, now);
        let Some(reason) = delivery.refused else {
            return self.ready.push(key, slot);
        };
        self.ready.lock(key);
        self.failure(slot).explain(reason.into(), false);
        self.fail_permanently(slot, out);
    }

    /// Keeps a delivery that is not for the handler, until the stop gives it back.
    pub fn pass_over(&mut self, now: Instant, delivery: Delivery) {
        let slot = self.insert(now, delivery);
        self.leave(slot);
    }

    /// Enters a delivery that is not for the handler. The caller must move it on.
    pub fn insert(&mut self, now: Instant, delivery: Delivery) -> Slot {
        self.ledger.insert(delivery.unit, delivery.receipt, 0, now)
    }

    // Towards the handler. What is taken here must be lent.

    pub fn take_rerun(&mut self) -> Option<Vec<Slot>> {
        self.ready.take_rerun()
    }

    pub fn take_probe(&mut self, reach: usize) -> Option<Slot> {
        self.ready.take_probe(reach, &self.ledger)
    }

    pub fn fill_batch(&mut self) {
        self.ready.fill_batch(&self.ledger);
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
            keys.extend(slots.iter().map(|slot| self.ledger[*slot].key));
        }
        let lend = |slot: &Slot| {
            let entry = &mut self.ledger[*slot];
            entry.stage = Stage::Running;
            entry.unit.attempt = entry.attempts() + 1;
            entry.unit.order_key = OrderKey(NonZeroU64::new(entry.key));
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

    pub fn acknowledge(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|slot| self.finish(*slot));
        self.outgoing.settle(How::Ack, slots);
    }

    /// Returns units, given in feed order, to the front of those that wait.
    pub fn put_back(&mut self, slots: &[Slot]) {
        self.ledger.set_stage(slots, Stage::Ready);
        self.ready.put_back(slots, &self.ledger);
    }

    pub fn split(&mut self, slots: &[Slot]) {
        self.ledger.set_stage(slots, Stage::Ready);
        self.ready.rerun_halves(slots, &self.ledger);
    }

    pub fn failure(&mut self, slot: Slot) -> &mut FailureRecord {
        self.ledger[slot].failure.get_or_insert_default()
    }

    pub fn retry_at(&mut self, slot: Slot, due: Instant) {
        self.ledger[slot].stage = Stage::Retries;
        self.retries.delay(slot, due);
    }

    /// Keeps a unit that is out of attempts until it is known to be poison.
    pub fn await_evidence(&mut self, slot: Slot) {
        self.ledger[slot].stage = Stage::Retries;
        self.retries.exhaust(slot);
    }

    pub fn give_back(&mut self, slots: &[Slot], delay: Duration, out: &mut Effects) {
        for slot in slots {
            self.ledger.free_content(*slot);
            self.ledger[*slot].leased = None;
        }
        self.ledger.set_stage(slots, Stage::Outgoing);
        self.outgoing.settle(How::GiveBack(delay), slots);
        out.count().given_back += slots.len() as u64;
    }

    /// The unit will not be handled. Its failure record says why, and it holds its key's lock.
    pub fn fail_permanently(&mut self, slot: Slot, out: &mut Effects) {
        match self.on_failure {
            OnFailure::DeadLetter => {
                self.ledger[slot].stage = Stage::Outgoing;
                self.outgoing.write(Destination::DeadLetters, slot);
            }
            OnFailure::Discard => {
                out.log(Notice::Discarded(self.ledger[slot].cause()));
                out.count().dead_lettered += 1;
                self.finish(slot);
                self.outgoing.settle(How::Terminate, &[slot]);
            }
            OnFailure::Stay | OnFailure::StayDead => {
                out.log(Notice::Left(self.ledger[slot].cause(), None));
                if self.on_failure == OnFailure::StayDead {
                    out.count().dead_lettered += 1;
                    self.ready.unlock(self.ledger[slot].key);
                }
                self.leave(slot);
            }
        }
    }

    // As time passes.

    /// Makes the units whose retry delay is over ready again.
    pub fn wake_retries(&mut self, now: Instant) {
        let mut together = Vec::new();
        while let Some(slot) = self.retries.take_due(now) {
            if self.failure(slot).runs_alone() {
                self.ledger[slot].stage = Stage::Ready;
                self.ready.rerun_alone(slot);
            } else {
                together.push(slot);
            }
        }
        self.ledger.sort(&mut together);
        self.put_back(&together);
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

    /// The breaker has opened, so the attempts of `streak` were not the units' fault.
    pub fn outage_began(&mut self, now: Instant, streak: Option<u64>, attempts: u32) {
        if let Some(streak) = streak {
            let records = self.ledger.iter_mut().flat_map(|(_, it)| &mut it.failure);
            records.for_each(|record| record.refund(streak));
        }
        for slot in self.retries.take_exhausted() {
            self.failure(slot).allow_another_try(attempts);
            self.retries.delay(slot, now);
        }
        self.ready.dissolve_batch(&self.ledger);
    }

    /// For a stop: keeps anything more from starting and, if it `may_give_back`, gives it all back.
    pub fn wind_down(&mut self, may_give_back: bool, out: &mut Effects) {
        let mut slots = self.ready.drain();
        slots.extend(self.retries.drain());
        slots.extend(self.outgoing.abandon_failing_writes());
        self.ledger.set_stage(&slots, Stage::Left);
        self.left.extend(slots);
        if may_give_back {
            let mut slots = mem::take(&mut self.left);
            self.ledger.sort(&mut slots);
            self.give_back(&slots, Duration::ZERO, out);
        }
    }

    // Towards the brokers.

    pub fn make_calls(&mut self, now: Instant, out: &mut Effects) {
        let is_renewing = self.leases.is_renewing();
        while let Some(call) = self.outgoing.next_call(now, is_renewing, &self.ledger) {
            out.ask(call);
        }
        if let Some(receipts) = self.leases.due(now, &mut self.ledger) {
            out.ask(Action::Renew(receipts));
        }
    }

    pub fn written(&mut self, now: Instant, to: Destination, failed: &Failures, out: &mut Effects) {
        let written = self.outgoing.written(now, to, failed);
        for slot in written.confirmed {
            out.log(Notice::DeadLettered(self.ledger[slot].cause()));
            out.count().dead_lettered += 1;
            self.finish(slot);
        }
        for (slot, error) in written.refused {
            // A fatal error is logged once, as the pipeline's end.
            if !error.is_fatal() {
                out.log(Notice::Left(self.ledger[slot].cause(), Some(error)));
            }
            self.leave(slot);
        }
    }

    /// Returns how many of the units had lost their lease.
    pub fn settled(&mut self, now: Instant, failures: &Failures, is_stopping: bool) -> usize {
        let gone = |slot| self.ledger.remove(slot);
        self.outgoing.settled(now, failures, is_stopping, gone)
    }

    /// Returns how many held units have lost their lease.
    pub fn renewed(&mut self, failures: &Failures) -> usize {
        self.leases.renewed(failures, &mut self.ledger)
    }

    // Questions.

    pub fn size(&self) -> Credit {
        Credit {
            units: self.ledger.len(),
            bytes: self.ledger.bytes(),
        }
    }

    pub fn ready(&self) -> &Ready {
        &self.ready
    }

    pub fn outgoing(&self) -> &Outgoing {
        &self.outgoing
    }

    /// Whether some unit will be given to the handler, now or later.
    pub fn has_work(&mut self) -> bool {
        let waits_for_a_write = self.ready.in_lanes() > 0 && self.outgoing.is_writing();
        self.ready.has_runnable() || !self.retries.is_empty() || waits_for_a_write
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let own = [self.ready.deadline(), self.leases.deadline()].into_iter();
        own.chain(self.retries.deadlines())
            .chain(self.outgoing.deadlines())
    }

    /// Panics unless each unit is in exactly the part that its stage names.
    pub fn assert_stages(&self, running: impl Iterator<Item = Slot>) {
        let found = (running.map(|slot| (slot, Stage::Running)))
            .chain(self.ready.slots().map(|slot| (slot, Stage::Ready)))
            .chain(self.retries.slots().map(|slot| (slot, Stage::Retries)))
            .chain(self.outgoing.slots().map(|slot| (slot, Stage::Outgoing)))
            .chain(self.left.iter().map(|slot| (*slot, Stage::Left)));
        self.ledger.assert_stages(found);
    }

    /// Only the unit's settlement remains, so its key may go on.
    fn finish(&mut self, slot: Slot) {
        self.ready.unlock(self.ledger[slot].key);
        self.ledger.free_content(slot);
        self.ledger[slot].stage = Stage::Outgoing;
    }

    fn leave(&mut self, slot: Slot) {
        self.ledger.free_content(slot);
        self.ledger[slot].stage = Stage::Left;
        self.left.push(slot);
    }
}
