//! Where the engine's parts put what they have decided.

use super::action::Action;
use super::batcher::CloseReason;
use super::notice::Notice;

/// Counts that only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub received: u64,
    pub handled: u64,
    pub retried: u64,
    pub dead_lettered: u64,
    pub given_back: u64,
    /// Units that a step dropped.
    pub filtered: u64,
    /// Units that `dedupe` dropped.
    pub duplicate: u64,
    /// Results that the output has stored.
    pub results: u64,
    /// Units that were moved to the store.
    pub parked: u64,
    /// Entries that retention removed before they were settled.
    pub dropped: u64,
    /// Offsets that the broker passed over.
    pub skipped: u64,
    pub reconnects: u64,
    /// In the order of [`CloseReason::ALL`].
    pub batches_closed: [u64; CloseReason::ALL.len()],
}

impl Totals {
    /// The units that need nothing more.
    pub fn finished(&self) -> u64 {
        self.handled + self.dead_lettered + self.filtered + self.duplicate
    }
}

impl std::ops::Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let closed = |index: usize| self.batches_closed[index] + other.batches_closed[index];
        Self {
            received: self.received + other.received,
            handled: self.handled + other.handled,
            retried: self.retried + other.retried,
            dead_lettered: self.dead_lettered + other.dead_lettered,
            given_back: self.given_back + other.given_back,
            filtered: self.filtered + other.filtered,
            duplicate: self.duplicate + other.duplicate,
            results: self.results + other.results,
            parked: self.parked + other.parked,
            dropped: self.dropped + other.dropped,
            skipped: self.skipped + other.skipped,
            reconnects: self.reconnects + other.reconnects,
            batches_closed: std::array::from_fn(closed),
        }
    }
}

/// The actions that the pipeline has yet to collect, and the counts so far.
#[derive(Default)]
pub(crate) struct Effects {
    actions: Vec<Action>,
    totals: Totals,
}

impl Effects {
    pub fn ask(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn log(&mut self, notice: Notice) {
        self.ask(Action::Log(notice));
    }

    pub fn count(&mut self) -> &mut Totals {
        &mut self.totals
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }
}
