//! Keeps a worker from reading a partition whose former owner lost its lock and may still be at work.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::checkpoint::Holder;
use super::leases::Leases;
use crate::feed::Durable;
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::mutex::lock;

/// Taking the lock to read the checkpoint is dear, so while the lease lasts that is done only this often.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub(super) struct Succession {
    leases: Arc<Leases>,
    /// By the durable's name.
    waits: Mutex<HashMap<String, Wait>>,
}

#[derive(Clone)]
struct Wait {
    /// The former owner's claim.
    claim: u32,
    former: Holder,
    /// A lease after its lock was first found free. That ends the wait if the broker cannot answer for the lease.
    over: Instant,
    looked: Instant,
}

impl Succession {
    pub fn new(leases: &Arc<Leases>) -> Self {
        Self {
            leases: Arc::clone(leases),
            waits: Mutex::default(),
        }
    }

    /// Whether to leave the partition alone for now. The caller has the lock, and found `former` in the checkpoint.
    pub async fn must_wait(&self, durable: &Durable, claim: u32, former: &Holder) -> Result<bool> {
        let looked = Instant::now();
        let earlier = lock(&self.waits).get(&durable.name).cloned();
        let over = match earlier {
            Some(earlier) if earlier.claim == claim => earlier.over,
            _ => looked + Duration::from_millis(former.lease_ms.into()),
        };
        let wait = Wait {
            claim,
            former: former.clone(),
            over,
            looked,
        };
        lock(&self.waits).insert(durable.name.clone(), wait);
        Ok(looked < over && self.leases.is_live(durable, former).await?)
    }

    /// Whether the wait that `must_wait` found a moment ago goes on. It needs no lock.
    pub async fn is_waiting(&self, durable: &Durable) -> Result<bool> {
        let wait = lock(&self.waits).get(&durable.name).cloned();
        match wait.filter(|wait| Instant::now() < wait.over.min(wait.looked + LOOK_AGAIN)) {
            Some(wait) => self.leases.is_live(durable, &wait.former).await,
            None => Ok(false),
        }
    }
}
