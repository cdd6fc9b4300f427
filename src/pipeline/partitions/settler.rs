//! Settles each unit in the partition that it came from.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio_util::task::TaskTracker;

use crate::feed::{Failures, FeedError, Member, Receipt, Settlement, Settler};
use crate::mutex::lock;
use crate::unit::LogPlace;

pub(super) struct PartitionsSettler {
    feed: String,
    member: Arc<dyn Member>,
    settlers: Mutex<BTreeMap<u32, Arc<dyn Settler>>>,
    changes: TaskTracker,
}

impl PartitionsSettler {
    pub fn new(feed: &str, member: Arc<dyn Member>) -> Self {
        Self {
            feed: feed.to_owned(),
            member,
            settlers: Mutex::default(),
            changes: TaskTracker::new(),
        }
    }

    /// The takes and releases that are out. One that a stop cut short would pause its partition for a lease.
    pub fn changes(&self) -> &TaskTracker {
        &self.changes
    }

    pub fn add(&self, partition: u32, settler: Arc<dyn Settler>) {
        lock(&self.settlers).insert(partition, settler);
    }

    pub async fn release(&self, partition: u32) -> Result<(), FeedError> {
        let settler = lock(&self.settlers).remove(&partition);
        settler
            .ok_or_else(|| self.not_ours(partition))?
            .close()
            .await
    }

    async fn release_all(&self) -> Result<(), FeedError> {
        let settlers = mem::take(&mut *lock(&self.settlers));
        let closed = join_all(settlers.values().map(|it| it.close())).await;
        closed.into_iter().collect()
    }

    fn not_ours(&self, partition: u32) -> FeedError {
        FeedError::reopen(
            &self.feed,
            format!("this worker no longer has partition {partition}"),
        )
    }
}

#[async_trait]
impl Settler for PartitionsSettler {
    async fn settle(&self, how: &Settlement, receipts: &[Receipt]) -> Result<Failures, FeedError> {
        let mut groups = BTreeMap::<u32, (Vec<usize>, Vec<Receipt>)>::new();
        for (index, receipt) in receipts.iter().enumerate() {
            let LogPlace { partition, offset } = LogPlace::of_number(receipt.number);
            let (indexes, receipts) = groups.entry(partition).or_default();
            indexes.push(index);
            receipts.push(Receipt {
                number: offset,
                token: receipt.token.clone(),
            });
        }
        let settle = async |partition, receipts: &[Receipt]| {
            let settler = lock(&self.settlers).get(&partition).cloned();
            let settler = settler.ok_or_else(|| self.not_ours(partition))?;
            settler.settle(how, receipts).await
        };
        let mut calls = Vec::new();
        for (partition, (_, receipts)) in &groups {
            calls.push(settle(*partition, receipts));
        }
        let mut failures = Failures::new();
        for (result, (indexes, _)) in join_all(calls).await.into_iter().zip(groups.values()) {
            match result {
                Ok(failed) => failures.extend(failed.into_iter().map(|(at, it)| (indexes[at], it))),
                Err(error) => failures.extend(indexes.iter().map(|at| (*at, error.clone()))),
            }
        }
        Ok(failures)
    }

    async fn close(&self) -> Result<(), FeedError> {
        let released = self.release_all().await;
        self.changes.close();
        self.changes.wait().await;
        let released = released.and(self.release_all().await);
        released.and(self.member.leave().await)
    }
}
