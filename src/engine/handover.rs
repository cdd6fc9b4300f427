//! Empties the partitions that go to another worker, while the others go on. It keeps no state.
//!
//! What is in the handler is finished and settled, so that nothing runs twice. What waits is given
//! back, always along with every later unit of its key, so that none of those can overtake it.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::assignment::Leaving;
use super::held::Held;
use super::ledger::{Entry, Ledger, Stage};
use super::parked::{Parked, Parts};
use crate::unit::LogPlace;

/// What is held of one partition.
#[derive(Default)]
struct Remainder {
    units: usize,
    /// There is still time to finish what has begun, and the handler works.
    may_finish: bool,
    /// The steps are at work on some, and what comes of those must go back with the rest.
    is_stepping: bool,
    /// The units up to this sequence still run. Zero is none.
    through: u64,
    /// But not those of these keys, which wait for more than a free handler.
    held_up: HashSet<u64>,
}

impl Remainder {
    fn must_go(&self, entry: &Entry) -> bool {
        let may_run = self.may_finish && entry.sequence <= self.through;
        let is_held_up = is_held_up(entry) || self.held_up.contains(&entry.keys.order);
        !self.is_stepping && (!may_run || is_held_up)
    }
}

/// Gives back what will not run here. Returns the partitions of which nothing is held.
/// A run that `is_counted` has promised to finish the units that it took.
pub(super) fn empty(
    leaving: &[Leaving],
    is_counted: bool,
    (mut parts, mut parked): (Parts<'_>, Option<&mut Parked>),
) -> Vec<u32> {
    let remainder = |it: &Leaving| Remainder {
        may_finish: parts.now < it.until && !parts.evidence.pipeline().is_open(),
        ..Remainder::default()
    };
    let mut all: HashMap<_, _> = leaving
        .iter()
        .map(|it| (it.partition, remainder(it)))
        .collect();

    // Those that wait for the steps are the latest, so they may go first.
    let ledger = parts.held.ledger();
    let raw = parts.arrivals.take_unasked(ledger, |slot| {
        let remainder = partition_of(ledger, &ledger[slot]).and_then(|it| all.get(&it));
        remainder.is_some_and(|it| !(is_counted && it.may_finish))
    });
    parts.held.give_back(&raw, Duration::ZERO, parts.out);

    survey(&mut all, is_counted, parts.held);
    let ledger = parts.held.ledger();
    let must_go = |entry: &Entry| {
        let remainder = partition_of(ledger, entry).and_then(|it| all.get(&it));
        remainder.is_some_and(|it| it.must_go(entry))
    };
    let mut slots =
        (parked.as_mut()).map_or_else(Vec::new, |it| it.take_for_handover(ledger, must_go));
    // A key that is on its way to the store goes there whole.
    let is_parking = |entry: &Entry| parked.as_ref().is_some_and(|it| it.is_parking(entry));
    let idle: HashSet<_> = (ledger.iter().map(|(_, entry)| entry))
        .filter(|it| (it.stage.is_waiting() || is_held_up(it)) && must_go(it) && !is_parking(it))
        .map(|entry| entry.sequence)
        .collect();
    if !idle.is_empty() {
        slots.extend(parts.held.take_idle(|entry| idle.contains(&entry.sequence)));
    }
    parts.held.ledger().sort(&mut slots);
    if let Some(parked) = parked {
        parked.keep_at_handover(&mut parts, &mut slots);
    }
    parts.held.give_back(&slots, Duration::ZERO, parts.out);

    let partitions = leaving.iter().map(|it| it.partition);
    partitions.filter(|it| all[it].units == 0).collect()
}

fn survey(all: &mut HashMap<u32, Remainder>, is_counted: bool, held: &Held) {
    let ledger = held.ledger();
    for (_, entry) in ledger.iter() {
        if let Some(it) = partition_of(ledger, entry).and_then(|it| all.get_mut(&it)) {
            it.units += 1;
            it.is_stepping |= entry.stage == Stage::Stepping;
            if is_held_up(entry) && entry.keys.order != 0 {
                it.held_up.insert(entry.keys.order);
            }
            if is_counted && !entry.is_raw() {
                it.through = it.through.max(entry.sequence);
            }
        }
    }
    // A split unit goes back whole, so one that has begun is finished if it can be.
    for (source, last) in held.exits().splits().begun(ledger) {
        if let Some(it) = partition_of(ledger, &ledger[source]).and_then(|it| all.get_mut(&it)) {
            it.through = it.through.max(last);
        }
    }
}

fn is_held_up(entry: &Entry) -> bool {
    use Stage::{Delayed, Exhausted, Left, Paused};
    matches!(entry.stage, Delayed | Exhausted | Left | Paused)
}

/// A unit from the store has none, since any worker may lease it.
fn partition_of(ledger: &Ledger, entry: &Entry) -> Option<u32> {
    let receipt = &entry.source.map_or(entry, |source| &ledger[source]).receipt;
    (entry.stored.is_none()).then(|| LogPlace::of_number(receipt.number).partition)
}
