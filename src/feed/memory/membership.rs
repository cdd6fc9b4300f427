//! One cursor's or subscription's share in a durable.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

use super::log::Log;
use super::progress::{Claim, Progress};
use super::shared::SharedLog;
use crate::feed::Durable;

/// Dropping it makes due what it has not settled.
pub(super) struct Membership {
    pub stream: Arc<SharedLog>,
    pub claim: Claim,
}

impl Membership {
    pub fn new(stream: &Arc<SharedLog>, durable: &Durable) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        stream.log().join(durable).members += 1;
        Self {
            stream: Arc::clone(stream),
            claim: Claim {
                durable: durable.name.clone(),
                member: NEXT_ID.fetch_add(1, Ordering::Relaxed),
                ack_wait: durable.lease,
            },
        }
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Progress)) {
        let durable = &self.claim.durable;
        self.stream
            .change(|log| log.durables.get_mut(durable).map(edit));
    }

    /// When an entry that is out becomes due.
    pub fn deadline(&self, log: &Log) -> Option<Instant> {
        let (until, _) = log.durables.get(&self.claim.durable)?.deadline()?;
        Some(until)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.edit(|progress| progress.leave(&self.claim));
    }
}
