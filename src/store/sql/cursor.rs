//! Reads the units of many lanes at once, within a budget.

use super::chunk;
use super::rows::{Lane, signed};
use super::tables::{Tables, Window};
use crate::feed::Credit;
use crate::store::record::ParkedUnit;

/// The most chunks' data that is in memory at once, beside the units that were taken from them.
const ROUND_BYTES: i64 = 2 << 20;

/// A chunk may hold much that is not wanted, so a small budget would otherwise take many rounds.
const LEAST_ROUND_BYTES: i64 = 256 << 10;

/// Bounds the work on lanes that a round does not reach.
const ROUND_LANES: usize = 2048;

/// What is still to be read of one lane.
pub struct Cursor {
    lane: i64,
    after: i64,
    last: i64,
    units: i64,
}

impl Cursor {
    pub fn new(lane: i64, after: i64, last: i64, units: i64) -> Self {
        Self {
            lane,
            after,
            last,
            units,
        }
    }

    pub fn at_start(lane: &Lane, units: i64) -> Self {
        Self::new(lane.lane, 0, lane.last, units.min(lane.units))
    }

    pub fn lane(&self) -> i64 {
        self.lane
    }

    pub fn is_finished(&self) -> bool {
        self.wanted() <= 0
    }

    fn wanted(&self) -> i64 {
        self.units.min(self.last - self.after)
    }
}

/// Gives `take` each unit, with the index of its cursor and its position.
/// Earlier cursors have the first right to the budget.
pub async fn read<T: Tables>(
    tables: &T,
    cursors: &mut [Cursor],
    mut budget: Credit,
    mut take: impl FnMut(usize, i64, ParkedUnit),
) -> Result<(), T::Error> {
    let mut start = 0;
    loop {
        while cursors.get(start).is_some_and(Cursor::is_finished) {
            start += 1;
        }
        let (indexes, mut windows) = share(cursors, start, budget);
        if windows.is_empty() {
            return Ok(());
        }
        let bytes = signed(budget.bytes).clamp(LEAST_ROUND_BYTES, ROUND_BYTES);
        let chunks = tables.chunks(&windows, bytes).await?;
        let reached = chunks.last().map_or(windows.len(), |(at, _)| at + 1);
        for (at, data) in chunks {
            let (window, cursor) = (&mut windows[at], &mut cursors[indexes[at]]);
            for entry in chunk::entries(&data)? {
                if budget.bytes == 0 {
                    return Ok(());
                }
                if entry.position <= cursor.after || window.units == 0 {
                    continue;
                }
                let size = usize::try_from(entry.size).unwrap_or(usize::MAX);
                budget.bytes = budget.bytes.saturating_sub(size);
                budget.units -= 1;
                window.units -= 1;
                cursor.units -= 1;
                cursor.after = entry.position;
                take(indexes[at], entry.position, entry.into_unit(tables.now())?);
            }
        }
        // A cursor from an earlier transaction may wait for units that have gone since.
        for (window, index) in windows.iter().zip(indexes).take(reached) {
            if cursors[index].after == window.after {
                cursors[index].units = 0;
            }
        }
    }
}

/// The windows of the next round, and the index of each one's cursor.
fn share(cursors: &[Cursor], start: usize, budget: Credit) -> (Vec<usize>, Vec<Window>) {
    let mut left = match budget.bytes {
        0 => 0,
        _ => signed(budget.units),
    };
    let open = cursors.iter().enumerate().skip(start);
    open.filter(|(_, cursor)| !cursor.is_finished())
        .map_while(|(index, cursor)| {
            let units = cursor.wanted().min(left);
            left -= units;
            let (lane, after) = (cursor.lane, cursor.after);
            (units > 0).then_some((index, Window { lane, after, units }))
        })
        .take(ROUND_LANES)
        .unzip()
}
