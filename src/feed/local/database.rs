//! A feed's folder and its SQLite database: creating, opening, transactions and giving space back.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior};

use super::change_signal::ChangeSignal;
use super::error::{FILE, Result, StoreError};
use crate::sqlite::file::{self, Format};

const SIGNAL_FILE: &str = "bell";
const VERSION: i32 = 1;
const FORMAT: Format = Format {
    file: FILE,
    description: "a feed's log",
    application_id: i32::from_be_bytes(*b"fdml"),
    version: VERSION,
    schema: include_str!("schema.sql"),
};

/// What a commit must survive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Durability {
    /// Enough for leases and settlements, whose loss only repeats work.
    ProcessCrash,
    PowerLoss,
}

pub(super) struct Database {
    connection: Connection,
    durability: Option<Durability>,
    folder: PathBuf,
    signal: Arc<ChangeSignal>,
    id_prefix: String,
}

impl Database {
    /// `None` if the feed has never been written to.
    pub fn open(feed: &str, folder: &Path) -> Result<Option<Self>> {
        let connection = FORMAT.open(folder)?;
        connection.map(|it| Self::new(it, feed, folder)).transpose()
    }

    pub fn create(feed: &str, folder: &Path) -> Result<Self> {
        Self::new(FORMAT.create(folder)?, feed, &std::path::absolute(folder)?)
    }

    fn new(connection: Connection, feed: &str, folder: &Path) -> Result<Self> {
        let version = file::version(&connection)?;
        if version != i64::from(VERSION) {
            return Err(StoreError::Refused(format!(
                "{} has format version {version}, and this feedmill reads only {VERSION}; use a newer feedmill",
                folder.display()
            )));
        }
        let id_prefix = if has_table(&connection, "mark")? {
            let mark: String =
                connection.query_row("SELECT mark FROM mark", [], |row| row.get(0))?;
            format!("{feed}@{mark}")
        } else {
            feed.into()
        };
        Ok(Self {
            id_prefix,
            connection,
            durability: None,
            folder: folder.to_owned(),
            signal: ChangeSignal::open(&folder.join(SIGNAL_FILE))?,
        })
    }

    /// Runs `work` on one snapshot, and blocks no writer.
    pub fn read<T>(&mut self, work: impl FnOnce(&Tx<'_>) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    /// Runs `work` under the write lock, and commits if it succeeds.
    pub fn write<T>(
        &mut self,
        durability: Durability,
        work: impl FnOnce(&Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        self.require(durability)?;
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn require(&mut self, durability: Durability) -> Result<()> {
        if self.durability != Some(durability) {
            self.connection.execute_batch(match durability {
                Durability::ProcessCrash => "PRAGMA synchronous = NORMAL",
                Durability::PowerLoss => "PRAGMA synchronous = FULL",
            })?;
            self.durability = Some(durability);
        }
        Ok(())
    }

    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        let tx = Tx {
            sql: self.connection.transaction_with_behavior(behavior)?,
            now: nanoseconds(Timestamp::now()),
            folder: &self.folder,
            signal: &self.signal,
            id_prefix: &self.id_prefix,
        };
        let value = work(&tx)?;
        tx.sql.commit()?;
        Ok(value)
    }

    /// Returns whether another call should follow at once.
    pub fn shrink(&mut self) -> Result<bool> {
        self.require(Durability::ProcessCrash)?;
        Ok(file::shrink(&mut self.connection, &self.folder)?)
    }

    pub fn empty_wal_if_space_is_low(&self) -> Result<()> {
        Ok(file::empty_wal_if_space_is_low(
            &self.connection,
            &self.folder,
        )?)
    }
}

/// One transaction.
pub(super) struct Tx<'a> {
    pub sql: Transaction<'a>,
    pub now: i64,
    pub folder: &'a Path,
    pub signal: &'a Arc<ChangeSignal>,
    /// What comes before the offset in an entry's id.
    pub id_prefix: &'a str,
}

impl Tx<'_> {
    pub fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.sql.prepare_cached(sql)?.execute(params)?)
    }

    pub fn row<T>(&self, sql: &str, params: impl Params) -> Result<Option<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        Ok(self
            .sql
            .prepare_cached(sql)?
            .query_row(params, |row| row.try_into())
            .optional()?)
    }

    pub fn rows<T>(&self, sql: &str, params: impl Params) -> Result<Vec<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let mut statement = self.sql.prepare_cached(sql)?;
        let rows = statement.query_map(params, |row| row.try_into())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The first column of the first row, unless there is none or it is null.
    pub fn number(&self, sql: &str, params: impl Params) -> Result<Option<i64>> {
        Ok(self
            .row::<(Option<i64>,)>(sql, params)?
            .and_then(|(number,)| number))
    }

    /// Makes the tables that a log may lack. Only a write that needs them does so.
    pub fn add_tables(&self) -> Result<()> {
        Ok(self.sql.execute_batch(include_str!("additions.sql"))?)
    }

    /// The text in the first row of a query on one of those tables, if there is such a row.
    pub fn added_text(
        &self,
        table: &str,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<String>> {
        if !has_table(&self.sql, table)? {
            return Ok(None);
        }
        Ok(self.row(sql, params)?.map(|(text,)| text))
    }

    /// The time that is `wait` from now.
    pub fn after(&self, wait: Duration) -> i64 {
        self.now
            .saturating_add(wait.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

fn has_table(connection: &Connection, name: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?";
    Ok(connection.prepare_cached(sql)?.exists([name])?)
}

pub(super) fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().max(0).try_into().unwrap_or(i64::MAX)
}

pub(super) fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}
