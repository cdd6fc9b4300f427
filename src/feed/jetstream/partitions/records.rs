//! What the bucket holds of a worker and of a partition.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::name::ConsumerName;
use super::settled::Settled;

/// A worker writes this again and again. It is live until a lease has passed without that.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerRecord {
    /// New with each join, so that a worker which joins again has none of its former partitions.
    pub session: u32,
    pub lease_ms: u64,
}

impl WorkerRecord {
    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionRecord {
    /// Who took the partition last.
    pub worker: String,
    /// That worker has it for as long as its own record has this session. `None`: it has let go.
    pub session: Option<u32>,
    /// The consumers to which the rest applies. The bucket outlives a stream.
    pub lineage: u32,
    #[serde(flatten)]
    pub settled: Settled,
    /// An entry that was there and unsettled when the worker let go. If it is gone, it was lost.
    pub witness: Option<u64>,
}

impl PartitionRecord {
    pub fn is_about(&self, name: &ConsumerName) -> bool {
        self.lineage == name.lineage
    }

    /// The same, with no more runs than fit in so many bytes. A run takes at most 50.
    pub fn within(&self, bytes: usize) -> Self {
        let mut record = self.clone();
        record.settled.truncate(bytes.saturating_sub(1024) / 50);
        record
    }
}
