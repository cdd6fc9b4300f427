//! The local store: one SQLite file in the state directory.

mod columns;
mod database;
mod error;
mod reads;
mod seen;
mod transaction;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::contract::Store;
use super::error::StoreError;
use super::exchange::{Changes, Reply, Request, Screen};
use super::record::{Counts, Key, KeySummary, ParkedUnit, Removal, Scope, Sweep};
use super::seen::Sightings;
use super::sql::operator::{self, Pages};
use super::sql::rows::signed;
use super::sql::tables::Tables;
use super::sql::{DEADLINE, LONG_DEADLINE, exchange};
use crate::sqlite::Jobs;
use database::Database;
use error::{FILE, Result};
use transaction::Tx;

/// A store in the file `store.sqlite` of a state directory. Processes on one machine may share it.
///
/// ```
/// use feedmill::store::LocalStore;
///
/// let store = LocalStore::new("/var/lib/feedmill");
/// ```
pub struct LocalStore {
    folder: Arc<Path>,
    /// Reads have a connection of their own, so that none waits for a commit or a lock.
    reads: Arc<Jobs<Database>>,
    writes: Arc<Jobs<Database>>,
    /// So has `dedupe`, whose commits are not synced.
    sightings: Arc<Jobs<Database>>,
}

impl LocalStore {
    /// The store in this state directory. The file is created when a worker first writes to it.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            folder: state_dir.into().into(),
            reads: Jobs::new(),
            writes: Jobs::new(),
            sightings: Jobs::new(),
        }
    }

    /// The scopes that have parked units, each with how many.
    pub(crate) async fn scopes(&self) -> Result<Vec<(Scope, u64)>, StoreError> {
        self.existing(&self.reads, DEADLINE, |database| database.scopes())
            .await
    }

    async fn read<T: Default + Send + 'static>(
        &self,
        scope: &Scope,
        work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let scope = scope.clone();
        self.existing(&self.reads, DEADLINE, move |it| it.read(&scope, work))
            .await
    }

    /// Changes a file that is there, and gives back the space which that frees.
    async fn tidy<T: Default + Send + 'static>(
        &self,
        scope: &Scope,
        deadline: Duration,
        work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let scope = scope.clone();
        self.existing(&self.writes, deadline, move |database| {
            let value = database.write(&scope, work)?;
            database.shrink();
            Ok(value)
        })
        .await
    }

    /// Gives the default if there is no file.
    async fn existing<T: Default + Send + 'static>(
        &self,
        jobs: &Arc<Jobs<Database>>,
        deadline: Duration,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run(jobs, deadline, |slot, _| {
            slot.as_mut().map_or_else(|| Ok(T::default()), work)
        })
        .await
    }

    /// Opens the file if it is there, and runs `work` off the runtime's threads.
    async fn run<T: Send + 'static>(
        &self,
        jobs: &Arc<Jobs<Database>>,
        deadline: Duration,
        work: impl FnOnce(&mut Option<Database>, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let folder = Arc::clone(&self.folder);
        let answer = jobs.submit(move |slot| {
            if slot.is_none() {
                *slot = Database::open(&folder)?;
            }
            work(slot, &folder)
        });
        let path = || self.folder.join(FILE).display().to_string();
        match timeout(deadline, answer).await {
            Ok(Ok(result)) => result.map_err(|failure| failure.explain(&self.folder)),
            Ok(Err(_)) => Err(StoreError::fatal(format!("a call on {} panicked", path()))),
            Err(_) => Err(StoreError::retry(format!(
                "{} did not answer in {deadline:?}; the disk or another process is stuck",
                path()
            ))),
        }
    }
}

fn change(
    database: &mut Database,
    scope: &Scope,
    changes: Changes,
    screen: &Screen,
) -> Result<Reply> {
    if !changes.appends.is_empty() {
        let units = changes.appends.iter().flat_map(|append| &append.units);
        database.require_room(units.map(|(_, it)| it.unit.size() as u64).sum())?;
    }
    let (worker, removes) = (signed(changes.worker), !changes.done.is_empty());
    let reply = database.write(scope, |tx| {
        let reply = finish(exchange::apply(tx, changes))?;
        let found = tx.screen_after_changes(screen, worker)?;
        Ok(found.complete(screen, reply))
    })?;
    if removes && reply.counts.units == 0 {
        database.shrink();
    }
    Ok(reply)
}

/// Runs shared logic, which is asynchronous only for the sake of PostgreSQL.
fn finish<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    work.now_or_never().expect("no call on SQLite is pending")
}

#[async_trait]
impl Store for LocalStore {
    async fn exchange(&self, scope: &Scope, request: Request) -> Result<Reply, StoreError> {
        let (Request { changes, screen }, scope) = (request, scope.clone());
        let Some(changes) = changes else {
            let read = move |slot: &mut Option<Database>, _: &Path| {
                let found = slot
                    .as_mut()
                    .map(|it| it.read(&scope, |tx| tx.screen(&screen)));
                let found = found.transpose()?.unwrap_or_default();
                Ok(found.complete(&screen, Reply::default()))
            };
            return self.run(&self.reads, DEADLINE, read).await;
        };
        self.run(&self.writes, DEADLINE, move |slot, folder| {
            let database = match slot {
                Some(database) => database,
                None => slot.insert(Database::create(folder)?),
            };
            change(database, &scope, changes, &screen)
        })
        .await
    }

    async fn seen(&self, scope: &Scope, request: Sightings) -> Result<Vec<bool>, StoreError> {
        let (scope, asked) = (scope.clone(), request.asked.len());
        let work = move |slot: &mut Option<Database>, folder: &Path| match slot {
            Some(database) => database.seen(&scope, &request),
            None if request.succeeded.is_empty() => Ok(Vec::new()),
            None => slot
                .insert(Database::create(folder)?)
                .seen(&scope, &request),
        };
        let mut seen = self.run(&self.sightings, DEADLINE, work).await?;
        // A file or a scope that is not there gives no answers.
        seen.resize(asked, false);
        Ok(seen)
    }

    async fn clear_seen(&self, scope: &Scope) -> Result<(), StoreError> {
        let work = |tx: &Tx<'_>| Ok(tx.seen().clear()?);
        self.tidy(scope, LONG_DEADLINE, work).await
    }

    async fn counts(&self, scope: &Scope) -> Result<Counts, StoreError> {
        self.read(scope, |tx| Ok(tx.totals().counts())).await
    }

    async fn sweep(&self, scope: &Scope, which: Sweep) -> Result<(), StoreError> {
        let groups = self.read(scope, move |tx| finish(operator::sweepable(tx, which)));
        if groups.await? == 0 {
            return Ok(());
        }
        self.tidy(scope, DEADLINE, move |tx| {
            finish(operator::sweep(tx, which))
        })
        .await
    }

    async fn keys(&self, scope: &Scope, limit: usize) -> Result<Vec<KeySummary>, StoreError> {
        self.read(scope, move |tx| finish(operator::keys(tx, limit)))
            .await
    }

    async fn units(
        &self,
        scope: &Scope,
        key: Option<&Key>,
        visit: &mut (dyn FnMut(ParkedUnit) -> bool + Send),
    ) -> Result<(), StoreError> {
        let mut pages = Pages::new(key);
        loop {
            let next = self.read(scope, move |tx| {
                Ok(finish(pages.next(tx))?.map(|page| (page, pages)))
            });
            let Some((page, rest)) = next.await? else {
                return Ok(());
            };
            if !page.into_iter().all(|(_, unit)| visit(unit)) {
                return Ok(());
            }
            pages = rest;
        }
    }

    async fn make_due(&self, scope: &Scope, key: Option<&Key>) -> Result<u64, StoreError> {
        let key = key.cloned();
        let work = move |tx: &Tx<'_>| finish(operator::make_due(tx, key.as_ref()));
        self.tidy(scope, LONG_DEADLINE, work).await
    }

    async fn remove(&self, scope: &Scope, which: Removal) -> Result<u64, StoreError> {
        let work = move |tx: &Tx<'_>| finish(operator::remove(tx, &which));
        self.tidy(scope, LONG_DEADLINE, work).await
    }

    async fn check(&self) -> Result<(), StoreError> {
        self.existing(&self.reads, DEADLINE, |database| database.check())
            .await
    }

    async fn close(&self) {
        for jobs in [&self.reads, &self.writes, &self.sightings] {
            drop(timeout(DEADLINE, jobs.submit(|slot| *slot = None)).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Append;

    #[tokio::test]
    async fn only_scopes_that_have_units_are_listed() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path());
        assert_eq!(store.scopes().await, Ok(vec![]));
        let scope = |feed: &str| Scope {
            feed: feed.into(),
            durable: "worker".into(),
        };
        let parked = ParkedUnit {
            unit: Default::default(),
            history: Default::default(),
            waited: Duration::ZERO,
        };
        let append = Append {
            key: None,
            wait: Default::default(),
            units: vec![(
                crate::store::Origin {
                    number: 1,
                    print: 1,
                },
                parked,
            )],
            needs_lease: false,
        };
        for (feed, appends) in [("empty", vec![]), ("parked", vec![append])] {
            let changes = Some(Changes {
                appends,
                ..Changes::default()
            });
            let request = Request {
                changes,
                ..Request::default()
            };
            store.exchange(&scope(feed), request).await.unwrap();
        }
        assert_eq!(store.scopes().await, Ok(vec![(scope("parked"), 1)]));
    }
}
