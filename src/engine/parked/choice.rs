//! Which of the units that wait in memory should wait in the store instead. It keeps no state.

use std::cmp::Reverse;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use crate::backoff::after;
use crate::engine::evidence::Evidence;
use crate::engine::failure::FailureRecord;
use crate::engine::ledger::{Entry, Ledger, Slot, Stage};
use crate::engine::rules::Rules;

/// Why a handler is idle while `hold` is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Pressure {
    #[default]
    None,
    /// Perhaps units that have failed, and those behind them.
    Waiting,
    /// Keys that work, but too slowly to make room.
    Hot,
}

/// Units that wait count as crowding `hold` from this part of it on.
const CROWD: usize = 4;

pub(super) struct Choice<'a> {
    now: Instant,
    evidence: &'a Evidence,
    /// A feed's unit is parked if it waits until later than this.
    horizon: Option<Instant>,
    /// With no order: whether every waiting unit is parked.
    is_crowded: bool,
    /// Under order: the keys whose units from the feed are parked, and those whose lanes are released.
    keys: Option<(HashSet<u64>, HashSet<u64>)>,
}

impl<'a> Choice<'a> {
    /// With no `pressure` at all, nothing more may be parked. `following` are the keys that are being parked anyway.
    pub fn new(
        now: Instant,
        (ledger, evidence): (&Ledger, &'a Evidence),
        rules: &Rules,
        pressure: Option<Pressure>,
        following: impl Iterator<Item = u64>,
    ) -> Self {
        let mut choice = Self {
            now,
            evidence,
            horizon: pressure.map(|_| after(now, rules.park.after)),
            is_crowded: false,
            keys: None,
        };
        let pressure = pressure.unwrap_or_default();
        let entries = || ledger.iter().map(|(_, entry)| entry);
        if rules.order_by.is_none() {
            let waiting = || entries().filter(|entry| choice.is_held_up(entry)).count();
            choice.is_crowded = pressure > Pressure::None && waiting() * CROWD >= ledger.len();
            return choice;
        }
        let (mut parked, mut released) = (following.collect::<HashSet<_>>(), HashSet::default());
        let heads = entries().filter(|it| matches!(it.stage, Stage::Delayed | Stage::Paused));
        for head in heads.filter(|head| choice.waits_too_long(head)) {
            parked.insert(head.keys.order);
            released.extend(head.stored.map(|_| head.keys.order));
        }
        if pressure > Pressure::None {
            parked.extend(fullest_keys(ledger, pressure));
        }
        choice.keys = Some((parked, released));
        choice
    }

    pub fn has(&self, entry: &Entry) -> bool {
        match (&self.keys, entry.stored) {
            _ if !entry.stage.is_waiting() => false,
            (Some((parked, _)), None) => parked.contains(&entry.keys.order),
            (Some((_, released)), Some(_)) => released.contains(&entry.keys.order),
            (None, _) => self.waits_too_long(entry) || (self.is_crowded && self.is_held_up(entry)),
        }
    }

    /// A unit from the store never waits in memory, where it would keep other lanes from their turn.
    fn waits_too_long(&self, entry: &Entry) -> bool {
        let until = self.evidence.waits_until(self.now, entry);
        until.is_some()
            && (entry.stored.is_some() || (self.horizon.is_some() && until > self.horizon))
    }

    fn is_held_up(&self, entry: &Entry) -> bool {
        entry.stored.is_none() && matches!(entry.stage, Stage::Delayed | Stage::Paused)
    }
}

/// Takes the feed's units that have attempts or a wait to keep through a stop, each with all others of its key.
pub(super) fn take_for_stop(
    now: Instant,
    (ledger, evidence): (&Ledger, &Evidence),
    slots: &mut Vec<Slot>,
) -> Vec<Slot> {
    // With no order, each unit stands for itself.
    let key = |entry: &Entry| match entry.keys.order {
        0 => entry.sequence,
        key => key,
    };
    let (mut kept, mut given_up) = (HashSet::default(), HashSet::default());
    for entry in slots.iter().map(|slot| &ledger[*slot]) {
        let is_put_off = entry.was_tried() && evidence.waits_until(now, entry).is_some();
        if entry.has(FailureRecord::is_given_up) {
            given_up.insert(key(entry));
        } else if entry.stored.is_none() && (entry.attempts() > 0 || is_put_off) {
            kept.insert(key(entry));
        }
    }
    let is_kept =
        |it: &Entry| it.stored.is_none() && kept.contains(&key(it)) && !given_up.contains(&key(it));
    slots
        .extract_if(.., |slot| is_kept(&ledger[*slot]))
        .collect()
}

/// The keys to park so that half of `hold` is free, or as much of it as they fill.
fn fullest_keys(ledger: &Ledger, pressure: Pressure) -> Vec<u64> {
    let mut keys = HashMap::<u64, (usize, bool)>::default();
    for (_, entry) in ledger.iter() {
        let (waiting, is_stuck) = keys.entry(entry.keys.order).or_default();
        *waiting += usize::from(entry.stored.is_none() && entry.stage.is_waiting());
        *is_stuck |= matches!(entry.stage, Stage::Delayed | Stage::Paused | Stage::Left);
    }
    let keys = keys.into_iter();
    let keys = keys.filter(|(_, (waiting, is_stuck))| {
        *waiting > 0 && (*is_stuck || pressure == Pressure::Hot)
    });
    let mut keys: Vec<_> = keys
        .map(|(key, (waiting, _))| (Reverse(waiting), key))
        .collect();
    let in_all: usize = keys.iter().map(|(waiting, _)| waiting.0).sum();
    if in_all * CROWD < ledger.len() && pressure != Pressure::Hot {
        return Vec::new();
    }
    keys.sort_unstable();
    let mut freed = 0;
    let is_needed = |(waiting, _): &(Reverse<usize>, u64)| {
        freed += waiting.0;
        (freed - waiting.0) * 2 < ledger.len()
    };
    keys.into_iter()
        .take_while(is_needed)
        .map(|(_, key)| key)
        .collect()
}
