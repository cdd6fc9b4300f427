//! The columns that several reads select, and the records made of them.

use rusqlite::{Result, Row};

use crate::store::sql::rows::{Lane, LaneState, StoredWait, Totals};

/// Selects these columns of lanes, and then the position of the last unit.
macro_rules! select_lanes {
    ($columns:literal, $rest:literal) => {
        concat!(
            "SELECT ",
            $columns,
            ", (SELECT max(last_position) FROM chunks c WHERE c.scope = l.scope AND c.lane = l.lane)
             FROM lanes l ",
            $rest
        )
    };
    (state $rest:literal) => {
        select_lanes!("lane, digest, units, positions, worker", $rest)
    };
    (whole $rest:literal) => {
        select_lanes!(
            "lane, key, units, why, due, not_before, reason, paused_key, probes, paused_since",
            $rest
        )
    };
}
pub(super) use select_lanes;

pub fn totals(row: &Row<'_>) -> Result<Totals> {
    Ok(Totals {
        units: row.get(0)?,
        bytes: row.get(1)?,
        keys: row.get(2)?,
        tombstone_groups: row.get(3)?,
        last_lane: row.get(4)?,
    })
}

pub fn state(row: &Row<'_>) -> Result<LaneState> {
    Ok(LaneState {
        lane: row.get(0)?,
        digest: bytes(row, 1)?,
        units: row.get(2)?,
        positions: row.get(3)?,
        worker: row.get(4)?,
        last: row.get(5)?,
    })
}

pub fn lane(row: &Row<'_>) -> Result<Lane> {
    Ok(Lane {
        lane: row.get(0)?,
        key: bytes(row, 1)?,
        units: row.get(2)?,
        wait: StoredWait {
            why: row.get(3)?,
            due: row.get(4)?,
            not_before: row.get(5)?,
            reason: row.get(6)?,
            paused_key: bytes(row, 7)?,
            probes: row.get(8)?,
            paused_since: row.get(9)?,
        },
        last: row.get(10)?,
    })
}

fn bytes(row: &Row<'_>, column: usize) -> Result<Option<bytes::Bytes>> {
    Ok(row.get::<_, Option<Vec<u8>>>(column)?.map(Into::into))
}
