//! The statements that find a scope by its name: its totals, its lock and its screen.

use tokio_postgres::Row;

use super::connection::Query;
use super::error::Result;
use super::reads;
use crate::store::exchange::Screen;
use crate::store::record::Scope;
use crate::store::sql::rows::{Totals, digest};
use crate::store::sql::screen::Found;
use crate::store::sql::tombstones;

/// The format's version, and the time. It follows the lock, which may have been long in coming.
pub const VERSION_AND_TIME: &str = "
    SELECT version::int8, (extract(epoch FROM clock_timestamp()) * 1000000)::int8 FROM feedmill_format";

/// One statement, and so one snapshot and one round trip. The totals switch off the parts that would
/// find nothing, and choose whichever are fewer to look up: the parked keys, or the screen's.
const SCREEN: &str = "
    SELECT units, bytes, keys, tombstone_groups, last_lane,
        (extract(epoch FROM clock_timestamp()) * 1000000)::int8,
        CASE WHEN units > 0 THEN least(
            (SELECT due FROM feedmill_lanes WHERE scope + 0 = s.scope AND worker IS NULL
             ORDER BY due LIMIT 1),
            (SELECT min(lease_end) FROM feedmill_workers w
             WHERE scope = s.scope AND worker IS DISTINCT FROM $3 AND EXISTS (
                SELECT FROM feedmill_lanes WHERE scope + 0 = s.scope AND worker = w.worker OFFSET 0))
        ) END,
        ARRAY(
            SELECT data FROM unnest($5::int8[], $6::int8[], $7::int8[]) AS wanted (least_lowest, low, high),
            LATERAL (
                SELECT data FROM feedmill_tombstones
                WHERE scope = s.scope AND lowest BETWEEN least_lowest AND high AND highest >= low
                OFFSET 0) near
            WHERE tombstone_groups > 0),
        found.*
    FROM feedmill_scopes s, LATERAL (
        SELECT array_agg(digest), array_agg(lane), array_agg((
            SELECT last_position FROM feedmill_chunks WHERE scope = s.scope AND lane = l.lane
            ORDER BY last_position DESC LIMIT 1))
        FROM (
            SELECT digest, lane FROM feedmill_lanes
            WHERE keys BETWEEN 1 AND cardinality($4::bytea[]) AND scope + 0 = s.scope AND digest IS NOT NULL
            UNION ALL
            SELECT digest, lane FROM unnest($4) AS wanted, LATERAL (
                SELECT digest, lane FROM feedmill_lanes WHERE scope + 0 = s.scope AND digest = wanted
                OFFSET 0) l
            WHERE keys > cardinality($4)) l) found
    WHERE feed = $1 AND durable = $2";

pub fn find(scope: &Scope) -> Query {
    let sql = "SELECT units, bytes, keys, tombstone_groups, last_lane, scope FROM feedmill_scopes
               WHERE feed = $1 AND durable = $2";
    named(sql, scope)
}

/// As [`find`]. Whatever changes a scope takes this lock first.
pub fn lock(scope: &Scope) -> Query {
    let sql = "SELECT units, bytes, keys, tombstone_groups, last_lane, scope FROM feedmill_scopes
               WHERE feed = $1 AND durable = $2 FOR UPDATE";
    named(sql, scope)
}

pub fn add(scope: &Scope) -> Query {
    let sql = "INSERT INTO feedmill_scopes (feed, durable) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    named(sql, scope)
}

pub fn screen(scope: &Scope, screen: &Screen, worker: Option<i64>) -> Query {
    let query = named(SCREEN, scope).with(worker);
    let query = query.column(&screen.keys, |key| digest(key).to_vec());
    reads::with_ranges(query, &tombstones::ranges(&screen.numbers))
}

/// From a row of any of these statements.
pub fn totals(row: &Row) -> Result<Totals> {
    Ok(Totals {
        units: row.try_get(0)?,
        bytes: row.try_get(1)?,
        keys: row.try_get(2)?,
        tombstone_groups: row.try_get(3)?,
        last_lane: row.try_get(4)?,
    })
}

/// From a row of [`find`] or [`lock`].
pub fn number(row: &Row) -> Result<i64> {
    Ok(row.try_get(5)?)
}

/// From the rows of [`screen`].
pub fn found(rows: &[Row]) -> Result<Found> {
    let Some(row) = rows.first() else {
        return Ok(Found::default());
    };
    let digests: Option<Vec<Vec<u8>>> = row.try_get(8)?;
    let (lanes, lasts): (Option<Vec<i64>>, Option<Vec<i64>>) = (row.try_get(9)?, row.try_get(10)?);
    let ends = (lanes.into_iter().flatten()).zip(lasts.into_iter().flatten());
    let digests = digests.into_iter().flatten().map(Into::into);
    Ok(Found {
        now: row.try_get(5)?,
        totals: totals(row)?,
        lanes: digests.zip(ends.map(Into::into)).collect(),
        tombstone_groups: row.try_get(7)?,
        next_due: row.try_get(6)?,
    })
}

fn named(sql: &'static str, scope: &Scope) -> Query {
    Query::new(sql)
        .with(scope.feed.clone())
        .with(scope.durable.clone())
}
