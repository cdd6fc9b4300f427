//! Takes chosen units out of a feed, and leaves the others where they are.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use super::print::{Digest, digest_all};
use crate::feed::{Credit, Feed, FeedError, Receipt, Settlement, Subscribe, Subscription};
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
    Offset(u64),
    Content(Digest),
}

impl Tag {
    pub fn of(unit: &Unit) -> Self {
        let header = |name| unit.headers.text(name).unwrap_or_default().as_bytes();
        match unit.offset {
            Some(offset) => Self::Offset(offset),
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

impl Sieve {
    pub fn of(tags: &[Tag]) -> Self {
        let mut counts = HashMap::default();
        (tags.iter()).for_each(|tag| *counts.entry(*tag).or_default() += 1);
        Self::These(counts)
    }

    pub async fn sift(mut self, feed: &dyn Feed, request: &Subscribe) -> Result<Sifted, FeedError> {
        let mut sifted = Sifted {
            removed: 0,
            is_whole: false,
        };
        let Some(mut subscription) = feed.subscribe(request).await? else {
            return Ok(sifted);
        };
        let (mut held, mut arrived) = (Vec::new(), Instant::now());
        let (lease, mut renewed) = (subscription.limits.lease, arrived);
        while !sifted.is_whole && arrived.elapsed() < lease.unwrap_or_default() + PATIENCE {
            let (before, mut caught) = (held.len(), Vec::new());
            for delivery in subscription.reader.try_receive(PAGE).await?.deliveries {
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
