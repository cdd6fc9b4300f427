//! `FILE.feedmill`: what is committed to the file, and for which units.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Buf, BufMut};
use foldhash::HashSet;
use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::checksums::{Intent, Prefix};
use super::data::{Stamp, unless_missing};
use super::error::{Fault, Result, journal_of};
use crate::store::{Scope, Sweep};
use crate::unit::Origin;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"fmlo");
const VERSION: i32 = 1;
/// The low bits in which the numbers of one row may differ.
const ROW_MASK: u64 = 1023;

/// An exclusive lock needs no shared memory, so only a `-wal` file lies beside the journal while it is open.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA cache_size = -512;
    PRAGMA secure_delete = OFF;
    PRAGMA wal_autocheckpoint = 250;
    PRAGMA journal_size_limit = 1500000;";

/// What the journal says of the file.
pub(super) struct Recorded {
    pub committed: Prefix,
    pub stamp: String,
    pub intent: Option<Intent>,
}

pub(super) struct Journal {
    connection: Connection,
    path: PathBuf,
    opened_as: Stamp,
}

impl Journal {
    /// The journal of this file. `None` if it has none, or a crash left it unmade.
    pub fn open(file: &Path) -> Result<Option<Self>> {
        if !journal_of(file).try_exists()? {
            return Ok(None);
        }
        let journal = Self::connect(file)?;
        let pragma =
            |name| (journal.connection).pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION_ID, VERSION) => Ok(Some(journal)),
            (APPLICATION_ID, other) => Err(Fault::JournalVersion(other)),
            (0, 0) if pragma("schema_version")? == 0 => Ok(None),
            _ => Err(Fault::JournalForeign),
        }
    }

    /// Makes the journal of an empty file.
    pub fn create(file: &Path) -> Result<Self> {
        Self::remove(file)?;
        // SQLite would not say why it cannot.
        File::create(journal_of(file))?;
        let journal = Self::connect(file)?;
        journal.connection.execute_batch(&format!(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN;
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};
             {} COMMIT;",
            include_str!("schema.sql")
        ))?;
        if let Some(folder) = journal.path.parent() {
            File::open(folder)?.sync_all()?;
        }
        Ok(journal)
    }

    pub fn remove(file: &Path) -> Result<()> {
        for extension in ["feedmill", "feedmill-wal", "feedmill-journal"] {
            unless_missing(fs::remove_file(file.with_added_extension(extension)))?;
        }
        Ok(())
    }

    fn connect(file: &Path) -> Result<Self> {
        // SQLite would read a path that starts with `file:` as a URI.
        let path = std::path::absolute(journal_of(file))?;
        let connection = Connection::open(&path)?;
        connection.busy_timeout(Duration::from_secs(1))?;
        connection.execute_batch(SETTINGS)?;
        Ok(Self {
            opened_as: Stamp::at(&path)?.ok_or(Fault::JournalRemoved)?,
            connection,
            path,
        })
    }

    /// Fails if the next worker would not find what is written here.
    pub fn check_in_place(&self) -> Result<()> {
        match Stamp::at(&self.path)? {
            Some(now) if now.is_same_file(self.opened_as) => Ok(()),
            _ => Err(Fault::JournalRemoved),
        }
    }

    pub fn read(&self) -> Result<Recorded> {
        let sql = "SELECT length, crc, stamp, intent_length, intent_crc, intent_steps FROM file";
        Ok(self.connection.query_row(sql, [], |row| {
            let prefix = |column| -> rusqlite::Result<_> {
                Ok(Prefix {
                    length: row.get::<_, i64>(column)?.unsigned_abs(),
                    crc: row.get(column + 1)?,
                })
            };
            let committed = prefix(0)?;
            let intent = match row.get(5)? {
                Some(steps) => Some(Intent::stored(committed.length, prefix(3)?, steps)),
                None => None,
            };
            Ok(Recorded {
                committed,
                stamp: row.get(2)?,
                intent,
            })
        })?)
    }

    /// Those of these origins that are committed. No intent may be open.
    pub fn find(&self, scope: &Scope, mut origins: Vec<Origin>) -> Result<HashSet<Origin>> {
        let mut select = self.connection.prepare_cached(
            "SELECT data FROM origins WHERE feed = ? AND durable = ? AND highest BETWEEN ? AND ?",
        )?;
        let mut found = HashSet::default();
        for near in rows_of(&mut origins) {
            let (from, to) = (signed(near[0].number), signed(near[0].number | ROW_MASK));
            let mut rows = select.query(params![scope.feed, scope.durable, from, to])?;
            while let Some(row) = rows.next()? {
                let data: Vec<u8> = row.get(0)?;
                let stored = data.chunks_exact(16).map(|mut pair| Origin {
                    number: pair.get_u64_le(),
                    print: pair.get_u64_le(),
                });
                found.extend(stored.filter(|origin| near.binary_search(origin).is_ok()));
            }
        }
        Ok(found)
    }

    /// Returns once the intent would outlast a power cut. No other may be open.
    pub fn begin(
        &mut self,
        intent: &Intent,
        scope: &Scope,
        mut origins: Vec<Origin>,
    ) -> Result<()> {
        self.connection.execute_batch("PRAGMA synchronous = FULL")?;
        let transaction = self.connection.transaction()?;
        let end = intent.end();
        transaction
            .prepare_cached(
                "UPDATE file SET intent_length = ?, intent_crc = ?, intent_steps = ?,
                 intent_row = (SELECT coalesce(max(id), 0) + 1 FROM origins)",
            )?
            .execute(params![signed(end.length), end.crc, intent.steps()])?;
        let now = Timestamp::now().as_millisecond();
        for near in rows_of(&mut origins) {
            let mut data = Vec::with_capacity(near.len() * 16);
            for origin in near {
                data.put_u64_le(origin.number);
                data.put_u64_le(origin.print);
            }
            let highest = signed(near[near.len() - 1].number);
            transaction
                .prepare_cached("INSERT INTO origins VALUES (NULL, ?, ?, ?, ?, ?)")?
                .execute(params![scope.feed, scope.durable, highest, now, data])?;
        }
        Ok(transaction.commit()?)
    }

    /// Records what the file holds, and closes any intent. Its origins stay if the file has all its lines.
    pub fn settle(&mut self, committed: Prefix, stamp: Stamp) -> Result<()> {
        self.connection
            .execute_batch("PRAGMA synchronous = NORMAL")?;
        let transaction = self.connection.transaction()?;
        let length = signed(committed.length);
        transaction
            .prepare_cached(
                "DELETE FROM origins WHERE id >= (SELECT intent_row FROM file WHERE intent_length > ?)",
            )?
            .execute([length])?;
        transaction
            .prepare_cached(
                "UPDATE file SET length = ?, crc = ?, stamp = ?,
                 intent_length = NULL, intent_crc = NULL, intent_steps = NULL, intent_row = NULL",
            )?
            .execute(params![length, committed.crc, stamp.text()])?;
        Ok(transaction.commit()?)
    }

    pub fn sweep(&self, scope: &Scope, which: Sweep) -> Result<()> {
        let (feed, durable) = (&scope.feed, &scope.durable);
        let between = |from, below| {
            self.connection.execute(
                "DELETE FROM origins WHERE feed = ? AND durable = ? AND highest >= ? AND highest < ?",
                params![feed, durable, signed(from), signed(below)],
            )
        };
        match which {
            Sweep::Below(below) => between(0, below)?,
            // A row never has numbers of two partitions.
            Sweep::Between { from, below } => between(from, below)?,
            // Rows are in the order of their making, so this reads none past the first that stays.
            Sweep::OlderThan(age) => {
                let age = age.as_millis().try_into().unwrap_or(i64::MAX);
                self.connection.execute(
                    "DELETE FROM origins NOT INDEXED WHERE feed = ?1 AND durable = ?2 AND id < coalesce(
                         (SELECT id FROM origins WHERE made > ?3 ORDER BY id LIMIT 1), 1 << 62)",
                    params![feed, durable, Timestamp::now().as_millisecond() - age],
                )?
            }
        };
        Ok(())
    }
}

/// Sorts origins, and groups those that may share a row.
fn rows_of(origins: &mut [Origin]) -> impl Iterator<Item = &[Origin]> {
    origins.sort_unstable();
    origins.chunk_by(|a, b| a.number | ROW_MASK == b.number | ROW_MASK)
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
