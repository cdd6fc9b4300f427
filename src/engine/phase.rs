//! How far a stop has come for the units, and which of them it still lets run.

use super::held::Held;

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
}

impl Phase {
    pub fn stop(&mut self) {
        self.step = self.step.max(Step::Stopping);
    }

    pub fn reader_stopped(&mut self) {
        self.step = Step::GivingBack;
    }

    /// The last sequence that still runs. It is set by what has begun when this is first asked.
    pub fn through(&mut self, held: &Held) -> u64 {
        *(self.through).get_or_insert_with(|| held.exits().begun_through(held.ledger()))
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
