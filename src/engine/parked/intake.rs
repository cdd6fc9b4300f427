//! Moves single units between the held ones and this worker's claims.

use super::appends::Sent;
use super::claims::Claims;
use super::parts::Parts;
use super::waits::{pause_of, record_of, wait_of};
use crate::backoff::after;
use crate::engine::key::hash;
use crate::engine::ledger::{Slot, Stored};
use crate::engine::rules::Rules;
use crate::store::{Appended, Claimed, Fetched, Move, Place, Update, Why};

/// The store has answered for an append. Returns the units that it has refused.
pub(super) fn appended(
    parts: &mut Parts<'_>,
    claims: &mut Claims,
    sent: Sent,
    answer: Appended,
) -> Vec<Slot> {
    match answer {
        Appended::Refused => return sent.moved,
        Appended::Stored => parts.evidence.keys_mut().set_stored(sent.key),
        Appended::Leased(first) => {
            let (claim, mut held) = (claims.get_or_add(first.lane, sent.key), 0);
            for (position, (slot, sequence)) in (first.position..).zip(&sent.copied) {
                let place = Place { position, ..first };
                if parts.held.ledger().is_unfinished(*slot, *sequence) {
                    (parts.held).move_to_store(parts.now, *slot, Stored { claim, place });
                    held += 1;
                } else {
                    claims.finished_early(place);
                }
            }
            let cursor = first.position + sent.copied.len() as u64 - 1;
            claims.loaded(claim, held, Some(cursor), cursor + sent.moved.len() as u64);
        }
    }
    parts.held.acknowledge_untaken(&sent.moved);
    parts.out.count().parked += (sent.copied.len() + sent.moved.len()) as u64;
    Vec::new()
}

/// Puts a unit whose key has no lane in line for a handler.
pub(super) fn admit_unparked(parts: &mut Parts<'_>, slot: Slot) {
    let key = parts.held.ledger()[slot].lane_key();
    if parts.evidence.keys_mut().lane_is_gone(key) {
        parts.held.resume(key);
    }
    parts.held.admit(slot);
}

/// Takes up a lane, and what it was waiting for.
pub(super) fn claimed(parts: &mut Parts<'_>, rules: &Rules, claims: &mut Claims, lane: Claimed) {
    let (now, wait) = (parts.now, lane.wait);
    let is_moving = matches!(wait.why, Why::Turn | Why::Operator);
    let claim = claims.add(lane.lane, lane.key.as_deref().map(hash), is_moving);
    let Some(head) = fetched(parts, rules, claims, claim, lane.head) else {
        return;
    };
    let (key, keys) = (
        parts.held.ledger()[head].keys.breaker,
        parts.evidence.keys_mut(),
    );
    match pause_of(now, &wait).filter(|_| key != 0) {
        Some(pause) => {
            let next_probe = pause.next_probe;
            if keys.open(key, pause, parts.running.next_number()) {
                parts.held.dissolve_batch();
            }
            keys.not_before(key, next_probe);
        }
        None if wait.why == Why::Operator => {
            keys.close(key);
            parts.held.resume(key);
        }
        None if wait.not_before.is_zero() => {}
        None => parts.held.failure(head).delay(after(now, wait.not_before)),
    }
}

/// Puts a claim's next units in line for a handler. Returns the first.
pub(super) fn fetched(
    parts: &mut Parts<'_>,
    rules: &Rules,
    claims: &mut Claims,
    claim: u64,
    fetched: Fetched,
) -> Option<Slot> {
    let (lane, key) = claims.lane(claim)?;
    let cursor = fetched.units.last().map(|(position, _)| *position);
    claims.loaded(claim, fetched.units.len(), cursor, fetched.last);
    let (mut first, times) = (None, (parts.now, parts.running.next_number()));
    for (position, parked) in fetched.units {
        let mut keys = parts.arrivals.keys(&parked.unit, parts.out);
        // A lane keeps its order even if `order_by` has changed since.
        keys.order = key.filter(|_| keys.order != 0).unwrap_or(keys.order);
        let place = Place { lane, position };
        let slot =
            (parts.held).insert_stored(parts.now, parked.unit, keys, Stored { claim, place });
        if let Some(record) = record_of(times, (parked.history, parked.waited), rules) {
            parts.held.restore(slot, record);
        }
        if (parts.arrivals).check(slot, parts.held, parts.deaths, parts.out) {
            parts.held.admit(slot);
            first.get_or_insert(slot);
        }
    }
    first
}

/// Lets a unit from the store wait there again, with what has been learnt of it.
pub(super) fn drop_stored(parts: &mut Parts<'_>, rules: &Rules, claims: &mut Claims, slot: Slot) {
    let (now, entry) = (parts.now, &parts.held.ledger()[slot]);
    let Some(Stored { claim, place }) = entry.stored else {
        return;
    };
    let wait = wait_of(now, entry, rules, parts.evidence);
    let shares_lane =
        rules.order_by.is_none() && claims.lane(claim).is_some_and(|it| it.1.is_some());
    // With no order, a unit's own delay holds up no other, and probes take turns.
    let (to, wait) = match shares_lane {
        true if wait.why == Why::Retry => (Move::Alone(wait), None),
        true if entry.was_tried() => (Move::Back, Some(wait)),
        _ => (Move::Stay, Some(wait)),
    };
    let record = entry.failure.as_ref();
    let record =
        record.filter(|it| entry.was_tried() || it.batch_limit().is_some() || wait.is_none());
    let update = record.map(|record| Update {
        place,
        history: record.history(),
        to,
    });
    if let (Some((_, Some(key))), Some(_)) = (claims.lane(claim), &wait) {
        parts.evidence.keys_mut().set_stored(key);
    }
    claims.dropped(claim, update, wait);
    parts.held.drop_stored(slot);
}
