//! What is known of a unit when it arrives: its keys, its earlier failures, and whether it may kill the worker.

use std::time::Instant;

use super::deaths::{Deaths, Suspicion};
use super::effects::Effects;
use super::failure::FailureRecord;
use super::failure_memory::FailureMemory;
use super::held::Held;
use super::ledger::{Slot, Stage};
use super::rules::{OnFailure, Rules};
use super::running::Running;
use super::selectors::{Keys, Selectors};
use crate::feed::Delivery;
use crate::unit::Unit;

pub(super) struct Arrivals {
    selectors: Selectors,
    memory: FailureMemory,
    /// `None` in a redrive, whose letters have high delivery counts from being passed over.
    batch_size: Option<usize>,
}

impl Arrivals {
    pub fn new(rules: &Rules, on_failure: OnFailure) -> Self {
        Self {
            selectors: Selectors::new(rules),
            memory: FailureMemory::default(),
            batch_size: (on_failure != OnFailure::StayDead).then_some(rules.batch.size),
        }
    }

    pub fn keys(&mut self, unit: &Unit, out: &mut Effects) -> Keys {
        self.selectors.keys(unit, out)
    }

    pub fn memory(&mut self) -> &mut FailureMemory {
        &mut self.memory
    }

    /// Enters a delivery. Returns its slot, unless it is given up at once.
    pub fn enter(
        &mut self,
        now: Instant,
        delivery: Delivery,
        (held, deaths): (&mut Held, &mut Deaths),
        out: &mut Effects,
    ) -> Option<Slot> {
        let (keys, record) = (
            self.keys(&delivery.unit, out),
            self.memory.recall(now, &delivery.unit),
        );
        let slot = held.insert(now, delivery.unit, delivery.receipt, keys);
        if let Some(record) = record {
            held.restore(slot, record);
        }
        if let Some(reason) = delivery.refused {
            held.failure(slot).explain(reason.into());
        } else if !held.ledger()[slot].has(FailureRecord::is_given_up) {
            return self.check(slot, held, deaths, out).then_some(slot);
        }
        held.refuse(slot, out);
        None
    }

    /// Limits the batch of a unit that may kill the worker. Returns false if it has given the unit up.
    pub fn check(
        &self,
        slot: Slot,
        held: &mut Held,
        deaths: &mut Deaths,
        out: &mut Effects,
    ) -> bool {
        let unit = &held.ledger()[slot].unit;
        match self
            .batch_size
            .and_then(|size| deaths.suspicion(unit, size))
        {
            Some(Suspicion::Killer(deaths)) => {
                let reason = format!("the worker died {deaths} times while this unit ran alone");
                held.failure(slot).rejected(reason, deaths);
                held.refuse(slot, out);
                return false;
            }
            Some(Suspicion::BatchLimit(size)) => held.failure(slot).limit_batch(size),
            None => {}
        }
        true
    }

    /// The held units are going back to their broker, and will come again.
    pub fn remember(&mut self, now: Instant, held: &mut Held, running: &Running) {
        for (slot, unit) in running.units() {
            if let Some(record) = held.take_record(slot) {
                self.memory.remember(now, unit, record);
            }
        }
        let entries = held.ledger().iter().filter(|(_, it)| it.failure.is_some());
        let entries = entries.filter(|(_, it)| !matches!(it.stage, Stage::Settling | Stage::Left));
        for slot in entries.map(|(slot, _)| slot).collect::<Vec<_>>() {
            if let Some(record) = held.take_record(slot) {
                (self.memory).remember(now, &held.ledger()[slot].unit, record);
            }
        }
    }
}
