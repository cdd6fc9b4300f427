//! The ways in which a held unit leaves: settled in its feed, removed from the store, dead-lettered, or not at all.

use std::mem;
use std::time::Instant;

use super::action::Destination;
use super::effects::Effects;
use super::ledger::{Ledger, Slot, Stage, Stored};
use super::notice::Notice;
use super::outgoing::{How, Outgoing};
use super::rules::OnFailure;
use crate::feed::Failures;

pub(super) struct Exits {
    on_failure: OnFailure,
    has_store: bool,
    outgoing: Outgoing,
    /// The units that will not be handled, until the stop gives them back.
    left: Vec<Slot>,
    has_new_left: bool,
    /// The store's units that are finished, and that it has yet to be told of.
    finished: Vec<Stored>,
}

impl Exits {
    pub fn new(on_failure: OnFailure, has_store: bool, rng: &mut fastrand::Rng) -> Self {
        Self {
            on_failure,
            has_store,
            outgoing: Outgoing::new(rng),
            left: Vec::new(),
            has_new_left: false,
            finished: Vec::new(),
        }
    }

    /// Only the units' settlement remains: in their feed, or in the store if they are from there.
    pub fn settle(&mut self, how: How, slots: &[Slot], ledger: &mut Ledger) {
        if ledger.stored().units == 0 {
            return self.settle_in_feed(how, slots, ledger);
        }
        let is_stored = |slot: &Slot| ledger[*slot].stored.is_some();
        let (stored, others): (Vec<_>, Vec<_>) = slots.iter().copied().partition(is_stored);
        (self.finished).extend(stored.into_iter().flat_map(|it| ledger.remove(it).stored));
        self.settle_in_feed(how, &others, ledger);
    }

    /// Sends a unit that cannot be handled its way. Returns whether its key may go on at once.
    pub fn fail(&mut self, slot: Slot, ledger: &mut Ledger, out: &mut Effects) -> bool {
        match self.on_failure {
            OnFailure::DeadLetter => {
                ledger[slot].stage = Stage::Writing;
                self.outgoing.write(Destination::DeadLetters, slot);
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

    /// Returns the units whose write is confirmed.
    pub fn written(
        &mut self,
        now: Instant,
        (to, failed): (Destination, &Failures),
        ledger: &mut Ledger,
        out: &mut Effects,
    ) -> Vec<Slot> {
        let written = self.outgoing.written(now, to, failed);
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

    pub fn leave(&mut self, slot: Slot, ledger: &mut Ledger) {
        // With a store it may yet be parked, for a stop or along with the units behind it.
        if !self.has_store {
            ledger.free_content(slot);
        }
        ledger[slot].stage = Stage::Left;
        self.left.push(slot);
        self.has_new_left = true;
    }

    pub fn take_left(&mut self) -> Vec<Slot> {
        mem::take(&mut self.left)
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

    pub fn outgoing(&self) -> &Outgoing {
        &self.outgoing
    }

    pub fn outgoing_mut(&mut self) -> &mut Outgoing {
        &mut self.outgoing
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        (self.left.iter().map(|slot| (*slot, Stage::Left))).chain(self.outgoing.slots())
    }

    fn settle_in_feed(&mut self, how: How, slots: &[Slot], ledger: &mut Ledger) {
        for slot in slots {
            ledger.free_content(*slot);
            ledger[*slot].stage = Stage::Settling;
        }
        self.outgoing.settle(how, slots);
    }
}
