//! Dropping entries, and the record of those that a durable had not settled.

use std::ops::RangeInclusive;

use super::database::{Tx, nanoseconds, timestamp};
use super::durables::Durables;
use super::error::Result;
use super::log::Log;
use crate::feed::{Durable, Marker, Shortfall};
use crate::retention::{self, Keep};

/// How many chunks one transaction deletes, so that others soon get the lock.
const DELETE_CHUNKS: u16 = 512;

/// Entries that were dropped before a durable had settled them.
pub(super) struct Loss {
    pub durable: String,
    pub entries: u64,
}

/// Retention and its record of losses, within one transaction.
pub(super) struct Trimmer<'a> {
    tx: &'a Tx<'a>,
}

impl<'a> Trimmer<'a> {
    pub fn of(tx: &'a Tx<'a>) -> Self {
        Self { tx }
    }

    /// Moves the log's start as far as the policy allows. [`delete_chunks`](Self::delete_chunks) frees the space.
    pub fn trim(&self, keep: &mut Keep, required: &[Durable]) -> Result<Vec<Loss>> {
        Durables::of(self.tx).forget_dead_replays()?;
        for durable in required {
            Durables::of(self.tx).ensure(durable)?;
        }
        let cursors = Durables::of(self.tx).cursors()?;
        let positions = cursors.iter().map(|(_, cursor)| {
            Durables::of(self.tx)
                .position(*cursor)
                .map(i64::cast_unsigned)
        });
        let offsets = Log::of(self.tx).offsets()?;
        let log = retention::Log {
            now: timestamp(self.tx.now),
            offsets: offsets.start.cast_unsigned()..offsets.end.cast_unsigned(),
            length: offsets.end.abs_diff(offsets.start),
            durables: &positions.collect::<Result<Vec<_>>>()?,
        };
        let cut = keep
            .cut(log, |offset| {
                Log::of(self.tx).published(offset.cast_signed())
            })?
            .cast_signed();
        let mut losses = Vec::new();
        if cut == offsets.start {
            return Ok(losses);
        }
        for (durable, cursor) in cursors {
            let entries = Durables::of(self.tx).unsettled(cursor, cut)?;
            if entries > 0 {
                self.tx.run(
                    "INSERT INTO losses VALUES (?1, ?2, ?3, ?4, ?3, ?5) ON CONFLICT DO UPDATE
                     SET entries = entries + ?2, stop = ?4, untold = coalesce(untold, ?3), latest = ?5",
                    (cursor.id, entries.cast_signed(), Durables::of(self.tx).position(cursor)?, cut, self.tx.now),
                )?;
                self.tx.signal.notify()?;
                losses.push(Loss { durable, entries });
            }
        }
        self.drop_below(cut)?;
        Ok(losses)
    }

    /// Drops every entry, and says how many the slowest durable had not settled.
    pub fn purge(&self, durables: &[Durable]) -> Result<u64> {
        let offsets = Log::of(self.tx).offsets()?;
        let stored = Durables::of(self.tx)
            .cursors()?
            .into_iter()
            .map(|(_, cursor)| Ok(cursor));
        let mut waiting = None;
        for cursor in stored.chain(
            durables
                .iter()
                .map(|durable| Durables::of(self.tx).cursor(durable)),
        ) {
            waiting = waiting.max(Some(Durables::of(self.tx).unsettled(cursor?, offsets.end)?));
        }
        self.drop_below(offsets.end)?;
        Ok(waiting.unwrap_or(offsets.end.abs_diff(offsets.start)))
    }

    fn drop_below(&self, cut: i64) -> Result<()> {
        self.tx.run("UPDATE log SET start = ?", [cut])?;
        self.tx
            .run("UPDATE durables SET fresh = ?1 WHERE fresh < ?1", [cut])?;
        self.tx.run("DELETE FROM spans WHERE stop <= ?", [cut])?;
        self.tx
            .run("UPDATE spans SET start = ?1 WHERE start < ?1", [cut])
            .map(drop)
    }

    /// Deletes some of the chunks below the log's start, and says whether there may be more.
    pub fn delete_chunks(&self) -> Result<bool> {
        let sql = "DELETE FROM chunks WHERE stop IN (SELECT stop FROM chunks WHERE stop <= ? ORDER BY stop LIMIT ?)";
        Ok(self
            .tx
            .run(sql, (Log::of(self.tx).offsets()?.start, DELETE_CHUNKS))?
            == usize::from(DELETE_CHUNKS))
    }

    /// Takes the dropped offsets that have not been reported to any worker.
    pub fn take_unreported_loss(&self, durable: i64) -> Result<Option<RangeInclusive<u64>>> {
        let sql = "SELECT untold, stop - 1 FROM losses WHERE durable = ? AND untold NOT NULL";
        let Some((first, last)) = self.tx.row::<(i64, i64)>(sql, [durable])? else {
            return Ok(None);
        };
        self.tx.run(
            "UPDATE losses SET untold = NULL WHERE durable = ?",
            [durable],
        )?;
        Ok(Some(first.cast_unsigned()..=last.cast_unsigned()))
    }

    /// A loss fails every job of its durable, except those of a run that began after it.
    pub fn audit(&self, durable: &Durable, marker: Option<&Marker>) -> Result<Option<Shortfall>> {
        let began = marker
            .and_then(|marker| marker.started)
            .map_or(0, nanoseconds);
        let sql = "SELECT entries, start, stop - 1 FROM losses WHERE durable = ? AND latest >= ?";
        let loss = self
            .tx
            .row::<(i64, i64, i64)>(sql, (Durables::of(self.tx).cursor(durable)?.id, began))?;
        Ok(loss.map(|(entries, first, last)| {
            Shortfall::Dropped(format!(
                "retention dropped {entries} entries between offsets {first} and {last} before `{}` had settled them; \
                 `seek` accepts the loss",
                durable.name
            ))
        }))
    }
}
