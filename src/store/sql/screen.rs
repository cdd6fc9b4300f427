//! The last part of an exchange, and all of one with no changes. It runs for each batch, so each
//! database reads it in its own quickest way.

use foldhash::HashMap;

use super::rows::{Digest, Time, Totals, between, digest, unsigned};
use super::tombstones;
use crate::store::exchange::{LaneEnd, Reply, Screen};

/// What a database found. The default is that of a scope which has never been written to.
#[derive(Default)]
pub struct Found {
    pub now: Time,
    pub totals: Totals,
    /// At least the lanes of the screen's keys, each with its number and last position.
    pub lanes: HashMap<Digest, [i64; 2]>,
    pub tombstone_groups: Vec<Vec<u8>>,
    pub next_due: Option<Time>,
}

impl Found {
    pub fn complete(self, screen: &Screen, reply: Reply) -> Reply {
        let end_of = |key| {
            let [lane, last] = self.lanes.get(&digest(key))?.map(unsigned);
            Some(LaneEnd { lane, last })
        };
        Reply {
            lanes: match self.lanes.is_empty() {
                true => vec![None; screen.keys.len()],
                false => screen.keys.iter().map(end_of).collect(),
            },
            tombstones: tombstones::unpack(&self.tombstone_groups, &screen.numbers),
            counts: self.totals.counts(),
            next_due: self.next_due.map(|due| between(self.now, due)),
            ..reply
        }
    }
}
