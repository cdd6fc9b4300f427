//! Durables: where each stands, and moving or removing one.

use super::database::Tx;
use super::error::{Result, StoreError};
use super::log::{Log, Reading};
use super::subscribers::Subscribers;
use crate::feed::{Depth, Durable, Start};

/// Where a durable stands.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// `None` for a durable that does not exist, which therefore has no spans.
    pub id: Option<i64>,
    /// The first offset never handed out.
    pub fresh: i64,
}

/// The durables, within one transaction.
pub(super) struct Durables<'a> {
    tx: &'a Tx<'a>,
}

impl<'a> Durables<'a> {
    pub fn of(tx: &'a Tx<'a>) -> Self {
        Self { tx }
    }

    /// Where the durable stands, or would start.
    pub fn cursor(&self, durable: &Durable) -> Result<Cursor> {
        let (id, fresh) = match self.tx.row(
            "SELECT id, fresh FROM durables WHERE name = ?",
            [&durable.name],
        )? {
            Some(stored) => stored,
            None => (None, self.first_offset(durable)?),
        };
        Ok(Cursor { id, fresh })
    }

    /// Where a new durable starts. A replay must have all of its range, and not only what is left.
    fn first_offset(&self, durable: &Durable) -> Result<i64> {
        let first = Log::of(self.tx).locate(durable.start)?;
        match (durable.start, Durable::replayed_by(&durable.name)) {
            (Start::Offset(wanted), Some(_)) if wanted < first.cast_unsigned() => {
                Err(StoreError::Refused(format!(
                    "retention has just removed the start of the range; the log now begins at offset {first}"
                )))
            }
            _ => Ok(first),
        }
    }

    /// Every durable that exists, by name.
    pub fn cursors(&self) -> Result<Vec<(String, Cursor)>> {
        let rows = self.tx.rows("SELECT name, id, fresh FROM durables", [])?;
        Ok(rows
            .into_iter()
            .map(|(name, id, fresh)| (name, Cursor { id, fresh }))
            .collect())
    }

    /// The durable's id. It is created at its start if it is new.
    pub fn ensure(&self, durable: &Durable) -> Result<i64> {
        let Cursor { id, fresh } = self.cursor(durable)?;
        id.map_or_else(|| self.insert_durable(durable, fresh), Ok)
    }

    fn insert_durable(&self, durable: &Durable, fresh: i64) -> Result<i64> {
        self.tx.run(
            "INSERT INTO durables (name, fresh) VALUES (?, ?)",
            (&durable.name, fresh),
        )?;
        let id = self.tx.sql.last_insert_rowid();
        self.tx.add_tables()?;
        self.tx.run(
            "REPLACE INTO starts VALUES (?, ?)",
            (id, durable.start.to_string()),
        )?;
        Ok(id)
    }

    /// The `start` that the durable had when it was made or last moved, if that is known.
    pub fn recorded_start(&self, id: i64) -> Result<Option<String>> {
        let sql = "SELECT start FROM starts WHERE durable = ?";
        self.tx.added_text("starts", sql, [id])
    }

    /// Removes the durables of replays that were killed.
    pub fn forget_dead_replays(&self) -> Result<()> {
        for (name, cursor) in self.cursors()? {
            if let Some(id) = cursor.id.filter(|_| Durable::replayed_by(&name).is_some())
                && Subscribers::of(self.tx).remove_dead(id, None)? == 0
            {
                self.forget(&name)?;
            }
        }
        Ok(())
    }

    /// The oldest offset that is not settled.
    pub fn position(&self, cursor: Cursor) -> Result<i64> {
        let oldest = self.tx.number(
            "SELECT start FROM spans WHERE durable = ? ORDER BY stop LIMIT 1",
            [cursor.id],
        )?;
        Ok(oldest.unwrap_or(cursor.fresh))
    }

    /// How many entries below `stop` are not settled.
    pub fn unsettled(&self, cursor: Cursor, stop: i64) -> Result<u64> {
        if self.position(cursor)? >= stop {
            return Ok(0);
        }
        let sql = "SELECT sum(min(stop, ?2) - start) FROM spans WHERE durable = ?1 AND start < ?2";
        let out = self.tx.number(sql, (cursor.id, stop))?.unwrap_or(0);
        Ok((out + (stop - cursor.fresh).max(0)).cast_unsigned())
    }

    pub fn depth(&self, feed: &str, durable: &Durable) -> Result<Depth> {
        let cursor = self.cursor(durable)?;
        let mut depth = Depth::new(feed, false);
        depth.position = Some(self.position(cursor)?.cast_unsigned());
        depth.visible = (Log::of(self.tx).offsets()?.end - cursor.fresh)
            .max(0)
            .cast_unsigned();
        let sql =
            "SELECT worker, due > ?, sum(stop - start) FROM spans WHERE durable = ? GROUP BY 1, 2";
        for (worker, running, entries) in self
            .tx
            .rows::<(Option<i64>, bool, i64)>(sql, (self.tx.now, cursor.id))?
        {
            let count = match worker {
                None if running => &mut depth.delayed,
                Some(worker) if running && Subscribers::of(self.tx).is_alive(worker)? => {
                    &mut depth.in_flight
                }
                _ => &mut depth.visible,
            };
            *count += entries.cast_unsigned();
        }
        Ok(depth)
    }

    /// Reads from `from` on what the durable has not settled, or with no durable what is retained.
    pub fn peek(&self, durable: Option<&Durable>, from: i64, into: &mut Reading) -> Result<()> {
        let offsets = Log::of(self.tx).offsets()?;
        let everything = Cursor {
            id: None,
            fresh: offsets.start,
        };
        let cursor = durable.map_or(Ok(everything), |durable| self.cursor(durable))?;
        let sql =
            "SELECT start, stop FROM spans WHERE durable = ? AND stop > ? ORDER BY stop LIMIT ?";
        let mut ranges = self.tx.rows(sql, (cursor.id, from, into.span_limit()))?;
        ranges.push((cursor.fresh, offsets.end));
        for (start, stop) in ranges {
            Log::of(self.tx).read(from.max(start)..stop, into)?;
        }
        Ok(())
    }

    pub fn seek(&self, durable: &Durable, to: Start) -> Result<()> {
        let (fresh, end) = (
            Log::of(self.tx).locate(to)?,
            Log::of(self.tx).offsets()?.end,
        );
        if fresh > end {
            return Err(StoreError::Refused(format!(
                "offset {fresh} is past the end of the log, whose next entry is {end}"
            )));
        }
        self.forget(&durable.name)?;
        self.insert_durable(durable, fresh).map(drop)
    }

    pub fn forget(&self, name: &str) -> Result<()> {
        let Some(id) = self
            .tx
            .number("SELECT id FROM durables WHERE name = ?", [name])?
        else {
            return Ok(());
        };
        if Subscribers::of(self.tx).remove_dead(id, None)? > 0 {
            return Err(StoreError::Refused(format!(
                "a worker holds the durable `{name}`; stop it first"
            )));
        }
        self.tx.run("DELETE FROM spans WHERE durable = ?", [id])?;
        self.tx.run("DELETE FROM losses WHERE durable = ?", [id])?;
        self.tx
            .run("DELETE FROM durables WHERE id = ?", [id])
            .map(drop)
    }
}
