//! How a unit leaves: it is written to a destination if it has one, and is settled
//! only once that write is confirmed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::action::{Action, Destination, Settle, Write};
use super::dropped::Dropped;
use super::ledger::{Ledger, Slot, Stage};
use super::notice::Cause;
use super::outbox::Outbox;
use super::outcome::Made;
use super::parcels::{Parcels, Reading, Written};
use super::policy::Policy;
use crate::feed::{Failures, FeedError, Remedy};
use crate::output::Unstored;
use crate::unit::letter::{IN_HANDLER, IN_STEPS};

/// A destination that is short of room should spend it on the oldest units. Only settling
/// those lets a log be trimmed, and that may be what makes more room.
const MOST_OVERTAKEN: usize = 10;

/// How a unit is to be settled. Each terminated unit has its reason in the ledger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum How {
    Ack,
    GiveBack(Duration),
    Terminate,
}

pub(super) struct Outgoing {
    letters: Outbox<()>,
    results: Outbox<()>,
    settlements: Outbox<How>,
    dropped: Dropped,
    /// `None` with no output.
    parcels: Option<Parcels>,
    has_steps: bool,
}

impl Outgoing {
    pub fn new(policy: &Policy<'_>, rng: &mut fastrand::Rng) -> Self {
        let output = policy.rules.output;
        let parcels = |terms| Parcels::new(Arc::clone(policy.pipeline), terms, policy.origins);
        let is_in_order = output.is_some_and(|terms| terms.in_input_order);
        Self {
            letters: Outbox::new(MOST_OVERTAKEN, rng),
            results: Outbox::new(if is_in_order { 1 } else { MOST_OVERTAKEN }, rng),
            settlements: Outbox::new(usize::MAX, rng),
            dropped: Dropped::default(),
            parcels: output.map(parcels),
            has_steps: policy.rules.has_steps,
        }
    }

    /// Keeps the results of units that are done. Returns the units to write, and those with nothing to write.
    pub fn pack(&mut self, done: &[Slot], made: Made, ledger: &mut Ledger) -> [Vec<Slot>; 2] {
        match &mut self.parcels {
            Some(parcels) => parcels.pack(done, made, ledger),
            None => [Vec::new(), done.to_vec()],
        }
    }

    /// Drops the results that are kept under these units, and returns all the units that they belonged to.
    pub fn unpack(&mut self, slots: Vec<Slot>, ledger: &mut Ledger) -> Vec<Slot> {
        let Some(parcels) = &mut self.parcels else {
            return slots;
        };
        let units = slots.into_iter().flat_map(|it| parcels.remove(it, ledger));
        units.collect()
    }

    pub fn write(&mut self, to: Destination, slots: &[Slot]) {
        match to {
            Destination::DeadLetters => self.letters.push((), slots),
            Destination::Output => self.results.push((), slots),
        }
    }

    pub fn settle(&mut self, how: How, slots: &[Slot], ledger: &Ledger) {
        if how == How::Ack {
            self.dropped.acknowledged(slots, ledger);
        }
        self.settlements.push(how, slots);
    }

    /// Acknowledges a unit along with its neighbours.
    pub fn drop_unit(&mut self, slot: Slot) {
        self.dropped.push(slot);
    }

    /// Lets the dropped units go that should not wait for those any longer.
    pub fn release_dropped(&mut self, now: Instant, may_wait: bool, ledger: &Ledger) {
        if !self.dropped.is_empty() {
            (self.settlements).push(How::Ack, &self.dropped.take_due(now, may_wait, ledger));
        }
    }

    /// The next call to make. Nothing is given back while `is_renewing`, since a
    /// renewal that came second would hide the unit for a whole lease.
    pub fn next_call(
        &mut self,
        now: Instant,
        is_renewing: bool,
        ledger: &Ledger,
    ) -> Option<Action> {
        let allowed = |how: &How| !(is_renewing && matches!(how, How::GiveBack(_)));
        if let Some((how, slots)) = self.settlements.send(now, allowed) {
            let entries = || slots.iter().map(|slot| &ledger[*slot]);
            let settle = match how {
                How::Ack => Settle::Ack,
                How::GiveBack(delay) => Settle::GiveBack(delay),
                How::Terminate => Settle::Terminate(entries().map(|e| e.reason().into()).collect()),
            };
            let receipts = entries().map(|entry| entry.receipt.clone());
            return Some(Action::Settle(settle, receipts.collect()));
        }
        if let Some(((), slots)) = self.results.send(now, |()| true) {
            let parcel = |slot: &Slot| self.parcels.as_ref()?.get(*slot);
            let parcels = slots.iter().filter_map(parcel).collect();
            return Some(Action::Write(Write::Results(parcels)));
        }
        let ((), slots) = self.letters.send(now, |()| true)?;
        let letter = |slot: &Slot| {
            let entry = &ledger[*slot];
            let stage = if entry.is_raw() { IN_STEPS } else { IN_HANDLER };
            let stage = self.has_steps.then_some(stage);
            (
                entry.unit.clone(),
                Cause {
                    stage,
                    origin: self.parcels.as_ref().and_then(|it| it.origin(entry)),
                    ..entry.cause()
                },
            )
        };
        let letters = slots.iter().map(letter).collect();
        Some(Action::Write(Write::DeadLetters(letters)))
    }

    pub fn written(
        &mut self,
        now: Instant,
        (to, unstored): (Destination, &Unstored),
        ledger: &mut Ledger,
    ) -> Written {
        let mut reading = Reading {
            errors: by_index(&unstored.failed),
            run_again: unstored.run_again.iter().copied().collect(),
            ..Reading::default()
        };
        if let (Destination::Output, Some(parcels)) = (to, &mut self.parcels) {
            (self.results).returned(now, |(), _, slot| {
                parcels.written(slot, &mut reading, ledger)
            });
            return reading.written;
        }
        self.letters.returned(now, |(), index, slot| {
            match reading.errors.get(&index) {
                None => reading.written.confirmed.push(slot),
                Some(&error) if error.remedy() == Remedy::Skip || error.is_fatal() => {
                    reading.written.refused.push((slot, error.clone()));
                }
                Some(_) => return false,
            }
            true
        });
        reading.written
    }

    /// Passes each unit that has now left to `gone`, and returns how many of them had lost their lease.
    pub fn settled(
        &mut self,
        now: Instant,
        failures: &Failures,
        is_stopping: bool,
        mut gone: impl FnMut(Slot),
    ) -> usize {
        let (errors, mut lapsed) = (by_index(failures), 0);
        self.settlements.returned(now, |how, index, slot| {
            match errors.get(&index) {
                None => {}
                Some(error) if error.remedy() == Remedy::Skip => lapsed += 1,
                // A unit that cannot be given back returns when its lease ends, so a stop does not wait.
                Some(_) if is_stopping && matches!(how, How::GiveBack(_)) => {}
                Some(_) => return false,
            }
            gone(slot);
            true
        });
        lapsed
    }

    /// Takes the units that wait for a destination which is down. A stop does not wait for those.
    pub fn abandon_failing_writes(&mut self, ledger: &mut Ledger) -> Vec<Slot> {
        let results = self.results.drain_if_failing();
        let mut slots = self.unpack(results, ledger);
        slots.extend(self.letters.drain_if_failing());
        slots
    }

    pub fn is_writing(&self) -> bool {
        !self.letters.is_empty() || self.is_storing()
    }

    pub fn is_storing(&self) -> bool {
        !self.results.is_empty()
    }

    pub fn is_failing(&self, to: Destination) -> bool {
        match to {
            Destination::DeadLetters => self.letters.has_failed(),
            Destination::Output => self.results.has_failed(),
        }
    }

    pub fn bytes_of_results(&self) -> usize {
        self.parcels.as_ref().map_or(0, Parcels::bytes)
    }

    pub fn is_settling(&self) -> bool {
        !self.settlements.is_empty() || !self.dropped.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.is_writing() || self.is_settling()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let writes = [&self.letters, &self.results].into_iter();
        (writes.flat_map(Outbox::deadlines))
            .chain(self.settlements.deadlines())
            .chain([self.dropped.deadline()])
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        (self.letters.slots().map(|it| (it, Stage::Writing)))
            .chain(self.parcels.iter().flat_map(Parcels::slots))
            .chain(
                (self.settlements.slots().chain(self.dropped.slots()))
                    .map(|it| (it, Stage::Settling)),
            )
    }
}

fn by_index(failures: &Failures) -> HashMap<usize, &FeedError> {
    failures.iter().map(|(at, error)| (*at, error)).collect()
}
