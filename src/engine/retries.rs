//! The units that have failed, and wait for their next try or to be given up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::time::{Duration, Instant};

use super::ledger::{Slot, Stage};

/// How long a feed must bring nothing else to try before a unit is given up
/// without evidence. It covers the gap between two receives.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Retries {
    delayed: BinaryHeap<Reverse<(Instant, Slot)>>,
    /// Out of attempts, and waiting for evidence that this was no outage.
    exhausted: Vec<Slot>,
    /// Since when exhausted units have been all there is to try.
    nothing_else_since: Option<Instant>,
}

impl Retries {
    pub fn delay(&mut self, slot: Slot, until: Instant) {
        self.delayed.push(Reverse((until, slot)));
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Slot> {
        self.delayed
            .peek()
            .filter(|Reverse((due, _))| *due <= now)?;
        self.delayed.pop().map(|Reverse((_, slot))| slot)
    }

    pub fn exhaust(&mut self, slot: Slot) {
        self.exhausted.push(slot);
    }

    /// Takes the exhausted units that are poison, or all once there has been `nothing_else` for a while.
    pub fn take_poison(
        &mut self,
        now: Instant,
        nothing_else: bool,
        is_poison: impl Fn(Slot) -> bool,
    ) -> Vec<Slot> {
        self.nothing_else_since = nothing_else.then(|| self.nothing_else_since.unwrap_or(now));
        if self.quiet_at().is_some_and(|due| due <= now) {
            return self.take_exhausted();
        }
        let poison = self.exhausted.extract_if(.., |it| is_poison(*it)).collect();
        self.nothing_else_since
            .take_if(|_| self.exhausted.is_empty());
        poison
    }

    pub fn take_exhausted(&mut self) -> Vec<Slot> {
        self.nothing_else_since = None;
        mem::take(&mut self.exhausted)
    }

    pub fn extract(&mut self, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let all = self.slots().map(|(slot, _)| slot);
        let taken = all.filter(|slot| is_taken(*slot)).collect();
        self.delayed.retain(|Reverse((_, slot))| !is_taken(*slot));
        self.exhausted.retain(|slot| !is_taken(*slot));
        self.nothing_else_since
            .take_if(|_| self.exhausted.is_empty());
        taken
    }

    pub fn has_exhausted(&self) -> bool {
        !self.exhausted.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.delayed.is_empty() && self.exhausted.is_empty()
    }

    pub fn deadlines(&self) -> [Option<Instant>; 2] {
        let next_try = self.delayed.peek().map(|Reverse((due, _))| *due);
        [next_try, self.quiet_at()]
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        let delayed = (self.delayed.iter()).map(|Reverse((_, slot))| (*slot, Stage::Delayed));
        delayed.chain(self.exhausted.iter().map(|slot| (*slot, Stage::Exhausted)))
    }

    fn quiet_at(&self) -> Option<Instant> {
        Some(self.nothing_else_since? + QUIET)
    }
}
