//! One scope's tables in a transaction.

use jiff::Timestamp;
use rusqlite::Connection;

use super::error::{Failure, Result};
use super::reads::Reader;
use super::seen::Seen;
use super::writes;
use crate::store::exchange::Screen;
use crate::store::record::Scope;
use crate::store::sql::rows::{Chunk, Digest, Lane, LaneState, Time, Totals, damaged};
use crate::store::sql::screen::Found;
use crate::store::sql::tables::{GroupRange, Lanes, Number, Span, Tables, Window, Write};

pub struct Tx<'a> {
    connection: &'a Connection,
    scope: i64,
    now: Time,
    totals: Totals,
}

impl<'a> Tx<'a> {
    pub fn find(connection: &'a Connection, scope: &Scope) -> Result<Option<Self>> {
        let found = Reader::find_scope(connection, scope)?;
        Ok(found.map(|(scope, totals)| Self {
            connection,
            scope,
            now: Timestamp::now().as_microsecond(),
            totals,
        }))
    }

    pub fn find_or_add(connection: &'a Connection, scope: &Scope) -> Result<Self> {
        if let Some(tx) = Self::find(connection, scope)? {
            return Ok(tx);
        }
        let sql = "INSERT INTO scopes (feed, durable) VALUES (?1, ?2)";
        connection.execute(sql, (&scope.feed, &scope.durable))?;
        Ok(Self::find(connection, scope)?.ok_or_else(|| damaged("a pipeline"))?)
    }

    /// For an exchange with no changes.
    pub fn screen(&self, screen: &Screen) -> Result<Found> {
        Ok(self.reader().screen(screen, self.totals, None)?)
    }

    pub fn screen_after_changes(&self, screen: &Screen, worker: i64) -> Result<Found> {
        let reader = self.reader();
        Ok(reader.screen(screen, reader.totals()?, Some(worker))?)
    }

    pub fn seen(&self) -> Seen<'a> {
        Seen {
            db: self.connection,
            scope: self.scope,
            now: self.now,
        }
    }

    fn reader(&self) -> Reader<'a> {
        Reader::new(self.connection, self.scope, self.now)
    }
}

/// None of these waits, so each future is ready at once.
impl Tables for Tx<'_> {
    type Error = Failure;

    fn now(&self) -> Time {
        self.now
    }

    fn totals(&self) -> Totals {
        self.totals
    }

    fn write(&self, write: Write) -> Result<()> {
        Ok(writes::apply(self.connection, self.scope, self.now, write)?)
    }

    async fn number(&self, which: Number) -> Result<Option<i64>> {
        Ok(self.reader().number(which)?)
    }

    async fn states(&self, lanes: &[i64], digests: &[Digest]) -> Result<Vec<LaneState>> {
        Ok(self.reader().states(lanes, digests)?)
    }

    async fn lanes(&self, which: Lanes, limit: i64) -> Result<Vec<Lane>> {
        Ok(self.reader().lanes(which, limit)?)
    }

    async fn leased(&self, lanes: &[i64]) -> Result<Vec<i64>> {
        Ok(self.reader().leased(lanes)?)
    }

    async fn touched_chunks(&self, spans: &[Span]) -> Result<Vec<Chunk>> {
        Ok(self.reader().touched_chunks(spans)?)
    }

    async fn chunks(&self, windows: &[Window], bytes: i64) -> Result<Vec<(usize, Vec<u8>)>> {
        Ok(self.reader().chunks(windows, bytes)?)
    }

    async fn tombstones(&self, ranges: &[GroupRange]) -> Result<Vec<Vec<u8>>> {
        Ok(self.reader().tombstones(ranges)?)
    }
}
