//! What a pipeline must remember and its broker cannot: parked units, with their attempts and due times,
//! and the values that `dedupe` has seen.
//!
//! Units lie in *lanes*. A lane is one key's units in order, or a single unit that has no key.
//! A worker leases whole lanes.

mod contract;
mod error;
#[doc(hidden)]
mod exchange;
#[cfg(feature = "postgres")]
mod postgres;
#[doc(hidden)]
mod record;
#[doc(hidden)]
mod seen;
mod sql;
mod sqlite;

pub(crate) use contract::ScopedStore;
pub use contract::Store;
pub use error::StoreError;
#[doc(hidden)]
pub use exchange::{
    Append, Appended, Changes, Claim, Claimed, Fetch, Fetched, LaneEnd, Move, Place, Reply,
    Request, Screen, Update, Which,
};
#[cfg(feature = "postgres")]
pub(crate) use postgres::check_url;
#[cfg(feature = "postgres")]
pub use postgres::{Postgres, PostgresOptions};
#[doc(hidden)]
pub use record::{
    Counts, History, Key, KeySummary, Origin, ParkedUnit, Removal, Scope, Sweep, Wait, Why,
};
#[doc(hidden)]
pub use seen::{Digest, Sightings};
pub use sqlite::LocalStore;
