//! How a unit enters: through the steps, and with what is known of its keys, its earlier
//! failures, and whether it may kill the worker.

use std::time::Instant;

use super::action::Action;
use super::deaths::{Deaths, Suspicion};
use super::effects::Effects;
use super::failure::FailureRecord;
use super::failure_memory::FailureMemory;
use super::held::Held;
use super::ledger::{Ledger, Slot, Stage};
use super::lineages::Lineages;
use super::policy::Policy;
use super::rules::OnFailure;
use super::running::Running;
use super::selectors::{Keys, Selectors};
use super::stepping::Stepping;
use crate::feed::{Credit, Delivery};
use crate::step::Stepped;
use crate::unit::{Unit, kept, letter};

/// The parts that the scheduler lends.
pub(super) struct Entrance<'a> {
    pub now: Instant,
    pub held: &'a mut Held,
    pub deaths: &'a mut Deaths,
    pub out: &'a mut Effects,
    /// The units that have come through, in order. The scheduler moves them on.
    pub entered: Vec<Slot>,
}

pub(super) struct Arrivals {
    selectors: Selectors,
    memory: FailureMemory,
    lineages: Lineages,
    /// `None` in a pipeline with no steps.
    stepping: Option<Stepping>,
    is_redrive: bool,
    batch_size: usize,
    hold: Credit,
}

impl Arrivals {
    pub fn new(policy: &Policy<'_>) -> Self {
        Self {
            selectors: Selectors::new(policy.rules),
            memory: FailureMemory::default(),
            lineages: Lineages::new(policy),
            stepping: policy.rules.has_steps.then(Stepping::default),
            is_redrive: policy.on_failure == OnFailure::StayDead,
            batch_size: policy.rules.batch.size,
            hold: policy.rules.hold(),
        }
    }

    /// A subscription has opened or is gone.
    pub fn set_subscription(&mut self, policy: &Policy<'_>) {
        self.lineages = Lineages::new(policy);
        self.stepping = policy.rules.has_steps.then(Stepping::default);
    }

    pub fn stepping(&self) -> Option<&Stepping> {
        self.stepping.as_ref()
    }

    /// Gives units the ids that they have kept across a hop. It comes before anything else changes them.
    /// `incarnation` is their partition's, or zero.
    pub fn identify(&mut self, deliveries: &mut [Delivery], incarnation: u64) {
        for Delivery { unit, .. } in deliveries {
            if incarnation != 0 {
                self.lineages.note_incarnation(unit, incarnation);
            }
            let is_kept = kept::is_carried(unit);
            if is_kept || self.is_redrive {
                let earlier = self.is_redrive.then(|| letter::take_origin(unit));
                self.lineages.note(unit, earlier.flatten());
            }
            if is_kept {
                kept::restore(unit);
            }
        }
    }

    pub fn keys(&mut self, unit: &Unit, out: &mut Effects) -> Keys {
        self.selectors.keys(unit, out)
    }

    pub fn memory(&mut self) -> &mut FailureMemory {
        &mut self.memory
    }

    pub fn enter(&mut self, delivery: Delivery, at: &mut Entrance<'_>) {
        let (mut unit, ledger) = (delivery.unit, at.held.ledger_mut());
        let has_passed = self.is_redrive && letter::take_has_passed(&mut unit);
        let slot = ledger.insert(unit, delivery.receipt, Keys::default(), at.now);
        if let Some(stepping) = &mut self.stepping {
            ledger.set_raw(slot, Stage::Stepping);
            if delivery.refused.is_none() {
                return stepping.push(slot, has_passed, ledger);
            }
        }
        self.pass(slot, delivery.refused.map(String::from), at);
    }

    /// Calls the steps, if what has been through them leaves room. So the units that wait for them never keep them out.
    pub fn poll(&mut self, held: &Held, out: &mut Effects) {
        let Some(stepping) = &mut self.stepping else {
            return;
        };
        let (all, raw, exits) = (held.ledger().size(), stepping.size(), held.exits());
        let passed = all.units - raw.units - exits.splits().len() - exits.beyond();
        let room = Credit {
            units: self.hold.units.saturating_sub(passed),
            bytes: self.hold.bytes.saturating_sub(all.bytes - raw.bytes),
        };
        if let Some(units) = stepping.next_call(held.ledger(), room) {
            out.ask(Action::Step(units, room));
        }
    }

    /// Returns how many units the steps have dropped whole.
    pub fn stepped(&mut self, outcomes: Vec<Stepped>, at: &mut Entrance<'_>) -> usize {
        let answered = |it: &mut Stepping| it.answered(outcomes.len(), at.held.ledger());
        let slots = self.stepping.as_mut().map(answered).unwrap_or_default();
        let mut dropped = 0;
        for ((slot, has_passed), outcome) in slots.into_iter().zip(outcomes) {
            match outcome {
                Stepped::Unchanged => {
                    at.held.ledger_mut().set_passed(slot, None);
                    self.pass(slot, None, at);
                }
                Stepped::Dropped(filtered) => {
                    at.out.count().filtered += filtered;
                    at.held.drop_unit(slot);
                    dropped += 1;
                }
                // A letter that is mended is still the unit that it was.
                Stepped::Replaced { mut units, .. } if has_passed && units.len() == 1 => {
                    let ledger = at.held.ledger_mut();
                    units[0].lineage.clone_from(&ledger[slot].unit.lineage);
                    ledger.set_passed(slot, units.pop());
                    self.pass(slot, None, at);
                }
                Stepped::Replaced {
                    units,
                    places,
                    filtered,
                } => {
                    at.out.count().filtered += filtered;
                    self.replace(slot, (units, &places), at);
                }
                Stepped::Failed { reason, detail } => {
                    let detailed = detail.map(|detail| letter::with_detail(&reason, detail));
                    self.pass(slot, Some(detailed.unwrap_or(reason)), at);
                }
            }
        }
        dropped
    }

    /// For a stop: takes the units that have not been through the steps.
    pub fn wind_down(&mut self) -> impl Iterator<Item = Slot> {
        self.stepping.iter_mut().flat_map(Stepping::drain)
    }

    /// Takes these of them, unless the steps are at work.
    pub fn take_unasked(&mut self, ledger: &Ledger, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let stepping = self.stepping.as_mut();
        stepping.map_or_else(Vec::new, |it| it.take_unasked(ledger, is_taken))
    }

    fn replace(
        &mut self,
        source: Slot,
        (mut units, places): (Vec<Unit>, &[usize]),
        at: &mut Entrance<'_>,
    ) {
        let ledger = at.held.ledger_mut();
        let keeps_input = self
            .lineages
            .hand_down(&ledger[source].unit, &mut units, places);
        if units.len() == 1 {
            ledger.set_passed(source, units.pop());
            return self.pass(source, None, at);
        }
        if !keeps_input {
            ledger.free_content(source);
        }
        for part in at.held.split_source(source, units) {
            self.pass(part, None, at);
        }
    }

    /// Lets a unit in as it now is, unless it is `refused` or must be given up for what is known of it.
    fn pass(&mut self, slot: Slot, refused: Option<String>, at: &mut Entrance<'_>) {
        let entry = &mut at.held.ledger_mut()[slot];
        entry.keys = self.keys(&entry.unit, at.out);
        if let Some(record) = self.memory.recall(at.now, &entry.unit) {
            at.held.restore(slot, record);
        }
        if let Some(reason) = refused {
            at.held.failure(slot).explain(reason);
        } else if !at.held.ledger()[slot].has(FailureRecord::is_given_up) {
            let is_let_in = self.check(slot, at.held, at.deaths, at.out);
            return at.entered.extend(is_let_in.then_some(slot));
        }
        at.held.refuse(slot, at.out);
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
        // A redrive's letters have high delivery counts from being passed over.
        match (!self.is_redrive)
            .then(|| deaths.suspicion(unit, self.batch_size))
            .flatten()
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
            if let Some(record) = held.ledger_mut()[slot].failure.take() {
                self.memory.remember(now, unit, record);
            }
        }
        let entries = held.ledger().iter().filter(|(_, it)| it.failure.is_some());
        let entries = entries.filter(|(_, it)| !matches!(it.stage, Stage::Settling | Stage::Left));
        for slot in entries.map(|(slot, _)| slot).collect::<Vec<_>>() {
            if let Some(record) = held.ledger_mut()[slot].failure.take() {
                (self.memory).remember(now, &held.ledger()[slot].unit, record);
            }
        }
    }
}
