//! One subscription made of those to the partitions that a worker has. They come and go as the engine says.
//!
//! A receipt's number carries its partition, so that the engine holds all units alike.

mod reader;
mod settler;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::calls::on_feed;
use crate::engine::{PartitionCall, PartitionEvent};
use crate::feed::{Credit, Feed, FeedError, Limits, Member, Subscribe, Subscription};
use reader::{Change, PartitionsReader};
use settler::PartitionsSettler;

pub(super) struct Partitions {
    member: Arc<dyn Member>,
    feed: Arc<dyn Feed>,
    /// What each partition is asked for.
    request: Subscribe,
    to_reader: mpsc::UnboundedSender<Change>,
    settler: Arc<PartitionsSettler>,
}

impl Partitions {
    /// Joins the durable's workers. The subscription has no partition yet.
    pub async fn join(
        feed: Arc<dyn Feed>,
        mut request: Subscribe,
    ) -> Result<(Subscription, Arc<Self>), FeedError> {
        let member = on_feed(feed.name(), feed.join(&request)).await?;
        // A worker may come to have them all, and what they read ahead must still fit in `hold`.
        let share = |all: usize| (all / feed.terms().partitions as usize).max(1);
        request.hold = Credit {
            units: share(request.hold.units),
            bytes: share(request.hold.bytes),
        };
        request.prefetch = request.prefetch.min(request.hold.units);
        let (to_reader, changes) = mpsc::unbounded_channel();
        let settler = Arc::new(PartitionsSettler::new(feed.name(), Arc::clone(&member)));
        let subscription = Subscription {
            reader: Box::new(PartitionsReader::new(changes)),
            settler: settler.clone(),
            limits: Limits::default(),
        };
        let partitions = Self {
            member,
            feed,
            request,
            to_reader,
            settler,
        };
        Ok((subscription, Arc::new(partitions)))
    }

    /// Returns the call to make, unless it is the reader that answers.
    pub fn call(
        self: Arc<Self>,
        call: PartitionCall,
    ) -> Option<BoxFuture<'static, PartitionEvent>> {
        let changes = self.settler.changes().clone();
        Some(match call {
            PartitionCall::Roster => {
                async move { PartitionEvent::Roster(self.member.roster().await) }.boxed()
            }
            PartitionCall::Take(number) => {
                let take = async move { PartitionEvent::Taken(number, self.take(number).await) };
                changes.track_future(take).boxed()
            }
            PartitionCall::Release(number) => {
                let release = async move {
                    let release = on_feed(self.feed.name(), self.settler.release(number));
                    PartitionEvent::Released(number, release.await)
                };
                changes.track_future(release).boxed()
            }
            PartitionCall::StopReading(number) => {
                self.to_reader.send(Change::Remove(number)).ok();
                return None;
            }
        })
    }

    async fn take(&self, number: u32) -> Result<bool, FeedError> {
        let take = self.member.take(number, &self.request);
        let Some(subscription) = on_feed(self.feed.name(), take).await? else {
            return Ok(false);
        };
        self.settler.add(number, subscription.settler);
        let add = Change::Add {
            number,
            incarnation: subscription.limits.incarnation,
            reader: subscription.reader,
        };
        self.to_reader.send(add).ok();
        Ok(true)
    }
}
