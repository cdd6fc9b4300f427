//! One worker's session among a durable's workers, as its partitions and its tasks see it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::records::WorkerRecord;
use super::registry::Registry;
use crate::feed::jetstream::bucket::escaped;
use crate::feed::jetstream::consumer::presence;
use crate::feed::jetstream::fault::Result;
use crate::feed::jetstream::lock::lock;
use crate::feed::{Durable, Subscribe};

/// The range that the config allows. A library's caller is kept to it too.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
pub const LONGEST_LEASE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Membership {
    context: Arc<Context>,
    durable: Durable,
    worker: String,
    record: WorkerRecord,
    ended: CancellationToken,
    /// The partitions that this session has, or is taking or letting go.
    reserved: Mutex<HashSet<u32>>,
    growth: watch::Sender<()>,
    /// What retention had removed before the join, until a reader has told of it.
    dropped: Mutex<Option<RangeInclusive<u64>>>,
}

impl Membership {
    pub fn new(
        context: &Arc<Context>,
        request: &Subscribe,
        dropped: Option<RangeInclusive<u64>>,
    ) -> Arc<Self> {
        let lease = request.durable.lease.clamp(SHORTEST_LEASE, LONGEST_LEASE);
        Arc::new(Self {
            context: Arc::clone(context),
            durable: request.durable.clone(),
            worker: escaped(&request.worker),
            record: WorkerRecord {
                session: fastrand::u32(..),
                lease_ms: lease.as_millis() as u64,
            },
            ended: CancellationToken::new(),
            reserved: Mutex::default(),
            growth: watch::Sender::default(),
            dropped: Mutex::new(dropped),
        })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn durable(&self) -> &Durable {
        &self.durable
    }

    pub fn worker(&self) -> &str {
        &self.worker
    }

    pub fn record(&self) -> &WorkerRecord {
        &self.record
    }

    pub fn session(&self) -> u32 {
        self.record.session
    }

    /// Cancelled once the session is renewed no more.
    pub fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    /// Changes some seconds after the stream has got new entries.
    pub fn growth(&self) -> &watch::Sender<()> {
        &self.growth
    }

    pub fn take_dropped(&self) -> Option<RangeInclusive<u64>> {
        lock(&self.dropped).take()
    }

    pub fn reserve(&self, partition: u32) -> bool {
        lock(&self.reserved).insert(partition)
    }

    pub fn unreserve(&self, partition: u32) {
        lock(&self.reserved).remove(&partition);
    }

    pub async fn registry(&self) -> Result<Registry> {
        let api = self.context.broker().api().await?;
        Ok(Registry::new(&api, &self.durable.name))
    }
}

/// Where a durable's workers tell each other of their records. Listening there shows that one is alive.
pub fn channel(stream: &str, durable: &str) -> String {
    format!("{}.workers", presence(stream, durable))
}
