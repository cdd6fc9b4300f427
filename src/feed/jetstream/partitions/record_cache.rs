//! A durable's records, for a caller that reads them often. Only what has changed is read again.

use std::collections::HashMap;

use jiff::Timestamp;

use super::records::{PartitionRecord, WorkerRecord};
use super::registry::{Key, Registry};
use crate::feed::jetstream::api::in_bulk;
use crate::feed::jetstream::fault::Result;

/// Changes are read one after another. Beyond this many, it is quicker to read all records at once.
const MOST_CHANGES: usize = 8;

#[derive(Clone, Default)]
pub struct RecordCache {
    /// The bucket's revision up to which `records` is right. Zero: nothing has been read.
    revision: u64,
    records: HashMap<u32, PartitionRecord>,
    /// Each owner's session, and when that ends unless it is renewed.
    leases: HashMap<String, (u32, Timestamp)>,
}

impl RecordCache {
    pub async fn refresh(&mut self, registry: &Registry, count: u32, now: Timestamp) -> Result<()> {
        let revision = registry.revision().await?;
        if revision == 0 {
            *self = Self::default();
        } else if !self.follow(registry, revision).await? {
            let reads = (0..count).map(|it| registry.get(Key::Partition(it)));
            let records = (0..).zip(in_bulk(reads.collect()).await?);
            self.records = records
                .filter_map(|(at, it)| Some((at, it.value?)))
                .collect();
        }
        self.revision = revision;
        self.refresh_leases(registry, now).await
    }

    /// Reads the changes up to `revision`, unless there are too many.
    async fn follow(&mut self, registry: &Registry, revision: u64) -> Result<bool> {
        if !(1..=revision).contains(&self.revision) {
            return Ok(false);
        }
        for _ in 0..MOST_CHANGES {
            if self.revision >= revision {
                return Ok(true);
            }
            let Some((partition, stored)) = registry.next_change(self.revision).await? else {
                return Ok(true);
            };
            self.revision = stored.revision;
            self.records.remove(&partition);
            self.records.extend(stored.value.map(|it| (partition, it)));
        }
        Ok(false)
    }

    async fn refresh_leases(&mut self, registry: &Registry, now: Timestamp) -> Result<()> {
        self.leases.retain(|_, (_, end)| *end > now);
        let held = self.records.values().filter(|it| it.session.is_some());
        let unknown = held.filter(|record| self.owner(record).is_none());
        let mut unknown: Vec<_> = unknown.map(|record| record.worker.clone()).collect();
        unknown.sort();
        unknown.dedup();
        let reads = unknown
            .iter()
            .map(|it| registry.get::<WorkerRecord>(Key::Worker(it)));
        for (stored, name) in in_bulk(reads.collect()).await?.into_iter().zip(&unknown) {
            self.leases.remove(name);
            if let Some(record) = stored.value
                && let Ok(end) = stored.time.checked_add(record.lease())
                && end > now
            {
                self.leases.insert(name.clone(), (record.session, end));
            }
        }
        Ok(())
    }

    pub fn get(&self, partition: u32) -> Option<&PartitionRecord> {
        self.records.get(&partition)
    }

    /// The record's worker, if that still has the partition.
    pub fn owner<'a>(&self, record: &'a PartitionRecord) -> Option<&'a str> {
        let (session, _) = self.leases.get(&record.worker)?;
        (record.session == Some(*session)).then_some(&record.worker)
    }
}
