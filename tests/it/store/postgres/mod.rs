//! What is particular to the PostgreSQL store.

mod faults;
mod own_broker;
mod setup;

use std::sync::Arc;

use feedmill::store::{Postgres, PostgresOptions, Store};
use tokio_postgres::NoTls;

use crate::support::{postgres_url, unique};

pub fn open(options: PostgresOptions) -> Arc<dyn Store> {
    Arc::new(Postgres::new(options))
}

/// A connection for looking and meddling.
pub async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, link) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(link);
    client
}

/// The name of a test's own schema on the shared server. It needs quotes.
pub struct Schema(String);

impl Schema {
    pub fn new() -> Self {
        Self(unique("Store"))
    }

    pub fn open(&self) -> Arc<dyn Store> {
        self.open_at(&postgres_url())
    }

    fn open_at(&self, url: &str) -> Arc<dyn Store> {
        let mut options = PostgresOptions::new(url);
        options.schema = Some(self.0.clone());
        open(options)
    }

    /// Runs a script in it as the superuser, and returns the connection.
    async fn run(&self, script: &str) -> tokio_postgres::Client {
        let client = connect(&postgres_url()).await;
        let enter = format!(r#"SET search_path = "{}""#, self.0);
        client.batch_execute(&enter).await.unwrap();
        client.batch_execute(script).await.unwrap();
        client
    }
}
