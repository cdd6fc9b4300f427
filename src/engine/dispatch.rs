//! What to fetch, and what to run next.

use std::cmp::Reverse;
use std::mem;
use std::time::Instant;

use super::CloseReason;
use super::action::Notice;
use super::ledger::Slot;
use super::worker::{Engine, Phase, Running};
use crate::feed::Credit;
use crate::unit::Batch;

impl Engine {
    /// How much more to take: what the handlers can start soon, so that workers share a backlog.
    pub fn credit(&self, now: Instant) -> Credit {
        if self.phase != Phase::Working {
            return Credit::default();
        }
        let free = self.concurrency.limit().saturating_sub(self.running.len());
        let soon = self.batch.size.saturating_mul(free + 1) + self.recent.count(now);
        // Units behind a locked key cannot start, so a handler that is still free needs others.
        let is_starved = self.may_start() && !self.is_held_back(now);
        let waiting = self.batcher.len() + if is_starved { 0 } else { self.lanes.len() };
        let wanted = soon.max(self.circuit.reach()).saturating_sub(waiting);
        let room = self.room();
        Credit {
            units: wanted.min(room.units),
            bytes: room.bytes,
        }
    }

    /// What `hold` and the broker leave room for.
    pub(super) fn room(&self) -> Credit {
        let Some(limits) = self.limits else {
            return Credit::default();
        };
        let most = self.hold.units.min(limits.max_out.unwrap_or(usize::MAX));
        let bytes = self.hold.bytes.saturating_sub(self.ledger.bytes());
        let units = if bytes == 0 {
            0
        } else {
            most.saturating_sub(self.ledger.len())
        };
        Credit { units, bytes }
    }

    /// Whether a handler is free and the breaker closed.
    pub(super) fn may_start(&self) -> bool {
        self.running.len() < self.concurrency.limit() && !self.circuit.is_open()
    }

    fn is_held_back(&self, now: Instant) -> bool {
        self.rate.not_before().max(self.circuit.not_before()) > Some(now)
    }

    /// Returns the units whose retry delay is over to where batches are made.
    pub(super) fn wake_delayed(&mut self, now: Instant) {
        let mut in_company = Vec::new();
        while let Some(&Reverse((due, slot))) = self.delayed.peek()
            && due <= now
        {
            self.delayed.pop();
            if self.ledger[slot]
                .blame
                .as_ref()
                .is_some_and(|blame| blame.alone)
            {
                self.again.push_back(vec![slot]);
            } else {
                in_company.push(slot);
            }
        }
        self.ledger.sort(&mut in_company);
        self.put_back(&in_company);
    }

    /// Returns units, given in feed order, to the heads of their lanes.
    pub(super) fn put_back(&mut self, slots: &[Slot]) {
        for slot in slots.iter().rev() {
            self.lanes.put_back(self.ledger[*slot].key, *slot);
        }
    }

    pub(super) fn next_run(&mut self, now: Instant) -> Option<Batch> {
        if self.running.len() >= self.concurrency.limit() || self.is_held_back(now) {
            return None;
        }
        let slots = match (self.phase, self.circuit.is_open()) {
            (Phase::Working, false) => {
                let half = self.again.pop_front().or_else(|| self.lanes.take_half());
                half.or_else(|| self.gather(now))?
            }
            (Phase::Working, true) => vec![self.probe(now)?],
            (_, false) => self.pop_closed(now)?,
            (_, true) => return None,
        };
        Some(self.begin(now, slots))
    }

    /// Fills the open batch, and takes it if it closes. Units stay in their
    /// lanes until a handler is free, so that they lock no key before they must.
    fn gather(&mut self, now: Instant) -> Option<Vec<Slot>> {
        while !self.batcher.has_closed()
            && let Some(slot) = self.lanes.peek()
        {
            let held = &self.ledger[slot];
            self.batcher.make_room(held.bytes);
            if !self.batcher.has_closed() {
                self.lanes.take(held.key);
                self.batcher.push(slot, held.bytes, held.arrived);
            }
        }
        let no_room_is_coming =
            self.room().units == 0 && self.running.is_empty() && self.settlements.is_empty();
        if self.drained || no_room_is_coming {
            self.batcher.force();
        }
        if no_room_is_coming && self.batcher.is_empty() {
            self.tell_if_broker_full();
        }
        self.pop_closed(now)
    }

    fn tell_if_broker_full(&mut self) {
        let max_out = self.limits.and_then(|limits| limits.max_out);
        if let Some(max_out) = max_out.filter(|max_out| self.ledger.len() >= *max_out)
            && !mem::replace(&mut self.told_broker_full, true)
        {
            self.notices.push_back(Notice::BrokerFull(max_out));
        }
    }

    fn pop_closed(&mut self, now: Instant) -> Option<Vec<Slot>> {
        let (mut slots, reason) = self.batcher.pop(now)?;
        self.lanes.batch_closed();
        self.ledger.sort(&mut slots);
        let index = CloseReason::ALL.iter().position(|other| *other == reason)?;
        self.totals.batches_closed[index] += 1;
        Some(slots)
    }

    /// One unit to test the handler with: an untried one if order allows any.
    fn probe(&mut self, now: Instant) -> Option<Slot> {
        self.circuit.next_probe().filter(|due| *due <= now)?;
        let slot = self.lanes.take_ahead(self.circuit.reach()).or_else(|| {
            let group = self.again.pop_front()?;
            let (first, rest) = group.split_first()?;
            self.put_back(rest);
            Some(*first)
        })?;
        self.circuit.probe_started();
        Some(slot)
    }

    fn begin(&mut self, now: Instant, slots: Vec<Slot>) -> Batch {
        let mut keys = Vec::new();
        if self.lanes.is_ordered() {
            keys.extend(slots.iter().map(|slot| self.ledger[*slot].key));
        }
        let lend = |slot: &Slot| {
            let held = &mut self.ledger[*slot];
            held.unit.attempt = held.attempts() + 1;
            mem::take(&mut held.unit)
        };
        let batch = Batch {
            units: slots.iter().map(lend).collect(),
            number: self.next_batch,
            pipeline: self.setup.pipeline.clone(),
            keys,
        };
        self.next_batch += 1;
        self.rate.spend(now, slots.len());
        let running = Running {
            slots,
            stale: None,
            began: now,
            saturating: self.running.len() + 1 == self.concurrency.limit(),
            probe: self.circuit.is_open(),
        };
        self.running.insert(batch.number, running);
        batch
    }
}
