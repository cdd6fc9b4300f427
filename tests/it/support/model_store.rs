//! A store in memory, on Tokio's clock. It is the contract written as plainly as possible, for the simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use feedmill::feed::Credit;
use feedmill::store::{
    Append, Appended, Changes, Claim, Claimed, Counts, Digest, Fetched, History, Key, KeySummary,
    LaneEnd, Move, Origin, ParkedUnit, Place, Removal, Reply, Request, Scope, Sightings, Store,
    StoreError, Sweep, Wait, Which, Why,
};
use feedmill::{Unit, async_trait};
use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct ModelStore(Mutex<BTreeMap<Scope, Records>>);

/// One scope.
#[derive(Default)]
pub(crate) struct Records {
    /// An exchange that appends fails while there are this many units.
    pub full_at: Option<u64>,
    lanes: BTreeMap<u64, Lane>,
    made: u64,
    tombstones: BTreeMap<Origin, Instant>,
    /// When each value last succeeded.
    seen: BTreeMap<Digest, Instant>,
    /// Each worker's last serial, and the end of its lease.
    workers: BTreeMap<u64, (u64, Instant)>,
}

struct Lane {
    key: Option<Key>,
    /// With the time from which it counts.
    wait: (Wait, Instant),
    /// The worker, and the serial under which it took the lease.
    owner: Option<(u64, u64)>,
    units: BTreeMap<u64, Stored>,
    given_out: u64,
}

struct Stored {
    unit: Unit,
    history: History,
    since: Instant,
}

impl Stored {
    fn read(&self) -> ParkedUnit {
        ParkedUnit {
            unit: self.unit.clone(),
            history: self.history.clone(),
            waited: self.since.elapsed(),
        }
    }
}

impl Lane {
    fn push(&mut self, stored: Stored) {
        self.given_out += 1;
        self.units.insert(self.given_out, stored);
    }

    fn due(&self) -> Instant {
        self.wait.1 + self.wait.0.due
    }

    fn wait(&self) -> Wait {
        let (wait, passed) = (self.wait.0.clone(), self.wait.1.elapsed());
        Wait {
            due: wait.due.saturating_sub(passed),
            not_before: wait.not_before.saturating_sub(passed),
            paused_for: wait.paused_for + passed * u32::from(wait.paused_key.is_some()),
            ..wait
        }
    }

    fn last(&self) -> u64 {
        self.units.last_key_value().map_or(0, |(last, _)| *last)
    }

    fn is_of(&self, worker: u64) -> bool {
        self.owner.is_some_and(|(owner, _)| owner == worker)
    }

    fn is_selected(&self, key: Option<&Key>) -> bool {
        key.is_none() || self.key.as_ref() == key || self.wait.0.paused_key.as_ref() == key
    }

    fn fetch(&self, after: u64, most: usize, budget: &mut Credit) -> Fetched {
        let mut units = Vec::new();
        for (position, stored) in self.units.range(after + 1..).take(most) {
            if budget.units == 0 || budget.bytes == 0 {
                break;
            }
            budget.units -= 1;
            budget.bytes = budget.bytes.saturating_sub(stored.unit.size());
            units.push((*position, stored.read()));
        }
        let last = self.last();
        Fetched { units, last }
    }
}

impl Records {
    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        let stored = self.lanes.values().flat_map(|lane| lane.units.values());
        stored.map(|stored| &stored.unit)
    }

    pub fn counts(&self) -> Counts {
        Counts {
            units: self.units().count() as u64,
            bytes: self.units().map(|unit| unit.size() as u64).sum(),
            keys: self.lanes.values().filter(|it| it.key.is_some()).count() as u64,
            has_tombstones: !self.tombstones.is_empty(),
        }
    }

    pub fn sweep(&mut self, which: Sweep) {
        self.tombstones.retain(|origin, made| match which {
            Sweep::Below(offset) => origin.number >= offset,
            Sweep::Between { from, below } => !(from..below).contains(&origin.number),
            Sweep::OlderThan(age) => made.elapsed() < age,
        });
    }

    pub fn seen(&mut self, request: Sightings) -> Vec<bool> {
        let is_recent = |at: &Instant| at.elapsed() < request.window;
        if !request.succeeded.is_empty() {
            self.seen.retain(|_, at| is_recent(at));
        }
        (self.seen).extend(request.succeeded.iter().map(|it| (*it, Instant::now())));
        let is_seen = |digest| self.seen.get(digest).is_some_and(is_recent);
        request.asked.iter().map(is_seen).collect()
    }

    pub fn clear_seen(&mut self) {
        self.seen.clear();
    }

    pub fn exchange(&mut self, request: Request) -> Result<Reply, StoreError> {
        let mut reply = Reply::default();
        let worker = request.changes.as_ref().map(|changes| changes.worker);
        if let Some(changes) = request.changes {
            let is_full = self.full_at.is_some_and(|most| self.counts().units >= most);
            if is_full && !changes.appends.is_empty() {
                return Err(StoreError::retry("the disk is full"));
            }
            self.renew(&changes)?;
            self.change(changes, &mut reply);
        }
        let end = |key| {
            let lane = self.lane_of(key)?;
            let last = self.lanes[&lane].last();
            Some(LaneEnd { lane, last })
        };
        reply.lanes = request.screen.keys.iter().map(end).collect();
        let is_asked = |origin: &&Origin| request.screen.numbers.contains(&origin.number);
        reply.tombstones = self.tombstones.keys().filter(is_asked).copied().collect();
        reply.counts = self.counts();
        let comes_free = |lane: &Lane| match lane.owner {
            None => Some(lane.due()),
            Some((owner, _)) => (Some(owner) != worker).then(|| self.workers[&owner].1),
        };
        let next_due = self.lanes.values().filter_map(comes_free).min();
        reply.next_due = next_due.map(|due| due - Instant::now());
        Ok(reply)
    }

    fn renew(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let (worker, now) = (changes.worker, Instant::now());
        if (self.workers.get(&worker)).is_some_and(|(last, _)| *last >= changes.serial) {
            return Err(StoreError::retry("a later exchange has been made"));
        }
        (self.workers).insert(worker, (changes.serial, now + changes.lease));
        for lane in self.lanes.values_mut() {
            lane.owner
                .take_if(|(owner, serial)| match *owner == worker {
                    true => *serial > changes.confirmed,
                    false => self.workers[owner].1 <= now,
                });
        }
        Ok(())
    }

    fn change(&mut self, changes: Changes, reply: &mut Reply) {
        let (worker, owner, now) = (
            changes.worker,
            (changes.worker, changes.serial),
            Instant::now(),
        );
        for place in changes.done {
            self.take(worker, place);
        }
        for update in changes.updates {
            let Some(mut stored) = self.take(worker, update.place) else {
                continue;
            };
            stored.history = update.history;
            match (update.to, self.lanes.get_mut(&update.place.lane).unwrap()) {
                (Move::Stay, lane) => drop(lane.units.insert(update.place.position, stored)),
                (Move::Back, lane) => lane.push(stored),
                (Move::Alone(wait), _) => self.make_lane(None, wait).1.push(stored),
            }
        }
        for append in changes.appends {
            reply.appended.push(self.append(owner, append));
        }
        self.lanes.retain(|_, lane| !lane.units.is_empty());
        for (lane, wait) in changes.releases {
            if let Some(lane) = self.lanes.get_mut(&lane).filter(|it| it.is_of(worker)) {
                (lane.owner, lane.wait) = (None, (wait, now));
            }
        }
        for lane in self.lanes.values_mut() {
            if (lane.wait.0.paused_key.as_ref()).is_some_and(|key| changes.wakes.contains(key)) {
                lane.wait = (Wait::default(), now);
            }
            lane.owner
                .take_if(|(owner, _)| changes.leaves && *owner == worker);
        }
        let mut budget = changes.budget;
        for fetch in changes.fetches {
            let lane = self.lanes.get(&fetch.lane).filter(|it| it.is_of(worker));
            (reply.fetched).push(lane.map(|it| it.fetch(fetch.after, fetch.units, &mut budget)));
        }
        if let Some(claim) = changes.claim {
            reply.claimed = self.claim(owner, &claim, budget);
        }
    }

    fn take(&mut self, worker: u64, place: Place) -> Option<Stored> {
        let lane = self.lanes.get_mut(&place.lane);
        (lane.filter(|it| it.is_of(worker))?.units).remove(&place.position)
    }

    fn lane_of(&self, key: &Key) -> Option<u64> {
        let found = self
            .lanes
            .iter()
            .find(|(_, it)| it.key.as_ref() == Some(key));
        found.map(|(number, _)| *number)
    }

    fn make_lane(&mut self, key: Option<Key>, wait: Wait) -> (u64, &mut Lane) {
        self.made += 1;
        let lane = self.lanes.entry(self.made).or_insert(Lane {
            key,
            wait: (wait, Instant::now()),
            owner: None,
            units: BTreeMap::new(),
            given_out: 0,
        });
        (self.made, lane)
    }

    fn append(&mut self, owner: (u64, u64), mut append: Append) -> Appended {
        let (count, now, mut seen) = (append.units.len(), Instant::now(), BTreeSet::new());
        (append.units).retain(|(it, _)| !self.tombstones.contains_key(it) && seen.insert(*it));
        let known = append.key.as_ref().and_then(|key| self.lane_of(key));
        let is_anothers = known.is_some_and(|lane| !self.lanes[&lane].is_of(owner.0));
        if append.needs_lease && (is_anothers || append.units.len() < count) {
            return Appended::Refused;
        }
        if append.units.is_empty() {
            return Appended::Stored;
        }
        self.tombstones
            .extend(seen.into_iter().map(|origin| (origin, now)));
        let (number, lane) = match known {
            Some(number) => (number, self.lanes.get_mut(&number).unwrap()),
            None => self.make_lane(append.key, append.wait),
        };
        let position = lane.given_out + 1;
        for (
            _,
            ParkedUnit {
                unit,
                history,
                waited,
            },
        ) in append.units
        {
            let since = now - waited;
            lane.push(Stored {
                unit,
                history,
                since,
            });
        }
        if !append.needs_lease {
            return Appended::Stored;
        }
        lane.owner.get_or_insert(owner);
        Appended::Leased(Place {
            lane: number,
            position,
        })
    }

    fn claim(&mut self, owner: (u64, u64), claim: &Claim, mut budget: Credit) -> Vec<Claimed> {
        let is_wanted = |lane: &Lane| match &claim.which {
            Which::Due => lane.due() <= Instant::now(),
            Which::Selected(key) => lane.is_selected(key.as_ref()),
        };
        let free = self
            .lanes
            .iter_mut()
            .filter(|(_, it)| it.owner.is_none() && is_wanted(it));
        let (mut free, mut claimed) = (free.collect::<Vec<_>>(), Vec::new());
        free.sort_by_key(|(_, lane)| lane.due());
        for (number, lane) in free.into_iter().take(claim.lanes) {
            let is_probe = !matches!(lane.wait.0.why, Why::Turn | Why::Operator);
            let most = match claim.which {
                Which::Due if is_probe => 1,
                _ => claim.units.max(1),
            };
            let head = lane.fetch(0, most, &mut budget);
            if head.units.is_empty() {
                break;
            }
            lane.owner = Some(owner);
            let (key, wait) = (lane.key.clone(), lane.wait());
            claimed.push(Claimed {
                lane: *number,
                key,
                wait,
                head,
            });
        }
        claimed
    }

    fn keys(&self) -> Vec<KeySummary> {
        let mut lanes: Vec<_> = self.lanes.values().collect();
        lanes.sort_by_key(|lane| lane.due());
        let mut keys = BTreeMap::new();
        for lane in lanes {
            let summary = keys.entry(&lane.key).or_insert_with(|| KeySummary {
                key: lane.key.clone(),
                units: 0,
                attempts: lane.units.values().next().unwrap().history.attempts,
                wait: lane.wait(),
                is_leased: (lane.owner).is_some_and(|(it, _)| self.workers[&it].1 > Instant::now()),
            });
            summary.units += lane.units.len() as u64;
        }
        let mut keys: Vec<_> = keys.into_values().collect();
        keys.sort_by_key(|summary| std::cmp::Reverse(summary.units));
        keys
    }

    fn remove(&mut self, which: Removal) -> u64 {
        let before = self.counts().units;
        for lane in self.lanes.values_mut() {
            lane.units.retain(|_, stored| !which.covers(&stored.unit));
        }
        self.lanes.retain(|_, lane| !lane.units.is_empty());
        self.sweep(Sweep::OlderThan(Duration::ZERO));
        before - self.counts().units
    }
}

impl ModelStore {
    pub fn with<T>(&self, scope: &Scope, call: impl FnOnce(&mut Records) -> T) -> T {
        call(self.0.lock().unwrap().entry(scope.clone()).or_default())
    }

    pub fn set_full_at(&self, units: u64) {
        let mut scopes = self.0.lock().unwrap();
        scopes.values_mut().for_each(|it| it.full_at = Some(units));
    }

    /// How many units are parked, in all scopes.
    pub fn parked(&self) -> u64 {
        self.0
            .lock()
            .unwrap()
            .values()
            .map(|it| it.counts().units)
            .sum()
    }
}

#[async_trait]
impl Store for ModelStore {
    async fn exchange(&self, scope: &Scope, request: Request) -> Result<Reply, StoreError> {
        self.with(scope, |records| records.exchange(request))
    }

    async fn seen(&self, scope: &Scope, request: Sightings) -> Result<Vec<bool>, StoreError> {
        Ok(self.with(scope, |records| records.seen(request)))
    }

    async fn clear_seen(&self, scope: &Scope) -> Result<(), StoreError> {
        self.with(scope, Records::clear_seen);
        Ok(())
    }

    async fn counts(&self, scope: &Scope) -> Result<Counts, StoreError> {
        Ok(self.with(scope, |records| records.counts()))
    }

    async fn sweep(&self, scope: &Scope, which: Sweep) -> Result<(), StoreError> {
        self.with(scope, |records| records.sweep(which));
        Ok(())
    }

    async fn keys(&self, scope: &Scope, limit: usize) -> Result<Vec<KeySummary>, StoreError> {
        Ok((self.with(scope, |it| it.keys()).into_iter().take(limit)).collect())
    }

    async fn units(
        &self,
        scope: &Scope,
        key: Option<&Key>,
        visit: &mut (dyn FnMut(ParkedUnit) -> bool + Send),
    ) -> Result<(), StoreError> {
        self.with(scope, |records| {
            let lanes = records.lanes.values().filter(|lane| lane.is_selected(key));
            lanes
                .flat_map(|it| it.units.values())
                .all(|it| visit(it.read()))
        });
        Ok(())
    }

    async fn make_due(&self, scope: &Scope, key: Option<&Key>) -> Result<u64, StoreError> {
        let make_due = |lane: &mut Lane| {
            let (why, due, not_before) = (Why::Operator, Duration::ZERO, Duration::ZERO);
            lane.wait = (
                Wait {
                    why,
                    due,
                    not_before,
                    ..lane.wait()
                },
                Instant::now(),
            );
            lane.units.len() as u64
        };
        Ok(self.with(scope, |records| {
            let lanes = records.lanes.values_mut();
            lanes.filter(|it| it.is_selected(key)).map(make_due).sum()
        }))
    }

    async fn remove(&self, scope: &Scope, which: Removal) -> Result<u64, StoreError> {
        Ok(self.with(scope, |records| records.remove(which)))
    }

    async fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
