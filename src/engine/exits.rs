//! The ways in which a held unit leaves: settled in its feed, removed from the store, dead-lettered, or not at all.

use std::mem;
use std::time::Instant;

use super::action::Destination;
use super::effects::Effects;
use super::input_order::InputOrder;
use super::ledger::{Ledger, Slot, Stage, Stored};
use super::notice::Notice;
use super::outcome::Made;
use super::outgoing::{How, Outgoing};
use super::parcels::Written;
use super::policy::Policy;
use super::rules::OnFailure;
use super::splits::Splits;
use crate::output::Unstored;

pub(super) struct Exits {
    on_failure: OnFailure,
    has_store: bool,
    outgoing: Outgoing,
    splits: Splits,
    /// Set if the output wants that order.
    input_order: Option<InputOrder>,
    /// The units that will not be handled, until the stop gives them back.
    left: Vec<Slot>,
    has_new_left: bool,
    /// The same for those that lie beyond the end of a bounded run.
    beyond: Vec<Slot>,
    /// The store's units that are finished, and that it has yet to be told of.
    finished: Vec<Stored>,
}

impl Exits {
    pub fn new(policy: &Policy<'_>, rng: &mut fastrand::Rng) -> Self {
        Self {
            on_failure: policy.on_failure,
            has_store: policy.has_store,
            outgoing: Outgoing::new(policy, rng),
            splits: Splits::default(),
            input_order: (policy.rules.is_in_input_order()).then(InputOrder::default),
            left: Vec::new(),
            has_new_left: false,
            beyond: Vec::new(),
            finished: Vec::new(),
        }
    }

    /// A unit is on its way to the handler.
    pub fn expect(&mut self, slot: Slot, ledger: &mut Ledger) {
        if let (Some(order), None) = (&mut self.input_order, ledger[slot].stored) {
            order.push(slot, ledger);
        }
    }

    /// Keeps a source until its parts are settled.
    pub fn split(&mut self, source: Slot, parts: &[Slot], ledger: &mut Ledger) {
        ledger[source].stage = Stage::Split;
        self.splits.add(source, parts, ledger);
    }

    /// Sends the results of units that are done to the output. Returns the units that have none.
    pub fn store(&mut self, done: &[Slot], made: Made, ledger: &mut Ledger) -> Vec<Slot> {
        let [mut packed, empty] = self.outgoing.pack(done, made, ledger);
        if let Some(order) = &mut self.input_order {
            order.keep_if_closed(&packed, ledger);
        }
        packed.retain(|slot| !ledger[*slot].has_turn);
        self.outgoing.write(Destination::Output, &packed);
        empty
    }

    /// Lets the results go whose turn has come.
    pub fn advance_input_order(&mut self, ledger: &mut Ledger) {
        if let Some(order) = &mut self.input_order {
            (self.outgoing).write(Destination::Output, &order.take_due(ledger));
        }
    }

    /// Only the units' settlement remains: in their feed, in the store if they are from there, or with their source.
    pub fn settle(&mut self, how: How, slots: &[Slot], ledger: &mut Ledger) {
        if ledger.stored().units == 0 && self.splits.parts() == 0 {
            return self.settle_in_feed(how, slots, ledger);
        }
        for slot in slots {
            if ledger[*slot].stored.is_some() {
                self.finished.extend(ledger.remove(*slot).stored);
            } else if let Some(source) = ledger[*slot].source {
                ledger.remove(*slot);
                if let Some(how) = self.splits.part_settled(source, how) {
                    self.settle_in_feed(how, &[source], ledger);
                }
            } else {
                self.settle_in_feed(how, &[*slot], ledger);
            }
        }
    }

    /// Acknowledges a unit that needs no handler.
    pub fn drop_unit(&mut self, slot: Slot, ledger: &mut Ledger) {
        if ledger[slot].stored.is_some() || ledger[slot].source.is_some() {
            return self.settle(How::Ack, &[slot], ledger);
        }
        ledger.free_content(slot);
        ledger[slot].stage = Stage::Settling;
        self.outgoing.drop_unit(slot);
    }

    /// Sends a unit that cannot be handled its way. Returns whether its key may go on at once.
    pub fn fail(&mut self, slot: Slot, ledger: &mut Ledger, out: &mut Effects) -> bool {
        if let Some(source) = ledger[slot].source {
            self.splits.part_failed(source);
        }
        match self.on_failure {
            OnFailure::DeadLetter => {
                ledger[slot].stage = Stage::Writing;
                self.outgoing.write(Destination::DeadLetters, &[slot]);
            }
            OnFailure::Discard => {
                out.log(Notice::Discarded(ledger[slot].cause()));
                self.settle(How::Terminate, &[slot], ledger);
            }
            OnFailure::Stay | OnFailure::StayDead => {
                out.log(Notice::Left(ledger[slot].cause(), None));
                self.leave(slot, ledger);
            }
        }
        let is_over = matches!(self.on_failure, OnFailure::Discard | OnFailure::StayDead);
        out.count().dead_lettered += u64::from(is_over);
        is_over
    }

    /// Returns the dead letters that are confirmed.
    pub fn letters_written(
        &mut self,
        now: Instant,
        unstored: &Unstored,
        ledger: &mut Ledger,
        out: &mut Effects,
    ) -> Vec<Slot> {
        let written = (self.outgoing).written(now, (Destination::DeadLetters, unstored), ledger);
        for slot in &written.confirmed {
            out.log(Notice::DeadLettered(ledger[*slot].cause()));
            out.count().dead_lettered += 1;
        }
        for (slot, error) in written.refused {
            // A fatal error is logged once, as the pipeline's end.
            if !error.is_fatal() {
                out.log(Notice::Left(ledger[slot].cause(), Some(error)));
            }
            self.leave(slot, ledger);
        }
        written.confirmed
    }

    pub fn results_written(
        &mut self,
        now: Instant,
        rest: &Unstored,
        ledger: &mut Ledger,
    ) -> Written {
        (self.outgoing).written(now, (Destination::Output, rest), ledger)
    }

    pub fn leave(&mut self, slot: Slot, ledger: &mut Ledger) {
        // With a store it may yet be parked, for a stop or along with the units behind it.
        if !self.has_store {
            let id = ledger[slot].unit.id.take();
            ledger.free_content(slot);
            ledger[slot].unit.id = id;
        }
        ledger[slot].stage = Stage::Left;
        self.left.push(slot);
        self.has_new_left = true;
    }

    pub fn leave_beyond(&mut self, slot: Slot, ledger: &mut Ledger) {
        ledger.set_raw(slot, Stage::Left);
        ledger.free_content(slot);
        self.beyond.push(slot);
    }

    /// For a stop: takes the units whose write will not be made, since its destination is
    /// down or it waits for a unit that will not run.
    pub fn abandon_writes(&mut self, ledger: &mut Ledger) -> Vec<Slot> {
        self.advance_input_order(ledger);
        let Some(order) = &mut self.input_order else {
            return self.outgoing.abandon_failing_writes(ledger);
        };
        // Later results must not take the place of those that are given up here.
        if self.outgoing.is_failing(Destination::Output) || order.first(ledger) == Some(Stage::Left)
        {
            order.close();
        }
        let held_back = order.take_if_closed(ledger);
        let mut slots = self.outgoing.unpack(held_back, ledger);
        slots.extend(self.outgoing.abandon_failing_writes(ledger));
        slots
    }

    /// The last sequence that a stop should still run, so that nothing which is done runs again. Zero is none.
    pub fn begun_through(&self, ledger: &Ledger) -> u64 {
        let in_order = self.input_order.as_ref().map(|it| it.begun_through(ledger));
        let splits = self.splits.begun(ledger).map(|(_, last)| last);
        splits.chain(in_order).max().unwrap_or(0)
    }

    /// Whether the results that are held back wait for a unit that gets on without another batch.
    pub fn waits_for_a_busy_unit(&self, ledger: &Ledger) -> bool {
        let first = self.input_order.as_ref().and_then(|it| it.first(ledger));
        matches!(
            first,
            Some(Stage::Running | Stage::Delayed | Stage::Writing)
        )
    }

    pub fn take_left(&mut self) -> Vec<Slot> {
        self.left.drain(..).chain(self.beyond.drain(..)).collect()
    }

    /// Takes these of them. Those that are not beyond the run's end come first, and keep their keys locked.
    pub fn extract_left(&mut self, is_taken: impl Fn(Slot) -> bool) -> [Vec<Slot>; 2] {
        [&mut self.left, &mut self.beyond]
            .map(|all| all.extract_if(.., |it| is_taken(*it)).collect())
    }

    /// Takes those of them that are from the store.
    pub fn take_stored_left(&mut self, ledger: &Ledger) -> Vec<Slot> {
        if ledger.stored().units == 0 || !mem::take(&mut self.has_new_left) {
            return Vec::new();
        }
        (self
            .left
            .extract_if(.., |slot| ledger[*slot].stored.is_some()))
        .collect()
    }

    pub fn take_finished(&mut self) -> Vec<Stored> {
        mem::take(&mut self.finished)
    }

    pub fn left(&self) -> usize {
        self.left.len()
    }

    pub fn beyond(&self) -> usize {
        self.beyond.len()
    }

    pub fn splits(&self) -> &Splits {
        &self.splits
    }

    pub fn outgoing(&self) -> &Outgoing {
        &self.outgoing
    }

    pub fn outgoing_mut(&mut self) -> &mut Outgoing {
        &mut self.outgoing
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        let left = self.left.iter().chain(&self.beyond);
        (left.map(|slot| (*slot, Stage::Left)))
            .chain(self.splits.slots())
            .chain(self.outgoing.slots())
    }

    fn settle_in_feed(&mut self, how: How, slots: &[Slot], ledger: &mut Ledger) {
        for slot in slots {
            ledger.free_content(*slot);
            let entry = &mut ledger[*slot];
            entry.stage = Stage::Settling;
            entry.leased.take_if(|_| matches!(how, How::GiveBack(_)));
        }
        self.outgoing.settle(how, slots, ledger);
    }
}
