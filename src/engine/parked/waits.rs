//! Turns what a unit waits for into what the store keeps, and back.

use std::time::{Duration, Instant};

use crate::backoff::after;
use crate::engine::evidence::Evidence;
use crate::engine::failure::FailureRecord;
use crate::engine::key_breakers::KeyPause;
use crate::engine::ledger::Entry;
use crate::engine::rules::Rules;
use crate::store::{History, ParkedUnit, Wait, Why};
use crate::unit::Unit;

/// Where a paused key has many lanes, only those that have been tried come due for its probes.
/// The others are woken when it recovers, and come due after this long in case that is missed.
const SLEEP: Duration = Duration::from_secs(600);

/// The wait of a lane that begins with this unit.
pub(super) fn wait_of(now: Instant, entry: &Entry, rules: &Rules, evidence: &Evidence) -> Wait {
    let mut wait = Wait {
        reason: entry.reason().to_owned(),
        ..Wait::default()
    };
    if let Some(until) = evidence.waits_until(now, entry) {
        (wait.why, wait.not_before, wait.due) = (Why::Retry, until - now, until - now);
    }
    if let (Some(pause), Some(by)) = (evidence.pause_of(entry.keys.breaker), &rules.breaker_by)
        && entry
            .due_after(now)
            .is_none_or(|due| due <= pause.next_probe)
    {
        wait.why = if pause.is_plain {
            Why::Failing
        } else {
            Why::Unavailable
        };
        wait.reason.clone_from(&pause.reason);
        wait.paused_key = Some(by.value(&entry.unit).into_owned().into());
        (wait.probes, wait.paused_for) = (pause.probes, now - pause.since);
        let has_many_lanes = rules.order_by.is_some() && !rules.breaks_by_order_key();
        if has_many_lanes && !entry.was_tried() {
            wait.due = wait.due.max(SLEEP);
        }
    }
    if let Some(max_age) = rules.max_age {
        wait.due = wait.due.min(max_age.saturating_sub(waited(now, entry)));
    }
    wait
}

/// `unit` is the entry's own, or the copy that a handler has.
pub(super) fn to_park(now: Instant, entry: &Entry, unit: &Unit) -> ParkedUnit {
    let history = entry.failure.as_ref().map(|record| record.history());
    ParkedUnit {
        unit: unit.clone(),
        history: history.unwrap_or_default(),
        waited: waited(now, entry),
    }
}

/// The record of a unit that has come from the store, if there is anything to record.
pub(super) fn record_of(
    (now, next_batch): (Instant, u64),
    (history, waited): (History, Duration),
    rules: &Rules,
) -> Option<Box<FailureRecord>> {
    if history == History::default() && rules.max_age.is_none() {
        return None;
    }
    let mut record = FailureRecord::restored(history);
    record.start_waiting(now.checked_sub(waited).unwrap_or(now));
    if record.has_failed() {
        record.failed(next_batch, next_batch);
    }
    Some(Box::new(record))
}

/// The pause of the key that a lane was waiting for.
pub(super) fn pause_of(now: Instant, wait: &Wait) -> Option<KeyPause> {
    matches!(wait.why, Why::Unavailable | Why::Failing).then(|| KeyPause {
        since: now.checked_sub(wait.paused_for).unwrap_or(now),
        reason: wait.reason.clone(),
        is_plain: wait.why == Why::Failing,
        probes: wait.probes,
        next_probe: after(now, wait.not_before),
    })
}

fn waited(now: Instant, entry: &Entry) -> Duration {
    entry
        .waiting_since()
        .map_or(Duration::ZERO, |since| now - since)
}
