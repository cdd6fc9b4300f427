//! The trait that each store implements.

use std::sync::Arc;

use async_trait::async_trait;

use super::error::StoreError;
use super::exchange::{Reply, Request};
use super::record::{Counts, Key, KeySummary, ParkedUnit, Removal, Scope, Sweep};
use super::seen::Sightings;

/// Where a pipeline parks the units that must wait. Give one to [`Pipeline::store`](crate::Pipeline::store).
///
/// Its methods are no part of the public API, and may change in any release.
// Making a store does no I/O. Each call connects if it must, tries once and has a deadline.
// Each is one transaction, so a future that is dropped has done all of its work or none.
// Times go in and out as durations from the store's own clock, so workers' clocks do not matter.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// All that a worker has to tell and to ask. With no `changes` it writes nothing.
    #[doc(hidden)]
    async fn exchange(&self, scope: &Scope, request: Request) -> Result<Reply, StoreError>;

    /// Says of each asked value whether it has succeeded within the window. With none to record it
    /// writes nothing, and otherwise it also removes expired values, so that they cannot pile up.
    #[doc(hidden)]
    async fn seen(&self, scope: &Scope, request: Sightings) -> Result<Vec<bool>, StoreError>;

    /// Forgets every value that has succeeded.
    #[doc(hidden)]
    async fn clear_seen(&self, scope: &Scope) -> Result<(), StoreError>;

    /// It takes the same time however much is parked, and writes nothing.
    #[doc(hidden)]
    async fn counts(&self, scope: &Scope) -> Result<Counts, StoreError>;

    /// Removes tombstones, and says nothing of those that it keeps a little longer.
    #[doc(hidden)]
    async fn sweep(&self, scope: &Scope, which: Sweep) -> Result<(), StoreError>;

    /// The fullest keys first, and at most `limit`. The units that have no key count as one.
    #[doc(hidden)]
    async fn keys(&self, scope: &Scope, limit: usize) -> Result<Vec<KeySummary>, StoreError>;

    /// Shows the selected units to `visit`, each lane's in order, until it returns false.
    /// It reads a page at a time.
    #[doc(hidden)]
    async fn units(
        &self,
        scope: &Scope,
        key: Option<&Key>,
        visit: &mut (dyn FnMut(ParkedUnit) -> bool + Send),
    ) -> Result<(), StoreError>;

    /// Makes the selected lanes due now, for [`Why::Operator`]. Returns how many units they have.
    #[doc(hidden)]
    async fn make_due(&self, scope: &Scope, key: Option<&Key>) -> Result<u64, StoreError>;

    /// Removes these units, leased or not, and all tombstones, but no seen value. Returns how many units.
    #[doc(hidden)]
    async fn remove(&self, scope: &Scope, which: Removal) -> Result<u64, StoreError>;

    /// Connects, and looks at the format. It makes nothing.
    #[doc(hidden)]
    async fn check(&self) -> Result<(), StoreError>;

    /// A later call connects again.
    #[doc(hidden)]
    async fn close(&self) {}
}

/// One pipeline's part of a store.
#[derive(Clone)]
pub(crate) struct ScopedStore {
    pub store: Arc<dyn Store>,
    pub scope: Scope,
}
