//! A worker's side of a store, and short ways to write its requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use feedmill::Unit;
use feedmill::feed::Credit;
use feedmill::store::*;

pub const HOUR: Duration = Duration::from_secs(3600);

pub const PLENTY: Credit = Credit {
    units: 100_000,
    bytes: 1 << 30,
};

/// One worker. It numbers its calls, and confirms each reply.
pub struct Client {
    pub store: Arc<dyn Store>,
    pub scope: Scope,
    pub worker: u64,
    pub serial: u64,
    pub confirmed: u64,
    pub lease: Duration,
}

impl Client {
    pub fn new(store: &Arc<dyn Store>) -> Self {
        Self {
            store: Arc::clone(store),
            scope: Scope {
                feed: "events".into(),
                durable: "webhooks".into(),
            },
            worker: fastrand::u64(..1 << 63),
            serial: 0,
            confirmed: 0,
            lease: HOUR,
        }
    }

    /// The changes that `fill` makes to those of a call that only renews the lease.
    pub fn request(&mut self, fill: impl FnOnce(&mut Changes)) -> Request {
        self.serial += 1;
        let mut changes = Changes {
            worker: self.worker,
            serial: self.serial,
            confirmed: self.confirmed,
            lease: self.lease,
            budget: PLENTY,
            ..Changes::default()
        };
        fill(&mut changes);
        Request {
            changes: Some(changes),
            screen: Screen::default(),
        }
    }

    pub async fn send(&mut self, request: Request) -> Result<Reply, StoreError> {
        let reply = self.store.exchange(&self.scope, request).await?;
        self.confirmed = self.serial;
        Ok(reply)
    }

    pub async fn try_change(
        &mut self,
        fill: impl FnOnce(&mut Changes),
    ) -> Result<Reply, StoreError> {
        let request = self.request(fill);
        self.send(request).await
    }

    pub async fn change(&mut self, fill: impl FnOnce(&mut Changes)) -> Reply {
        self.try_change(fill).await.unwrap()
    }

    pub async fn park(&mut self, appends: impl Into<Vec<Append>>) -> Vec<Appended> {
        self.change(|it| it.appends = appends.into()).await.appended
    }

    /// Parks in a lane that this worker then has, and returns its places.
    pub async fn park_leased(&mut self, append: Append) -> Vec<Place> {
        let units = append.units.len() as u64;
        let [Appended::Leased(first)] = self.park([leased(append)]).await[..] else {
            panic!("the lane was not leased");
        };
        let positions = first.position..first.position + units;
        positions
            .map(|position| Place { position, ..first })
            .collect()
    }

    pub async fn claim(&mut self, which: Which) -> Vec<Claimed> {
        self.change(|it| it.claim = claim(which)).await.claimed
    }

    /// All of a lane, if it is this worker's.
    pub async fn fetch(&mut self, lane: u64) -> Option<Fetched> {
        let mut reply = self.change(|it| it.fetches = vec![fetch(lane)]).await;
        reply.fetched.remove(0)
    }

    pub async fn screen(&self, keys: &[&str], numbers: &[u64]) -> Reply {
        let screen = Screen {
            keys: keys.iter().map(|name| key(name)).collect(),
            numbers: numbers.to_vec(),
        };
        let changes = None;
        let request = Request { changes, screen };
        self.store.exchange(&self.scope, request).await.unwrap()
    }

    /// Each number stands for a digest, and they are spread as real ones are.
    pub async fn seen(
        &self,
        succeeded: impl IntoIterator<Item = u128>,
        asked: impl IntoIterator<Item = u128>,
        window: Duration,
    ) -> Vec<bool> {
        const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let digest = |number: u128| number.wrapping_mul(SPREAD).to_be_bytes();
        let request = Sightings {
            succeeded: succeeded.into_iter().map(digest).collect(),
            asked: asked.into_iter().map(digest).collect(),
            window,
        };
        self.store.seen(&self.scope, request).await.unwrap()
    }

    pub async fn counts(&self) -> Counts {
        self.store.counts(&self.scope).await.unwrap()
    }

    pub async fn keys(&self) -> Vec<KeySummary> {
        self.store.keys(&self.scope, 1000).await.unwrap()
    }

    pub async fn units(&self, key: Option<Key>) -> Vec<ParkedUnit> {
        let mut units = Vec::new();
        let mut visit = |unit| {
            units.push(unit);
            true
        };
        let listed = self.store.units(&self.scope, key.as_ref(), &mut visit);
        listed.await.unwrap();
        units
    }

    /// The offsets of a key's units, or of all.
    pub async fn listed(&self, name: Option<&str>) -> Vec<u64> {
        let units = self.units(name.map(key)).await;
        units.iter().map(|it| it.unit.offset.unwrap()).collect()
    }
}

pub fn key(name: &str) -> Key {
    name.to_owned().into()
}

pub fn origin(number: u64) -> Origin {
    Origin {
        number,
        print: !number,
    }
}

/// An offset that no other call has given.
pub fn new_offset() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub const UNIT_BYTES: u64 = 256;

pub fn parked(offset: u64) -> (Origin, ParkedUnit) {
    let mut unit = Unit::new(vec![b'x'; UNIT_BYTES as usize]);
    unit.offset = Some(offset);
    let parked = ParkedUnit {
        unit,
        history: History::default(),
        waited: Duration::ZERO,
    };
    (origin(offset), parked)
}

/// The units at these offsets, due now.
pub fn append(name: &str, offsets: impl IntoIterator<Item = u64>) -> Append {
    Append {
        key: Some(key(name)),
        wait: Wait::default(),
        units: offsets.into_iter().map(parked).collect(),
        needs_lease: false,
    }
}

pub fn alone(offset: u64) -> Append {
    Append {
        key: None,
        ..append("", [offset])
    }
}

pub fn leased(append: Append) -> Append {
    Append {
        needs_lease: true,
        ..append
    }
}

pub fn waiting(wait: Wait, append: Append) -> Append {
    Append { wait, ..append }
}

pub fn wait(why: Why, due: Duration) -> Wait {
    Wait {
        why,
        due,
        not_before: due,
        ..Wait::default()
    }
}

/// For an hour, on this key.
pub fn paused(name: &str) -> Wait {
    Wait {
        reason: "503".into(),
        paused_key: Some(key(name)),
        probes: 2,
        paused_for: HOUR,
        ..wait(Why::Unavailable, HOUR)
    }
}

pub fn history(attempts: u32) -> History {
    History {
        attempts,
        ..History::default()
    }
}

pub fn update(place: Place, attempts: u32, to: Move) -> Update {
    let history = history(attempts);
    Update { place, history, to }
}

pub fn fetch(lane: u64) -> Fetch {
    Fetch {
        lane,
        after: 0,
        units: PLENTY.units,
    }
}

pub fn claim(which: Which) -> Option<Claim> {
    Some(Claim {
        which,
        lanes: PLENTY.units,
        units: PLENTY.units,
    })
}

pub fn offsets(fetched: &Fetched) -> Vec<u64> {
    let units = fetched.units.iter();
    units.map(|(_, it)| it.unit.offset.unwrap()).collect()
}

/// The offsets that came of each lane.
pub fn heads(claimed: &[Claimed]) -> Vec<Vec<u64>> {
    claimed.iter().map(|it| offsets(&it.head)).collect()
}

pub fn places(lane: u64, fetched: &Fetched) -> Vec<Place> {
    let positions = fetched.units.iter().map(|(position, _)| *position);
    positions.map(|position| Place { lane, position }).collect()
}

/// Equal but for the time that a test takes.
#[track_caller]
pub fn assert_near(found: Duration, expected: Duration) {
    assert!(
        found.abs_diff(expected) < HOUR / 10,
        "{found:?} is not {expected:?}"
    );
}

#[track_caller]
pub fn assert_error(error: &StoreError, is_fatal: bool, words: &str) {
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.is_fatal(), is_fatal, "{error}");
}
