//! How a unit leaves: it is written to a destination if it has one, and is settled
//! only once that write is confirmed.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::action::{Action, Destination, Settle};
use super::ledger::{Ledger, Slot, Stage};
use super::outbox::Outbox;
use crate::feed::{Failures, FeedError, Remedy};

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

/// What became of the units of a write. Those that are not named will be written again.
#[derive(Default)]
pub(super) struct Written {
    /// These are stored, and may now be acknowledged.
    pub confirmed: Vec<Slot>,
    /// The destination will never take these.
    pub refused: Vec<(Slot, FeedError)>,
}

pub(super) struct Outgoing {
    writes: [Outbox<()>; Destination::ALL.len()],
    settlements: Outbox<How>,
}

impl Outgoing {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        Self {
            writes: Destination::ALL.map(|_| Outbox::new(MOST_OVERTAKEN, rng)),
            settlements: Outbox::new(usize::MAX, rng),
        }
    }

    pub fn write(&mut self, to: Destination, slot: Slot) {
        self.writes[to as usize].push((), &[slot]);
    }

    pub fn settle(&mut self, how: How, slots: &[Slot]) {
        self.settlements.push(how, slots);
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
        Destination::ALL.into_iter().find_map(|to| {
            let ((), slots) = self.writes[to as usize].send(now, |()| true)?;
            let record = |slot: &Slot| (ledger[*slot].unit.clone(), ledger[*slot].cause());
            Some(Action::Write(to, slots.iter().map(record).collect()))
        })
    }

    pub fn written(&mut self, now: Instant, to: Destination, failures: &Failures) -> Written {
        let (errors, mut written) = (by_index(failures), Written::default());
        self.writes[to as usize].returned(now, |(), index, slot| {
            match errors.get(&index) {
                None => written.confirmed.push(slot),
                Some(&error) if error.remedy() == Remedy::Skip || error.is_fatal() => {
                    written.refused.push((slot, error.clone()));
                }
                Some(_) => return false,
            }
            true
        });
        written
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
    pub fn abandon_failing_writes(&mut self) -> Vec<Slot> {
        let outboxes = self.writes.iter_mut();
        outboxes.flat_map(Outbox::drain_if_failing).collect()
    }

    pub fn is_writing(&self) -> bool {
        self.writes.iter().any(|outbox| !outbox.is_empty())
    }

    pub fn has_failed_writes(&self) -> bool {
        self.writes.iter().any(Outbox::has_failed)
    }

    pub fn is_settling(&self) -> bool {
        !self.settlements.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.is_writing() || self.is_settling()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let writes = self.writes.iter().flat_map(Outbox::deadlines);
        writes.chain(self.settlements.deadlines())
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        let writes = self.writes.iter().flat_map(Outbox::slots);
        let settlements = self.settlements.slots().map(|it| (it, Stage::Settling));
        writes.map(|it| (it, Stage::Writing)).chain(settlements)
    }
}

fn by_index(failures: &Failures) -> HashMap<usize, &FeedError> {
    failures.iter().map(|(at, error)| (*at, error)).collect()
}
