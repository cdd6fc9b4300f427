//! The values that `dedupe` has seen.
//!
//! Digests are random, so inserting each into one large table would write a page for each. Instead a
//! call appends them to a journal, which every process mirrors in memory. The journal has 16 parts,
//! by a digest's first bits, and a part that is full moves into the table in one ordered pass.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::store::seen::{Digest, Sightings};
use crate::store::sql::rows::{Time, before, signed};

const PARTS: usize = 16;
/// A mirror then takes about 6 MiB, and a move holds the write lock for tens of milliseconds.
const PART_VALUES: usize = 8192;
/// How many rows are checked for expiry for each value that is recorded. So at a steady rate,
/// a quarter of the table has expired at most.
const CHECKED_PER_VALUE: usize = 4;
const LEAST_CHECKED: usize = 256;
/// It sorts after every digest.
const END: [u8; 17] = [u8::MAX; 17];

/// One scope's tables, in one transaction.
pub struct Seen<'a> {
    pub db: &'a Connection,
    pub scope: i64,
    pub now: Time,
}

/// What one scope's journal held when it was last read. It has only what was committed.
#[derive(Default)]
pub struct Mirror {
    /// It changes whenever rows leave the journal.
    epoch: i64,
    last_row: i64,
    parts: [Part; PARTS],
}

#[derive(Default)]
struct Part {
    succeeded: HashMap<Digest, Time>,
    /// With repeats, which the journal has too.
    values: usize,
    oldest: Option<Time>,
}

fn part_of(digest: &Digest) -> usize {
    usize::from(digest[0]) * PARTS / 256
}

impl Seen<'_> {
    pub fn exchange(&self, mirror: &mut Mirror, request: &Sightings) -> Result<Vec<bool>> {
        self.refresh(mirror)?;
        if !request.succeeded.is_empty() {
            self.record(mirror, &request.succeeded, request.window)?;
        }
        let expired = before(self.now, request.window);
        let just_now = HashSet::from_iter(&request.succeeded);
        let sql = "SELECT 1 FROM seen WHERE scope = ?1 AND digest = ?2 AND succeeded > ?3";
        let mut lookup = self.db.prepare_cached(sql)?;
        let is_seen = |digest: &Digest| match mirror.parts[part_of(digest)].succeeded.get(digest) {
            _ if just_now.contains(digest) => Ok(true),
            Some(time) => Ok(*time > expired),
            None => lookup.exists((self.scope, digest, expired)),
        };
        request.asked.iter().map(is_seen).collect()
    }

    pub fn clear(&self) -> Result<()> {
        self.db
            .execute("DELETE FROM seen WHERE scope = ?1", [self.scope])?;
        self.db
            .execute("DELETE FROM seen_journal WHERE scope = ?1", [self.scope])?;
        self.next_epoch()
    }

    /// Within an epoch no row of the scope is removed, so a new one has a higher number than all before.
    fn refresh(&self, mirror: &mut Mirror) -> Result<()> {
        let sql = "SELECT seen_epoch FROM scopes WHERE scope = ?1";
        let epoch = (self.db.prepare_cached(sql)?).query_row([self.scope], |row| row.get(0))?;
        if epoch != mirror.epoch {
            *mirror = Mirror {
                epoch,
                ..Mirror::default()
            };
        }
        let sql = "SELECT row, succeeded, digests FROM seen_journal WHERE scope = ?1 AND row > ?2 ORDER BY row";
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query([self.scope, mirror.last_row])?;
        while let Some(row) = rows.next()? {
            let (number, time, digests): (i64, Time, Vec<u8>) = row.try_into()?;
            for digest in digests.as_chunks().0 {
                let part = &mut mirror.parts[part_of(digest)];
                part.succeeded.insert(*digest, time);
                part.values += 1;
                part.oldest.get_or_insert(time);
            }
            mirror.last_row = number;
        }
        Ok(())
    }

    /// The mirror learns of these changes at its next refresh, by which time they are committed or undone.
    fn record(&self, mirror: &Mirror, succeeded: &[Digest], window: Duration) -> Result<()> {
        let expired = before(self.now, window);
        let mut moved = 0;
        for (number, part) in mirror.parts.iter().enumerate() {
            let is_due = part.values >= PART_VALUES || part.oldest.is_some_and(|it| it <= expired);
            // Moving only as much as the call brings keeps the lock short, and the journal bounded.
            if is_due && moved < succeeded.len() {
                self.move_to_table(number, part, expired)?;
                moved += part.values;
            }
        }
        let mut sorted = succeeded.to_vec();
        sorted.sort_unstable();
        let sql =
            "INSERT INTO seen_journal (scope, part, succeeded, digests) VALUES (?1, ?2, ?3, ?4)";
        let mut append = self.db.prepare_cached(sql)?;
        for digests in sorted.chunk_by(|a, b| part_of(a) == part_of(b)) {
            let part = signed(part_of(&digests[0]));
            append.execute((self.scope, part, self.now, digests.as_flattened()))?;
        }
        self.remove_expired(
            LEAST_CHECKED.max(CHECKED_PER_VALUE * succeeded.len()),
            expired,
        )
    }

    fn move_to_table(&self, number: usize, part: &Part, expired: Time) -> Result<()> {
        let mut live = Vec::from_iter(part.succeeded.iter().filter(|(_, time)| **time > expired));
        live.sort_unstable();
        let mut insert =
            (self.db).prepare_cached("INSERT OR REPLACE INTO seen VALUES (?1, ?2, ?3)")?;
        for (digest, time) in live {
            insert.execute((self.scope, digest, time))?;
        }
        let sql = "DELETE FROM seen_journal WHERE scope = ?1 AND part = ?2";
        (self.db.prepare_cached(sql)?).execute([self.scope, signed(number)])?;
        self.next_epoch()
    }

    /// Checks the next rows after where the last call stopped. An index by time would double the random writes.
    fn remove_expired(&self, rows: usize, expired: Time) -> Result<()> {
        let sql = "SELECT digest FROM seen WHERE scope = ?1
                       AND digest > (SELECT seen_checked FROM scopes WHERE scope = ?1)
                   ORDER BY digest LIMIT 1 OFFSET ?2";
        let last: Option<Vec<u8>> = (self.db.prepare_cached(sql)?)
            .query_row([self.scope, signed(rows)], |row| row.get(0))
            .optional()?;
        let sql = "DELETE FROM seen WHERE scope = ?1 AND succeeded <= ?3 AND digest <= ?2
                       AND digest > (SELECT seen_checked FROM scopes WHERE scope = ?1)";
        (self.db.prepare_cached(sql)?).execute((
            self.scope,
            last.as_deref().unwrap_or(&END),
            expired,
        ))?;
        let sql = "UPDATE scopes SET seen_checked = ?2 WHERE scope = ?1";
        (self.db.prepare_cached(sql)?).execute((self.scope, last.unwrap_or_default()))?;
        Ok(())
    }

    fn next_epoch(&self) -> Result<()> {
        let sql = "UPDATE scopes SET seen_epoch = seen_epoch + 1 WHERE scope = ?1";
        self.db.prepare_cached(sql)?.execute([self.scope]).map(drop)
    }
}
