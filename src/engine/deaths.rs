//! Finds a unit that kills the worker itself, from notes that outlast the process.
//!
//! After a death, each batch is noted before it runs. What was running at the next death runs in
//! smaller batches, and then *on trial*: with nothing beside it. Only a death on trial, in a
//! batch of one, counts against a unit. An answer clears it.

use std::time::{Duration, Instant};

use super::action::Action;
use super::effects::Effects;
use super::identity::fingerprint;
use super::notes::{Notes, Suspect};
use super::notice::Notice;
use crate::unit::{Batch, Unit};

/// A unit is dead-lettered once the worker has died this often while it ran alone.
const MOST_STRIKES: u32 = 3;
/// Each death divides a suspect's batch by this. A start is slow, so it is more than a half.
const DIVISOR: usize = 8;
/// A suspect that has not come again in this many starts has gone to another worker.
const MOST_STARTS: u32 = 30;
/// A stream stores its position up to a second after a settlement, and a death before that brings the unit back.
const CHECKPOINT: Duration = Duration::from_secs(3);
/// Stops and reconnects raise a delivery count too, so it takes this many to raise suspicion.
const SUSPICIOUS_DELIVERIES: u32 = 5;
/// After many restarts every held unit has a high count, and naming them all would help nobody.
const MOST_NAMED: u32 = 20;

/// What the notes say of a unit that has arrived.
pub(super) enum Suspicion {
    BatchLimit(usize),
    /// The worker has died so often while it ran alone.
    Killer(u32),
}

#[derive(Default)]
pub(super) struct Deaths {
    /// `None` if there is nowhere to keep them.
    notes: Option<Notes>,
    /// Batches are noted only after a death, so that a healthy worker pays nothing.
    is_watching: bool,
    is_changed: bool,
    /// Suspects that are being dead-lettered. They stay in the notes until that is done.
    killers: Vec<u64>,
    /// Set once they are settled.
    forget_at: Option<Instant>,
    named: u32,
}

impl Deaths {
    pub fn new(last: Option<Notes>) -> Self {
        let Some(last) = last else {
            return Self::default();
        };
        let mut suspects = last.suspects;
        suspects.values_mut().for_each(|it| it.starts += 1);
        for batch in last.batches.values().filter(|_| last.is_running) {
            for unit in batch {
                let suspect = suspects.entry(*unit).or_default();
                suspect.deaths += 1;
                suspect.strikes += u32::from(last.is_trial && batch.len() == 1);
                (suspect.batch_limit, suspect.starts) = ((batch.len() / DIVISOR).max(1), 0);
            }
        }
        suspects.retain(|_, suspect| suspect.starts <= MOST_STARTS);
        Self {
            is_watching: last.is_running || !suspects.is_empty(),
            is_changed: true,
            notes: Some(Notes {
                is_running: true,
                suspects,
                ..Notes::default()
            }),
            ..Self::default()
        }
    }

    /// With no notes, a high delivery count still isolates a unit, but never counts against it.
    pub fn suspicion(&mut self, unit: &Unit, batch_size: usize) -> Option<Suspicion> {
        match self.suspect(unit) {
            Some(suspect) if suspect.strikes >= MOST_STRIKES => {
                self.killers.push(fingerprint(unit));
                self.forget_at = None;
                Some(Suspicion::Killer(suspect.strikes))
            }
            Some(suspect) => Some(Suspicion::BatchLimit(suspect.batch_limit)),
            None => {
                let beyond = unit.deliveries?.checked_sub(SUSPICIOUS_DELIVERIES)?;
                let divisor = 4usize.saturating_pow(beyond.saturating_add(1));
                Some(Suspicion::BatchLimit((batch_size / divisor).max(1)))
            }
        }
    }

    /// Whether the unit must run with no other batch beside its own.
    pub fn needs_trial(&self, unit: &Unit) -> bool {
        self.suspect(unit).is_some_and(|suspect| suspect.deaths > 1)
    }

    pub fn has_suspects(&self) -> bool {
        (self.notes.as_ref()).is_some_and(|notes| !notes.suspects.is_empty())
    }

    pub fn is_trial_running(&self) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.is_trial)
    }

    /// Returns the notes to write before the batch runs.
    pub fn batch_began(
        &mut self,
        batch: &Batch,
        is_trial: bool,
        out: &mut Effects,
    ) -> Option<Notes> {
        if let [unit] = &batch.units[..]
            && (is_trial
                || (unit.attempt == 1 && unit.deliveries > Some(SUSPICIOUS_DELIVERIES + 2)))
            && self.named < MOST_NAMED
        {
            self.named += 1;
            out.log(Notice::Suspected(unit.id.clone(), unit.deliveries));
        }
        let notes = self.notes.as_mut().filter(|_| self.is_watching)?;
        (notes.batches).insert(batch.number, batch.units.iter().map(fingerprint).collect());
        (notes.is_trial, self.is_changed) = (is_trial, false);
        Some(notes.clone())
    }

    pub fn batch_ended(&mut self, number: u64, was_answered: bool) {
        if let Some(notes) = &mut self.notes
            && let Some(units) = notes.batches.remove(&number)
        {
            for unit in units.iter().filter(|_| was_answered) {
                notes.suspects.remove(unit);
            }
            (notes.is_trial, self.is_changed) = (false, true);
        }
    }

    /// Whether another death would bring back a unit that has been given up.
    pub fn has_killers(&self) -> bool {
        !self.killers.is_empty()
    }

    /// `may_return` says that some unit has been given up, and is not yet settled in its feed.
    pub fn forget_killers(&mut self, now: Instant, may_return: bool) {
        if self.has_killers() && !may_return {
            self.forget_at.get_or_insert(now + CHECKPOINT);
        }
        if self.forget_at.take_if(|due| *due <= now).is_some() {
            self.remove_killers();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.forget_at
    }

    /// Writes the notes if they have changed. Those of a trial are written only once its turn has come.
    pub fn write_notes(&mut self, out: &mut Effects) {
        if let Some(notes) = self.notes.as_ref().filter(|notes| !notes.is_trial)
            && std::mem::take(&mut self.is_changed)
        {
            out.ask(Action::Note(notes.clone()));
        }
    }

    /// The held units are gone, and so the killers among them will come again.
    pub fn subscription_ended(&mut self) {
        self.killers.clear();
    }

    /// A stop has begun. Whatever ends the process from now on is no unit's doing.
    pub fn stop(&mut self, out: &mut Effects) {
        if self.forget_at.take().is_some() {
            self.remove_killers();
        }
        if let Some(mut notes) = self.notes.take() {
            (notes.is_running, notes.is_trial) = (false, false);
            notes.batches.clear();
            out.ask(Action::Note(notes));
        }
    }

    fn remove_killers(&mut self) {
        if let Some(notes) = &mut self.notes {
            (notes.suspects).retain(|unit, _| !self.killers.contains(unit));
            self.is_changed = true;
        }
        self.killers.clear();
    }

    fn suspect(&self, unit: &Unit) -> Option<Suspect> {
        let notes = self.notes.as_ref().filter(|it| !it.suspects.is_empty())?;
        notes.suspects.get(&fingerprint(unit)).copied()
    }
}
