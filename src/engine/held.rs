//! All that belongs to one subscription, so that losing it is dropping one value.
//! It owns the parts that a unit passes through, and only it moves units between them.

use std::time::{Duration, Instant};

use super::action::{Action, Destination};
use super::ages::Ages;
use super::effects::Effects;
use super::exits::Exits;
use super::failure::FailureRecord;
use super::leases::Leases;
use super::ledger::{Entry, Ledger, Slot, Stage, Stored};
use super::notice::Notice;
use super::outcome::Made;
use super::outgoing::{How, Outgoing};
use super::policy::Policy;
use super::ready::Ready;
use super::rules::BatchLimits;
use super::selectors::Keys;
use super::twins::Twins;
use super::waiting::{Barrier, Waiting};
use crate::feed::{Failures, Limits, Receipt};
use crate::output::Unstored;
use crate::unit::Unit;

pub(super) struct Held {
    ledger: Ledger,
    /// `None` without `dedupe`.
    twins: Option<Twins>,
    waiting: Waiting,
    exits: Exits,
    leases: Leases,
    ages: Ages,
}

impl Held {
    /// `locked` has a key for each unit that still runs from an earlier subscription.
    pub fn new(
        policy: &Policy<'_>,
        (batch, limits): (BatchLimits, Limits),
        locked: impl Iterator<Item = u64>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let mut ready = Ready::new(policy.rules.order_by.is_some(), batch);
        locked.for_each(|key| ready.lock(key));
        Self {
            ledger: Ledger::default(),
            twins: (policy.rules.dedupe.clone()).map(|rule| Twins::new(rule, rng.u64(..))),
            waiting: Waiting::new(ready),
            exits: Exits::new(policy, rng),
            leases: Leases::new(limits.lease),
            ages: Ages::new(policy.rules.max_age),
        }
    }

    /// For the rules that enter units, which must then move each on with a method here.
    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    /// For the rules that start batches, and that send units back to wait.
    pub fn waiting_mut(&mut self) -> (&mut Waiting, &mut Ledger) {
        (&mut self.waiting, &mut self.ledger)
    }

    // Arrival.

    pub fn restore(&mut self, slot: Slot, record: Box<FailureRecord>) {
        self.ages.watch(record.waiting_since());
        self.ledger[slot].failure = Some(record);
    }

    /// Enters the units that the steps have made of one, which waits for them.
    pub fn split_source(&mut self, source: Slot, units: Vec<Unit>) -> Vec<Slot> {
        let insert = |unit| self.ledger.insert_part(source, unit);
        let parts: Vec<_> = units.into_iter().map(insert).collect();
        self.exits.split(source, &parts, &mut self.ledger);
        parts
    }

    /// Puts a unit in line for a handler.
    pub fn admit(&mut self, slot: Slot) {
        self.exits.expect(slot, &mut self.ledger);
        if !(self.twins.as_mut()).is_some_and(|twins| twins.enter(slot, &mut self.ledger)) {
            self.waiting.push(slot, &mut self.ledger);
        }
    }

    /// Gives up a unit that has only just been entered.
    pub fn refuse(&mut self, slot: Slot, out: &mut Effects) {
        self.waiting.lock(self.ledger[slot].keys.order);
        self.fail_permanently(slot, out);
    }

    /// Acknowledges a unit that the steps have dropped.
    pub fn drop_unit(&mut self, slot: Slot) {
        self.ledger.set_passed(slot, None);
        self.exits.drop_unit(slot, &mut self.ledger);
    }

    /// Keeps a unit that will not be handled, until the stop gives it back.
    pub fn leave(&mut self, slot: Slot) {
        self.release_twin(slot);
        self.exits.leave(slot, &mut self.ledger);
    }

    /// The same for one that has just been entered, and lies beyond the end of a bounded run.
    pub fn leave_beyond(&mut self, slot: Slot) {
        self.exits.leave_beyond(slot, &mut self.ledger);
    }

    // Back from the handler. Each of these units has a lock on its key.

    /// A batch of an earlier subscription has ended.
    pub fn unlock(&mut self, keys: &[u64]) {
        keys.iter().for_each(|key| self.waiting.unlock(*key));
    }

    /// These units keep their keys locked until their results are stored.
    pub fn succeeded(&mut self, done: &[Slot], made: Made, out: &mut Effects) {
        if made.is_empty() {
            return self.finish(done, out);
        }
        let with_no_result = self.exits.store(done, made, &mut self.ledger);
        self.finish(&with_no_result, out);
    }

    /// Returns units, given in feed order, to the front of those that wait.
    pub fn put_back(&mut self, slots: &[Slot]) {
        self.waiting.put_back(slots, &mut self.ledger);
    }

    pub fn split(&mut self, slots: &[Slot]) {
        self.waiting.split(slots, &mut self.ledger);
    }

    pub fn failure(&mut self, slot: Slot) -> &mut FailureRecord {
        self.ledger[slot].failure.get_or_insert_default()
    }

    /// Starts the time that `max_age` limits, unless it runs already.
    pub fn start_waiting(&mut self, slot: Slot, since: Instant) {
        let since = self.failure(slot).start_waiting(since);
        self.ages.watch(Some(since));
    }

    pub fn wait(&mut self, slot: Slot, barrier: Barrier) {
        self.waiting.wait(slot, barrier, &mut self.ledger);
    }

    /// A key's breaker has closed.
    pub fn resume(&mut self, key: u64) {
        self.waiting.resume(key, &mut self.ledger);
    }

    pub fn dissolve_batch(&mut self) {
        self.waiting.dissolve_batch(&self.ledger);
    }

    pub fn give_back(&mut self, slots: &[Slot], delay: Duration, out: &mut Effects) {
        slots.iter().for_each(|slot| self.release_twin(*slot));
        (self.exits).settle(How::GiveBack(delay), slots, &mut self.ledger);
        out.count().given_back += slots.len() as u64;
    }

    /// The unit will not be handled. Its failure record says why.
    pub fn fail_permanently(&mut self, slot: Slot, out: &mut Effects) {
        self.release_twin(slot);
        self.failure(slot).give_up();
        let key = self.ledger[slot].keys.order;
        if self.exits.fail(slot, &mut self.ledger, out) {
            self.waiting.unlock(key);
        }
    }

    // To and from the store.

    /// Takes these units, in feed order, from wherever they wait. Each has a lock on its key.
    pub fn take_waiting(&mut self, is_taken: impl Fn(&Entry) -> bool) -> Vec<Slot> {
        let is_taken = |slot| is_taken(&self.ledger[slot]);
        let mut slots = self.waiting.extract(&self.ledger, is_taken);
        for slot in self.twins.iter_mut().flat_map(|it| it.extract(is_taken)) {
            self.waiting.lock(self.ledger[slot].keys.order);
            slots.push(slot);
        }
        self.ledger.sort(&mut slots);
        slots
    }

    /// Takes these units if they wait or were left, and lets their keys go on.
    pub fn take_idle(&mut self, is_taken: impl Fn(&Entry) -> bool) -> Vec<Slot> {
        let mut slots = self.take_waiting(&is_taken);
        let [left, beyond] = self.exits.extract_left(|slot| is_taken(&self.ledger[slot]));
        slots.extend(left);
        slots.iter().for_each(|slot| self.unlock_key(*slot));
        slots.extend(beyond);
        slots
    }

    pub fn unlock_key(&mut self, slot: Slot) {
        self.waiting.unlock(self.ledger[slot].keys.order);
    }

    /// Says that a part outside this one has the units.
    pub fn set_stage(&mut self, slots: &[Slot], stage: Stage) {
        slots.iter().for_each(|slot| self.release_twin(*slot));
        self.ledger.set_stage(slots, stage);
    }

    /// The feed may forget these units, which have no lock on their keys.
    pub fn acknowledge_untaken(&mut self, slots: &[Slot]) {
        self.exits.settle(How::Ack, slots, &mut self.ledger);
    }

    /// The store has a copy of a unit that goes on here, so its feed may forget it.
    pub fn move_to_store(&mut self, now: Instant, slot: Slot, stored: Stored) {
        let lease = (self.ledger[slot].leased, self.ledger[slot].source.take());
        let receipt = self.ledger.set_stored(slot, stored);
        let copy = (self.ledger).insert(Unit::default(), receipt, Keys::default(), now);
        (self.ledger[copy].leased, self.ledger[copy].source) = lease;
        self.acknowledge_untaken(&[copy]);
    }

    /// A unit has come from the store.
    pub fn insert_stored(&mut self, now: Instant, unit: Unit, keys: Keys, stored: Stored) -> Slot {
        let slot = self.ledger.insert(unit, Receipt::default(), keys, now);
        self.ledger.set_stored(slot, stored);
        slot
    }

    /// Forgets a unit that stays in the store.
    pub fn drop_stored(&mut self, slot: Slot) {
        self.release_twin(slot);
        self.ledger.remove(slot);
    }

    pub fn take_stored_left(&mut self) -> Vec<Slot> {
        self.exits.take_stored_left(&self.ledger)
    }

    pub fn take_finished(&mut self) -> Vec<Stored> {
        self.exits.take_finished()
    }

    /// The store has said which values it has seen, or with no answer the call has failed.
    /// Returns how many units were duplicates.
    pub fn sighted(&mut self, now: Instant, seen: Option<&[bool]>) -> usize {
        let (Some(twins), Some(seen)) = (&mut self.twins, seen) else {
            self.twins.iter_mut().for_each(|twins| twins.failed(now));
            return 0;
        };
        let mut sighted = twins.answered(seen, &mut self.ledger);
        self.acknowledge_untaken(&sighted.recorded);
        for slot in self.waiting.take_followers(sighted.followers, &self.ledger) {
            self.unlock_key(slot);
            sighted.duplicates.push(slot);
        }
        (sighted.duplicates.iter()).for_each(|slot| self.exits.drop_unit(*slot, &mut self.ledger));
        (sighted.fresh.iter()).for_each(|slot| self.waiting.push(*slot, &mut self.ledger));
        sighted.duplicates.len()
    }

    // As time passes.

    /// Gives up the units that have waited for `max_age`.
    pub fn fail_expired(&mut self, now: Instant, out: &mut Effects) {
        let Some(max_age) = self.ages.take_due(now, &self.ledger) else {
            return;
        };
        let is_expired = |it: &Entry| it.waiting_since().is_some_and(|at| now - at >= max_age);
        for slot in self.take_waiting(is_expired) {
            let reason = Ages::reason(max_age, self.failure(slot).full_reason());
            self.failure(slot).explain(reason);
            self.fail_permanently(slot, out);
        }
    }

    /// The breaker has opened, so the attempts of `streak` were not the units' fault.
    pub fn outage_began(&mut self, now: Instant, streak: Option<u64>, attempts: u32) {
        if let Some(streak) = streak {
            let records = (self.ledger.iter_mut()).filter_map(|(_, it)| it.failure.as_mut());
            records.for_each(|record| record.refund(streak));
        }
        for slot in self.waiting.take_exhausted() {
            self.failure(slot).allow_another_try(attempts);
            self.wait(slot, Barrier::Delay(now));
        }
        self.dissolve_batch();
    }

    /// For a stop: leaves these units, which will not run, and waits for no call that is failing.
    pub fn wind_down(&mut self, unwanted: Vec<Slot>) {
        unwanted.into_iter().for_each(|slot| self.leave(slot));
        // Leaving a dead letter that cannot be written holds up the results behind it in turn.
        while let slots @ [_, ..] = &self.exits.abandon_writes(&mut self.ledger)[..] {
            slots.iter().for_each(|slot| self.leave(*slot));
        }
        let unrecorded = self.twins.as_mut().map(Twins::abandon_failing_records);
        for slot in unrecorded.unwrap_or_default() {
            self.release_twin(slot);
            self.acknowledge_untaken(&[slot]);
        }
    }

    /// Takes the units that will not be handled, in feed order.
    pub fn take_left(&mut self) -> Vec<Slot> {
        let mut slots = self.exits.take_left();
        self.ledger.sort(&mut slots);
        slots
    }

    // Towards the brokers.

    /// Dropped units wait for their neighbours only while there `is_more_to_come`.
    pub fn make_calls(&mut self, now: Instant, is_more_to_come: bool, out: &mut Effects) {
        self.exits.advance_input_order(&mut self.ledger);
        let (is_renewing, outgoing) = (self.leases.is_renewing(), self.exits.outgoing_mut());
        outgoing.release_dropped(now, is_more_to_come, &self.ledger);
        while let Some(call) = outgoing.next_call(now, is_renewing, &self.ledger) {
            out.ask(call);
        }
        if let Some(call) = (self.twins.as_mut()).and_then(|it| it.next_call(now, &self.ledger)) {
            out.ask(Action::Sight(call));
        }
        if self.twins.as_mut().is_some_and(Twins::take_finds_nothing) {
            out.log(Notice::SelectorFindsNothing("dedupe.by"));
        }
        if let Some(receipts) = self.leases.due(now, &mut self.ledger) {
            out.ask(Action::Renew(receipts));
        }
    }

    pub fn written(&mut self, now: Instant, to: Destination, rest: &Unstored, out: &mut Effects) {
        if to == Destination::DeadLetters {
            let confirmed = self.exits.letters_written(now, rest, &mut self.ledger, out);
            confirmed.iter().for_each(|slot| self.unlock_key(*slot));
            return self.acknowledge_untaken(&confirmed);
        }
        let written = self.exits.results_written(now, rest, &mut self.ledger);
        out.count().results += written.results;
        self.put_back(&written.run_again);
        written.split.iter().for_each(|batch| self.split(batch));
        self.finish(&written.confirmed, out);
        for (slot, error) in written.refused {
            (self.failure(slot)).rejected(format!("the output refused a result: {error}"), 1);
            self.fail_permanently(slot, out);
        }
    }

    /// Returns how many of the units had lost their lease.
    pub fn settled(&mut self, now: Instant, failures: &Failures, is_stopping: bool) -> usize {
        let gone = |slot| drop(self.ledger.remove(slot));
        (self.exits.outgoing_mut()).settled(now, failures, is_stopping, gone)
    }

    /// Returns how many held units have lost their lease.
    pub fn renewed(&mut self, failures: &Failures) -> usize {
        self.leases.renewed(failures, &mut self.ledger)
    }

    // Questions.

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn waiting(&self) -> &Waiting {
        &self.waiting
    }

    pub fn exits(&self) -> &Exits {
        &self.exits
    }

    pub fn outgoing(&self) -> &Outgoing {
        self.exits.outgoing()
    }

    pub fn twins(&self) -> Option<&Twins> {
        self.twins.as_ref()
    }

    /// Whether some unit waits for the answer to a call, other than a renewal.
    pub fn is_sending(&self) -> bool {
        self.outgoing().is_sending() || self.twins().is_some_and(Twins::is_busy)
    }

    /// Whether some unit will be given to the handler, now or later.
    pub fn has_work(&mut self) -> bool {
        let waits_for_a_write = self.waiting.ready().in_lanes() > 0 && self.outgoing().is_writing();
        self.waiting.has_runnable() || self.waiting.has_waits() || waits_for_a_write
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let twins = self.twins().and_then(Twins::deadline);
        ([self.leases.deadline(), self.ages.deadline(), twins].into_iter())
            .chain(self.waiting.deadlines())
            .chain(self.outgoing().deadlines())
    }

    /// Panics unless each unit is in exactly the part that its stage names.
    pub fn assert_stages(&self, others: impl Iterator<Item = (Slot, Stage)>) {
        let found = others
            .chain(self.twins.iter().flat_map(Twins::slots))
            .chain(self.waiting.slots())
            .chain(self.exits.slots());
        self.ledger.assert_stages(found);
    }

    /// These units, each of which has a lock on its key, are done and have their results stored.
    fn finish(&mut self, slots: &[Slot], out: &mut Effects) {
        out.count().handled += slots.len() as u64;
        slots.iter().for_each(|slot| self.unlock_key(*slot));
        let Some(twins) = &mut self.twins else {
            return self.acknowledge_untaken(slots);
        };
        for slot in slots {
            match self.ledger[*slot].digest {
                Some(_) => twins.record(*slot, &mut self.ledger),
                None => self.exits.settle(How::Ack, &[*slot], &mut self.ledger),
            }
        }
    }

    fn release_twin(&mut self, slot: Slot) {
        if let Some(next) = (self.twins.as_mut()).and_then(|it| it.release(slot, &mut self.ledger))
        {
            self.waiting.twin_left(next, &mut self.ledger);
        }
    }
}
