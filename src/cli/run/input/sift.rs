//! Takes chosen units out of a feed, and leaves the others where they are.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use super::print::{Digest, digest_all};
use super::visitor::as_member;
use crate::cli::partitions::for_each;
use crate::feed::{Credit, Feed, FeedError, Member, Receipt, Settlement, Subscribe, Subscription};
use crate::unit::{Unit, letter};

const PAGE: Credit = Credit {
    units: 8192,
    bytes: 8 << 20,
};
const POLL: Duration = Duration::from_millis(50);
/// Beyond the lease, for which a worker that was killed may still hold units.
const PATIENCE: Duration = Duration::from_secs(5);

/// Knows a unit that a peek has shown when it is delivered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Tag {
    Entry { partition: Option<u32>, offset: u64 },
    Content(Digest),
}

impl Tag {
    pub fn of(unit: &Unit) -> Self {
        let header = |name| unit.headers.text(name).unwrap_or_default().as_bytes();
        match unit.offset {
            Some(offset) => Self::Entry {
                partition: unit.partition,
                offset,
            },
            None => Self::Content(digest_all([
                &unit.body,
                header(letter::ID),
                header(letter::FAILED_AT),
            ])),
        }
    }
}

/// The units to take out.
pub(super) enum Sieve {
    All,
    /// With how many there are of each.
    These(HashMap<Tag, usize>),
}

pub(super) struct Sifted {
    pub removed: u64,
    /// False if some may remain, because a worker holds them or the broker let no more out.
    pub is_whole: bool,
}

impl Sifted {
    const UNREACHED: Self = Self {
        removed: 0,
        is_whole: false,
    };
}

/// Takes out the units that have these tags.
pub(super) async fn take_out(
    feed: &dyn Feed,
    request: &Subscribe,
    tags: &[Tag],
) -> Result<Sifted, FeedError> {
    if feed.terms().partitions == 0 {
        return Sieve::of(tags).sift(feed, request).await;
    }
    let mut by_partition: BTreeMap<u32, Vec<Tag>> = BTreeMap::new();
    for tag in tags {
        if let Tag::Entry {
            partition: Some(number),
            ..
        } = tag
        {
            by_partition.entry(*number).or_default().push(*tag);
        }
    }
    let deadline = Instant::now() + request.durable.lease + PATIENCE;
    let sift_each = async |member: &dyn Member| {
        let sift = async |(number, tags): (u32, Vec<Tag>)| {
            let subscription = take(member, number, request, deadline).await?;
            let Some((subscription, log)) = subscription.zip(feed.partition(number)) else {
                return Ok(Sifted::UNREACHED);
            };
            (Sieve::of(&tags).sift_open(subscription, &*log, Some(number), request)).await
        };
        for_each(by_partition, sift).await
    };
    let each = as_member(feed, request, sift_each).await?;
    let removed = each.iter().map(|it| it.removed).sum();
    Ok(Sifted {
        removed,
        is_whole: each.iter().all(|it| it.is_whole),
    })
}

/// A worker that was killed may keep a partition for its lease.
async fn take(
    member: &dyn Member,
    partition: u32,
    request: &Subscribe,
    deadline: Instant,
) -> Result<Option<Subscription>, FeedError> {
    loop {
        match member.take(partition, request).await? {
            None if Instant::now() < deadline => sleep(POLL * 4).await,
            taken => return Ok(taken),
        }
    }
}

impl Sieve {
    fn of(tags: &[Tag]) -> Self {
        let mut counts = HashMap::default();
        (tags.iter()).for_each(|tag| *counts.entry(*tag).or_default() += 1);
        Self::These(counts)
    }

    /// For a feed that has no partitions.
    pub async fn sift(self, feed: &dyn Feed, request: &Subscribe) -> Result<Sifted, FeedError> {
        match feed.subscribe(request).await? {
            Some(subscription) => self.sift_open(subscription, feed, None, request).await,
            None => Ok(Sifted::UNREACHED),
        }
    }

    /// `feed` is what the subscription reads: a whole feed, or this `partition` of one.
    async fn sift_open(
        mut self,
        mut subscription: Subscription,
        feed: &dyn Feed,
        partition: Option<u32>,
        request: &Subscribe,
    ) -> Result<Sifted, FeedError> {
        let mut sifted = Sifted::UNREACHED;
        let (mut held, mut arrived) = (Vec::new(), Instant::now());
        let (lease, mut renewed) = (subscription.limits.lease, arrived);
        while !sifted.is_whole && arrived.elapsed() < lease.unwrap_or_default() + PATIENCE {
            let (before, mut caught) = (held.len(), Vec::new());
            for mut delivery in subscription.reader.try_receive(PAGE).await?.deliveries {
                delivery.unit.partition = partition;
                match self.catches(&delivery.unit) {
                    true => caught.push(delivery.receipt),
                    false => held.push(delivery.receipt),
                }
            }
            settle(&subscription, &Settlement::Ack, &caught).await?;
            sifted.removed += caught.len() as u64;
            if held.len() > before || !caught.is_empty() {
                arrived = Instant::now();
                sifted.is_whole = matches!(&self, Self::These(tags) if tags.is_empty());
            } else {
                sifted.is_whole = feed.depth(&request.durable).await?.total() <= held.len() as u64;
                sleep(POLL).await;
            }
            if lease.is_some_and(|lease| renewed.elapsed() > lease / 3) {
                renewed = Instant::now();
                subscription.settler.renew(&held).await?;
            }
        }
        let late = subscription.reader.stop().await?.deliveries;
        held.extend(late.into_iter().map(|delivery| delivery.receipt));
        // A unit that is not given back comes free with the subscription or its lease.
        let _ = settle(&subscription, &Settlement::GiveBack(Duration::ZERO), &held).await;
        subscription.settler.close().await?;
        Ok(sifted)
    }

    fn catches(&mut self, unit: &Unit) -> bool {
        let Self::These(tags) = self else { return true };
        let tag = Tag::of(unit);
        let Some(left) = tags.remove(&tag) else {
            return false;
        };
        tags.extend((left > 1).then_some((tag, left - 1)));
        true
    }
}

async fn settle(on: &Subscription, how: &Settlement, all: &[Receipt]) -> Result<(), FeedError> {
    for receipts in all.chunks(PAGE.units) {
        if let Some((_, error)) = on.settler.settle(how, receipts).await?.pop() {
            return Err(error);
        }
    }
    Ok(())
}
