//! How far a stop has come for the units, and which of them it still lets run.

use super::held::Held;
use super::ledger::{Slot, Stage};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    #[default]
    Working,
    /// The reader may still take what is given back, so nothing is yet.
    Stopping,
    GivingBack,
}

#[derive(Default)]
pub(super) struct Phase {
    step: Step,
    /// A split unit goes back whole, and so do results that wait for an earlier unit. So that neither
    /// is done twice, the units up to this sequence still run. Zero is none.
    through: Option<u64>,
    /// How many units had entered when those that will not run were last taken.
    taken_at: Option<u64>,
}

impl Phase {
    pub fn stop(&mut self) {
        self.step = self.step.max(Step::Stopping);
    }

    pub fn reader_stopped(&mut self) {
        self.step = Step::GivingBack;
    }

    /// Takes the units that will not run. The first call decides which do, by what has begun.
    /// From then on, call it before any batch starts, since a new unit could overtake those that it took.
    pub fn take_unwanted(&mut self, held: &mut Held) -> Vec<Slot> {
        let begun = || held.exits().begun_through(held.ledger());
        let (through, arrivals) = (
            *self.through.get_or_insert_with(begun),
            held.ledger().arrivals(),
        );
        // Looking through all that still run, after each batch, would use up the grace.
        let is_unchanged = self.taken_at.replace(arrivals) == Some(arrivals);
        if through > 0 && is_unchanged && !held.waiting().has_waits() {
            return Vec::new();
        }
        let unwanted = held.take_waiting(|entry| {
            let is_next = matches!(
                entry.stage,
                Stage::Checking | Stage::Ready | Stage::BehindTwin
            );
            !is_next || entry.stored.is_some() || entry.sequence > through
        });
        // A later unit must not hold up the earlier ones of its key.
        for &slot in unwanted.iter().filter(|_| through > 0) {
            let entry = &held.ledger()[slot];
            if entry.stored.is_none() && entry.sequence > through {
                held.unlock_key(slot);
            }
        }
        unwanted
    }

    pub fn stop_finishing(&mut self) {
        self.through = Some(0);
    }

    pub fn is_working(&self) -> bool {
        self.step == Step::Working
    }

    pub fn is_finishing(&self) -> bool {
        self.through > Some(0)
    }

    pub fn is_giving_back(&self) -> bool {
        self.step == Step::GivingBack && !self.is_finishing()
    }
}
