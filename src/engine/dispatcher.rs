//! When a batch starts, and with which units.

use std::mem;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Destination};
use super::adaptive::Adaptive;
use super::deaths::Deaths;
use super::effects::Effects;
use super::evidence::Evidence;
use super::held::Held;
use super::ledger::{Entry, Slot, Stage};
use super::pace::{RateLimit, Recent};
use super::rules::Rules;
use super::running::{Probe, Running, RunningBatch};
use super::twins::Twins;
use super::waiting::Barrier;
use crate::unit::{Batch, KeyHashes, Unit};

/// The parts that the scheduler lends, and what it knows of the units to come.
pub(super) struct Supply<'a> {
    pub now: Instant,
    pub held: &'a mut Held,
    pub evidence: &'a mut Evidence,
    pub deaths: &'a mut Deaths,
    pub out: &'a mut Effects,
    /// Only the open batch may still start.
    pub is_stopping: bool,
    /// But so may the few units that a stop has left waiting, to finish what has begun.
    pub is_finishing: bool,
    /// The feed is sealed and has nothing more, so a batch need not wait.
    pub is_drained: bool,
    /// There is no room, and nothing but a running batch can make any.
    pub is_full: bool,
}

pub(super) struct Dispatcher {
    pipeline: Arc<str>,
    running: Running,
    concurrency: Adaptive,
    rate: RateLimit,
    recent: Recent,
    /// A batch on trial is running, or waits for the others to end.
    is_exclusive: bool,
}

impl Dispatcher {
    pub fn new(pipeline: Arc<str>, rules: &Rules) -> Self {
        Self {
            pipeline,
            running: Running::default(),
            concurrency: Adaptive::new(rules.concurrency),
            rate: RateLimit::new(rules.rate),
            recent: Recent::default(),
            is_exclusive: false,
        }
    }

    /// Starts every batch that can start now.
    pub fn start_batches(&mut self, supply: &mut Supply<'_>) {
        self.is_exclusive = supply.deaths.is_trial_running();
        while self.has_free_handler()
            && !self.is_held_back(supply.now, supply.evidence)
            && let Some((slots, probe)) = self.next_batch(supply)
        {
            let unit = |slot: &Slot| &supply.held.ledger()[*slot].unit;
            let needs_trial = supply.deaths.has_suspects()
                && slots
                    .iter()
                    .any(|slot| supply.deaths.needs_trial(unit(slot)));
            self.is_exclusive = needs_trial;
            if needs_trial && !self.is_quiet(supply) {
                return put_off(slots, probe, supply);
            }
            self.start(slots, probe, supply);
        }
    }

    pub fn end(&mut self, number: u64) -> Option<RunningBatch> {
        self.running.end(number)
    }

    pub fn pipeline(&self) -> &Arc<str> {
        &self.pipeline
    }

    /// So many units of a batch have succeeded.
    pub fn succeeded(&mut self, now: Instant, ran: (u64, Instant, bool), units: usize) {
        let (number, began, is_saturating) = ran;
        self.recent.add(now, units);
        if is_saturating {
            (self.concurrency).measured(number, now - began, self.running.next_number());
        }
    }

    /// So many units have passed through without a handler.
    pub fn passed_through(&mut self, now: Instant, units: usize) {
        if units > 0 {
            self.recent.add(now, units);
        }
    }

    pub fn overloaded(&mut self) {
        (self.concurrency).overloaded(self.running.len(), self.running.next_number());
    }

    /// Marks every batch as stale, and gives a key for each of their units.
    pub fn make_stale(&mut self) -> impl Iterator<Item = u64> {
        self.running.make_stale()
    }

    /// How many units the handlers can start soon.
    pub fn appetite(&self, now: Instant, batch_size: usize) -> usize {
        let free = self.limit().saturating_sub(self.running.len());
        (batch_size.saturating_mul(free.saturating_add(1))).saturating_add(self.recent.count(now))
    }

    pub fn running(&self) -> &Running {
        &self.running
    }

    pub fn limit(&self) -> usize {
        self.concurrency.limit()
    }

    pub fn largest_batch(&self) -> usize {
        self.rate.largest_batch()
    }

    pub fn has_free_handler(&self) -> bool {
        self.running.len() < self.limit() && !self.is_exclusive
    }

    /// Whether `rate` or the handler's `Retry-After` keeps a batch from starting.
    pub fn is_held_back(&self, now: Instant, evidence: &Evidence) -> bool {
        self.rate.not_before().max(evidence.pipeline().not_before()) > Some(now)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.rate.not_before()
    }

    /// Whether a trial may begin. What is finished is settled first, so that a death does not repeat it.
    fn is_quiet(&self, supply: &Supply<'_>) -> bool {
        let outgoing = supply.held.outgoing();
        // A killer that is a part of a split unit may be settled only after this trial.
        let will_end = !supply.held.exits().splits().has_failures() || outgoing.is_writing();
        let waits_for_letter = supply.deaths.has_killers()
            && will_end
            && !outgoing.is_failing(Destination::DeadLetters);
        let is_settling = outgoing.is_settling()
            || outgoing.is_storing()
            || supply.held.twins().is_some_and(Twins::is_recording);
        self.running.is_empty() && !is_settling && !waits_for_letter
    }

    fn start(&mut self, slots: Vec<Slot>, probe: Probe, supply: &mut Supply<'_>) {
        let (units, keys) = lend(&slots, supply.held);
        self.rate.spend(supply.now, slots.len());
        let batch = Arc::new(Batch {
            number: self.running.next_number(),
            pipeline: Arc::clone(&self.pipeline),
            units,
            keys,
        });
        self.running.start(RunningBatch {
            slots,
            batch: Arc::clone(&batch),
            began: supply.now,
            is_saturating: self.running.len() + 1 == self.limit(),
            probe,
            is_stale: false,
        });
        if self.is_exclusive {
            // The trial may wait for its turn, and meanwhile the notes must not name the last batch.
            supply.deaths.write_notes(supply.out);
        }
        match supply
            .deaths
            .batch_began(&batch, self.is_exclusive, supply.out)
        {
            Some(notes) if self.is_exclusive => supply.out.ask(Action::RunOnTrial(batch, notes)),
            notes => {
                notes
                    .into_iter()
                    .for_each(|it| supply.out.ask(Action::Note(it)));
                supply.out.ask(Action::Run(batch));
            }
        }
    }

    fn next_batch(&self, supply: &mut Supply<'_>) -> Option<(Vec<Slot>, Probe)> {
        let plain = |slots| (slots, Probe::default());
        match (supply.is_stopping, supply.evidence.pipeline().is_open()) {
            (false, false) => key_probe(supply)
                .or_else(|| self.gather(supply).map(plain))
                .or_else(|| key_probe(supply)),
            (false, true) => pipeline_probe(supply),
            (true, false) if supply.is_finishing => self.gather(supply).map(plain),
            (true, false) => {
                let (waiting, ledger) = supply.held.waiting_mut();
                waiting
                    .take_batch(supply.now, ledger, supply.out)
                    .map(plain)
            }
            (true, true) => None,
        }
    }

    /// Takes a batch that runs again, or fills the open batch and takes it if it closes.
    fn gather(&self, supply: &mut Supply<'_>) -> Option<Vec<Slot>> {
        let barrier = |entry: &Entry| supply.evidence.barrier(supply.now, entry);
        let (waiting, ledger) = supply.held.waiting_mut();
        if let Some(slots) = waiting.take_rerun(ledger, barrier) {
            return Some(slots);
        }
        waiting.fill_batch(ledger, barrier);
        if supply.is_drained || supply.is_finishing || (supply.is_full && self.running.is_empty()) {
            waiting.close_batch();
        }
        waiting.take_batch(supply.now, ledger, supply.out)
    }
}

/// Returns a batch that must wait for its trial. If it was a probe, the next is due at once.
fn put_off(slots: Vec<Slot>, probe: Probe, supply: &mut Supply<'_>) {
    let (waiting, ledger) = supply.held.waiting_mut();
    match probe.of_key {
        Some(key) => waiting.wait(slots[0], Barrier::Key(key), ledger),
        None => waiting.rerun_first(slots),
    }
    supply.evidence.probe_ended(supply.now, probe, None);
}

/// Takes the units of a batch from the ledger, and under order their keys too.
fn lend(slots: &[Slot], held: &mut Held) -> (Vec<Unit>, Vec<u64>) {
    let ((waiting, ledger), mut keys) = (held.waiting_mut(), Vec::new());
    if waiting.ready().is_ordered() {
        keys.extend(slots.iter().map(|slot| ledger[*slot].keys.order));
    }
    let lend = |slot: &Slot| {
        let entry = &mut ledger[*slot];
        entry.stage = Stage::Running;
        entry.unit.attempt = entry.attempts().saturating_add(1);
        entry.unit.key_hashes = KeyHashes {
            order: NonZeroU64::new(entry.keys.order),
            breaker: NonZeroU64::new(entry.keys.breaker),
        };
        mem::take(&mut entry.unit)
    };
    (slots.iter().map(lend).collect(), keys)
}

fn key_probe(supply: &mut Supply<'_>) -> Option<(Vec<Slot>, Probe)> {
    let (waiting, ledger) = supply.held.waiting_mut();
    let keys = supply.evidence.keys_mut();
    (waiting.take_newly_paused_keys().into_iter()).for_each(|key| keys.schedule(key));
    loop {
        let key = keys.take_due(supply.now)?;
        if let Some(slot) = waiting.take_paused(key, ledger) {
            keys.probe_started(key);
            let of_key = Some(key);
            return Some((
                vec![slot],
                Probe {
                    of_key,
                    ..Probe::default()
                },
            ));
        }
    }
}

/// A unit that has not been in trouble is the better evidence, so it is tried first.
fn pipeline_probe(supply: &mut Supply<'_>) -> Option<(Vec<Slot>, Probe)> {
    let (breaker, (waiting, ledger)) = (supply.evidence.pipeline(), supply.held.waiting_mut());
    let is_due = breaker.next_probe().is_some_and(|due| due <= supply.now);
    if !is_due && !breaker.is_eager() {
        return None;
    }
    let barrier = |entry: &Entry| supply.evidence.barrier(supply.now, entry);
    let is_fresh = |entry: &Entry| !entry.was_tried();
    let slot = (waiting.take_probe((ledger, breaker.reach()), is_fresh, barrier)).or_else(|| {
        is_due.then(|| waiting.take_probe((ledger, breaker.reach()), |_| true, barrier))?
    });
    let (slots, probe) = match slot {
        Some(slot) => (vec![slot], Probe::default()),
        None => is_due.then(|| key_probe(supply))??,
    };
    supply.evidence.pipeline_mut().probe_started(is_due);
    Some((
        slots,
        Probe {
            of_pipeline: true,
            ..probe
        },
    ))
}
