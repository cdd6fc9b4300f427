//! The SQL of each [`Write`].

use rusqlite::{Connection, Params, Result};

use crate::store::record::Why;
use crate::store::sql::rows::{NewLane, StoredWait, Time, why_number};
use crate::store::sql::tables::{Expired, Write};

pub fn apply(db: &Connection, scope: i64, now: Time, write: Write) -> Result<()> {
    match write {
        Write::Totals(it) => run(
            db,
            "UPDATE scopes SET units = ?2, bytes = ?3, keys = ?4, tombstone_groups = ?5, last_lane = ?6
             WHERE scope = ?1",
            [[scope, it.units, it.bytes, it.keys, it.tombstone_groups, it.last_lane]],
        ),
        Write::Renew(lease, end) => run(
            db,
            "INSERT OR REPLACE INTO workers VALUES (?1, ?2, ?3, ?4)",
            [(scope, lease.worker, lease.serial, end)],
        ),
        Write::ForgetWorkers(time) => run(
            db,
            "DELETE FROM workers WHERE scope = ?1 AND lease_end < ?2",
            [(scope, time)],
        ),
        Write::FreeAfter(lease) => run(
            db,
            "UPDATE lanes INDEXED BY lanes_leased SET worker = NULL, serial = NULL
             WHERE scope = ?1 AND worker = ?2 AND serial > ?3",
            [(scope, lease.worker, lease.serial)],
        ),
        Write::FreeExpired { except } => run(
            db,
            "UPDATE lanes INDEXED BY lanes_leased SET worker = NULL, serial = NULL
             WHERE scope = ?1 AND worker IS NOT NULL AND worker IN (
                 SELECT worker FROM workers WHERE scope = ?1 AND worker <> ?2 AND lease_end <= ?3)",
            [(scope, except, now)],
        ),
        Write::Lease(lease, lanes) => run(
            db,
            "UPDATE lanes SET worker = ?3, serial = ?4 WHERE scope = ?1 AND lane = ?2",
            lanes.iter().map(|lane| (scope, lane, lease.worker, lease.serial)),
        ),
        Write::Release(lanes) => lanes.iter().try_for_each(|(lane, wait)| release(db, scope, *lane, wait)),
        Write::Wake(digests) => run(
            db,
            "UPDATE lanes SET why = ?3, due = ?4, not_before = ?4, reason = x'', probes = 0,
                 paused_digest = NULL, paused_key = NULL, paused_since = NULL
             WHERE scope = ?1 AND paused_digest = ?2",
            digests.iter().map(|it| (scope, &it[..], why_number(Why::Turn), now)),
        ),
        Write::MakeDue(digest) => run(
            db,
            "UPDATE lanes SET why = ?3, due = min(due, ?4), not_before = ?4
             WHERE scope = ?1 AND (?2 IS NULL OR ?2 IN (digest, paused_digest))",
            [(scope, digest.as_deref(), why_number(Why::Operator), now)],
        ),
        Write::AddLanes(lanes) => lanes.iter().try_for_each(|lane| add_lane(db, scope, lane)),
        Write::ResizeLanes(lanes) => run(
            db,
            "UPDATE lanes SET units = ?3, positions = ?4 WHERE scope = ?1 AND lane = ?2",
            lanes.iter().map(|[lane, units, positions]| (scope, lane, units, positions)),
        ),
        Write::RemoveLanes(lanes) => run(
            db,
            "DELETE FROM lanes WHERE scope = ?1 AND lane = ?2",
            lanes.iter().map(|lane| (scope, lane)),
        ),
        Write::AddChunks(chunks) => run(
            db,
            "INSERT INTO chunks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            (chunks.into_iter()).map(|it| (scope, it.lane, it.first, it.last, it.units, it.bytes, it.data)),
        ),
        Write::RemoveChunks(chunks) => run(
            db,
            "DELETE FROM chunks WHERE scope = ?1 AND lane = ?2 AND last_position = ?3",
            chunks.iter().map(|[lane, last]| (scope, lane, last)),
        ),
        Write::RemoveAllUnits => {
            run(db, "DELETE FROM chunks WHERE scope = ?1", [[scope]])?;
            run(db, "DELETE FROM lanes WHERE scope = ?1", [[scope]])
        }
        Write::AddTombstones(groups) => run(
            db,
            "INSERT INTO tombstones VALUES (?1, ?2, ?3, ?4, ?5)",
            groups.iter().map(|it| (scope, it.lowest, it.highest, now, &it.data)),
        ),
        Write::RemoveTombstones(Expired::Between(from, below)) => run(
            db,
            "DELETE FROM tombstones WHERE scope = ?1 AND lowest >= ?2 AND lowest < ?3 AND highest < ?3",
            [(scope, from, below)],
        ),
        Write::RemoveTombstones(Expired::MadeBy(time)) => run(
            db,
            "DELETE FROM tombstones WHERE scope = ?1 AND made <= ?2",
            [(scope, time)],
        ),
    }
}

fn add_lane(db: &Connection, scope: i64, lane: &NewLane) -> Result<()> {
    let sql = "INSERT INTO lanes VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)";
    let (wait, paused_digest) = (&lane.wait, lane.wait.paused_digest());
    let values = (
        scope,
        lane.lane,
        lane.units,
        lane.lease.map(|lease| lease.worker),
        lane.lease.map(|lease| lease.serial),
        lane.digest.as_deref(),
        paused_digest.as_deref(),
        wait.why,
        wait.due,
        wait.not_before,
        wait.probes,
        wait.paused_since,
        &wait.reason,
        wait.paused_key.as_deref(),
        lane.key.as_deref(),
    );
    run(db, sql, [values])
}

fn release(db: &Connection, scope: i64, lane: i64, wait: &StoredWait) -> Result<()> {
    let sql =
        "UPDATE lanes SET worker = NULL, serial = NULL, paused_digest = ?3, why = ?4, due = ?5,
                   not_before = ?6, probes = ?7, paused_since = ?8, reason = ?9, paused_key = ?10
               WHERE scope = ?1 AND lane = ?2";
    let paused_digest = wait.paused_digest();
    let values = (
        scope,
        lane,
        paused_digest.as_deref(),
        wait.why,
        wait.due,
        wait.not_before,
        wait.probes,
        wait.paused_since,
        &wait.reason,
        wait.paused_key.as_deref(),
    );
    run(db, sql, [values])
}

/// Runs the statement once for each set of values.
fn run(db: &Connection, sql: &str, each: impl IntoIterator<Item = impl Params>) -> Result<()> {
    let mut statement = db.prepare_cached(sql)?;
    for values in each {
        statement.execute(values)?;
    }
    Ok(())
}
