//! `dedupe`: which units have succeeded before, and which have a twin that is still held.
//!
//! One call on the store is out at a time, and it records before it looks up. So a twin that has
//! succeeded is either still held here, or in the store's answer.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as MapEntry;
use std::mem;
use std::time::Instant;

use foldhash::HashMap;
use sha2::{Digest as _, Sha256};

use super::ledger::{Ledger, Slot, Stage};
use super::rules::Dedupe;
use super::selectors::Sample;
use crate::backoff::Backoff;
use crate::store::{Digest, Sightings};

/// What an answer of the store means.
#[derive(Default)]
pub(super) struct Sighted {
    /// These are done and recorded.
    pub recorded: Vec<Slot>,
    /// The units that waited for those, and are now duplicates too.
    pub followers: Vec<Slot>,
    pub duplicates: Vec<Slot>,
    /// These go on, in this order.
    pub fresh: Vec<Slot>,
}

pub(super) struct Twins {
    rule: Dedupe,
    sample: Sample,
    finds_nothing: bool,
    /// In order, each with its place in the call that is out.
    checking: VecDeque<(Slot, Option<usize>)>,
    /// For each value, the first unit that has it, and the others that wait for that one.
    held: HashMap<Digest, (Slot, VecDeque<Slot>)>,
    succeeded: Vec<Slot>,
    /// The units that the call records, while one is out.
    call: Option<Vec<Slot>>,
    /// Set from a failed call until one has worked.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Twins {
    pub fn new(rule: Dedupe, seed: u64) -> Self {
        Self {
            rule,
            sample: Sample::default(),
            finds_nothing: false,
            checking: VecDeque::new(),
            held: HashMap::default(),
            succeeded: Vec::new(),
            call: None,
            retry_at: None,
            backoff: Backoff::new(seed),
        }
    }

    /// Returns whether it keeps the unit. One with no value only waits its turn.
    pub fn enter(&mut self, slot: Slot, ledger: &mut Ledger) -> bool {
        let value = self.rule.by.value(&ledger[slot].unit);
        self.finds_nothing |= self.sample.add(&value);
        let digest = (!value.is_empty()).then(|| Sha256::digest(value));
        let entry = &mut ledger[slot];
        entry.digest = digest.and_then(|it| it.first_chunk().copied());
        if entry.digest.is_none() && self.checking.is_empty() {
            return false;
        }
        entry.stage = Stage::Checking;
        self.checking.push_back((slot, None));
        true
    }

    /// Keeps a unit that is done until its value is recorded.
    pub fn record(&mut self, slot: Slot, ledger: &mut Ledger) {
        ledger.free_content(slot);
        ledger[slot].stage = Stage::Recording;
        self.succeeded.push(slot);
    }

    /// A unit leaves without having succeeded. Returns the follower that may now run.
    pub fn release(&mut self, slot: Slot, ledger: &mut Ledger) -> Option<Slot> {
        ledger[slot].follows_twin = false;
        let MapEntry::Occupied(mut twins) = self.held.entry(ledger[slot].digest.take()?) else {
            return None;
        };
        let (first, followers) = twins.get_mut();
        if *first != slot {
            followers.retain(|other| *other != slot);
            return None;
        }
        let Some(next) = followers.pop_front() else {
            twins.remove();
            return None;
        };
        (*first, ledger[next].follows_twin) = (next, false);
        Some(next)
    }

    pub fn next_call(&mut self, now: Instant, ledger: &Ledger) -> Option<Sightings> {
        if self.call.is_some() || !self.is_busy() || self.retry_at > Some(now) {
            return None;
        }
        let mut asked = Vec::with_capacity(self.checking.len());
        for (slot, place) in &mut self.checking {
            *place = Some(asked.len());
            asked.extend(ledger[*slot].digest);
        }
        let recorded = self.call.insert(mem::take(&mut self.succeeded));
        Some(Sightings {
            succeeded: recorded
                .iter()
                .filter_map(|it| ledger[*it].digest)
                .collect(),
            asked,
            window: self.rule.window,
        })
    }

    pub fn answered(&mut self, seen: &[bool], ledger: &mut Ledger) -> Sighted {
        self.retry_at = None;
        self.backoff.reset();
        let mut sighted = Sighted {
            recorded: self.call.take().unwrap_or_default(),
            ..Sighted::default()
        };
        for digest in sighted.recorded.iter().filter_map(|it| ledger[*it].digest) {
            (sighted.followers).extend(self.held.remove(&digest).into_iter().flat_map(|it| it.1));
        }
        while let Some(&(slot, Some(place))) = self.checking.front() {
            self.checking.pop_front();
            match ledger[slot].digest.map(|digest| self.held.entry(digest)) {
                Some(_) if seen.get(place) == Some(&true) => {
                    sighted.duplicates.push(slot);
                    continue;
                }
                Some(MapEntry::Occupied(twins)) => {
                    twins.into_mut().1.push_back(slot);
                    ledger[slot].follows_twin = true;
                }
                Some(MapEntry::Vacant(none)) => drop(none.insert((slot, VecDeque::new()))),
                None => {}
            }
            sighted.fresh.push(slot);
        }
        sighted
    }

    pub fn failed(&mut self, now: Instant) {
        self.succeeded.extend(self.call.take().unwrap_or_default());
        self.retry_at = Some(now + self.backoff.failed());
    }

    /// Takes these of the units that wait for the store's word.
    pub fn extract(&mut self, is_taken: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let all = self.checking.iter().map(|(slot, _)| *slot);
        let taken = all.filter(|slot| is_taken(*slot)).collect();
        self.checking.retain(|(slot, _)| !is_taken(*slot));
        taken
    }

    /// For a stop: takes the units that are done, if the store is down. Giving them back would repeat them.
    pub fn abandon_failing_records(&mut self) -> Vec<Slot> {
        match self.retry_at {
            Some(_) => mem::take(&mut self.succeeded),
            None => Vec::new(),
        }
    }

    /// Whether it is time to warn that most units have no value.
    pub fn take_finds_nothing(&mut self) -> bool {
        mem::take(&mut self.finds_nothing)
    }

    pub fn checking(&self) -> usize {
        self.checking.len()
    }

    pub fn is_busy(&self) -> bool {
        self.is_recording() || !self.checking.is_empty()
    }

    pub fn is_recording(&self) -> bool {
        !self.succeeded.is_empty() || self.call.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, Stage)> {
        let recording = self.succeeded.iter().chain(self.call.iter().flatten());
        let checking = self.checking.iter().map(|(it, _)| (*it, Stage::Checking));
        checking.chain(recording.map(|slot| (*slot, Stage::Recording)))
    }
}
