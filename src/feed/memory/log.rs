//! The entries of a memory stream, and the durables that read them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::progress::{Claim, Progress};
use crate::feed::{Credit, Depth, Durable, Marker, Start, start};
use crate::unit::{Unit, UnitId};

pub(super) struct Log {
    name: Arc<str>,
    /// The offset of the oldest entry retained.
    first: u64,
    entries: VecDeque<Unit>,
    /// One moment on both clocks, so that timestamps follow Tokio's.
    epoch: (Timestamp, Instant),
    pub durables: BTreeMap<String, Progress>,
    pub marker: Option<Marker>,
    pub closed: bool,
}

impl Log {
    pub fn new(name: Arc<str>) -> Self {
        Self {
            name,
            first: 1,
            entries: VecDeque::new(),
            epoch: (Timestamp::now(), Instant::now()),
            durables: BTreeMap::new(),
            marker: None,
            closed: false,
        }
    }

    pub fn now(&self) -> Timestamp {
        let (time, instant) = self.epoch;
        time.checked_add(instant.elapsed())
            .unwrap_or(Timestamp::MAX)
    }

    /// The offset that the next entry gets.
    pub fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        (!self.entries.is_empty()).then(|| self.first..=self.end() - 1)
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Unit> {
        self.entries.iter()
    }

    pub fn append(&mut self, unit: Unit) -> u64 {
        let offset = self.end();
        self.entries.push_back(Unit {
            id: Some(UnitId::at(&self.name, offset)),
            offset: Some(offset),
            timestamp: Some(self.now()),
            attempt: 0,
            deliveries: None,
            ..unit
        });
        offset
    }

    /// A durable that has read nothing yet.
    pub fn starting_at(&self, start: Start) -> Progress {
        Progress::new(match start {
            Start::First => self.first,
            Start::Next => self.end(),
            Start::Offset(offset) => offset.clamp(self.first, self.end()),
            Start::Time(time) => self.first_since(time),
            Start::Ago(age) => self.first_since(start::before(self.now(), age)),
        })
    }

    fn first_since(&self, time: Timestamp) -> u64 {
        let earlier = |unit: &Unit| unit.timestamp < Some(time);
        self.first + self.entries.partition_point(earlier) as u64
    }

    /// The durable's progress, which begins now if it is new.
    pub fn join(&mut self, durable: &Durable) -> &mut Progress {
        let fresh = self.starting_at(durable.start);
        self.durables.entry(durable.name.clone()).or_insert(fresh)
    }

    /// Leases the oldest entries that are due, and shows each with its delivery count.
    pub fn lease(&mut self, claim: &Claim, credit: Credit, mut take: impl FnMut(&Unit, u32)) {
        let (now, end) = (Instant::now(), self.end());
        let Some(progress) = self.durables.get_mut(&claim.durable) else {
            return;
        };
        progress.expire(now);
        let mut bytes = 0;
        for _ in 0..credit.units {
            let Some(offset) = progress.oldest_due(end).filter(|_| bytes < credit.bytes) else {
                break;
            };
            let unit = &self.entries[(offset - self.first) as usize];
            bytes += unit.size();
            take(unit, progress.deliver(offset, claim, now));
        }
    }

    pub fn depth(&mut self, durable: &Durable) -> Depth {
        let (mut fresh, end) = (self.starting_at(durable.start), self.end());
        let progress = self.durables.get_mut(&durable.name).unwrap_or(&mut fresh);
        progress.expire(Instant::now());
        progress.depth(&self.name, end)
    }

    /// The entries that the durable has not settled.
    pub fn unsettled(&self, durable: &Durable) -> Vec<Unit> {
        let fresh = self.starting_at(durable.start);
        let progress = self.durables.get(&durable.name).unwrap_or(&fresh);
        let entry = |offset| self.entries[(offset - self.first) as usize].clone();
        progress.unsettled(self.end()).map(entry).collect()
    }

    /// Erases every entry on purpose, so that no durable counts one as lost.
    pub fn purge(&mut self) -> u64 {
        let (count, end) = (self.entries.len() as u64, self.end());
        self.entries.clear();
        self.first = end;
        for progress in self.durables.values_mut() {
            progress.skip_to(end);
            progress.clear_losses();
        }
        count
    }
}
