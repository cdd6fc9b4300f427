//! The units that the steps have split into several. Each is settled when all of its parts are.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::ledger::{Ledger, Slot, Stage};
use super::outgoing::How;

struct Split {
    parts: usize,
    unsettled: usize,
    /// The sequence of its last part.
    last: u64,
    /// A part was given back, so the whole must be.
    goes_back: bool,
}

#[derive(Default)]
pub(super) struct Splits {
    sources: HashMap<Slot, Split>,
    parts: usize,
    /// The sources that have a part which was given up.
    with_failures: HashSet<Slot>,
}

impl Splits {
    pub fn add(&mut self, source: Slot, parts: &[Slot], ledger: &Ledger) {
        let split = Split {
            parts: parts.len(),
            unsettled: parts.len(),
            last: parts.last().map_or(0, |slot| ledger[*slot].sequence),
            goes_back: false,
        };
        self.parts += parts.len();
        self.sources.insert(source, split);
    }

    /// One part of this source is settled. If it was the last, returns how the source is.
    pub fn part_settled(&mut self, source: Slot, how: How) -> Option<How> {
        let split = self.sources.get_mut(&source)?;
        split.goes_back |= matches!(how, How::GiveBack(_));
        (split.unsettled, self.parts) = (split.unsettled - 1, self.parts - 1);
        if split.unsettled > 0 {
            return None;
        }
        self.with_failures.remove(&source);
        Some(match self.sources.remove(&source)?.goes_back {
            true => How::GiveBack(Duration::ZERO),
            false => How::Ack,
        })
    }

    pub fn part_failed(&mut self, source: Slot) {
        self.with_failures.insert(source);
    }

    /// Whether a crash would bring back a part that has been given up.
    pub fn has_failures(&self) -> bool {
        !self.with_failures.is_empty()
    }

    /// The sources that have begun, each with the sequence of its last part. Some come more than once.
    pub fn begun(&self, ledger: &Ledger) -> impl Iterator<Item = (Slot, u64)> {
        let has_begun = |stage| {
            use Stage::{Recording, Running, Storing, Writing};
            matches!(stage, Running | Storing | Recording | Writing)
        };
        let entries = ledger.iter().map(|(_, entry)| entry);
        let sources = entries.filter_map(move |it| it.source.filter(|_| has_begun(it.stage)));
        let partly_settled = (self.sources.iter()).filter(|(_, it)| it.unsettled < it.parts);
        let begun = sources.filter_map(|source| self.sources.get_key_value(&source));
        (begun.chain(partly_settled)).map(|(source, it)| (*source, it.last))
    }

    /// How many parts are held.
    pub fn parts(&self) -> usize {
        self.parts
    }

    pub fn len(&self) -> usize {
        self.sources.len()
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        self.sources.keys().map(|slot| (*slot, Stage::Split))
    }
}
