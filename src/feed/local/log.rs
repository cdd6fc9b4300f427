//! The entries and the end marker: what a feed holds, whoever reads it.

use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use super::chunk::{self, Budget, Chunk};
use super::database::{Tx, nanoseconds, timestamp};
use super::error::{Result, StoreError};
use crate::feed::{Delivery, Marker, Start, start::before};
use crate::unit::UnitId;

/// The units that one read has taken, and its room for more.
pub(super) struct Reading {
    pub budget: Budget,
    pub deliveries: Vec<Delivery>,
}

impl Reading {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            deliveries: Vec::new(),
        }
    }

    /// No span is empty, so this many are enough to spend the budget.
    pub fn span_limit(&self) -> i64 {
        self.budget.units().try_into().unwrap_or(i64::MAX)
    }
}

/// The entries and the marker, within one transaction.
pub(super) struct Log<'a> {
    tx: &'a Tx<'a>,
}

impl<'a> Log<'a> {
    pub fn of(tx: &'a Tx<'a>) -> Self {
        Self { tx }
    }

    /// From the oldest entry retained to one past the newest.
    pub fn offsets(&self) -> Result<Range<i64>> {
        match self.tx.row("SELECT start, stop FROM log", [])? {
            Some((start, stop)) if 0 <= start && start <= stop => Ok(start..stop),
            _ => Err(StoreError::damaged(
                "the log's offsets make no sense".into(),
            )),
        }
    }

    pub fn append(&self, chunks: &[Chunk]) -> Result<()> {
        let mut start = self.offsets()?.end;
        let published = self
            .tx
            .number("SELECT published FROM log", [])?
            .unwrap_or(0)
            .max(self.tx.now);
        for Chunk { entries, data } in chunks {
            let row = (
                start + entries,
                start,
                published,
                crc32fast::hash(data),
                data,
            );
            self.tx
                .run("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", row)?;
            start += entries;
        }
        self.tx
            .run("UPDATE log SET stop = ?, published = ?", [start, published])?;
        Ok(self.tx.signal.notify()?)
    }

    /// Reads `wanted` as far as the budget goes, and returns the first offset not read.
    pub fn read(&self, wanted: Range<i64>, into: &mut Reading) -> Result<i64> {
        let Reading { budget, deliveries } = into;
        let mut next = wanted.start;
        if wanted.is_empty() {
            return Ok(next);
        }
        deliveries.reserve(
            budget
                .units()
                .min((wanted.end - next).try_into().unwrap_or(usize::MAX)),
        );
        // Another thread drops the ids of earlier reads, and a shared count would stall both.
        let id_prefix = Arc::from(self.tx.id_prefix);
        let sql =
            "SELECT start, stop, published, crc, data FROM chunks WHERE stop > ? ORDER BY stop";
        let mut statement = self.tx.sql.prepare_cached(sql)?;
        let mut rows = statement.query([next])?;
        while next < wanted.end && !budget.is_exhausted() {
            let row = rows.next()?.ok_or_else(|| missing(next))?;
            let (start, stop, published, crc): (i64, i64, i64, u32) = row.try_into()?;
            if !(0..=next).contains(&start) {
                return Err(missing(next));
            }
            let data = row
                .get_ref(4)?
                .as_blob()
                .ok()
                .filter(|data| crc32fast::hash(data) == crc);
            let published = timestamp(published);
            let indexes = next - start..stop.min(wanted.end) - start;
            let unpacked = data.and_then(|data| {
                chunk::unpack(data, indexes, budget, |mut unit| {
                    let offset = next.cast_unsigned();
                    unit.id = Some(UnitId::at(&id_prefix, offset));
                    unit.offset = Some(offset);
                    unit.timestamp = Some(published);
                    deliveries.push(Delivery::new(unit, offset));
                    next += 1;
                })
            });
            if unpacked.is_none() {
                if deliveries.is_empty() {
                    return Err(StoreError::Refused(format!(
                        "entries {next} to {} in {} are damaged; restore the folder, or give them up by seeking to {stop}",
                        stop - 1,
                        self.tx.folder.display(),
                    )));
                }
                // The sound entries before the damage go out first.
                budget.exhaust();
            }
        }
        Ok(next)
    }

    pub fn published(&self, offset: i64) -> Result<Timestamp> {
        let published = self.tx.number(
            "SELECT published FROM chunks WHERE stop > ? ORDER BY stop LIMIT 1",
            [offset],
        )?;
        published.map(timestamp).ok_or_else(|| missing(offset))
    }

    /// The offset of a place. It is past the end only if it was given as a number.
    pub fn locate(&self, place: Start) -> Result<i64> {
        let Range { mut start, mut end } = self.offsets()?;
        match place {
            Start::First => Ok(start),
            Start::Next => Ok(end),
            Start::Offset(offset) => Ok(start.max(offset.try_into().unwrap_or(i64::MAX))),
            Start::Ago(age) => self.locate(Start::Time(before(timestamp(self.tx.now), age))),
            Start::Time(time) => {
                while start < end {
                    let middle = start.midpoint(end);
                    if nanoseconds(self.published(middle)?) < nanoseconds(time) {
                        start = middle + 1;
                    } else {
                        end = middle;
                    }
                }
                Ok(start)
            }
        }
    }

    pub fn marker(&self) -> Result<Option<Marker>> {
        let Some((run, started)) = self
            .tx
            .row::<(String, Option<String>)>("SELECT run, started FROM marker", [])?
        else {
            return Ok(None);
        };
        let sealed = self.tx.added_text("seal", "SELECT sealed FROM seal", [])?;
        let time = |text: Option<String>| {
            let time = text.map(|text| text.parse()).transpose();
            time.map_err(|_| StoreError::damaged("the marker's time makes no sense".into()))
        };
        Ok(Some(Marker {
            run,
            started: time(started)?,
            sealed: time(sealed)?,
        }))
    }

    pub fn set_marker(&self, marker: Option<&Marker>) -> Result<()> {
        self.tx.run("DELETE FROM marker", [])?;
        if let Some(Marker { run, started, .. }) = marker {
            self.tx.run(
                "INSERT INTO marker VALUES (?, ?)",
                (run, started.map(|time| time.to_string())),
            )?;
        }
        if let Some(sealed) = marker.and_then(|marker| marker.sealed) {
            self.tx.add_tables()?;
            self.tx
                .run("INSERT INTO seal VALUES (?)", [sealed.to_string()])?;
        }
        Ok(())
    }
}

fn missing(offset: i64) -> StoreError {
    StoreError::damaged(format!("entry {offset} is missing"))
}
