//! What a store keeps.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::feed::{Durable, Terms};
pub use crate::unit::Origin;
use crate::unit::Unit;

/// A selector's value, of any length and any bytes. Units that lack it have the empty key.
pub type Key = Bytes;

/// Whose records these are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub feed: String,
    /// Empty for a queue, whose readers all share its work.
    pub durable: String,
}

impl Scope {
    pub fn new(feed: &str, terms: Terms, durable: &Durable) -> Self {
        Self {
            feed: feed.to_owned(),
            durable: match terms.log {
                true => durable.name.clone(),
                false => String::new(),
            },
        }
    }
}

/// What is known of a unit's failures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The tries that counted.
    pub attempts: u32,
    /// How often the handler was unavailable for it.
    pub put_off: u32,
    /// The largest batch that it may run in. Zero sets no limit.
    pub batch_limit: u32,
    /// Why it last failed. It may hold any character.
    pub reason: String,
}

/// A unit in a store.
#[derive(Clone, Debug, PartialEq)]
pub struct ParkedUnit {
    /// It comes back with the same body, headers, key, id, partition, offset,
    /// timestamp, deliveries and lineage.
    pub unit: Unit,
    pub history: History,
    /// The time since it first failed or was parked.
    pub waited: Duration,
}

/// What a lane waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Why {
    /// Only a free handler.
    #[default]
    Turn,
    /// The next try of its first unit.
    Retry,
    /// The next probe of a key for which the handler is unavailable.
    Unavailable,
    /// The next probe of a key whose units keep failing.
    Failing,
    /// Nothing: someone has asked for it to be tried now.
    Operator,
}

/// When a lane may go on. Durations count from now, and read as zero once they have passed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    pub why: Why,
    /// When a worker should claim it.
    pub due: Duration,
    /// When its first unit may run. It is later than `due` if the unit reaches its `max_age` first.
    pub not_before: Duration,
    pub reason: String,
    /// The paused key that it waits for, which need not be its own.
    pub paused_key: Option<Key>,
    /// How many probes of that key have failed.
    pub probes: u32,
    /// How long that key has been paused. It grows while the lane waits.
    pub paused_for: Duration,
}

/// How much a scope has parked, leased or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub units: u64,
    /// The sum of [`Unit::size`], and of the inputs that are kept for an output.
    pub bytes: u64,
    /// Lanes that have a key.
    pub keys: u64,
    pub has_tombstones: bool,
}

/// One key's parked units, for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySummary {
    /// `None` for all the units that wait by themselves. The rest is then of the one that is due first.
    pub key: Option<Key>,
    pub units: u64,
    /// Those of its first unit.
    pub attempts: u32,
    pub wait: Wait,
    /// A worker has it now.
    pub is_leased: bool,
}

/// Which tombstones are no longer needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// A log has settled every offset below this one.
    Below(u64),
    /// The same for one partition, whose origins have the numbers from `from` on.
    Between {
        from: u64,
        below: u64,
    },
    OlderThan(Duration),
}

/// Which parked units to remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    All,
    /// Those from this offset on, which the log will bring again. One that was
    /// published before `since` is of an earlier log of that name, and stays.
    From {
        offset: u64,
        since: Option<Timestamp>,
    },
    /// For each of these partitions, which of its units. All other units stay.
    ByPartition(BTreeMap<u32, Removal>),
    /// No unit, and only the tombstones.
    Nothing,
}

impl Removal {
    pub fn covers(&self, unit: &Unit) -> bool {
        match self {
            Self::All => true,
            Self::From { offset, since } => {
                let is_earlier = unit.timestamp.is_some() && unit.timestamp < *since;
                unit.offset >= Some(*offset) && !is_earlier
            }
            Self::ByPartition(each) => (unit.partition)
                .and_then(|number| each.get(&number))
                .is_some_and(|own| own.covers(unit)),
            Self::Nothing => false,
        }
    }
}
