//! The embedded feed: a log with durables and leases, in one SQLite database on the local disk.

mod change_signal;
mod chunk;
mod database;
mod durables;
mod error;
mod held;
mod leases;
mod log;
mod publisher;
mod store;
mod subscribers;
mod subscription;
#[cfg(test)]
mod tests;
mod trim;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{
    Credit, Depth, Durable, Feed, FeedError, Marker, Publisher, Shortfall, Start, Subscribe,
    Subscription, Terms,
};
use crate::mutex::lock;
use crate::retention::Keep;
use crate::unit::Unit;
use chunk::Budget;
use database::{Database, Durability};
use durables::Durables;
use log::{Log, Reading};
use publisher::LocalPublisher;
use store::Store;
use trim::{Loss, Trimmer};

/// How much a peek reads at a time.
const PEEK_PAGE: Credit = Credit {
    units: 1024,
    bytes: 1 << 20,
};

/// Where a [`LocalFeed`] lives, and what it keeps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LocalOptions {
    /// The state directory, in which each feed has a folder. It is created at the first write.
    pub dir: PathBuf,
    /// Which entries are retained. By default, those that some durable has not settled.
    pub keep: Keep,
    /// The durables that must exist before anything is trimmed.
    pub durables: Vec<Durable>,
}

impl LocalOptions {
    /// The defaults, in this state directory.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            keep: Keep::default(),
            durables: Vec::new(),
        }
    }
}

/// A durable log that needs no broker. Processes on one machine may publish and work at once.
///
/// ```
/// use feedmill::feed::{Durable, LocalFeed, LocalOptions};
/// use feedmill::{Feed, Unit};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let state = tempfile::tempdir()?;
/// let feed = LocalFeed::new("orders", LocalOptions::new(state.path()));
/// let refused = feed.publisher().await?.publish(&[Unit::new("hello")]).await?;
/// assert!(refused.is_empty());
/// assert_eq!(feed.depth(&Durable::new("billing")).await?.visible, 1);
/// # Ok(())
/// # }
/// ```
pub struct LocalFeed {
    store: Arc<Store>,
    keep: Arc<Mutex<Keep>>,
    durables: Arc<[Durable]>,
}

impl LocalFeed {
    /// The feed of this name in the state directory. Nothing is read or created yet.
    pub fn new(name: impl AsRef<str>, options: LocalOptions) -> Self {
        Self {
            store: Store::new(name.as_ref(), &options.dir),
            keep: Arc::new(Mutex::new(options.keep)),
            durables: options.durables.into(),
        }
    }

    /// Frees the space of dropped entries, in steps between which other calls run.
    async fn reclaim(&self) -> Result<(), FeedError> {
        let delete_chunks = |database: &mut Database| {
            database.write(Durability::ProcessCrash, |tx| {
                Trimmer::of(tx).delete_chunks()
            })
        };
        while self.store.existing(delete_chunks).await? == Some(true) {}
        while self.store.existing(Database::shrink).await? == Some(true) {}
        Ok(())
    }
}

#[async_trait]
impl Feed for LocalFeed {
    fn name(&self) -> &str {
        &self.store.name
    }

    fn terms(&self) -> Terms {
        Terms {
            log: true,
            ..Terms::default()
        }
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Option<Subscription>, FeedError> {
        subscription::subscribe(&self.store, request).await
    }

    async fn depth(&self, durable: &Durable) -> Result<Depth, FeedError> {
        let (name, durable) = (Arc::clone(&self.store.name), durable.clone());
        let depth = self
            .store
            .existing(move |database| database.read(|tx| Durables::of(tx).depth(&name, &durable)));
        Ok(depth
            .await?
            .unwrap_or_else(|| Depth::new(self.name(), false)))
    }

    async fn marker(&self) -> Result<Option<Marker>, FeedError> {
        Ok(self
            .store
            .existing(|database| database.read(|tx| Log::of(tx).marker()))
            .await?
            .flatten())
    }

    async fn set_marker(&self, marker: Option<&Marker>) -> Result<(), FeedError> {
        let (sealing, marker) = (marker.is_some(), marker.cloned());
        let write = move |database: &mut Database| {
            database.write(Durability::PowerLoss, |tx| {
                Log::of(tx).set_marker(marker.as_ref())
            })
        };
        if sealing {
            self.store.creating(write).answer().await
        } else {
            self.store.existing(write).await.map(drop)
        }
    }

    async fn publisher(&self) -> Result<Box<dyn Publisher>, FeedError> {
        self.check().await?;
        Ok(Box::new(LocalPublisher(Arc::clone(&self.store))))
    }

    async fn audit(
        &self,
        durable: &Durable,
        marker: Option<&Marker>,
    ) -> Result<Option<Shortfall>, FeedError> {
        let (durable, marker) = (durable.clone(), marker.cloned());
        let audit = self.store.existing(move |database| {
            database.read(|tx| Trimmer::of(tx).audit(&durable, marker.as_ref()))
        });
        Ok(audit.await?.flatten())
    }

    async fn trim(&self) -> Result<(), FeedError> {
        let (name, keep, durables) = (
            Arc::clone(&self.store.name),
            Arc::clone(&self.keep),
            Arc::clone(&self.durables),
        );
        let trimmed = self.store.existing(move |database| {
            let mut next = lock(&keep).clone();
            let losses = database.write(Durability::ProcessCrash, |tx| {
                Trimmer::of(tx).trim(&mut next, &durables)
            })?;
            *lock(&keep) = next;
            for Loss { durable, entries } in losses {
                tracing::error!(
                    event = "retention_dropped_unsettled",
                    feed = &*name,
                    durable,
                    entries,
                    "retention dropped entries that a durable had not settled"
                );
            }
            Ok(())
        });
        trimmed.await?;
        self.reclaim().await
    }

    async fn peek(
        &self,
        durable: Option<&Durable>,
        visit: &mut (dyn FnMut(Unit) -> bool + Send),
    ) -> Result<(), FeedError> {
        let mut from = 0;
        loop {
            let durable = durable.cloned();
            let mut reading = Reading::new(Budget::new(PEEK_PAGE));
            let page = self.store.existing(move |database| {
                database.read(|tx| Durables::of(tx).peek(durable.as_ref(), from, &mut reading))?;
                Ok(reading.deliveries)
            });
            let page = page.await?.unwrap_or_default();
            let Some(last) = page.last() else {
                return Ok(());
            };
            from = last.receipt.number.cast_signed() + 1;
            if !page.into_iter().all(|delivery| visit(delivery.unit)) {
                return Ok(());
            }
        }
    }

    async fn span(&self) -> Result<Option<RangeInclusive<u64>>, FeedError> {
        let read = |database: &mut Database| database.read(|tx| Log::of(tx).offsets());
        let offsets = self.store.existing(read).await?;
        let offsets = offsets.filter(|offsets| !offsets.is_empty());
        Ok(offsets.map(|it| it.start.cast_unsigned()..=it.end.cast_unsigned() - 1))
    }

    async fn seek(&self, durable: &Durable, to: Start) -> Result<(), FeedError> {
        let durable = durable.clone();
        let mut call = self.store.creating(move |database| {
            database.write(Durability::PowerLoss, |tx| {
                Durables::of(tx).seek(&durable, to)
            })
        });
        call.answer().await
    }

    async fn forget(&self, durable: &Durable) -> Result<(), FeedError> {
        let name = durable.name.clone();
        let forgotten = self.store.existing(move |database| {
            database.write(Durability::PowerLoss, |tx| Durables::of(tx).forget(&name))
        });
        forgotten.await.map(drop)
    }

    async fn purge(&self, durables: &[Durable]) -> Result<Option<u64>, FeedError> {
        let durables = durables.to_vec();
        let purged = self.store.existing(move |database| {
            database.write(Durability::PowerLoss, |tx| Trimmer::of(tx).purge(&durables))
        });
        let waiting = purged.await?.unwrap_or(0);
        self.reclaim().await?;
        Ok(Some(waiting))
    }

    async fn close(&self) {
        // Everything is committed, so a close that fails loses nothing.
        drop(self.store.close().await);
    }
}
