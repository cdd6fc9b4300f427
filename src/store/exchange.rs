//! A worker's one call on a store. It is a single transaction, which does its parts in the order
//! of the fields below. Calls that change a scope take effect one after the other.

use std::time::Duration;

use super::record::{Counts, History, Key, Origin, ParkedUnit, Wait};
use crate::feed::Credit;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub changes: Option<Changes>,
    pub screen: Screen,
}

/// A worker's lanes share one lease, which each of its changes renews. Once that has run out,
/// the next change by any other worker frees them all. Until then they are still its own.
///
/// `done`, `updates`, `releases` and `fetches` do nothing to a lane that is not this worker's.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// A random number below 2^63, for one run of a pipeline.
    pub worker: u64,
    /// Grows with each try. A try whose serial is not above the worker's last fails, and changes
    /// nothing, so one that arrives late does no harm. The store remembers it for an hour past the lease.
    pub serial: u64,
    /// The last serial whose reply the worker got. Lanes that it leased under a later one are freed first.
    pub confirmed: u64,
    pub lease: Duration,

    /// These units are removed.
    pub done: Vec<Place>,
    pub updates: Vec<Update>,
    pub appends: Vec<Append>,
    // Here each lane that has no unit left is removed. Its number is never used again.
    /// These lanes are freed, and wait as given.
    pub releases: Vec<(u64, Wait)>,
    /// Lanes with one of these as their `paused_key`, leased or not, get the default wait.
    pub wakes: Vec<Key>,
    /// Frees every lane of this worker. Each keeps the wait that it had.
    pub leaves: bool,

    /// The most that `fetches` and `claim` return together. The last unit may go beyond the bytes.
    pub budget: Credit,
    pub fetches: Vec<Fetch>,
    pub claim: Option<Claim>,
}

/// Where a parked unit lies. Positions in a lane are above zero, grow, and are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub lane: u64,
    pub position: u64,
}

/// What has been learnt of a parked unit. It keeps the time that it has waited.
#[derive(Clone, Debug)]
pub struct Update {
    pub place: Place,
    pub history: History,
    pub to: Move,
}

#[derive(Clone, Debug)]
pub enum Move {
    Stay,
    /// To the end of its lane.
    Back,
    /// To a new lane, which has no key and is free.
    Alone(Wait),
}

/// Adds units to the end of a key's lane, at consecutive positions, and keeps their origins as
/// tombstones. A unit whose origin is a tombstone already is left out. No append makes an empty lane.
#[derive(Clone, Debug)]
pub struct Append {
    /// With none it is one unit, which gets a lane of its own.
    pub key: Option<Key>,
    /// For a lane that this makes. One that is there keeps its wait.
    pub wait: Wait,
    pub units: Vec<(Origin, ParkedUnit)>,
    /// The worker goes on with some of these units, so it needs the lane's lease. If the lane
    /// is there and is not this worker's, or a unit would be left out, nothing is added.
    pub needs_lease: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    Stored,
    /// For `needs_lease`: the place of the first unit.
    Leased(Place),
    Refused,
}

/// Asks for the next units of a lane.
#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub lane: u64,
    pub after: u64,
    pub units: usize,
}

/// Leases free lanes, those that were due first before the others, until the budget is used up.
#[derive(Clone, Debug)]
pub struct Claim {
    pub which: Which,
    pub lanes: usize,
    /// How many units to return of each, from its start. At least one is returned.
    pub units: usize,
}

#[derive(Clone, Debug)]
pub enum Which {
    /// A lane whose `why` is `Retry`, `Unavailable` or `Failing` returns only its first unit.
    Due,
    /// Due or not: all lanes, or those that have this as their key or their `paused_key`.
    /// `Store::units` and `Store::make_due` select in the same way.
    Selected(Option<Key>),
}

/// What a worker must know before it runs units that have just arrived.
#[derive(Clone, Debug, Default)]
pub struct Screen {
    /// No two are the same.
    pub keys: Vec<Key>,
    /// The numbers of their origins, in order.
    pub numbers: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// One for each append.
    pub appended: Vec<Appended>,
    /// One for each fetch, even past the budget. `None` if the lane is gone, or is not this worker's.
    pub fetched: Vec<Option<Fetched>>,
    pub claimed: Vec<Claimed>,

    /// One for each key of the screen: its lane, if it has one.
    pub lanes: Vec<Option<LaneEnd>>,
    /// At least the tombstones that have one of the screen's numbers, and few others.
    pub tombstones: Vec<Origin>,
    pub counts: Counts,
    /// When a claim may next find a lane: the earliest that a free one is due, or that the lease of
    /// some other worker which has lanes ends. It is zero if that has passed.
    pub next_due: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// In order, each with its position.
    pub units: Vec<(u64, ParkedUnit)>,
    /// The position of the last unit that the lane has.
    pub last: u64,
}

#[derive(Clone, Debug)]
pub struct Claimed {
    pub lane: u64,
    pub key: Option<Key>,
    pub wait: Wait,
    pub head: Fetched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneEnd {
    pub lane: u64,
    /// As in [`Fetched`].
    pub last: u64,
}
