//! The store for a fleet, in PostgreSQL.

mod options;
mod url;

use async_trait::async_trait;

use super::contract::Store;
use super::error::StoreError;
use super::exchange::{Reply, Request};
use super::record::{Counts, Key, KeySummary, ParkedUnit, Removal, Scope, Sweep};
pub use options::PostgresOptions;
pub(crate) use url::check_url;

/// A store in PostgreSQL, which workers on any number of machines may share.
pub struct Postgres;

impl Postgres {
    /// Nothing is connected or created yet.
    pub fn new(_: PostgresOptions) -> Self {
        Self
    }
}

fn unbuilt<T>() -> Result<T, StoreError> {
    Err(StoreError::fatal("this build cannot reach PostgreSQL"))
}

#[async_trait]
impl Store for Postgres {
    async fn exchange(&self, _: &Scope, _: Request) -> Result<Reply, StoreError> {
        unbuilt()
    }
    async fn counts(&self, _: &Scope) -> Result<Counts, StoreError> {
        unbuilt()
    }
    async fn sweep(&self, _: &Scope, _: Sweep) -> Result<(), StoreError> {
        unbuilt()
    }
    async fn keys(&self, _: &Scope, _: usize) -> Result<Vec<KeySummary>, StoreError> {
        unbuilt()
    }
    async fn units(
        &self,
        _: &Scope,
        _: Option<&Key>,
        _: &mut (dyn FnMut(ParkedUnit) -> bool + Send),
    ) -> Result<(), StoreError> {
        unbuilt()
    }
    async fn make_due(&self, _: &Scope, _: Option<&Key>) -> Result<u64, StoreError> {
        unbuilt()
    }
    async fn remove(&self, _: &Scope, _: Removal) -> Result<u64, StoreError> {
        unbuilt()
    }
    async fn check(&self) -> Result<(), StoreError> {
        unbuilt()
    }
}
