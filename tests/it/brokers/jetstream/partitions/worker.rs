//! A member of a durable's workers, driven by hand.

use std::sync::Arc;

use feedmill::feed::{
    Durable, JetStream, JetStreamOptions, Member, Remedy, Roster, Subscribe, Subscription,
};
use feedmill::{Feed, FeedError, Unit};
use serde_json::{Value, json};

use super::super::SERVER;
use super::super::fixture::{Stream, ask, durable};
use crate::support::{eventually, within};

pub struct Worker {
    pub member: Arc<dyn Member>,
    pub request: Subscribe,
}

impl Worker {
    /// Joins the durable `work`.
    pub async fn join(feed: &JetStream, name: &str) -> Self {
        Self::join_as(feed, name, durable("work")).await.unwrap()
    }

    pub async fn join_as(
        feed: &JetStream,
        name: &str,
        durable: Durable,
    ) -> Result<Self, FeedError> {
        let mut request = Subscribe::new(durable);
        request.worker = name.into();
        let member = feed.join(&request).await?;
        Ok(Self { member, request })
    }

    pub async fn try_take(&self, partition: u32) -> Option<Subscription> {
        self.member.take(partition, &self.request).await.unwrap()
    }

    pub async fn own(&self, partition: u32) -> Subscription {
        let take = async || match self.member.take(partition, &self.request).await {
            Err(error) if error.remedy() == Remedy::Retry => None,
            taken => taken.unwrap(),
        };
        eventually("the partition", take).await
    }

    /// Waits until it counts so many workers, and returns its rank.
    pub async fn rank_among(&self, count: usize) -> usize {
        let wait = async {
            loop {
                let Roster { workers, rank, .. } = self.member.roster().await.unwrap();
                if workers == count {
                    return rank;
                }
            }
        };
        within("the roster", wait).await
    }
}

/// A stream that takes `NAME.*`.
pub async fn numbered(config: Value) -> Stream {
    Stream::create(SERVER.url(), ".*", config).await
}

pub fn in_parts(stream: &Stream, count: u32) -> JetStreamOptions {
    let mut options = stream.options();
    options.partitions = Some(count);
    options
}

pub fn parts(stream: &Stream, count: u32) -> JetStream {
    JetStream::new("orders", in_parts(stream, count))
}

/// Publishes one entry to each of these partitions.
pub async fn send_to(stream: &Stream, partitions: &[u32]) {
    for partition in partitions {
        stream.send(&format!(".{partition}"), "unit").await;
    }
}

/// Each partition's position and backlog.
pub async fn standing(feed: &dyn Feed, durable: &Durable) -> Vec<(u64, u64)> {
    let partitions = feed.depth(durable).await.unwrap().partitions;
    let standing = partitions
        .iter()
        .map(|it| (it.position.unwrap(), it.total()));
    standing.collect()
}

/// Waits until the durable `work` stands so.
pub async fn reach(feed: &dyn Feed, expected: &[(u64, u64)]) {
    let is_there = async || (standing(feed, &durable("work")).await == expected).then_some(());
    eventually(
        &format!("the positions and backlogs {expected:?}"),
        is_there,
    )
    .await;
}

pub async fn peeked(feed: &dyn Feed, durable: Option<&Durable>) -> Vec<Unit> {
    let mut units = Vec::new();
    let mut visit = |unit| {
        units.push(unit);
        true
    };
    feed.peek(durable, &mut visit).await.unwrap();
    units
}

pub async fn consumer_names(stream: &Stream) -> Vec<String> {
    let mut answer = stream.api("CONSUMER.NAMES", "", Value::Null).await;
    serde_json::from_value::<Option<_>>(answer["consumers"].take())
        .unwrap()
        .unwrap_or_default()
}

/// The stream's keys in the bucket of partitions.
pub async fn keys(stream: &Stream) -> Vec<String> {
    let filter = json!({"subjects_filter": format!("$KV.feedmill-partitions.{}.>", stream.name())});
    let subject = "$JS.API.STREAM.INFO.KV_feedmill-partitions".to_owned();
    let answer = ask(&stream.client, subject, filter).await.unwrap();
    let subjects = answer["state"]["subjects"]
        .as_object()
        .into_iter()
        .flatten();
    subjects.map(|(key, _)| key.clone()).collect()
}
