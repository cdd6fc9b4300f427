//! A database file: creating it, opening it, and giving its space back.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::error::FileError;
use super::space::Space;

type Result<T> = std::result::Result<T, FileError>;

/// The cache is small because most data is read once, and a daemon may have a hundred files.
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

/// How long one round may spend on shrinking a larger file.
const SHRINK_TIME: Duration = Duration::from_millis(50);

/// One kind of database.
pub struct Format {
    pub file: &'static str,
    /// What the file is, in an error.
    pub description: &'static str,
    pub application_id: i32,
    pub version: i32,
    pub schema: &'static str,
}

impl Format {
    /// `None` if it has never been created. The caller checks its [`version`].
    pub fn open(&self, folder: &Path) -> Result<Option<Connection>> {
        // In this order, since another process may be creating the two.
        let has_wal = folder.join(format!("{}-wal", self.file)).try_exists()?;
        let path = folder.join(self.file);
        if !path.try_exists()? {
            return match has_wal {
                true => Err(self.missing()),
                false => Ok(None),
            };
        }
        let mut connection = connect(&path)?;
        connection.busy_handler(Some(pause))?;
        connection.set_prepared_statement_cache_capacity(48);
        // Otherwise SQLite parses a statement again whenever a range or a limit in it gets another value.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        if pragma(&connection, "application_id")? != i64::from(self.application_id) {
            let (file, description) = (self.file, self.description);
            return Err(FileError::Damaged(format!(
                "{file} is empty or is not {description}"
            )));
        }
        connection.execute_batch(SETTINGS)?;
        Ok(Some(connection))
    }

    /// The database appears whole or not at all, so an empty file is damage and never a new one.
    pub fn create(&self, folder: &Path) -> Result<Connection> {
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
             PRAGMA application_id = {}; PRAGMA user_version = {};
             BEGIN; {} COMMIT; PRAGMA journal_mode = WAL;",
            self.application_id, self.version, self.schema
        ))?;
        connection.close().map_err(|(_, error)| error)?;
        File::open(&temporary)?.sync_all()?;
        if let Err(lost) = temporary.persist_noclobber(folder.join(self.file))
            && lost.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(lost.error.into());
        }
        for changed in folder.ancestors().take(missing + 1) {
            File::open(changed)?.sync_all()?;
        }
        self.open(folder)?.ok_or_else(|| self.missing())
    }

    fn missing(&self) -> FileError {
        FileError::Damaged(format!("{} is missing", self.file))
    }
}

pub fn version(connection: &Connection) -> Result<i64> {
    pragma(connection, "user_version")
}

/// The space inside the file that later writes will use again.
pub fn reusable_bytes(connection: &Connection) -> Result<i64> {
    Ok(pragma(connection, "freelist_count")? * pragma(connection, "page_size")?)
}

/// Gives free pages back to the file system once they are most of the file, or the
/// disk is short of space. Doing so sooner would copy a backlog while it is being drained.
/// Returns whether another call should follow at once.
pub fn shrink(connection: &mut Connection, folder: &Path) -> Result<bool> {
    empty_wal_if_space_is_low(connection, folder)?;
    let space = Space::of(folder)?;
    let page = pragma(connection, "page_size")?;
    let free = reusable_bytes(connection)?;
    let used = pragma(connection, "page_count")? * page - free;
    if free == 0 || (free <= used.max(SLACK_BYTES) && !space.is_low()) {
        return Ok(false);
    }
    // Each page that moves passes through the write-ahead log, with the pages that point to it.
    let movable = i64::try_from(space.free() / 4).unwrap_or(i64::MAX);
    if used.min(free) <= movable && used <= COMPACT_BYTES {
        // A commit in this mode takes one pass, where an incremental vacuum
        // searches the whole free list for each page.
        connection.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA auto_vacuum = INCREMENTAL;")?;
    } else {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        vacuum_pages(&transaction, movable / page)?;
        transaction.commit()?;
    }
    // The file is cut only at a checkpoint. This kind waits for nobody.
    connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
    // The write-ahead log is cut only by the next write, which an idle feed may never make.
    connection.pragma_update(None, "user_version", version(connection)?)?;
    empty_wal_if_space_is_low(connection, folder)?;
    Ok(space.is_low() && Space::of(folder)?.free() > space.free())
}

fn vacuum_pages(connection: &Connection, most: i64) -> Result<()> {
    let deadline = Instant::now() + SHRINK_TIME;
    let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
    let mut pages = vacuum.query([])?;
    for _ in 0..most {
        if pages.next()?.is_none() || Instant::now() >= deadline {
            break;
        }
    }
    Ok(())
}

/// A few write-ahead logs could fill the reserve by themselves.
pub fn empty_wal_if_space_is_low(connection: &Connection, folder: &Path) -> Result<()> {
    if Space::of(folder)?.is_low() {
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    }
    Ok(())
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
