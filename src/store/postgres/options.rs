//! Where a PostgreSQL store is, and how to log in.

use crate::secret::Secret;
use crate::tls::Tls;

/// The settings of a [`Postgres`](super::Postgres) store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostgresOptions {
    /// Such as `postgres://worker@db/feedmill?sslmode=verify-full`.
    pub url: Secret,
    /// It replaces a password in the URL.
    pub password: Option<Secret>,
    /// The files for TLS. Setting this makes `verify-full` the default `sslmode`.
    pub tls: Option<Tls>,
    /// The schema of the tables, which is made if need be. By default the user's search path decides.
    pub schema: Option<String>,
}

impl PostgresOptions {
    /// The defaults, for this URL.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            password: None,
            tls: None,
            schema: None,
        }
    }
}
