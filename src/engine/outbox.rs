//! What must reach one broker and has not yet. One call is out at a time, and
//! whatever comes up meanwhile goes together in the next.

use std::collections::VecDeque;
use std::time::Instant;

use super::ledger::Slot;
use crate::backoff::Backoff;

/// How many groups are searched for one to join. Delays differ without end,
/// and a longer search would gain nothing.
const JOIN: usize = 8;

/// Units, grouped by what is to be done with them.
struct Queue<How> {
    groups: VecDeque<(How, Vec<Slot>)>,
    not_before: Option<Instant>,
    backoff: Backoff,
}

impl<How: PartialEq> Queue<How> {
    fn new(seed: u64) -> Self {
        Self {
            groups: VecDeque::new(),
            not_before: None,
            backoff: Backoff::new(seed),
        }
    }

    fn push(&mut self, how: How, slots: &[Slot]) {
        let mut newest = self.groups.iter_mut().rev().take(JOIN);
        match newest.find(|(other, _)| *other == how) {
            _ if slots.is_empty() => {}
            Some((_, group)) => group.extend(slots),
            None => self.groups.push_back((how, slots.to_vec())),
        }
    }

    fn pop(&mut self, now: Instant, allowed: impl Fn(&How) -> bool) -> Option<(How, Vec<Slot>)> {
        self.not_before = self.not_before.filter(|at| *at > now);
        let index = self.groups.iter().position(|(how, _)| allowed(how));
        self.groups
            .remove(index.filter(|_| self.not_before.is_none())?)
    }

    fn back_off(&mut self, now: Instant) {
        self.not_before.get_or_insert(now + self.backoff.failed());
    }
}

struct Call<How> {
    how: How,
    slots: Vec<Slot>,
    is_retry: bool,
}

/// Entries that have failed wait apart from fresh ones, so that one which keeps failing delays no other.
pub(super) struct Outbox<How> {
    fresh: Queue<How>,
    failed: Queue<How>,
    call: Option<Call<How>>,
    /// Once this many have failed, the trouble is the broker's, and fresh ones wait their turn.
    most_overtaken: usize,
}

impl<How: Copy + PartialEq> Outbox<How> {
    pub fn new(most_overtaken: usize, rng: &mut fastrand::Rng) -> Self {
        Self {
            fresh: Queue::new(rng.u64(..)),
            failed: Queue::new(rng.u64(..)),
            call: None,
            most_overtaken,
        }
    }

    pub fn push(&mut self, how: How, slots: &[Slot]) {
        self.fresh.push(how, slots);
    }

    /// The next call to make, if one is due and `allowed`.
    pub fn send(&mut self, now: Instant, allowed: impl Fn(&How) -> bool) -> Option<(How, &[Slot])> {
        if self.call.is_some() {
            return None;
        }
        let retry = self.failed.pop(now, &allowed);
        let is_retry = retry.is_some();
        let failed: usize = self.failed.groups.iter().map(|(_, it)| it.len()).sum();
        let may_overtake = failed < self.most_overtaken;
        let (how, slots) =
            retry.or_else(|| may_overtake.then(|| self.fresh.pop(now, &allowed))?)?;
        let call = self.call.insert(Call {
            how,
            slots,
            is_retry,
        });
        Some((how, &call.slots))
    }

    /// Ends the call that is out. `is_over` is asked about each entry, with its
    /// index in the call; the others are sent again after a backoff.
    pub fn returned(&mut self, now: Instant, mut is_over: impl FnMut(How, usize, Slot) -> bool) {
        let Some(call) = self.call.take() else { return };
        let entries = call.slots.iter().copied().enumerate();
        let again = entries.filter(|(index, slot)| !is_over(call.how, *index, *slot));
        let again: Vec<_> = again.map(|(_, slot)| slot).collect();
        match (call.is_retry, again.len()) {
            (true, count) if count < call.slots.len() => self.failed.backoff.reset(),
            (true, _) => {}
            // Nothing went through, so the broker itself may be in trouble.
            (false, count) if count == call.slots.len() => self.fresh.back_off(now),
            (false, _) => self.fresh.backoff.reset(),
        }
        if !again.is_empty() {
            self.failed.push(call.how, &again);
            self.failed.back_off(now);
        }
    }

    /// Takes everything that has not been sent, if a call has failed.
    pub fn drain_if_failing(&mut self) -> Vec<Slot> {
        if !self.has_failed() {
            return Vec::new();
        }
        let groups = self
            .failed
            .groups
            .drain(..)
            .chain(self.fresh.groups.drain(..));
        groups.flat_map(|(_, slots)| slots).collect()
    }

    pub fn deadlines(&self) -> [Option<Instant>; 2] {
        [self.fresh.not_before, self.failed.not_before]
    }

    /// Whether some entries wait to be sent again.
    pub fn has_failed(&self) -> bool {
        !self.failed.groups.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.groups.is_empty() && self.failed.groups.is_empty() && self.call.is_none()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let queued = self.fresh.groups.iter().chain(&self.failed.groups);
        let sent = self.call.iter().map(|call| &call.slots);
        queued.map(|(_, it)| it).chain(sent).flatten().copied()
    }
}
