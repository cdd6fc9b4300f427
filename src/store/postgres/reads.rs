//! The SQL of each read. [`Tables`](crate::store::sql::tables::Tables) says what they mean.
//!
//! `OFFSET 0` keeps a subquery apart, so that it is one look-up in an index for each element of an
//! array. `schema.sql` explains `scope + 0`.

use bytes::Bytes;
use tokio_postgres::Row;

use super::connection::Query;
use super::error::Result;
use crate::store::sql::rows::{Chunk, Digest, Lane, LaneState, StoredWait, Time};
use crate::store::sql::tables::{Expired, GroupRange, Lanes, Number, Span, Window};

/// Selects these columns of `l`, and then the position of the lane's last unit.
macro_rules! select_lanes {
    ($columns:literal, $rest:literal) => {
        Query::new(concat!(
            "SELECT ",
            $columns,
            ", (SELECT last_position FROM feedmill_chunks WHERE scope = $1 AND lane = l.lane
                ORDER BY last_position DESC LIMIT 1) ",
            $rest
        ))
    };
    ($rest:literal) => {
        select_lanes!(
            "lane, key, units, why, due, not_before, reason, paused_key, probes, paused_since",
            $rest
        )
    };
}

pub fn number(scope: i64, which: Number) -> Query {
    let query = |sql| Query::new(sql).with(scope);
    match which {
        Number::LastSerial { worker } => {
            query("SELECT serial FROM feedmill_workers WHERE scope = $1 AND worker = $2")
                .with(worker)
        }
        Number::UnitsWithoutKey => {
            query("SELECT sum(units)::int8 FROM feedmill_lanes WHERE scope = $1 AND digest IS NULL")
        }
        Number::UnitsOf(digest) => query(
            "SELECT sum(units)::int8 FROM feedmill_lanes
             WHERE scope = $1 AND $2 IN (digest, paused_digest)",
        )
        .with(digest.to_vec()),
        Number::TombstoneGroups(Expired::Between(from, below)) => query(
            "SELECT count(*) FROM feedmill_tombstones
             WHERE scope = $1 AND lowest >= $2 AND lowest < $3 AND highest < $3",
        )
        .with(from)
        .with(below),
        Number::TombstoneGroups(Expired::MadeBy(time)) => query(
            "SELECT count(*) FROM feedmill_tombstones WHERE scope + 0 = $1::int8 AND made <= $2",
        )
        .with(time),
    }
}

pub fn states(scope: i64, lanes: &[i64], digests: &[Digest]) -> Query {
    select_lanes!(
        "lane, digest, units, positions, worker",
        "FROM (
            SELECT l.* FROM unnest($2::int8[]) AS wanted, LATERAL (
                SELECT * FROM feedmill_lanes WHERE scope = $1 AND lane = wanted OFFSET 0) l
            UNION ALL
            SELECT l.* FROM unnest($3::bytea[]) AS wanted, LATERAL (
                SELECT * FROM feedmill_lanes WHERE scope + 0 = $1::int8 AND digest = wanted OFFSET 0) l
        ) l"
    )
    .with(scope)
    .with(lanes.to_vec())
    .column(digests, |digest| digest.to_vec())
}

pub fn state(row: &Row) -> Result<LaneState> {
    Ok(LaneState {
        lane: row.try_get(0)?,
        digest: bytes(row, 1)?,
        units: row.try_get(2)?,
        positions: row.try_get(3)?,
        worker: row.try_get(4)?,
        last: row.try_get(5)?,
    })
}

pub fn lanes(scope: i64, which: Lanes, limit: i64) -> Query {
    let limited = |query: Query| query.with(scope).with(limit);
    match which {
        Lanes::DueBy(time) => limited(select_lanes!(
            "FROM feedmill_lanes l WHERE scope + 0 = $1::int8 AND worker IS NULL AND due <= $3
             ORDER BY due, lane LIMIT $2"
        ))
        .with(time),
        // `worker IS NULL` would allow the index of free lanes.
        Lanes::FreeOf(digest) => limited(select_lanes!(
            "FROM feedmill_lanes l WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM feedmill_lanes
                WHERE scope + 0 = $1::int8 AND digest = $3 AND num_nulls(worker) = 1
                UNION ALL (
                    SELECT ctid FROM feedmill_lanes
                    WHERE scope + 0 = $1::int8 AND paused_digest = $3 AND num_nulls(worker) = 1
                    ORDER BY due, lane LIMIT $2)))
             ORDER BY due, lane LIMIT $2"
        ))
        .with(digest.to_vec()),
        Lanes::After(after, digest) => limited(select_lanes!(
            "FROM feedmill_lanes l
             WHERE scope = $1 AND lane > $3 AND ($4::bytea IS NULL OR $4 IN (digest, paused_digest))
             ORDER BY lane LIMIT $2"
        ))
        .with(after)
        .with(digest.map(Vec::from)),
        Lanes::Fullest => limited(select_lanes!(
            "FROM feedmill_lanes l WHERE scope + 0 = $1::int8 AND digest IS NOT NULL
             ORDER BY units DESC, lane LIMIT $2"
        )),
        Lanes::WithoutKey => limited(select_lanes!(
            "FROM feedmill_lanes l WHERE scope = $1 AND digest IS NULL ORDER BY due, lane LIMIT $2"
        )),
    }
}

pub fn lane(row: &Row) -> Result<Lane> {
    Ok(Lane {
        lane: row.try_get(0)?,
        key: bytes(row, 1)?,
        units: row.try_get(2)?,
        wait: StoredWait {
            why: row.try_get(3)?,
            due: row.try_get(4)?,
            not_before: row.try_get(5)?,
            reason: row.try_get(6)?,
            paused_key: bytes(row, 7)?,
            probes: row.try_get(8)?,
            paused_since: row.try_get(9)?,
        },
        last: row.try_get(10)?,
    })
}

pub fn leased(scope: i64, lanes: &[i64], now: Time) -> Query {
    let sql = "
        SELECT wanted FROM unnest($2::int8[]) AS wanted
        WHERE $3 < (
            SELECT lease_end FROM feedmill_workers WHERE scope = $1 AND worker = (
                SELECT worker FROM feedmill_lanes WHERE scope = $1 AND lane = wanted))";
    Query::new(sql).with(scope).with(lanes.to_vec()).with(now)
}

pub fn touched_chunks(scope: i64, spans: &[Span]) -> Query {
    let sql = "
        SELECT lane, first_position, last_position, units, bytes,
            CASE WHEN is_removed THEN '' ELSE data END
        FROM (
            SELECT place,
                bool_or(is_removed AND low <= first_position AND last_position <= high) AS is_removed
            FROM unnest($2::int8[], $3::int8[], $4::int8[], $5::bool[])
                AS span (lane, low, high, is_removed),
            LATERAL (
                SELECT ctid AS place, first_position, last_position FROM feedmill_chunks
                WHERE scope = $1 AND lane = span.lane AND first_position <= high
                    AND last_position BETWEEN low AND coalesce((
                        SELECT last_position FROM feedmill_chunks
                        WHERE scope = $1 AND lane = span.lane AND last_position >= high
                        ORDER BY last_position LIMIT 1), high)
                OFFSET 0) overlapping
            GROUP BY place) touched,
        LATERAL (SELECT * FROM feedmill_chunks WHERE ctid = place OFFSET 0) chunk";
    Query::new(sql)
        .with(scope)
        .column(spans, |span| span.lane)
        .column(spans, |span| span.from)
        .column(spans, |span| span.to)
        .column(spans, |span| span.is_removed)
}

pub fn chunk(row: &Row) -> Result<Chunk> {
    Ok(Chunk {
        lane: row.try_get(0)?,
        first: row.try_get(1)?,
        last: row.try_get(2)?,
        units: row.try_get(3)?,
        bytes: row.try_get(4)?,
        data: row.try_get(5)?,
    })
}

/// The server knows a long value's length without reading it.
pub fn chunks(scope: i64, windows: &[Window], bytes: i64) -> Query {
    let sql = "
        SELECT n - 1, data FROM (
            SELECT n, last_position, data,
                sum(length(data)) OVER (ORDER BY n, last_position) - length(data) AS bytes_before
            FROM unnest($2::int8[], $3::int8[], $4::int8[]) WITH ORDINALITY
                AS wanted (lane, passed, units, n),
            LATERAL (
                SELECT last_position AS low, last_position + wanted.units - 1 AS high
                FROM feedmill_chunks
                WHERE scope = $1 AND lane = wanted.lane AND last_position > passed
                ORDER BY last_position LIMIT 1) span,
            LATERAL (
                SELECT last_position, data FROM feedmill_chunks
                WHERE scope = $1 AND lane = wanted.lane AND first_position <= high
                    AND last_position BETWEEN low AND coalesce((
                        SELECT last_position FROM feedmill_chunks
                        WHERE scope = $1 AND lane = wanted.lane AND last_position >= high
                        ORDER BY last_position LIMIT 1), high)
                OFFSET 0) overlapping) listed
        WHERE bytes_before < $5 ORDER BY n, last_position";
    Query::new(sql)
        .with(scope)
        .column(windows, |window| window.lane)
        .column(windows, |window| window.after)
        .column(windows, |window| window.units)
        .with(bytes)
}

pub fn tombstones(scope: i64, ranges: &[GroupRange]) -> Query {
    let sql = "
        SELECT data FROM unnest($2::int8[], $3::int8[], $4::int8[]) AS wanted (least_lowest, low, high),
        LATERAL (
            SELECT data FROM feedmill_tombstones
            WHERE scope = $1 AND lowest BETWEEN least_lowest AND high AND highest >= low OFFSET 0) near";
    with_ranges(Query::new(sql).with(scope), ranges)
}

pub fn with_ranges(query: Query, ranges: &[GroupRange]) -> Query {
    query
        .column(ranges, |range| range.floor)
        .column(ranges, |range| range.from)
        .column(ranges, |range| range.to)
}

fn bytes(row: &Row, column: usize) -> Result<Option<Bytes>> {
    Ok(row.try_get::<_, Option<Vec<u8>>>(column)?.map(Into::into))
}
