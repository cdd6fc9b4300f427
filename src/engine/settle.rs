//! How a unit leaves: settled, or dead-lettered and then settled.

use std::time::{Duration, Instant};

use super::action::{Action, Cause, Fate, Notice};
use super::ledger::Slot;
use super::remedies;
use super::worker::{Engine, Phase};
use crate::feed::{Failures, Remedy, Settlement};

impl Engine {
    /// The next call to make on a broker.
    pub(super) fn next_call(&mut self, now: Instant) -> Option<Action> {
        // A renewal that overtook a give-back would hide the unit for a whole lease.
        let is_renewing = self.leases.is_renewing();
        let allowed = |how: &Settlement| !(is_renewing && matches!(how, Settlement::GiveBack(_)));
        if let Some((how, slots)) = self.settlements.send(now, allowed) {
            let receipts = slots.iter().map(|slot| self.ledger[*slot].receipt.clone());
            return Some(Action::Settle(how.clone(), receipts.collect()));
        }
        if let Some(((), slots)) = self.letters.send(now, |()| true) {
            let slots = slots.clone();
            let letter = |slot| (self.ledger[slot].unit.clone(), self.cause(slot));
            return Some(Action::DeadLetter(slots.into_iter().map(letter).collect()));
        }
        self.leases.due(now, &mut self.ledger).map(Action::Renew)
    }

    pub fn settled(&mut self, now: Instant, failures: &Failures) {
        let Some((how, slots)) = self.settlements.returned() else {
            return;
        };
        // A unit that cannot be given back returns when its lease ends, so a stop does not wait for it.
        let is_optional = self.phase != Phase::Working && matches!(how, Settlement::GiveBack(_));
        let (mut again, mut lapsed) = (Vec::new(), 0);
        for (slot, failure) in remedies(slots, failures) {
            match failure {
                Some(error) if error.remedy() == Remedy::Skip => lapsed += 1,
                Some(_) if !is_optional => {
                    again.push(slot);
                    continue;
                }
                _ => {}
            }
            self.ledger.remove(slot);
        }
        self.settlements.retry(now, how, again);
        self.tell_lapsed(lapsed);
    }

    pub fn renewed(&mut self, failures: &Failures) {
        let lapsed = self.leases.renewed(failures, &mut self.ledger);
        self.tell_lapsed(lapsed);
    }

    pub fn lettered(&mut self, now: Instant, failures: &Failures) {
        let Some(((), slots)) = self.letters.returned() else {
            return;
        };
        let mut again = Vec::new();
        for (slot, failure) in remedies(slots, failures) {
            match failure {
                None => {
                    self.notices
                        .push_back(Notice::DeadLettered(self.cause(slot)));
                    self.bury(slot, Settlement::Ack);
                }
                Some(error) if error.remedy() == Remedy::Skip => {
                    self.notices
                        .push_back(Notice::Left(self.cause(slot), Some(error.clone())));
                    self.leave(slot);
                }
                Some(error) if error.is_fatal() => self.leave(slot),
                Some(_) => again.push(slot),
            }
        }
        self.letters.retry(now, (), again);
        // A stop does not wait for a dead-letter feed that is down: the units go back to their own.
        if self.phase != Phase::Working && self.letters.deadline().is_some() {
            self.left.extend(self.letters.drain());
        }
    }

    /// The unit will not be handled. Its blame says why, and it holds its key's lock.
    pub(super) fn condemn(&mut self, slot: Slot) {
        let cause = self.cause(slot);
        match self.setup.fate {
            Fate::DeadLetter => self.letters.push((), &[slot]),
            Fate::Discard => {
                self.bury(slot, Settlement::Terminate(cause.reason.clone()));
                self.notices.push_back(Notice::Discarded(cause));
            }
            Fate::Stay | Fate::StayDead => {
                if self.setup.fate == Fate::StayDead {
                    self.totals.dead_lettered += 1;
                    self.lanes.release(self.ledger[slot].key);
                }
                self.leave(slot);
                self.notices.push_back(Notice::Left(cause, None));
            }
        }
    }

    pub(super) fn leave(&mut self, slot: Slot) {
        self.ledger.shed(slot);
        self.left.push(slot);
    }

    pub(super) fn give_back(&mut self, slots: &[Slot], delay: Duration) {
        for slot in slots {
            self.ledger.shed(*slot);
            self.ledger[*slot].leased = None;
        }
        self.totals.given_back += slots.len() as u64;
        self.settlements.push(Settlement::GiveBack(delay), slots);
    }

    fn bury(&mut self, slot: Slot, how: Settlement) {
        self.totals.dead_lettered += 1;
        self.lanes.release(self.ledger[slot].key);
        self.ledger.shed(slot);
        self.settlements.push(how, &[slot]);
    }

    fn cause(&self, slot: Slot) -> Cause {
        let held = &self.ledger[slot];
        Cause {
            id: held.unit.id.clone(),
            reason: held
                .blame
                .as_ref()
                .map(|blame| blame.reason.clone())
                .unwrap_or_default(),
            attempts: held.attempts(),
        }
    }

    fn tell_lapsed(&mut self, count: usize) {
        if count > 0 {
            self.notices.push_back(Notice::LeasesLapsed(count));
        }
    }
}
