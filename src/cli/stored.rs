//! What `purge`, `seek` and `forget` share: the records that a feed's readers have in the stores.

use std::collections::BTreeSet;

use super::print::count;
use crate::config::{Config, Feeds};
use crate::feed::{Durable, Feed};
use crate::store::{ParkedUnit, Removal, Scope, ScopedStore, StoreError};

pub(super) struct Stored(Vec<ScopedStore>);

impl Stored {
    pub fn new(config: &Config, feeds: &mut Feeds, feed: &dyn Feed, durables: &[Durable]) -> Self {
        let scope = |durable| Scope::new(feed.name(), feed.terms(), durable);
        let scopes: BTreeSet<_> = durables.iter().map(scope).collect();
        let mut all = Vec::new();
        for store in feeds.all_stores(config) {
            all.extend(scopes.iter().map(|scope| ScopedStore {
                store: store.clone(),
                scope: scope.clone(),
            }));
        }
        Self(all)
    }

    pub async fn units(&self) -> Result<u64, StoreError> {
        let mut units = 0;
        for ScopedStore { store, scope } in &self.0 {
            units += store.counts(scope).await?.units;
        }
        Ok(units)
    }

    pub async fn any(
        &self,
        is_wanted: impl Fn(&ParkedUnit) -> bool + Sync,
    ) -> Result<bool, StoreError> {
        let mut found = false;
        for ScopedStore { store, scope } in &self.0 {
            let mut visit = |parked| {
                found |= is_wanted(&parked);
                !found
            };
            store.units(scope, None, &mut visit).await?;
        }
        Ok(found)
    }

    /// The partitions that have parked units.
    pub async fn partitions(&self) -> Result<BTreeSet<u32>, StoreError> {
        let mut found = BTreeSet::new();
        for ScopedStore { store, scope } in &self.0 {
            let mut visit = |parked: ParkedUnit| {
                found.extend(parked.unit.partition);
                true
            };
            store.units(scope, None, &mut visit).await?;
        }
        Ok(found)
    }

    /// Makes `dedupe` forget what has succeeded.
    pub async fn clear_seen(&self) -> Result<(), StoreError> {
        for ScopedStore { store, scope } in &self.0 {
            store.clear_seen(scope).await?;
        }
        Ok(())
    }

    /// Returns how many units. A store that has no record is not written to, and so not made.
    pub async fn remove(&self, which: Removal) -> Result<u64, StoreError> {
        let mut removed = 0;
        for ScopedStore { store, scope } in &self.0 {
            let counts = store.counts(scope).await?;
            if counts.units > 0 || counts.has_tombstones {
                removed += store.remove(scope, which.clone()).await?;
            }
        }
        Ok(removed)
    }
}

/// The clause that ends a command's report, if it removed any.
pub(super) fn and_removed(units: u64) -> String {
    match units {
        0 => String::new(),
        _ => format!("; removed {}", count(units, "parked unit")),
    }
}
