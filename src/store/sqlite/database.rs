//! One connection to the store's file, and its transactions.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rusqlite::{Connection, TransactionBehavior};

use super::error::{FILE, Failure, Result};
use super::seen::Mirror;
use super::transaction::Tx;
use crate::sqlite::file::{self, Format};
use crate::sqlite::space::{Origin, Space};
use crate::store::record::Scope;
use crate::store::seen::Sightings;
use crate::store::sql::rows::{VERSION, check_version, unsigned};

const FORMAT: Format = Format {
    file: FILE,
    description: "a feedmill store",
    application_id: i32::from_be_bytes(*b"fdms"),
    version: VERSION,
    schema: include_str!("schema.sql"),
};

/// A unit is settled in its feed once its commit here has returned, so that must outlast a power loss.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA cache_size = -2048;";

/// A seen value that a power loss undoes lets one duplicate through, which is not worth a sync for each call.
const SEEN_SETTINGS: &str = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8192;";

pub struct Database {
    connection: Connection,
    folder: PathBuf,
    mirrors: HashMap<Scope, Mirror>,
}

impl Database {
    /// `None` if nothing has ever been written.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let connection = FORMAT.open(folder)?;
        connection.map(|it| Self::new(it, folder)).transpose()
    }

    pub fn create(folder: &Path) -> Result<Self> {
        Self::new(FORMAT.create(folder)?, folder)
    }

    fn new(connection: Connection, folder: &Path) -> Result<Self> {
        check(&connection, folder)?;
        connection.execute_batch(SETTINGS)?;
        Ok(Self {
            connection,
            folder: folder.to_owned(),
            mirrors: HashMap::default(),
        })
    }

    pub fn check(&self) -> Result<()> {
        check(&self.connection, &self.folder)
    }

    /// Runs `work` on one snapshot, and blocks no writer. It gives the default for an unknown scope.
    pub fn read<T: Default>(
        &mut self,
        scope: &Scope,
        work: impl FnOnce(&Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        let snapshot = self.connection.transaction()?;
        Tx::find(&snapshot, scope)?.map_or_else(|| Ok(T::default()), |tx| work(&tx))
    }

    /// Runs `work` under the write lock, and commits if it succeeds.
    pub fn write<T>(
        &mut self,
        scope: &Scope,
        work: impl FnOnce(&Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        let behavior = TransactionBehavior::Immediate;
        let transaction = self.connection.transaction_with_behavior(behavior)?;
        // A newer feedmill may have changed the format since the file was opened.
        check(&transaction, &self.folder)?;
        let value = work(&Tx::find_or_add(&transaction, scope)?)?;
        transaction.commit()?;
        Ok(value)
    }

    /// It leaves the connection unfit for parking.
    pub fn seen(&mut self, scope: &Scope, request: &Sightings) -> Result<Vec<bool>> {
        let mut mirror = match self.mirrors.remove(scope) {
            Some(mirror) => mirror,
            None => self
                .connection
                .execute_batch(SEEN_SETTINGS)
                .map(|()| Mirror::default())?,
        };
        let work = |tx: &Tx<'_>| Ok(tx.seen().exchange(&mut mirror, request)?);
        let seen = match request.succeeded.is_empty() {
            true => self.read(scope, work),
            false => self.write(scope, work),
        };
        self.mirrors.insert(scope.clone(), mirror);
        seen
    }

    pub fn scopes(&self) -> Result<Vec<(Scope, u64)>> {
        let sql = "SELECT feed, durable, units FROM scopes WHERE units > 0 ORDER BY feed, durable";
        let mut statement = self.connection.prepare(sql)?;
        let scopes = statement.query_map([], |row| {
            let (feed, durable, units) = row.try_into()?;
            Ok((Scope { feed, durable }, unsigned(units)))
        })?;
        Ok(scopes.collect::<Result<_, _>>()?)
    }

    /// Removing a unit writes before it frees anything, so parking leaves a part of the disk alone.
    pub fn require_room(&self, bytes: u64) -> Result<()> {
        file::empty_wal_if_space_is_low(&self.connection, &self.folder)?;
        let space = Space::of(&self.folder)?;
        let allowance = space.allowance(Origin::Handler);
        if bytes < allowance {
            return Ok(());
        }
        // Pages that are used again still pass through the write-ahead log.
        let reusable = unsigned(file::reusable_bytes(&self.connection)?);
        if bytes < reusable.min(space.free() / 4) {
            return Ok(());
        }
        Err(Failure::NearlyFull {
            free: space.free(),
            reserve: space.kept_from(Origin::Handler),
        })
    }

    /// This follows a commit, whose caller must not hear of a failure. Space that stays is used again.
    pub fn shrink(&mut self) {
        drop(file::shrink(&mut self.connection, &self.folder));
    }
}

fn check(connection: &Connection, folder: &Path) -> Result<()> {
    let version = file::version(connection)?;
    Ok(check_version(version, folder.join(FILE).display())?)
}
