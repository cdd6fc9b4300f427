//! The SQL of each [`Write`].
//!
//! A list of rows is looked up one by one in an index, and then changed by `ctid`. A join would leave the
//! planner free to pass over the table for each. The scope's lock keeps those rows from moving meanwhile.

use super::connection::Query;
use crate::store::record::Why;
use crate::store::sql::rows::{NewLane, StoredWait, Time, why_number};
use crate::store::sql::tables::{Expired, Write};

/// `None` if there is nothing to do.
pub fn query(scope: i64, now: Time, write: Write) -> Option<Query> {
    let query = |sql| Query::new(sql).with(scope);
    Some(match write {
        Write::Totals(totals) => query(
            "UPDATE feedmill_scopes
             SET units = $2, bytes = $3, keys = $4, tombstone_groups = $5, last_lane = $6
             WHERE scope = $1",
        )
        .with(totals.units)
        .with(totals.bytes)
        .with(totals.keys)
        .with(totals.tombstone_groups)
        .with(totals.last_lane),
        Write::Renew(lease, end) => query(
            "INSERT INTO feedmill_workers VALUES ($1, $2, $3, $4)
             ON CONFLICT (scope, worker) DO UPDATE SET serial = $3, lease_end = $4",
        )
        .with(lease.worker)
        .with(lease.serial)
        .with(end),
        Write::ForgetWorkers(time) => {
            query("DELETE FROM feedmill_workers WHERE scope = $1 AND lease_end < $2").with(time)
        }
        Write::FreeAfter(lease) => query(
            "UPDATE feedmill_lanes SET worker = NULL, serial = NULL
             WHERE scope + 0 = $1::int8 AND worker = $2 AND serial > $3",
        )
        .with(lease.worker)
        .with(lease.serial),
        Write::FreeExpired { except } => query(
            "UPDATE feedmill_lanes SET worker = NULL, serial = NULL WHERE ctid = ANY (ARRAY(
                SELECT place FROM feedmill_workers w, LATERAL (
                    SELECT ctid AS place FROM feedmill_lanes
                    WHERE scope + 0 = w.scope AND worker = w.worker OFFSET 0) l
                WHERE scope = $1 AND worker <> $2 AND lease_end <= $3))",
        )
        .with(except)
        .with(now),
        Write::Lease(lease, lanes) => query(
            "UPDATE feedmill_lanes SET worker = $3, serial = $4 WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM feedmill_lanes WHERE scope = $1 AND lane = wanted)
                FROM unnest($2::int8[]) AS wanted))",
        )
        .with(some(lanes)?)
        .with(lease.worker)
        .with(lease.serial),
        Write::Release(lanes) => release(scope, &some(lanes)?),
        Write::Wake(digests) => query(
            "UPDATE feedmill_lanes SET why = $3, due = $4, not_before = $4, reason = '', probes = 0,
                paused_digest = NULL, paused_key = NULL, paused_since = NULL
             WHERE ctid = ANY (ARRAY(
                SELECT place FROM unnest($2::bytea[]) AS wanted, LATERAL (
                    SELECT ctid AS place FROM feedmill_lanes
                    WHERE scope + 0 = $1::int8 AND paused_digest = wanted OFFSET 0) l))",
        )
        .column(&some(digests)?, |digest| digest.to_vec())
        .with(why_number(Why::Turn))
        .with(now),
        Write::MakeDue(digest) => query(
            "UPDATE feedmill_lanes SET why = $3, due = least(due, $4), not_before = $4
             WHERE scope = $1 AND ($2::bytea IS NULL OR $2 IN (digest, paused_digest))",
        )
        .with(digest.map(Vec::from))
        .with(why_number(Why::Operator))
        .with(now),
        Write::AddLanes(lanes) => add_lanes(scope, &some(lanes)?),
        Write::ResizeLanes(lanes) => {
            let lanes = some(lanes)?;
            query(
                "UPDATE feedmill_lanes l SET units = given.units, positions = given.positions
                 FROM (
                    SELECT *, (SELECT ctid FROM feedmill_lanes WHERE scope = $1 AND lane = wanted) AS place
                    FROM unnest($2::int8[], $3::int8[], $4::int8[]) AS given (wanted, units, positions)
                    OFFSET 0) given
                 WHERE l.ctid = place",
            )
            .column(&lanes, |[lane, _, _]| *lane)
            .column(&lanes, |[_, units, _]| *units)
            .column(&lanes, |[_, _, positions]| *positions)
        }
        Write::RemoveLanes(lanes) => query(
            "DELETE FROM feedmill_lanes WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM feedmill_lanes WHERE scope = $1 AND lane = wanted)
                FROM unnest($2::int8[]) AS wanted))",
        )
        .with(some(lanes)?),
        Write::AddChunks(chunks) => {
            let chunks = some(chunks)?;
            query(
                "INSERT INTO feedmill_chunks SELECT $1, *
                 FROM unnest($2::int8[], $3::int8[], $4::int8[], $5::int8[], $6::int8[], $7::bytea[])",
            )
            .column(&chunks, |chunk| chunk.lane)
            .column(&chunks, |chunk| chunk.first)
            .column(&chunks, |chunk| chunk.last)
            .column(&chunks, |chunk| chunk.units)
            .column(&chunks, |chunk| chunk.bytes)
            .with(Vec::from_iter(chunks.into_iter().map(|chunk| chunk.data)))
        }
        Write::RemoveChunks(chunks) => {
            let chunks = some(chunks)?;
            query(
                "DELETE FROM feedmill_chunks WHERE ctid = ANY (ARRAY(
                    SELECT (
                        SELECT ctid FROM feedmill_chunks
                        WHERE scope = $1 AND lane = wanted.lane AND last_position = wanted.last_position)
                    FROM unnest($2::int8[], $3::int8[]) AS wanted (lane, last_position)))",
            )
            .column(&chunks, |[lane, _]| *lane)
            .column(&chunks, |[_, last]| *last)
        }
        Write::RemoveAllUnits => query(
            "WITH chunks AS (DELETE FROM feedmill_chunks WHERE scope = $1)
             DELETE FROM feedmill_lanes WHERE scope = $1",
        ),
        Write::AddTombstones(groups) => {
            let groups = some(groups)?;
            query(
                "INSERT INTO feedmill_tombstones (scope, made, lowest, highest, data)
                 SELECT $1, $2, * FROM unnest($3::int8[], $4::int8[], $5::bytea[])",
            )
            .with(now)
            .column(&groups, |group| group.lowest)
            .column(&groups, |group| group.highest)
            .with(Vec::from_iter(groups.into_iter().map(|group| group.data)))
        }
        Write::RemoveTombstones(Expired::Between(from, below)) => query(
            "DELETE FROM feedmill_tombstones
             WHERE scope = $1 AND lowest >= $2 AND lowest < $3 AND highest < $3",
        )
        .with(from)
        .with(below),
        Write::RemoveTombstones(Expired::MadeBy(time)) => {
            query("DELETE FROM feedmill_tombstones WHERE scope + 0 = $1::int8 AND made <= $2").with(time)
        }
    })
}

fn add_lanes(scope: i64, lanes: &[NewLane]) -> Query {
    let sql = "
        INSERT INTO feedmill_lanes (scope, lane, units, positions, worker, serial, digest, key,
            why, due, not_before, probes, paused_since, reason, paused_digest, paused_key)
        SELECT $1, * FROM unnest($2::int8[], $3::int8[], $3, $4::int8[], $5::int8[], $6::bytea[], $7::bytea[],
            $8::int8[], $9::int8[], $10::int8[], $11::int8[], $12::int8[], $13::bytea[], $14::bytea[], $15::bytea[])";
    let query = Query::new(sql)
        .with(scope)
        .column(lanes, |lane| lane.lane)
        .column(lanes, |lane| lane.units)
        .column(lanes, |lane| lane.lease.map(|lease| lease.worker))
        .column(lanes, |lane| lane.lease.map(|lease| lease.serial))
        .column(lanes, |lane| lane.digest.clone().map(Vec::from))
        .column(lanes, |lane| lane.key.clone().map(Vec::from));
    with_waits(query, &Vec::from_iter(lanes.iter().map(|lane| &lane.wait)))
}

fn release(scope: i64, lanes: &[(i64, StoredWait)]) -> Query {
    let sql = "
        UPDATE feedmill_lanes l SET worker = NULL, serial = NULL,
            why = given.why, due = given.due, not_before = given.not_before, probes = given.probes,
            paused_since = given.paused_since, reason = given.reason,
            paused_digest = given.paused_digest, paused_key = given.paused_key
        FROM (
            SELECT *, (SELECT ctid FROM feedmill_lanes WHERE scope = $1 AND lane = wanted) AS place
            FROM unnest($2::int8[], $3::int8[], $4::int8[], $5::int8[], $6::int8[], $7::int8[],
                    $8::bytea[], $9::bytea[], $10::bytea[])
                AS given (wanted, why, due, not_before, probes, paused_since, reason, paused_digest, paused_key)
            OFFSET 0) given
        WHERE l.ctid = place";
    let query = Query::new(sql).with(scope).column(lanes, |(lane, _)| *lane);
    with_waits(query, &Vec::from_iter(lanes.iter().map(|(_, wait)| wait)))
}

fn with_waits(query: Query, waits: &[&StoredWait]) -> Query {
    query
        .column(waits, |wait| wait.why)
        .column(waits, |wait| wait.due)
        .column(waits, |wait| wait.not_before)
        .column(waits, |wait| wait.probes)
        .column(waits, |wait| wait.paused_since)
        .column(waits, |wait| wait.reason.clone())
        .column(waits, |wait| wait.paused_digest().map(Vec::from))
        .column(waits, |wait| wait.paused_key.clone().map(Vec::from))
}

fn some<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}
