//! The changes of an exchange, in the order that [`Changes`] gives.

use std::mem::take;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::future::{try_join, try_join4};

use super::cursor::{self, Cursor};
use super::edit::{self, Edit};
use super::rows::{Digest, Lane, Lease, StoredWait, Time, after, before, digest, signed, unsigned};
use super::tables::{Lanes, Number, Tables, Write};
use super::tombstones;
use crate::store::error::StoreError;
use crate::store::exchange::{Appended, Changes, Claim, Claimed, Fetched, Reply, Which};
use crate::store::record::Why;

/// How long a worker's serial is kept after its lease has ended.
const SERIAL_MEMORY: Duration = Duration::from_secs(3600);

/// Fills in the parts of the reply that do not come from the screen.
pub async fn apply<T: Tables>(tables: &T, mut changes: Changes) -> Result<Reply, T::Error> {
    let now = tables.now();
    let lease = Lease {
        worker: signed(changes.worker),
        serial: signed(changes.serial),
    };
    let free_after = |serial| Write::FreeAfter(Lease { serial, ..lease });
    tables.write(free_after(signed(changes.confirmed)))?;
    tables.write(Write::FreeExpired {
        except: lease.worker,
    })?;
    let appended = edit_lanes(tables, &mut changes, lease).await?;
    tables.write(Write::Renew(lease, after(now, changes.lease)))?;
    tables.write(Write::ForgetWorkers(before(now, SERIAL_MEMORY)))?;
    tables.write(Write::Wake(unique(changes.wakes.iter().map(digest))))?;
    if changes.leaves {
        tables.write(free_after(-1))?;
    }
    let (fetched, claimed) = fetch_and_claim(tables, &changes, lease).await?;
    Ok(Reply {
        appended,
        fetched,
        claimed,
        ..Reply::default()
    })
}

/// Does `done`, `updates`, `appends` and `releases`.
async fn edit_lanes<T: Tables>(
    tables: &T,
    changes: &mut Changes,
    lease: Lease,
) -> Result<Vec<Appended>, T::Error> {
    let (now, totals, worker) = (tables.now(), tables.totals(), lease.worker);
    changes.done.sort_unstable();
    let spans = edit::spans(&changes.done, &changes.updates);
    let mut lanes: Vec<i64> = spans.iter().map(|span| span.lane).collect();
    lanes.extend(changes.releases.iter().map(|(lane, _)| signed(*lane)));
    let lanes = unique(lanes);
    let (digests, numbers) = appended_keys_and_numbers(changes);
    let ranges = match totals.tombstone_groups {
        0 => Vec::new(),
        _ => tombstones::ranges(&numbers),
    };
    let (last_serial, states, touched, groups) = try_join4(
        tables.number(Number::LastSerial { worker }),
        tables.states(&lanes, &digests),
        tables.touched_chunks(&spans),
        tables.tombstones(&ranges),
    )
    .await?;
    if last_serial.is_some_and(|last| last >= lease.serial) {
        let why = "a call arrived after a later one from the same worker, and was ignored";
        return Err(StoreError::retry(why).into());
    }

    let mut edit = Edit::new(now, totals, states, Some(worker));
    edit.remove_and_update(touched, &changes.done, take(&mut changes.updates))?;
    let mut known: HashSet<_> = tombstones::unpack(&groups, &numbers).into_iter().collect();
    let appended = take(&mut changes.appends)
        .into_iter()
        .map(|append| edit.append(append, lease, &mut known))
        .collect();
    let mut released = HashSet::default();
    let releases = take(&mut changes.releases)
        .into_iter()
        .filter(|(lane, _)| edit.owns(signed(*lane)) && released.insert(*lane))
        .map(|(lane, wait)| (signed(lane), StoredWait::new(wait, now)))
        .collect();
    let new_totals = edit.save(tables)?;
    if new_totals != totals {
        tables.write(Write::Totals(new_totals))?;
    }
    tables.write(Write::Release(releases))?;
    Ok(appended)
}

fn appended_keys_and_numbers(changes: &Changes) -> (Vec<Digest>, Vec<u64>) {
    let keys = changes.appends.iter().filter_map(|it| it.key.as_ref());
    let units = changes.appends.iter().flat_map(|it| &it.units);
    (
        unique(keys.map(digest)),
        unique(units.map(|(origin, _)| origin.number)),
    )
}

async fn fetch_and_claim<T: Tables>(
    tables: &T,
    changes: &Changes,
    lease: Lease,
) -> Result<(Vec<Option<Fetched>>, Vec<Claimed>), T::Error> {
    let asked: Vec<i64> = changes.fetches.iter().map(|it| signed(it.lane)).collect();
    let (states, candidates) =
        try_join(tables.states(&asked, &[]), candidates(tables, changes)).await?;
    let own: HashMap<_, _> = states
        .into_iter()
        .filter(|state| state.worker == Some(lease.worker))
        .map(|state| (unsigned(state.lane), state))
        .collect();

    let (mut cursors, mut results) = (Vec::new(), Vec::new());
    let empty = |last| Fetched {
        units: Vec::new(),
        last: unsigned(last),
    };
    for fetch in &changes.fetches {
        if let Some(state) = own.get(&fetch.lane) {
            let (after, units) = (signed(fetch.after), signed(fetch.units).min(state.units));
            cursors.push(Cursor::new(state.lane, after, state.last, units));
            results.push(empty(state.last));
        }
    }
    if let Some(claim) = &changes.claim {
        for lane in &candidates {
            cursors.push(Cursor::at_start(lane, units_to_return(claim, lane)));
            results.push(empty(lane.last));
        }
    }
    cursor::read(
        tables,
        &mut cursors,
        changes.budget,
        |at, position, unit| {
            results[at].units.push((unsigned(position), unit));
        },
    )
    .await?;

    let mut results = results.into_iter();
    let fetched = (changes.fetches.iter())
        .map(|fetch| own.get(&fetch.lane).and_then(|_| results.next()))
        .collect();
    let claimed: Vec<_> = (candidates.into_iter().zip(results))
        .filter(|(_, head)| !head.units.is_empty())
        .map(|(lane, head)| Claimed {
            lane: unsigned(lane.lane),
            key: lane.key,
            wait: lane.wait.at(tables.now()),
            head,
        })
        .collect();
    let lanes = claimed.iter().map(|it| signed(it.lane)).collect();
    tables.write(Write::Lease(lease, lanes))?;
    Ok((fetched, claimed))
}

/// The lanes that the claim takes if the budget lasts.
async fn candidates<T: Tables>(tables: &T, changes: &Changes) -> Result<Vec<Lane>, T::Error> {
    let Some(claim) = &changes.claim else {
        return Ok(Vec::new());
    };
    let which = match &claim.which {
        Which::Due => Lanes::DueBy(tables.now()),
        Which::Selected(None) => Lanes::DueBy(Time::MAX),
        Which::Selected(Some(key)) => Lanes::FreeOf(digest(key)),
    };
    let limit = signed(claim.lanes.min(changes.budget.units));
    tables.lanes(which, limit).await
}

fn units_to_return(claim: &Claim, lane: &Lane) -> i64 {
    match (&claim.which, lane.wait.why()) {
        (Which::Due, Why::Retry | Why::Unavailable | Why::Failing) => 1,
        _ => signed(claim.units).max(1),
    }
}

/// In order, and each once.
fn unique<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_unstable();
    items.dedup();
    items
}
