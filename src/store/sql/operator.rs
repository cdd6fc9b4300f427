//! The calls other than an exchange: listing, making due, removing and sweeping.

use std::cmp::Reverse;

use foldhash::HashSet;
use futures_util::future::{try_join, try_join3};

use super::cursor::{self, Cursor};
use super::edit::{self, Edit};
use super::rows::{Digest, Time, Totals, before, digest, signed, unsigned};
use super::tables::{Expired, Lanes, Number, Tables, Write};
use crate::feed::Credit;
use crate::store::exchange::Place;
use crate::store::record::{Key, KeySummary, ParkedUnit, Removal, Sweep};
use crate::unit::Unit;

const PAGE: Credit = Credit {
    units: 4096,
    bytes: 2 << 20,
};
const PAGE_LANES: i64 = 1024;

/// Walks through the selected units. Each page may be read in a transaction of its own.
pub struct Pages {
    selected: Option<Digest>,
    last_lane: i64,
    cursors: Vec<Cursor>,
}

impl Pages {
    pub fn new(key: Option<&Key>) -> Self {
        Self {
            selected: key.map(digest),
            last_lane: 0,
            cursors: Vec::new(),
        }
    }

    /// `None` after the last page. An earlier one may be empty.
    pub async fn next<T: Tables>(
        &mut self,
        tables: &T,
    ) -> Result<Option<Vec<(Place, ParkedUnit)>>, T::Error> {
        self.cursors.retain(|cursor| !cursor.is_finished());
        if self.cursors.is_empty() {
            let which = Lanes::After(self.last_lane, self.selected.clone());
            for lane in tables.lanes(which, PAGE_LANES).await? {
                self.cursors.push(Cursor::at_start(&lane, i64::MAX));
                self.last_lane = lane.lane;
            }
        }
        if self.cursors.is_empty() {
            return Ok(None);
        }
        let lanes: Vec<i64> = self.cursors.iter().map(Cursor::lane).collect();
        let mut page = Vec::new();
        cursor::read(tables, &mut self.cursors, PAGE, |at, position, unit| {
            page.push((edit::place(lanes[at], position), unit));
        })
        .await?;
        page.sort_by_key(|(place, _)| *place);
        Ok(Some(page))
    }
}

pub async fn keys<T: Tables>(tables: &T, limit: usize) -> Result<Vec<KeySummary>, T::Error> {
    let (mut lanes, without_key, units_without_key) = try_join3(
        tables.lanes(Lanes::Fullest, signed(limit)),
        tables.lanes(Lanes::WithoutKey, 1),
        tables.number(Number::UnitsWithoutKey),
    )
    .await?;
    for mut lane in without_key {
        lane.units = units_without_key.unwrap_or(lane.units);
        lanes.push(lane);
    }
    lanes.sort_by_key(|lane| Reverse(lane.units));
    lanes.truncate(limit);

    let mut cursors: Vec<_> = lanes.iter().map(|it| Cursor::at_start(it, 1)).collect();
    let mut attempts = vec![0; lanes.len()];
    let everything = Credit {
        units: usize::MAX,
        bytes: usize::MAX,
    };
    cursor::read(tables, &mut cursors, everything, |at, _, unit| {
        attempts[at] = unit.history.attempts;
    })
    .await?;
    let numbers: Vec<i64> = lanes.iter().map(|lane| lane.lane).collect();
    let leased: HashSet<i64> = tables.leased(&numbers).await?.into_iter().collect();
    let summaries = lanes.into_iter().zip(attempts);
    let summaries = summaries.map(|(lane, attempts)| KeySummary {
        key: lane.key,
        units: unsigned(lane.units),
        attempts,
        wait: lane.wait.at(tables.now()),
        is_leased: leased.contains(&lane.lane),
    });
    Ok(summaries.collect())
}

pub async fn make_due<T: Tables>(tables: &T, key: Option<&Key>) -> Result<u64, T::Error> {
    let selected = key.map(digest);
    tables.write(Write::MakeDue(selected.clone()))?;
    let units = match selected {
        Some(digest) => tables.number(Number::UnitsOf(digest)).await?,
        None => Some(tables.totals().units),
    };
    Ok(units.map_or(0, unsigned))
}

pub async fn remove<T: Tables>(tables: &T, which: &Removal) -> Result<u64, T::Error> {
    let old = tables.totals();
    let mut totals = match which {
        Removal::Nothing => old,
        Removal::All => {
            tables.write(Write::RemoveAllUnits)?;
            Totals {
                last_lane: old.last_lane,
                ..Totals::default()
            }
        }
        Removal::From { .. } | Removal::ByPartition(_) => {
            remove_where(tables, |unit| which.covers(unit)).await?
        }
    };
    tables.write(Write::RemoveTombstones(Expired::MadeBy(Time::MAX)))?;
    totals.tombstone_groups = 0;
    tables.write(Write::Totals(totals))?;
    Ok(unsigned(old.units - totals.units))
}

async fn remove_where<T: Tables>(
    tables: &T,
    is_removed: impl Fn(&Unit) -> bool,
) -> Result<Totals, T::Error> {
    let mut totals = tables.totals();
    let mut pages = Pages::new(None);
    while let Some(mut page) = pages.next(tables).await? {
        page.retain(|(_, parked)| is_removed(&parked.unit));
        let places: Vec<Place> = page.into_iter().map(|(place, _)| place).collect();
        let spans = edit::spans(&places, &[]);
        let lanes: Vec<i64> = spans.iter().map(|span| span.lane).collect();
        let (states, touched) =
            try_join(tables.states(&lanes, &[]), tables.touched_chunks(&spans)).await?;
        let mut edit = Edit::new(tables.now(), totals, states, None);
        edit.remove_and_update(touched, &places, Vec::new())?;
        totals = edit.save(tables)?;
    }
    Ok(totals)
}

/// How many groups of tombstones a sweep would remove.
pub async fn sweepable<T: Tables>(tables: &T, which: Sweep) -> Result<i64, T::Error> {
    let groups = Number::TombstoneGroups(expired(which, tables.now()));
    Ok(tables.number(groups).await?.unwrap_or(0))
}

pub async fn sweep<T: Tables>(tables: &T, which: Sweep) -> Result<(), T::Error> {
    let mut totals = tables.totals();
    totals.tombstone_groups -= sweepable(tables, which).await?;
    tables.write(Write::RemoveTombstones(expired(which, tables.now())))?;
    tables.write(Write::Totals(totals))
}

fn expired(which: Sweep, now: Time) -> Expired {
    match which {
        Sweep::Below(offset) => Expired::Between(0, signed(offset)),
        Sweep::Between { from, below } => Expired::Between(signed(from), signed(below)),
        Sweep::OlderThan(age) => Expired::MadeBy(before(now, age)),
    }
}
