//! The store for a fleet, in PostgreSQL.

mod connection;
mod error;
mod login;
mod options;
mod pool;
mod reads;
mod schema;
mod scope;
mod seen;
mod tls;
mod transaction;
mod url;
mod writes;

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashSet;
use tokio::time::timeout;

use super::contract::Store;
use super::error::StoreError;
use super::exchange::{Changes, Reply, Request, Screen};
use super::record::{Counts, Key, KeySummary, ParkedUnit, Removal, Scope, Sweep};
use super::seen::Sightings;
use super::sql::operator::{self, Pages};
use super::sql::rows::{damaged, signed};
use super::sql::screen::Found;
use super::sql::{DEADLINE, LONG_DEADLINE, exchange};
use crate::mutex::lock;
use connection::Query;
use error::Result;
pub use options::PostgresOptions;
use pool::Pool;
use tokio_postgres::Row;
use transaction::{Access, Tx};
pub(crate) use url::check_url;

/// A stop does not wait long for a server that has gone.
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);

/// A store in PostgreSQL, which workers on any number of machines may share.
///
/// ```
/// use feedmill::store::{Postgres, PostgresOptions};
///
/// let mut options = PostgresOptions::new("postgres://worker@db/feedmill?sslmode=verify-full");
/// options.schema = Some("webhooks".into());
/// let store = Postgres::new(options);
/// ```
pub struct Postgres {
    pool: Pool,
    /// The scopes that had records at their last exchange. It only chooses which query to try first.
    in_use: Mutex<HashSet<Scope>>,
}

impl Postgres {
    /// Nothing is connected yet. The tables are made when a worker first writes to them.
    pub fn new(options: PostgresOptions) -> Self {
        Self {
            pool: Pool::new(options),
            in_use: Mutex::default(),
        }
    }

    async fn call<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T, StoreError> {
        let error = match timeout(deadline, work).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(failure)) => failure.explain(&self.pool.server()),
            Err(_) => StoreError::retry(format!(
                "{} did not answer in {deadline:?}; it or the network is stuck",
                self.pool.server()
            )),
        };
        self.pool.discard_idle();
        Err(error)
    }

    /// `None` if nothing has ever been written for the scope.
    async fn begin(&self, scope: &Scope, access: Access) -> Result<Option<Tx<'_>>> {
        match self.pool.existing().await? {
            Some(session) => Tx::begin(session, scope, access).await,
            None => Ok(None),
        }
    }

    /// One statement needs no transaction. It has no rows if there are no tables.
    async fn read(&self, query: Query) -> Result<Vec<Row>> {
        let Some(session) = self.pool.existing().await? else {
            return Ok(Vec::new());
        };
        let rows = session.rows(query).await?;
        session.release();
        Ok(rows)
    }

    async fn read_counts(&self, scope: &Scope) -> Result<Counts> {
        let rows = self.read(scope::find(scope)).await?;
        let totals = rows.first().map(scope::totals).transpose()?;
        Ok(totals.unwrap_or_default().counts())
    }

    /// Most scopes are empty, and the counts say so for a fraction of what a screen costs the server.
    async fn screen(&self, scope: &Scope, screen: &Screen) -> Result<Reply> {
        let is_in_use = lock(&self.in_use).contains(scope);
        let found = if is_in_use || self.read_counts(scope).await? != Counts::default() {
            scope::found(&self.read(scope::screen(scope, screen, None)).await?)?
        } else {
            Found::default()
        };
        Ok(found.complete(screen, Reply::default()))
    }

    async fn change(&self, scope: &Scope, changes: Changes, screen: &Screen) -> Result<Reply> {
        let last = scope::screen(scope, screen, Some(signed(changes.worker)));
        let tx = Tx::begin(self.pool.creating().await?, scope, Access::Create).await?;
        let tx = tx.ok_or_else(|| damaged("a pipeline"))?;
        let reply = exchange::apply(&tx, changes).await?;
        Ok(scope::found(&tx.commit_after(last).await?)?.complete(screen, reply))
    }

    async fn exchange_seen(&self, scope: &Scope, request: &Sightings) -> Result<Vec<bool>> {
        let find = seen::find(scope, &request.asked, request.window);
        let rows = if request.succeeded.is_empty() {
            self.read(find).await?
        } else {
            let tx = Tx::begin(self.pool.creating().await?, scope, Access::Create).await?;
            let tx = tx.ok_or_else(|| damaged("a pipeline"))?;
            tx.record_seen(request);
            tx.commit_after(find).await?
        };
        let places = rows.iter().map(|row| row.try_get(0));
        let places: HashSet<i64> = places.collect::<std::result::Result<_, _>>()?;
        Ok((1..=signed(request.asked.len()))
            .map(|it| places.contains(&it))
            .collect())
    }

    fn note_use(&self, scope: &Scope, counts: Counts) {
        let mut in_use = lock(&self.in_use);
        if counts == Counts::default() {
            in_use.remove(scope);
        } else if !in_use.contains(scope) {
            in_use.insert(scope.clone());
        }
    }
}

/// Evaluates `$work` in a transaction of its own, or gives the default for an unknown scope.
/// A closure would do, if the compiler could tell that its future is `Send`.
macro_rules! transact {
    ($store:expr, $scope:expr, $access:expr, $deadline:expr, |$tx:ident| $work:expr) => {
        $store.call($deadline, async {
            let Some($tx) = $store.begin($scope, $access).await? else {
                return Ok(Default::default());
            };
            if $deadline == LONG_DEADLINE {
                $tx.allow_long_statements();
            }
            let value = $work.await?;
            $tx.commit().await?;
            Ok(value)
        })
    };
}

#[async_trait]
impl Store for Postgres {
    async fn exchange(&self, scope: &Scope, request: Request) -> Result<Reply, StoreError> {
        let Request { changes, screen } = request;
        let reply = match changes {
            Some(changes) => {
                let change = Box::pin(self.change(scope, changes, &screen));
                self.call(DEADLINE, change).await?
            }
            None => self.call(DEADLINE, self.screen(scope, &screen)).await?,
        };
        self.note_use(scope, reply.counts);
        Ok(reply)
    }

    async fn seen(&self, scope: &Scope, request: Sightings) -> Result<Vec<bool>, StoreError> {
        let exchange = Box::pin(self.exchange_seen(scope, &request));
        self.call(DEADLINE, exchange).await
    }

    async fn clear_seen(&self, scope: &Scope) -> Result<(), StoreError> {
        transact!(self, scope, Access::Change, LONG_DEADLINE, |tx| tx
            .clear_seen())
        .await
    }

    async fn counts(&self, scope: &Scope) -> Result<Counts, StoreError> {
        self.call(DEADLINE, self.read_counts(scope)).await
    }

    async fn sweep(&self, scope: &Scope, which: Sweep) -> Result<(), StoreError> {
        let groups: i64 = transact!(self, scope, Access::Read, DEADLINE, |tx| {
            operator::sweepable(&tx, which)
        })
        .await?;
        if groups == 0 {
            return Ok(());
        }
        transact!(self, scope, Access::Change, DEADLINE, |tx| operator::sweep(
            &tx, which
        ))
        .await
    }

    async fn keys(&self, scope: &Scope, limit: usize) -> Result<Vec<KeySummary>, StoreError> {
        transact!(self, scope, Access::Read, DEADLINE, |tx| operator::keys(
            &tx, limit
        ))
        .await
    }

    async fn units(
        &self,
        scope: &Scope,
        key: Option<&Key>,
        visit: &mut (dyn FnMut(ParkedUnit) -> bool + Send),
    ) -> Result<(), StoreError> {
        let mut pages = Pages::new(key);
        while let Some(page) =
            transact!(self, scope, Access::Read, DEADLINE, |tx| pages.next(&tx)).await?
        {
            if !page.into_iter().all(|(_, unit)| visit(unit)) {
                break;
            }
        }
        Ok(())
    }

    async fn make_due(&self, scope: &Scope, key: Option<&Key>) -> Result<u64, StoreError> {
        transact!(self, scope, Access::Change, LONG_DEADLINE, |tx| {
            operator::make_due(&tx, key)
        })
        .await
    }

    async fn remove(&self, scope: &Scope, which: Removal) -> Result<u64, StoreError> {
        transact!(self, scope, Access::Change, LONG_DEADLINE, |tx| {
            operator::remove(&tx, &which)
        })
        .await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.call(DEADLINE, self.pool.check()).await
    }

    async fn close(&self) {
        drop(timeout(CLOSE_DEADLINE, self.pool.close()).await);
    }
}
