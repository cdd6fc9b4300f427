//! The SQL of each read. [`Tables`](crate::store::sql::tables::Tables) says what they mean.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Params, Result, Row};

use super::columns::{lane, select_lanes, state, totals};
use crate::store::exchange::Screen;
use crate::store::record::Scope;
use crate::store::sql::rows::{Chunk, Digest, Lane, LaneState, Time, Totals, digest, signed};
use crate::store::sql::screen::Found;
use crate::store::sql::tables::{Expired, GroupRange, Lanes, Number, Span, Window};
use crate::store::sql::tombstones;

pub struct Reader<'a> {
    connection: &'a Connection,
    scope: i64,
    now: Time,
}

impl<'a> Reader<'a> {
    pub fn new(connection: &'a Connection, scope: i64, now: Time) -> Self {
        Self {
            connection,
            scope,
            now,
        }
    }

    pub fn find_scope(connection: &Connection, scope: &Scope) -> Result<Option<(i64, Totals)>> {
        let sql = "SELECT units, bytes, keys, tombstone_groups, last_lane, scope
                   FROM scopes WHERE feed = ?1 AND durable = ?2";
        let read = |row: &Row<'_>| Ok((row.get(5)?, totals(row)?));
        let mut statement = connection.prepare_cached(sql)?;
        let found = statement.query_row((&scope.feed, &scope.durable), read);
        found.optional()
    }

    pub fn totals(&self) -> Result<Totals> {
        let sql =
            "SELECT units, bytes, keys, tombstone_groups, last_lane FROM scopes WHERE scope = ?1";
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_row([self.scope], totals)
    }

    pub fn screen(&self, screen: &Screen, totals: Totals, worker: Option<i64>) -> Result<Found> {
        let mut found = Found {
            now: self.now,
            totals,
            ..Found::default()
        };
        if totals.keys > 0 {
            // Whichever are fewer are looked up: the parked keys, or the screen's.
            let states = if totals.keys < signed(screen.keys.len()) {
                let sql = select_lanes!(state "INDEXED BY lanes_by_key WHERE scope = ?1 AND digest IS NOT NULL");
                self.rows(sql, [self.scope], state)?
            } else {
                self.states(&[], &screen.keys.iter().map(digest).collect::<Vec<_>>())?
            };
            let end = |it: LaneState| Some((it.digest?, [it.lane, it.last]));
            found.lanes = states.into_iter().filter_map(end).collect();
        }
        if totals.tombstone_groups > 0 {
            found.tombstone_groups = self.tombstones(&tombstones::ranges(&screen.numbers))?;
        }
        if totals.units > 0 {
            let sql = "SELECT min(due) FROM lanes INDEXED BY lanes_free WHERE scope = ?1 AND worker IS NULL";
            let due = self.first(sql, [self.scope])?;
            let sql = "SELECT min(lease_end) FROM workers w WHERE scope = ?1 AND worker IS NOT ?2
                       AND EXISTS (SELECT 1 FROM lanes l WHERE l.scope = ?1 AND l.worker = w.worker)";
            let lease_end = self.first(sql, (self.scope, worker))?;
            found.next_due = due.into_iter().chain(lease_end).min();
        }
        Ok(found)
    }

    pub fn number(&self, which: Number) -> Result<Option<i64>> {
        let scope = self.scope;
        match which {
            Number::LastSerial { worker } => self.first(
                "SELECT serial FROM workers WHERE scope = ?1 AND worker = ?2",
                (scope, worker),
            ),
            Number::UnitsWithoutKey => self.first(
                "SELECT sum(units) FROM lanes WHERE scope = ?1 AND digest IS NULL",
                [scope],
            ),
            Number::UnitsOf(digest) => self.first(
                "SELECT sum(units) FROM lanes WHERE scope = ?1 AND ?2 IN (digest, paused_digest)",
                (scope, &digest[..]),
            ),
            Number::TombstoneGroups(Expired::Between(from, below)) => self.first(
                "SELECT count(*) FROM tombstones
                 WHERE scope = ?1 AND lowest >= ?2 AND lowest < ?3 AND highest < ?3",
                (scope, from, below),
            ),
            Number::TombstoneGroups(Expired::MadeBy(time)) => self.first(
                "SELECT count(*) FROM tombstones WHERE scope = ?1 AND made <= ?2",
                (scope, time),
            ),
        }
    }

    pub fn states(&self, lanes: &[i64], digests: &[Digest]) -> Result<Vec<LaneState>> {
        let mut states = Vec::new();
        let sql = select_lanes!(state "WHERE scope = ?1 AND lane = ?2");
        let mut by_number = self.connection.prepare_cached(sql)?;
        for lane in lanes {
            states.extend(by_number.query_row((self.scope, lane), state).optional()?);
        }
        let sql = select_lanes!(state "WHERE scope = ?1 AND digest = ?2");
        let mut by_key = self.connection.prepare_cached(sql)?;
        for digest in digests {
            let found = by_key.query_row((self.scope, &digest[..]), state);
            states.extend(found.optional()?);
        }
        Ok(states)
    }

    pub fn lanes(&self, which: Lanes, limit: i64) -> Result<Vec<Lane>> {
        let scope = self.scope;
        match which {
            Lanes::DueBy(time) => {
                let sql = select_lanes!(whole "INDEXED BY lanes_free
                    WHERE scope = ?1 AND worker IS NULL AND due <= ?3 ORDER BY due, lane LIMIT ?2");
                self.rows(sql, (scope, limit, time), lane)
            }
            Lanes::FreeOf(digest) => {
                let sql = select_lanes!(whole "WHERE rowid IN (
                        SELECT rowid FROM lanes WHERE scope = ?1 AND digest = ?3 AND worker IS NULL
                        UNION ALL SELECT * FROM (
                            SELECT rowid FROM lanes INDEXED BY lanes_paused
                            WHERE scope = ?1 AND paused_digest = ?3 AND worker IS NULL
                            ORDER BY due, lane LIMIT ?2))
                    ORDER BY due, lane LIMIT ?2");
                self.rows(sql, (scope, limit, &digest[..]), lane)
            }
            Lanes::After(after, digest) => {
                let sql = select_lanes!(whole "INDEXED BY lanes_by_number
                    WHERE scope = ?1 AND lane > ?3 AND (?4 IS NULL OR ?4 IN (digest, paused_digest))
                    ORDER BY lane LIMIT ?2");
                self.rows(sql, (scope, limit, after, digest.as_deref()), lane)
            }
            Lanes::Fullest => {
                let sql = select_lanes!(whole "WHERE scope = ?1 AND digest IS NOT NULL
                    ORDER BY units DESC, lane LIMIT ?2");
                self.rows(sql, (scope, limit), lane)
            }
            Lanes::WithoutKey => {
                let sql = select_lanes!(whole "WHERE scope = ?1 AND digest IS NULL
                    ORDER BY due, lane LIMIT ?2");
                self.rows(sql, (scope, limit), lane)
            }
        }
    }

    pub fn leased(&self, lanes: &[i64]) -> Result<Vec<i64>> {
        let sql = "SELECT lane FROM lanes CROSS JOIN workers USING (scope, worker)
                   WHERE scope = ?1 AND lane = ?2 AND lease_end > ?3";
        let leased = |lane| self.first(sql, (self.scope, lane, self.now)).transpose();
        lanes.iter().filter_map(leased).collect()
    }

    pub fn touched_chunks(&self, spans: &[Span]) -> Result<Vec<Chunk>> {
        let sql = "SELECT rowid, first_position, last_position, units, bytes FROM chunks
                   WHERE scope = ?1 AND lane = ?2 AND last_position >= ?3 ORDER BY last_position";
        let mut overlapping = self.connection.prepare_cached(sql)?;
        let mut touched = BTreeMap::new();
        for span in spans {
            let mut rows = overlapping.query((self.scope, span.lane, span.from))?;
            while let Some(row) = rows.next()? {
                let (id, first, last, units, bytes): (i64, _, _, _, _) = row.try_into()?;
                if first > span.to {
                    break;
                }
                let chunk = Chunk {
                    lane: span.lane,
                    first,
                    last,
                    units,
                    bytes,
                    data: Vec::new(),
                };
                let (_, is_removed) = touched.entry(id).or_insert((chunk, false));
                *is_removed |= span.is_removed && span.from <= first && last <= span.to;
            }
        }
        let sql = "SELECT data FROM chunks WHERE rowid = ?1";
        let mut data = self.connection.prepare_cached(sql)?;
        let with_data = |(id, (mut chunk, is_removed)): (i64, (Chunk, bool))| {
            if !is_removed {
                chunk.data = data.query_row([id], |row| row.get(0))?;
            }
            Ok(chunk)
        };
        touched.into_iter().map(with_data).collect()
    }

    pub fn chunks(&self, windows: &[Window], mut bytes: i64) -> Result<Vec<(usize, Vec<u8>)>> {
        let sql = "SELECT first_position, last_position, data FROM chunks
                   WHERE scope = ?1 AND lane = ?2 AND last_position > ?3 ORDER BY last_position";
        let mut following = self.connection.prepare_cached(sql)?;
        let mut chunks = Vec::new();
        for (at, window) in windows.iter().enumerate() {
            let mut rows = following.query((self.scope, window.lane, window.after))?;
            let mut end = None;
            while let Some(row) = rows.next()? {
                let (first, last): (i64, i64) = (row.get(0)?, row.get(1)?);
                let end = *end.get_or_insert(last.saturating_add(window.units - 1));
                if first > end {
                    break;
                }
                let data: Vec<u8> = row.get(2)?;
                bytes -= signed(data.len());
                chunks.push((at, data));
                if bytes <= 0 {
                    return Ok(chunks);
                }
                if last >= end {
                    break;
                }
            }
        }
        Ok(chunks)
    }

    pub fn tombstones(&self, ranges: &[GroupRange]) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT data FROM tombstones
                   WHERE scope = ?1 AND lowest BETWEEN ?2 AND ?4 AND highest >= ?3";
        let mut groups = Vec::new();
        for range in ranges {
            let values = (self.scope, range.floor, range.from, range.to);
            groups.extend(self.rows(sql, values, |row| row.get(0))?);
        }
        Ok(groups)
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_map(values, read)?.collect()
    }

    /// The first column of the first row, unless there is none or it is null.
    fn first(&self, sql: &str, values: impl Params) -> Result<Option<i64>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let found = statement.query_row(values, |row| row.get(0)).optional()?;
        Ok(found.flatten())
    }
}
