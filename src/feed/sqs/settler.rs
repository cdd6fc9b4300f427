//! Ends and renews leases, by deleting messages and changing their visibility.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;

use super::batch::{self, Handle};
use super::held::{Fate, Held};
use super::queue::Queue;
use crate::feed::{Failures, FeedError, Receipt, Remedy, Settlement, Settler};

pub(super) struct SqsSettler {
    pub queue: Queue,
    pub held: Arc<Held>,
}

#[async_trait]
impl Settler for SqsSettler {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let failures = match how {
            Settlement::GiveBack(delay) => self.give_back(receipts, *delay).await,
            Settlement::Ack | Settlement::Terminate(_) => {
                let handles = self.held.begin(receipts, Fate::Deleted);
                let failures = batch::delete(&self.queue, &handles).await;
                self.record(receipts, &handles, failures, Fate::Deleted)
            }
        };
        batch::outcome(failures, receipts.len())
    }

    async fn renew(&self, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let handles = self.held.begin(receipts, Fate::Renewed);
        let failures = batch::hide(&self.queue, &handles, self.held.lease).await;
        let mut failures = self.record(receipts, &handles, failures, Fate::Renewed);
        let is_gone = |index: &usize| handles.binary_search_by_key(index, |(i, _)| *i).is_err();
        let gone = (0..receipts.len()).filter(is_gone);
        failures
            .extend(gone.map(|i| (i, FeedError::skip(self.queue.feed(), "the lease has ended"))));
        batch::outcome(failures, receipts.len())
    }
}

impl SqsSettler {
    async fn give_back(&self, receipts: &[Receipt], delay: Duration) -> Failures {
        let handles = self.held.begin(receipts, Fate::Lapsed);
        let failures = batch::hide(&self.queue, &handles, delay).await;
        let mut ended: Vec<_> = receipts.iter().map(Some).collect();
        for (index, _) in failures.iter().filter(|failure| batch::is_passing(failure)) {
            ended[*index] = None;
        }
        self.held.forget(ended.into_iter().flatten());
        failures
    }

    fn record(
        &self,
        receipts: &[Receipt],
        handles: &[Handle],
        failures: Failures,
        success: Fate,
    ) -> Failures {
        let mut failures: HashMap<_, _> = failures.into_iter().collect();
        let answered = handles.iter().filter_map(|handle| {
            match failures.get(&handle.0).map(FeedError::remedy) {
                None => Some((handle, success)),
                Some(Remedy::Skip) => Some((handle, Fate::Lapsed)),
                Some(_) => None,
            }
        });
        for index in self.held.finish(receipts, answered) {
            let why = "SQS delivered the unit again during the call, with a new receipt";
            failures.insert(index, FeedError::retry(self.queue.feed(), why));
        }
        failures.into_iter().collect()
    }
}
