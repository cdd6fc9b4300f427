//! Changes to lanes and their units. They are worked out in memory, and then written together.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::chunk::{self, Entry};
use super::rows::{
    Chunk, Digest, LaneState, Lease, NewLane, StoredWait, Time, Totals, digest, signed, unsigned,
};
use super::tables::{Span, Tables, Write};
use super::tombstones;
use crate::store::error::StoreError;
use crate::store::exchange::{Append, Appended, Move, Place, Update};
use crate::store::record::{Key, Origin, Wait};

/// A lane as it will be.
struct Draft {
    units: i64,
    positions: i64,
    has_key: bool,
    /// Whether its units may be removed and updated.
    is_own: bool,
    is_resized: bool,
    /// The chunks that are added at its end.
    tail: Vec<Chunk>,
    /// Its row, if it has none yet.
    new: Option<NewLane>,
}

pub struct Edit {
    now: Time,
    totals: Totals,
    lanes: BTreeMap<i64, Draft>,
    by_key: HashMap<Digest, i64>,
    removed_chunks: Vec<[i64; 2]>,
    added_chunks: Vec<Chunk>,
    added_tombstones: Vec<Origin>,
    buffer: Vec<u8>,
}

/// Where the units lie that are done, which are in order, and those that are updated.
pub fn spans(done: &[Place], updates: &[Update]) -> Vec<Span> {
    let span = |from: &Place, to: &Place, is_removed| Span {
        lane: signed(from.lane),
        from: signed(from.position),
        to: signed(to.position),
        is_removed,
    };
    done.chunk_by(|a, b| a.lane == b.lane && b.position - a.position <= 1)
        .filter_map(|run| Some(span(run.first()?, run.last()?, true)))
        .chain(updates.iter().map(|it| span(&it.place, &it.place, false)))
        .collect()
}

impl Edit {
    /// `lanes` are all that it will touch. With no worker, it may change any of them.
    pub fn new(now: Time, totals: Totals, lanes: Vec<LaneState>, worker: Option<i64>) -> Self {
        let mut edit = Self {
            now,
            totals,
            lanes: BTreeMap::new(),
            by_key: HashMap::default(),
            removed_chunks: Vec::new(),
            added_chunks: Vec::new(),
            added_tombstones: Vec::new(),
            buffer: Vec::new(),
        };
        for state in lanes {
            let draft = Draft {
                units: state.units,
                positions: state.positions,
                has_key: state.digest.is_some(),
                is_own: worker.is_none() || state.worker == worker,
                is_resized: false,
                tail: Vec::new(),
                new: None,
            };
            edit.lanes.insert(state.lane, draft);
            edit.by_key.extend(state.digest.map(|it| (it, state.lane)));
        }
        edit
    }

    pub fn owns(&self, lane: i64) -> bool {
        self.lanes.get(&lane).is_some_and(|draft| draft.is_own)
    }

    /// `touched` are the chunks at the [`spans`] of the other two.
    pub fn remove_and_update(
        &mut self,
        mut touched: Vec<Chunk>,
        done: &[Place],
        updates: Vec<Update>,
    ) -> Result<(), StoreError> {
        touched.retain(|chunk| self.owns(chunk.lane));
        let mut kept = BTreeMap::new();
        for chunk in &touched {
            self.removed_chunks.push([chunk.lane, chunk.last]);
            if chunk.data.is_empty() {
                self.subtract(chunk.lane, chunk.units, chunk.bytes);
                continue;
            }
            for entry in chunk::entries(&chunk.data)? {
                let place = place(chunk.lane, entry.position);
                if done.binary_search(&place).is_ok() {
                    self.subtract(chunk.lane, 1, entry.size);
                } else {
                    kept.insert(place, entry);
                }
            }
        }
        for update in updates {
            let Some(mut entry) = kept.remove(&update.place) else {
                continue;
            };
            entry.history = update.history;
            let from = signed(update.place.lane);
            let to = match update.to {
                Move::Stay => {
                    kept.insert(update.place, entry);
                    continue;
                }
                Move::Back => from,
                Move::Alone(wait) => self.add_lane(None, wait, None),
            };
            self.subtract(from, 1, entry.size);
            self.push(to, entry);
        }
        for old in &touched {
            let mut new = Vec::new();
            let range = place(old.lane, old.first)..;
            let within = |(at, _): &(&Place, _)| **at <= place(old.lane, old.last);
            for (_, entry) in kept.range(range).take_while(within) {
                entry.push_to(&mut new, old.lane);
            }
            self.added_chunks.append(&mut new);
        }
        Ok(())
    }

    /// `tombstones` has at least those with the numbers of these units.
    pub fn append(
        &mut self,
        append: Append,
        lease: Lease,
        tombstones: &mut HashSet<Origin>,
    ) -> Appended {
        let key = append.key.map(|key| (digest(&key), key));
        let existing = key
            .as_ref()
            .and_then(|key| self.by_key.get(&key.0).copied());
        let mut units = append.units;
        let (offered, known) = (units.len(), self.added_tombstones.len());
        units.retain(|(origin, _)| tombstones.insert(*origin));
        self.added_tombstones.extend(units.iter().map(|it| it.0));
        let is_foreign = existing.is_some_and(|lane| !self.owns(lane));
        if append.needs_lease && (is_foreign || units.len() < offered.max(1)) {
            for origin in self.added_tombstones.drain(known..) {
                tombstones.remove(&origin);
            }
            return Appended::Refused;
        }
        if units.is_empty() {
            return Appended::Stored;
        }
        let lease = append.needs_lease.then_some(lease);
        let lane = existing.unwrap_or_else(|| self.add_lane(key, append.wait, lease));
        let first = self.lanes.get(&lane).map_or(0, |draft| draft.positions) + 1;
        let mut buffer = std::mem::take(&mut self.buffer);
        for (_, unit) in units {
            self.push(lane, Entry::new(unit, self.now, &mut buffer));
        }
        self.buffer = buffer;
        match lease {
            Some(_) => Appended::Leased(place(lane, first)),
            None => Appended::Stored,
        }
    }

    /// Writes all but the totals, which it returns.
    pub fn save<T: Tables>(mut self, tables: &T) -> Result<Totals, T::Error> {
        let (mut added, mut resized, mut removed) = (Vec::new(), Vec::new(), Vec::new());
        for (lane, mut draft) in self.lanes {
            self.added_chunks.append(&mut draft.tail);
            if let Some(new) = draft.new {
                let units = draft.units;
                added.push(NewLane { units, ..new });
            } else if draft.units == 0 {
                self.totals.keys -= i64::from(draft.has_key);
                removed.push(lane);
            } else if draft.is_resized {
                resized.push([lane, draft.units, draft.positions]);
            }
        }
        let groups = tombstones::pack(self.added_tombstones);
        self.totals.tombstone_groups += signed(groups.len());
        tables.write(Write::RemoveChunks(self.removed_chunks))?;
        tables.write(Write::RemoveLanes(removed))?;
        tables.write(Write::ResizeLanes(resized))?;
        tables.write(Write::AddLanes(added))?;
        tables.write(Write::AddChunks(self.added_chunks))?;
        tables.write(Write::AddTombstones(groups))?;
        Ok(self.totals)
    }

    fn add_lane(&mut self, key: Option<(Digest, Key)>, wait: Wait, lease: Option<Lease>) -> i64 {
        self.totals.last_lane += 1;
        self.totals.keys += i64::from(key.is_some());
        let lane = self.totals.last_lane;
        let (digest, key) = key.unzip();
        self.by_key.extend(digest.clone().map(|it| (it, lane)));
        let draft = Draft {
            units: 0,
            positions: 0,
            has_key: key.is_some(),
            is_own: lease.is_some(),
            is_resized: false,
            tail: Vec::new(),
            new: Some(NewLane {
                lane,
                key,
                digest,
                units: 0,
                lease,
                wait: StoredWait::new(wait, self.now),
            }),
        };
        self.lanes.insert(lane, draft);
        lane
    }

    fn push(&mut self, lane: i64, mut entry: Entry<'_>) {
        if let Some(draft) = self.lanes.get_mut(&lane) {
            draft.positions += 1;
            draft.units += 1;
            draft.is_resized = true;
            self.totals.units += 1;
            self.totals.bytes += entry.size;
            entry.position = draft.positions;
            entry.push_to(&mut draft.tail, lane);
        }
    }

    fn subtract(&mut self, lane: i64, units: i64, bytes: i64) {
        if let Some(draft) = self.lanes.get_mut(&lane) {
            draft.units -= units;
            draft.is_resized = true;
            self.totals.units -= units;
            self.totals.bytes -= bytes;
        }
    }
}

pub fn place(lane: i64, position: i64) -> Place {
    Place {
        lane: unsigned(lane),
        position: unsigned(position),
    }
}
