//! A session's hold on a partition's record. Dropping it lets the partition go.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::sleep;

use super::membership::Membership;
use super::records::PartitionRecord;
use super::registry::{Key, Registry};
use crate::feed::Remedy;
use crate::feed::jetstream::fault::{Fault, Result};

/// A pipeline that drops everything drops its member within this time, and its lease then decides.
const PAUSE: Duration = Duration::from_millis(250);

pub struct Claim {
    membership: Arc<Membership>,
    partition: u32,
    revision: u64,
    /// The record may name this session, even if the write was not confirmed.
    may_be_held: bool,
}

impl Claim {
    /// It holds nothing yet. `None`: this session has a claim on the partition already.
    pub fn reserve(membership: &Arc<Membership>, partition: u32) -> Option<Self> {
        membership.reserve(partition).then(|| Self {
            membership: Arc::clone(membership),
            partition,
            revision: 0,
            may_be_held: false,
        })
    }

    /// Takes the partition if its record is still at `revision`, and returns the new revision.
    pub async fn take(
        &mut self,
        registry: &Registry,
        revision: u64,
        record: &PartitionRecord,
    ) -> Result<Option<u64>> {
        self.may_be_held = true;
        let key = Key::Partition(self.partition);
        let taken = registry
            .replace(key, revision, &record.within(registry.room()))
            .await?;
        (self.may_be_held, self.revision) = (taken.is_some(), taken.unwrap_or(0));
        Ok(taken)
    }

    /// Writes the record, unless the partition has gone to another. One with no session lets it go.
    pub async fn write(&mut self, record: &PartitionRecord) -> Result<()> {
        let (membership, partition) = (&self.membership, self.partition);
        let (registry, key) = (membership.registry().await?, Key::Partition(partition));
        let record = &record.within(registry.room());
        loop {
            if let Some(revision) = registry.replace(key, self.revision, record).await? {
                (self.may_be_held, self.revision) = (record.session.is_some(), revision);
                return Ok(());
            }
            // An earlier write may have been stored, and only its confirm lost.
            let stored = registry.get::<PartitionRecord>(key).await?;
            if record.session.is_none() && stored.value.as_ref() == Some(record) {
                self.may_be_held = false;
                return Ok(());
            }
            if stored
                .value
                .is_none_or(|it| it.session != Some(membership.session()))
            {
                self.may_be_held = false;
                return Err(taken_over(partition));
            }
            if std::mem::replace(&mut self.revision, stored.revision) == stored.revision {
                return Err(Fault::passing("an earlier record is still being stored"));
            }
        }
    }
}

pub fn taken_over(partition: u32) -> Fault {
    let why = format!("partition {partition} has been taken over, or its durable moved");
    Fault::new(Remedy::Reopen, why)
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (membership, partition) = (Arc::clone(&self.membership), self.partition);
        let (true, Ok(runtime)) = (self.may_be_held, Handle::try_current()) else {
            return membership.unreserve(partition);
        };
        // The record would keep the others out for as long as this session lives.
        runtime.spawn(async move {
            let release = async {
                sleep(PAUSE).await;
                while !release(&membership, partition).await.unwrap_or(false) {
                    sleep(PAUSE).await;
                }
            };
            membership.ended().run_until_cancelled(release).await;
            membership.unreserve(partition);
        });
    }
}

/// Returns whether the record names this session no more.
async fn release(membership: &Membership, partition: u32) -> Result<bool> {
    let (registry, key) = (membership.registry().await?, Key::Partition(partition));
    let stored = registry.get::<PartitionRecord>(key).await?;
    let is_ours = |it: &PartitionRecord| it.session == Some(membership.session());
    let Some(mut record) = stored.value.filter(is_ours) else {
        return Ok(true);
    };
    record.session = None;
    Ok(registry
        .replace(key, stored.revision, &record)
        .await?
        .is_some())
}
