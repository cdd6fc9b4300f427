//! The lanes that this worker has leased from the store: how far each is read, and what the store must be told.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use foldhash::{HashMap, HashSet};

use crate::engine::ledger::Stored;
use crate::engine::pace::Recent;
use crate::store::{Changes, Fetch, Fetched, Key, LaneEnd, Place, Update, Wait};

struct Claim {
    lane: u64,
    /// The hash of the lane's key.
    key: Option<u64>,
    /// How many of its units are in memory.
    held: usize,
    /// The position up to which it has been read, and the last that it is known to have.
    cursor: u64,
    last: u64,
    /// No more is read of a lane that was waiting until its first unit is over.
    is_moving: bool,
    recent: Recent,
    /// Units were dropped from memory, so it is released with this wait once the rest are over.
    closing: Option<Wait>,
    /// It is no longer this worker's. The units in memory still run, in order.
    is_lost: bool,
}

/// What is told again if an exchange fails. All of it can be told twice.
#[derive(Clone, Default)]
struct News {
    done: Vec<Place>,
    updates: Vec<Update>,
    releases: Vec<(u64, Wait)>,
    wakes: Vec<Key>,
}

impl News {
    fn is_empty(&self) -> bool {
        (self.done.len() + self.updates.len() + self.releases.len() + self.wakes.len()) == 0
    }

    fn append(&mut self, later: Self) {
        self.done.extend(later.done);
        self.updates.extend(later.updates);
        self.releases.extend(later.releases);
        self.wakes.extend(later.wakes);
    }
}

#[derive(Default)]
pub(super) struct Claims {
    claims: BTreeMap<u64, Claim>,
    by_lane: HashMap<u64, u64>,
    made: u64,
    /// The claims that may need a fetch, or may be over.
    changed: BTreeSet<u64>,
    news: News,
    /// What the exchange that is out tells, and for which claims it fetches.
    sent: (News, Vec<u64>),
}

impl Claims {
    pub fn len(&self) -> usize {
        self.claims.len()
    }

    /// Begins a claim, and returns its number.
    pub fn add(&mut self, lane: u64, key: Option<u64>, is_moving: bool) -> u64 {
        self.made += 1;
        if let Some(earlier) = self.by_lane.insert(lane, self.made) {
            self.lose(earlier);
        }
        let claim = Claim {
            lane,
            key,
            held: 0,
            cursor: 0,
            last: 0,
            is_moving,
            recent: Recent::default(),
            closing: None,
            is_lost: false,
        };
        self.claims.insert(self.made, claim);
        self.made
    }

    /// The claim on a lane that an append has leased.
    pub fn get_or_add(&mut self, lane: u64, key: u64) -> u64 {
        let known = self.by_lane.get(&lane).copied();
        known.unwrap_or_else(|| self.add(lane, Some(key), true))
    }

    /// So many more of a claim's units are in memory, and it has been read up to `cursor`.
    pub fn loaded(&mut self, id: u64, units: usize, cursor: Option<u64>, last: u64) {
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.held += units;
            (claim.cursor, claim.last) = (cursor.unwrap_or(claim.cursor), last);
            self.changed.insert(id);
        }
    }

    /// A claim's lane, and the hash of its key.
    pub fn lane(&self, id: u64) -> Option<(u64, Option<u64>)> {
        self.claims.get(&id).map(|claim| (claim.lane, claim.key))
    }

    /// Whether a new unit of this lane's key may wait in memory. Under order, all that is parked must be there first.
    pub fn admits(&mut self, end: LaneEnd, is_ordered: bool) -> bool {
        let Some(id) = self.by_lane.get(&end.lane) else {
            return false;
        };
        let Some(claim) = self.claims.get_mut(id).filter(|it| it.closing.is_none()) else {
            return false;
        };
        if mem::replace(&mut claim.last, end.last) != end.last {
            self.changed.insert(*id);
        }
        !is_ordered || claim.cursor >= end.last
    }

    pub fn finished(&mut self, now: Instant, units: &[Stored]) {
        for run in units.chunk_by(|one, other| one.claim == other.claim) {
            self.news.done.extend(run.iter().map(|unit| unit.place));
            if let Some(claim) = self.claims.get_mut(&run[0].claim) {
                claim.held -= run.len();
                claim.is_moving = true;
                claim.recent.add(now, run.len());
                self.changed.insert(run[0].claim);
            }
        }
    }

    /// A unit was finished before the store had answered for its copy.
    pub fn finished_early(&mut self, place: Place) {
        self.news.done.push(place);
    }

    /// A unit stays in the store, and is gone from memory. With a `wait` it is still in its lane.
    pub fn dropped(&mut self, id: u64, update: Option<Update>, wait: Option<Wait>) {
        self.news.updates.extend(update);
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.held -= 1;
            claim.is_moving = true;
            claim.closing = claim.closing.take().or(wait);
            self.changed.insert(id);
        }
    }

    pub fn wake(&mut self, keys: Vec<Key>) {
        self.news.wakes.extend(keys);
    }

    /// Ends the claims that are over, and says whether any other should be read further.
    pub fn review(&mut self, now: Instant, batch: usize) -> bool {
        for id in mem::take(&mut self.changed) {
            let Some(claim) = self.claims.get(&id) else {
                continue;
            };
            if claim.held > 0 || !(claim.is_lost || claim.key.is_none() || claim.closing.is_some())
            {
                self.changed.extend(claim.fetch(now, batch).map(|_| id));
            } else if let Some(claim) = self.claims.remove(&id).filter(|it| !it.is_lost) {
                self.by_lane.remove(&claim.lane);
                (self.news.releases).extend(claim.closing.map(|wait| (claim.lane, wait)));
            }
        }
        !self.changed.is_empty()
    }

    /// Adds the news, and fetches of at most `units` in all, but for the keys that are `skipped`.
    pub fn tell(
        &mut self,
        now: Instant,
        changes: &mut Changes,
        (batch, mut units): (usize, usize),
        skipped: &HashSet<u64>,
    ) {
        self.review(now, batch);
        let news = mem::take(&mut self.news);
        self.sent = (news.clone(), Vec::new());
        (changes.done, changes.updates) = (news.done, news.updates);
        (changes.releases, changes.wakes) = (news.releases, news.wakes);
        for id in &self.changed {
            let claim = &self.claims[id];
            if let Some(mut fetch) = claim.fetch(now, batch).filter(|_| units > 0)
                && !claim.key.is_some_and(|key| skipped.contains(&key))
            {
                fetch.units = fetch.units.min(units);
                units -= fetch.units;
                changes.fetches.push(fetch);
                self.sent.1.push(*id);
            }
        }
    }

    /// The exchange went through. Returns what each claim has fetched.
    pub fn answered(&mut self, fetched: Vec<Option<Fetched>>) -> Vec<(u64, Fetched)> {
        let (_, ids) = mem::take(&mut self.sent);
        let mut found = Vec::new();
        for (id, fetched) in ids.into_iter().zip(fetched) {
            match fetched {
                Some(fetched) => found.push((id, fetched)),
                None => self.lose(id),
            }
        }
        found
    }

    pub fn failed(&mut self) {
        let (earlier, _) = mem::take(&mut self.sent);
        let later = mem::replace(&mut self.news, earlier);
        self.news.append(later);
    }

    /// The held units are gone. What was learnt of them is still told.
    pub fn forget(&mut self) {
        self.claims.clear();
        self.by_lane.clear();
        self.changed.clear();
        self.sent.1.clear();
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn is_telling(&self) -> bool {
        self.has_news() || !self.sent.0.is_empty()
    }

    fn lose(&mut self, id: u64) {
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.is_lost = true;
            if self.by_lane.get(&claim.lane) == Some(&id) {
                self.by_lane.remove(&claim.lane);
            }
            self.changed.insert(id);
        }
    }
}

impl Claim {
    /// A lane is read two batches ahead, and further while it moves fast.
    fn fetch(&self, now: Instant, batch: usize) -> Option<Fetch> {
        let ahead = batch.saturating_add(self.recent.count(now));
        let is_low = self.is_moving && self.cursor < self.last && self.held <= ahead;
        let is_open = !self.is_lost && self.closing.is_none();
        (is_open && (is_low || self.held == 0)).then(|| Fetch {
            lane: self.lane,
            // With nothing in memory, whatever is left is wanted, and an empty lane shows as gone.
            after: if self.held == 0 { 0 } else { self.cursor },
            units: ahead.saturating_mul(2) - self.held,
        })
    }
}
