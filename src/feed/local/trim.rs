//! Dropping entries, and the record of those that a durable had not settled.

use std::ops::RangeInclusive;

use super::database::{Tx, nanoseconds, timestamp};
use super::fault::Result;
use crate::feed::{Durable, Marker, Shortfall};
use crate::retention::{Keep, Log};

/// How many chunks one transaction deletes, so that others soon get the lock.
const SWEEP_CHUNKS: u16 = 512;

/// Entries that were dropped before a durable had settled them.
pub(super) struct Loss {
    pub durable: String,
    pub entries: u64,
}

impl Tx<'_> {
    /// Moves the log's start as far as the policy allows. [`sweep`](Self::sweep) frees the space.
    pub fn trim(&self, keep: &mut Keep, required: &[Durable]) -> Result<Vec<Loss>> {
        for durable in required {
            self.ensure(durable)?;
        }
        let cursors = self.cursors()?;
        let positions = cursors
            .iter()
            .map(|(_, cursor)| self.position(*cursor).map(i64::cast_unsigned));
        let offsets = self.offsets()?;
        let log = Log {
            now: timestamp(self.now),
            offsets: offsets.start.cast_unsigned()..offsets.end.cast_unsigned(),
            length: offsets.end.abs_diff(offsets.start),
            durables: &positions.collect::<Result<Vec<_>>>()?,
        };
        let cut = keep
            .cut(log, |offset| self.published(offset.cast_signed()))?
            .cast_signed();
        let mut losses = Vec::new();
        if cut == offsets.start {
            return Ok(losses);
        }
        for (durable, cursor) in cursors {
            let entries = self.unsettled(cursor, cut)?;
            if entries > 0 {
                self.run(
                    "INSERT INTO losses VALUES (?1, ?2, ?3, ?4, ?3, ?5) ON CONFLICT DO UPDATE
                     SET entries = entries + ?2, stop = ?4, untold = coalesce(untold, ?3), latest = ?5",
                    (cursor.id, entries.cast_signed(), self.position(cursor)?, cut, self.now),
                )?;
                self.bell.ring()?;
                losses.push(Loss { durable, entries });
            }
        }
        self.drop_below(cut)?;
        Ok(losses)
    }

    /// Drops every entry, and says how many the slowest durable had not settled.
    pub fn purge(&self, durables: &[Durable]) -> Result<u64> {
        let offsets = self.offsets()?;
        let stored = self.cursors()?.into_iter().map(|(_, cursor)| Ok(cursor));
        let mut waiting = None;
        for cursor in stored.chain(durables.iter().map(|durable| self.cursor(durable))) {
            waiting = waiting.max(Some(self.unsettled(cursor?, offsets.end)?));
        }
        self.drop_below(offsets.end)?;
        Ok(waiting.unwrap_or(offsets.end.abs_diff(offsets.start)))
    }

    fn drop_below(&self, cut: i64) -> Result<()> {
        self.run("UPDATE log SET start = ?", [cut])?;
        self.run("UPDATE durables SET fresh = ?1 WHERE fresh < ?1", [cut])?;
        self.run("DELETE FROM spans WHERE stop <= ?", [cut])?;
        self.run("UPDATE spans SET start = ?1 WHERE start < ?1", [cut])
            .map(drop)
    }

    /// Deletes some of the chunks below the log's start, and says whether there may be more.
    pub fn sweep(&self) -> Result<bool> {
        let sql = "DELETE FROM chunks WHERE stop IN (SELECT stop FROM chunks WHERE stop <= ? ORDER BY stop LIMIT ?)";
        Ok(self.run(sql, (self.offsets()?.start, SWEEP_CHUNKS))? == usize::from(SWEEP_CHUNKS))
    }

    /// The dropped offsets that no worker has heard of yet.
    pub fn tell_loss(&self, durable: i64) -> Result<Option<RangeInclusive<u64>>> {
        let sql = "SELECT untold, stop - 1 FROM losses WHERE durable = ? AND untold NOT NULL";
        let Some((first, last)) = self.row::<(i64, i64)>(sql, [durable])? else {
            return Ok(None);
        };
        self.run(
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
        let loss = self.row::<(i64, i64, i64)>(sql, (self.cursor(durable)?.id, began))?;
        Ok(loss.map(|(entries, first, last)| {
            Shortfall::Dropped(format!(
                "retention dropped {entries} entries between offsets {first} and {last} before `{}` had settled them; \
                 `seek` accepts the loss",
                durable.name
            ))
        }))
    }
}
