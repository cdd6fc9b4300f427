//! One scope's tables in a transaction. Writes are held back, and travel with the next read or the commit.

use std::mem::take;
use std::sync::Mutex;

use tokio_postgres::Row;

use super::connection::Query;
use super::error::{Failure, Result};
use super::pool::Session;
use super::{reads, scope, seen, writes};
use crate::mutex::lock;
use crate::store::record::Scope;
use crate::store::seen::Sightings;
use crate::store::sql::rows::{
    Chunk, Digest, Lane, LaneState, Time, Totals, check_version, damaged,
};
use crate::store::sql::tables::{GroupRange, Lanes, Number, Span, Tables, Window, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Change,
    /// It adds the scope if need be.
    Create,
}

pub struct Tx<'a> {
    session: Session<'a>,
    scope: i64,
    now: Time,
    totals: Totals,
    held_back: Mutex<Vec<Query>>,
}

impl<'a> Tx<'a> {
    /// `None` if there is no such scope.
    pub async fn begin(session: Session<'a>, name: &Scope, access: Access) -> Result<Option<Self>> {
        let (begin, find) = match access {
            Access::Read => (
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
                scope::find(name),
            ),
            // Each statement after the lock must see what its last holder committed.
            _ => ("BEGIN ISOLATION LEVEL READ COMMITTED", scope::lock(name)),
        };
        let clock = || Query::new(scope::VERSION_AND_TIME);
        let mut answers = session
            .send(|| vec![Query::new(begin), find, clock()])
            .await?;
        if answers[1].is_empty() && access == Access::Create {
            let queries = || vec![scope::add(name), scope::lock(name), clock()];
            answers = session.send(queries).await?;
        }
        let clock = answers[2].first().ok_or_else(|| damaged("the format"))?;
        check_version(clock.try_get(0)?, "the PostgreSQL schema")?;
        let Some(row) = answers[1].first() else {
            session.run("ROLLBACK").await?;
            session.release();
            return Ok(None);
        };
        Ok(Some(Self {
            session,
            scope: scope::number(row)?,
            now: clock.try_get(1)?,
            totals: scope::totals(row)?,
            held_back: Mutex::default(),
        }))
    }

    /// For an operator's call, whose one statement may pass over all that is parked.
    pub fn allow_long_statements(&self) {
        lock(&self.held_back).push(Query::new("SET LOCAL statement_timeout = '10min'"));
    }

    pub fn record_seen(&self, request: &Sightings) {
        lock(&self.held_back).extend(seen::record(self.scope, self.now, request));
    }

    pub async fn clear_seen(&self) -> Result<()> {
        self.rows(seen::clear(self.scope)).await.map(drop)
    }

    pub async fn commit(self) -> Result<()> {
        self.rows(Query::new("COMMIT")).await?;
        self.session.release();
        Ok(())
    }

    /// Returns the rows of one last query.
    pub async fn commit_after(self, query: Query) -> Result<Vec<Row>> {
        let mut answers = self.send([query, Query::new("COMMIT")]).await?;
        self.session.release();
        Ok(answers.swap_remove(answers.len() - 2))
    }

    async fn send<const N: usize>(&self, queries: [Query; N]) -> Result<Vec<Vec<Row>>> {
        let all = || {
            let mut all = take(&mut *lock(&self.held_back));
            all.extend(queries);
            all
        };
        self.session.send(all).await
    }

    async fn rows(&self, query: Query) -> Result<Vec<Row>> {
        Ok(self.send([query]).await?.pop().unwrap_or_default())
    }

    /// Nothing is sent unless something `is_wanted`.
    async fn list<T>(
        &self,
        is_wanted: bool,
        query: Query,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        if !is_wanted {
            return Ok(Vec::new());
        }
        let rows = self.rows(query).await?;
        rows.into_iter().map(|row| read(&row)).collect()
    }
}

impl Tables for Tx<'_> {
    type Error = Failure;

    fn now(&self) -> Time {
        self.now
    }

    fn totals(&self) -> Totals {
        self.totals
    }

    fn write(&self, write: Write) -> Result<()> {
        lock(&self.held_back).extend(writes::query(self.scope, self.now, write));
        Ok(())
    }

    async fn number(&self, which: Number) -> Result<Option<i64>> {
        let rows = self.rows(reads::number(self.scope, which)).await?;
        Ok(rows.first().map_or(Ok(None), |row| row.try_get(0))?)
    }

    async fn states(&self, lanes: &[i64], digests: &[Digest]) -> Result<Vec<LaneState>> {
        let query = reads::states(self.scope, lanes, digests);
        self.list(lanes.len() + digests.len() > 0, query, reads::state)
            .await
    }

    async fn lanes(&self, which: Lanes, limit: i64) -> Result<Vec<Lane>> {
        let query = reads::lanes(self.scope, which, limit);
        self.list(limit > 0, query, reads::lane).await
    }

    async fn leased(&self, lanes: &[i64]) -> Result<Vec<i64>> {
        let query = reads::leased(self.scope, lanes, self.now);
        self.list(!lanes.is_empty(), query, |row| Ok(row.try_get(0)?))
            .await
    }

    async fn touched_chunks(&self, spans: &[Span]) -> Result<Vec<Chunk>> {
        let query = reads::touched_chunks(self.scope, spans);
        self.list(!spans.is_empty(), query, reads::chunk).await
    }

    async fn chunks(&self, windows: &[Window], bytes: i64) -> Result<Vec<(usize, Vec<u8>)>> {
        let read = |row: &Row| {
            let window = usize::try_from(row.try_get::<_, i64>(0)?).unwrap_or(0);
            Ok((window, row.try_get(1)?))
        };
        let query = reads::chunks(self.scope, windows, bytes);
        self.list(!windows.is_empty(), query, read).await
    }

    async fn tombstones(&self, ranges: &[GroupRange]) -> Result<Vec<Vec<u8>>> {
        let query = reads::tombstones(self.scope, ranges);
        self.list(!ranges.is_empty(), query, |row| Ok(row.try_get(0)?))
            .await
    }
}
