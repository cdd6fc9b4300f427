//! Ends and renews leases, by deleting messages and changing their visibility.

use std::sync::Arc;

use foldhash::HashMap;

use super::batch;
use super::held::{Held, Intent};
use super::queue::Queue;
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Receipt, Remedy, Settlement, Settler};

pub(super) struct SqsSettler {
    queue: Queue,
    held: Arc<Held>,
}

impl SqsSettler {
    pub fn new(queue: Queue, held: Arc<Held>) -> Self {
        Self { queue, held }
    }
}

impl Settler for SqsSettler {
    box_methods!(Settler for SqsSettler: settle, renew);
}

impl SqsSettler {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let handles;
        let failures = match how {
            Settlement::Ack | Settlement::Terminate(_) => {
                handles = self.held.begin(receipts, Intent::Delete);
                batch::delete(&self.queue, &handles).await
            }
            Settlement::GiveBack(delay) => {
                handles = self.held.begin(receipts, Intent::GiveBack);
                batch::hide(&self.queue, &handles, *delay).await
            }
        };
        let mut failures: HashMap<_, _> = failures.into_iter().collect();
        let is_over = |index| {
            failures
                .get(index)
                .is_none_or(|error| error.remedy() == Remedy::Skip)
        };
        let settled = handles.iter().filter(|(index, _)| is_over(index));
        for index in self.held.finish(receipts, settled) {
            let why = "SQS delivered the unit again during the call, with a new receipt";
            failures.insert(index, FeedError::retry(self.queue.feed(), why));
        }
        batch::outcome(failures.into_iter().collect(), receipts.len())
    }

    async fn renew(&self, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let handles = self.held.begin(receipts, Intent::Keep);
        let mut failures = batch::hide(&self.queue, &handles, self.held.lease()).await;
        // A renewal that a delete or a new delivery overtook has lost no lease.
        failures.retain(|(index, error)| {
            let handle = handles.binary_search_by_key(index, |(index, _)| *index);
            error.remedy() != Remedy::Skip
                || handle.is_ok_and(|at| self.held.is_kept(&receipts[*index], &handles[at].1))
        });
        batch::outcome(failures, receipts.len())
    }
}
