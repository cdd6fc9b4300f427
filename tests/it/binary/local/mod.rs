//! The local feed, beyond the contract that every feed meets.

mod files;
mod ids;
mod leases;
mod marker_file;
mod model;
mod processes;
mod trimming;
mod version_1;

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use feedmill::feed::{
    Credit, Durable, LocalFeed, LocalOptions, Receipt, Settlement, Subscribe, Subscription,
};
use feedmill::retention::{Keep, Policy};
use feedmill::{Feed, Unit};
use tempfile::TempDir;

use crate::support::within;

/// Longer than any test, so that nothing comes back because time has passed.
const AGES: Duration = Duration::from_secs(3600);

/// A feed named `log` in a state directory of its own.
struct Scratch {
    feed: LocalFeed,
    dir: TempDir,
}

impl Scratch {
    fn new() -> Self {
        Self::with(|_| ())
    }

    fn keeping(policy: impl Policy) -> Self {
        Self::with(|options| options.keep = Keep::new(policy))
    }

    fn with(adjust: impl FnOnce(&mut LocalOptions)) -> Self {
        let dir = TempDir::new().unwrap();
        let mut options = LocalOptions::new(dir.path());
        adjust(&mut options);
        Self {
            feed: LocalFeed::new("log", options),
            dir,
        }
    }

    /// The same feed through a connection of its own.
    fn reopened(&self) -> LocalFeed {
        LocalFeed::new("log", LocalOptions::new(self.dir.path()))
    }

    fn database(&self) -> PathBuf {
        self.dir.path().join("log.feed/log.sqlite")
    }
}

fn durable(name: &str) -> Durable {
    let mut durable = Durable::new(name);
    durable.lease = AGES;
    durable
}

fn credit(units: usize) -> Credit {
    Credit {
        units,
        bytes: usize::MAX,
    }
}

async fn publish_units(feed: &dyn Feed, units: &[Unit]) {
    assert_eq!(
        feed.publisher().await.unwrap().publish(units).await,
        Ok(Vec::new())
    );
}

/// Publishes units whose bodies are these numbers.
async fn publish(feed: &dyn Feed, numbers: Range<u64>) {
    let units: Vec<_> = numbers
        .map(|number| Unit::new(number.to_string()))
        .collect();
    publish_units(feed, &units).await;
}

async fn peek(feed: &dyn Feed, durable: Option<&Durable>) -> Vec<Unit> {
    let mut units = Vec::new();
    let mut visit = |unit| {
        units.push(unit);
        true
    };
    feed.peek(durable, &mut visit).await.unwrap();
    units
}

async fn retained(feed: &dyn Feed) -> Vec<u64> {
    peek(feed, None)
        .await
        .iter()
        .map(|unit| unit.offset.unwrap())
        .collect()
}

/// The durable's visible, delayed and in-flight counts.
async fn counts(feed: &dyn Feed, name: &str) -> [u64; 3] {
    let depth = feed.depth(&durable(name)).await.unwrap();
    [depth.visible, depth.delayed, depth.in_flight]
}

fn receipts(offsets: impl IntoIterator<Item = u64>) -> Vec<Receipt> {
    offsets.into_iter().map(Receipt::from).collect()
}

struct Worker(Subscription);

impl Worker {
    async fn of(feed: &dyn Feed, durable: Durable) -> Self {
        Self(
            feed.subscribe(&Subscribe::new(durable))
                .await
                .unwrap()
                .unwrap(),
        )
    }

    /// The offsets that are there now.
    async fn take(&mut self, units: usize) -> Vec<u64> {
        let received = self.0.reader.try_receive(credit(units)).await.unwrap();
        received
            .deliveries
            .iter()
            .map(|delivery| delivery.unit.offset.unwrap())
            .collect()
    }

    /// The next offsets to come.
    async fn wait(&mut self, units: usize) -> Vec<u64> {
        let received = within("units", self.0.reader.receive(credit(units)))
            .await
            .unwrap();
        received
            .deliveries
            .iter()
            .map(|delivery| delivery.unit.offset.unwrap())
            .collect()
    }

    async fn settle(&self, how: Settlement, offsets: impl IntoIterator<Item = u64>) {
        assert_eq!(
            self.0.settler.settle(&how, &receipts(offsets)).await,
            Ok(Vec::new())
        );
    }

    async fn ack(&self, offsets: impl IntoIterator<Item = u64>) {
        self.settle(Settlement::Ack, offsets).await;
    }
}
