//! One connection, which sends several statements in a round trip.

use std::pin::pin;
use std::task::Poll;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use futures_util::poll;
use tokio::sync::Mutex;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::error::Result;
use super::login::Login;

/// Each is left alone if the server lacks it, or the URL's `options` sets it.
const SETTINGS: &[(&str, &str)] = &[
    // A worker that freezes in a transaction loses its lock: the first ends a wait
    // for its next statement, and the second a wait for it to read.
    ("idle_in_transaction_session_timeout", "10s"),
    ("tcp_user_timeout", "10s"),
    // Long enough for those two, and within a call's deadline, whose message is less exact.
    ("lock_timeout", "15s"),
    ("statement_timeout", "25s"),
    // Each statement is written for one plan, on an index, whatever the statistics say.
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_sort", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
];

const APPLY_SETTINGS: &str = "
    SELECT set_config(name, wanted, false)
    FROM unnest($1::text[], $2::text[]) AS settings (name, wanted) JOIN pg_settings USING (name)
    WHERE source <> 'client'";

/// A unit is settled in its feed once its commit has returned. Any other value flushes the log too.
const REQUIRE_DURABILITY: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// A statement and its parameters.
pub struct Query {
    sql: &'static str,
    values: Vec<Box<dyn ToSql + Send + Sync>>,
}

impl Query {
    pub fn new(sql: &'static str) -> Self {
        Self {
            sql,
            values: Vec::new(),
        }
    }

    pub fn with(mut self, value: impl ToSql + Send + Sync + 'static) -> Self {
        self.values.push(Box::new(value));
        self
    }

    /// Adds an array that has one value for each item.
    pub fn column<I, V>(self, items: &[I], value: impl FnMut(&I) -> V) -> Self
    where
        V: ToSql + Send + Sync + 'static,
    {
        self.with(items.iter().map(value).collect::<Vec<V>>())
    }
}

/// Dropping it closes the socket, so the server rolls back what is not committed.
pub struct Connection {
    client: Client,
    task: AbortOnDropHandle<()>,
    statements: Mutex<HashMap<&'static str, Statement>>,
}

impl Connection {
    pub async fn open(login: Login) -> Result<Self> {
        let (client, link) = login.config.connect(login.tls).await?;
        let connection = Self {
            client,
            // The calls that are out get its error.
            task: AbortOnDropHandle::new(tokio::spawn(async { drop(link.await) })),
            statements: Mutex::default(),
        };
        let settings = Query::new(APPLY_SETTINGS)
            .column(SETTINGS, |(name, _)| *name)
            .column(SETTINGS, |(_, value)| *value);
        (connection.send(|| vec![settings, Query::new(REQUIRE_DURABILITY)])).await?;
        Ok(connection)
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Says goodbye, which keeps a complaint out of the server's log.
    pub async fn close(self) {
        drop(self.client);
        drop(self.task.await);
    }

    /// Sends the queries together, and returns the rows of each.
    ///
    /// Calls may overlap. Each makes its queries when its turn has come, and they go before any of the next.
    pub async fn send(&self, queries: impl FnOnce() -> Vec<Query>) -> Result<Vec<Vec<Row>>> {
        let mut statements = self.statements.lock().await;
        let queries = queries();
        let mut missing: Vec<_> = queries.iter().map(|query| query.sql).collect();
        missing.retain(|sql| !statements.contains_key(sql));
        let preparing: Vec<_> = missing.iter().map(|sql| self.client.prepare(sql)).collect();
        let prepared = try_join_all(preparing).await?;
        statements.extend(missing.into_iter().zip(prepared));

        let calls: Vec<_> = (queries.into_iter())
            .map(|query| self.query(statements[query.sql].clone(), query))
            .collect();
        let mut calls = pin!(try_join_all(calls));
        // The first poll queues them all, in order.
        let first = poll!(&mut calls);
        drop(statements);
        match first {
            Poll::Ready(rows) => rows,
            Poll::Pending => calls.await,
        }
    }

    /// The rows of one query.
    pub async fn rows(&self, query: Query) -> Result<Vec<Row>> {
        Ok(self.send(|| vec![query]).await?.pop().unwrap_or_default())
    }

    /// For statements that take no parameters, or that name a schema.
    pub async fn run(&self, script: &str) -> Result<()> {
        Ok(self.client.batch_execute(script).await?)
    }

    pub async fn row(&self, sql: &str) -> Result<Row> {
        Ok(self.client.query_one(sql, &[]).await?)
    }

    async fn query(&self, statement: Statement, query: Query) -> Result<Vec<Row>> {
        let values: Vec<&(dyn ToSql + Sync)> = query.values.iter().map(|it| &**it as _).collect();
        Ok(self.client.query(&statement, &values).await?)
    }
}
