//! A feed's folder and its SQLite database: creating, opening, transactions and giving space back.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, Transaction, TransactionBehavior,
};

use super::change_signal::ChangeSignal;
use super::error::{Result, StoreError};
use super::space::Space;

const FILE: &str = "log.sqlite";
const WAL_FILE: &str = "log.sqlite-wal";
const SIGNAL_FILE: &str = "bell";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"fdml");
const VERSION: i32 = 1;

/// The cache is small because a log is read once, and a daemon may have a hundred.
const SETTINGS: &str = "
    PRAGMA cache_size = -512;
    PRAGMA secure_delete = OFF;
    PRAGMA wal_autocheckpoint = 500;
    PRAGMA journal_size_limit = 2500000;";

/// With [`pause`], about ten seconds.
const LOCK_TRIES: i32 = 10_000;

/// Free space that is not worth giving back.
const SLACK_BYTES: i64 = 1 << 20;

/// The most data that is moved under one lock in order to shrink the file.
const COMPACT_BYTES: i64 = 16 << 20;

/// How long one round of trimming may spend on shrinking a larger file.
const SHRINK_TIME: Duration = Duration::from_millis(50);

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
}

impl Database {
    /// `None` if the feed has never been written to.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        // In this order, since another process may be creating the two.
        let has_wal = folder.join(WAL_FILE).try_exists()?;
        if !folder.join(FILE).try_exists()? {
            return if has_wal {
                Err(StoreError::Damaged(format!("{FILE} is missing")))
            } else {
                Ok(None)
            };
        }
        let mut connection = connect(&folder.join(FILE))?;
        connection.busy_handler(Some(pause))?;
        connection.set_prepared_statement_cache_capacity(48);
        if pragma(&connection, "application_id")? != i64::from(APPLICATION_ID) {
            return Err(StoreError::Damaged(format!(
                "{FILE} is empty or is not a feed's log"
            )));
        }
        let version = pragma(&connection, "user_version")?;
        if version != i64::from(VERSION) {
            return Err(StoreError::Refused(format!(
                "{} has format version {version}, and this feedmill reads only {VERSION}; use a newer feedmill",
                folder.display()
            )));
        }
        connection.execute_batch(SETTINGS)?;
        Ok(Some(Self {
            connection,
            durability: None,
            folder: folder.to_owned(),
            signal: ChangeSignal::open(&folder.join(SIGNAL_FILE))?,
        }))
    }

    /// The database appears whole or not at all, so an empty file is damage and never a new feed.
    pub fn create(folder: &Path) -> Result<Self> {
        let folder = &std::path::absolute(folder)?;
        let missing = folder
            .ancestors()
            .take_while(|folder| !folder.exists())
            .count();
        fs::create_dir_all(folder)?;
        let temporary = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?
            .into_temp_path();
        let connection = connect(&temporary)?;
        connection.execute_batch(&format!(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};
             BEGIN; {} COMMIT; PRAGMA journal_mode = WAL;",
            include_str!("schema.sql")
        ))?;
        connection.close().map_err(|(_, error)| error)?;
        File::open(&temporary)?.sync_all()?;
        if let Err(lost) = temporary.persist_noclobber(folder.join(FILE))
            && lost.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(lost.error.into());
        }
        for changed in folder.ancestors().take(missing + 1) {
            File::open(changed)?.sync_all()?;
        }
        Self::open(folder)?.ok_or_else(|| StoreError::Damaged(format!("{FILE} is missing")))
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
        if self.durability != Some(durability) {
            self.connection.execute_batch(match durability {
                Durability::ProcessCrash => "PRAGMA synchronous = NORMAL",
                Durability::PowerLoss => "PRAGMA synchronous = FULL",
            })?;
            self.durability = Some(durability);
        }
        self.transact(TransactionBehavior::Immediate, work)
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
        };
        let value = work(&tx)?;
        tx.sql.commit()?;
        Ok(value)
    }

    /// Gives free pages back to the file system once they are most of the file, or the
    /// disk is short of space. Doing so sooner would copy a backlog while it is being drained.
    /// Returns whether another call should follow at once.
    pub fn shrink(&mut self) -> Result<bool> {
        self.empty_wal_if_space_is_low()?;
        let space = Space::of(&self.folder)?;
        let page = pragma(&self.connection, "page_size")?;
        let free = pragma(&self.connection, "freelist_count")? * page;
        let used = pragma(&self.connection, "page_count")? * page - free;
        if free == 0 || (free <= used.max(SLACK_BYTES) && !space.is_low()) {
            return Ok(false);
        }
        // Each page that moves passes through the write-ahead log, with the pages that point to it.
        let movable = i64::try_from(space.free() / 4).unwrap_or(i64::MAX);
        if used.min(free) <= movable && used <= COMPACT_BYTES {
            // A commit in this mode takes one pass, where an incremental vacuum
            // searches the whole free list for each page.
            self.connection
                .execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA auto_vacuum = INCREMENTAL;")?;
        } else {
            self.write(Durability::ProcessCrash, |tx| {
                let deadline = Instant::now() + SHRINK_TIME;
                let mut vacuum = tx.sql.prepare("PRAGMA incremental_vacuum")?;
                let mut pages = vacuum.query([])?;
                for _ in 0..movable / page {
                    if pages.next()?.is_none() || Instant::now() >= deadline {
                        break;
                    }
                }
                Ok(())
            })?;
        }
        // The file is cut only at a checkpoint. This kind waits for nobody.
        self.connection
            .query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
        self.empty_wal_if_space_is_low()?;
        Ok(space.is_low() && Space::of(&self.folder)?.free() > space.free())
    }

    /// A few write-ahead logs could fill the reserve by themselves.
    pub fn empty_wal_if_space_is_low(&self) -> Result<()> {
        if Space::of(&self.folder)?.is_low() {
            self.connection
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
        }
        Ok(())
    }
}

/// One transaction.
pub(super) struct Tx<'a> {
    pub sql: Transaction<'a>,
    pub now: i64,
    pub folder: &'a Path,
    pub signal: &'a Arc<ChangeSignal>,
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

    /// The time that is `wait` from now.
    pub fn after(&self, wait: Duration) -> i64 {
        self.now
            .saturating_add(wait.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

pub(super) fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().max(0).try_into().unwrap_or(i64::MAX)
}

pub(super) fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}

/// The path is made absolute, since SQLite would read one that starts with `file:` as a URI.
fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(
        std::path::absolute(path)?,
        flags,
    )?)
}

fn pragma(connection: &Connection, name: &str) -> Result<i64> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}

/// SQLite's own handler backs off to 100 ms, which lets a busy publisher starve the workers.
fn pause(tries: i32) -> bool {
    let longest = if tries < 20 { 200 } else { 1800 };
    thread::sleep(Duration::from_micros(fastrand::u64(50..longest)));
    tries < LOCK_TRIES
}
