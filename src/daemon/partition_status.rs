//! How one partition stands, as `feedmill status` and the admin endpoint show it.

use serde::Serialize;

use crate::feed::Depth;

#[derive(Serialize)]
pub(crate) struct PartitionStatus {
    pub partition: usize,
    pub owner: Option<String>,
    pub position: Option<u64>,
    /// What the log has not settled. Parked units are counted only for the whole pipeline.
    pub backlog: u64,
}

impl PartitionStatus {
    /// Empty for a feed that has no partitions.
    pub fn all(depth: &Depth) -> Vec<Self> {
        let status = |(partition, depth): (usize, &Depth)| Self {
            partition,
            owner: depth.owner.clone(),
            position: depth.position,
            backlog: depth.total(),
        };
        depth.partitions.iter().enumerate().map(status).collect()
    }
}
