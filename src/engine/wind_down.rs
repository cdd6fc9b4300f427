//! How the held units leave during a stop. The state is in [`Phase`].

use std::time::Duration;

use super::parked::{Parked, Parts};
use super::phase::Phase;

/// What the scheduler lends.
pub(super) type Lent<'a> = (Parts<'a>, Option<&'a mut Parked>, &'a mut Phase);

/// Sets aside every unit that will not run.
pub(super) fn leave_unwanted((parts, parked, phase): Lent<'_>) {
    let mut unwanted: Vec<_> = parts.arrivals.wind_down().collect();
    unwanted.extend(
        parked
            .into_iter()
            .flat_map(|it| it.wind_down(parts.held.ledger())),
    );
    unwanted.extend(phase.take_unwanted(parts.held));
    parts.held.wind_down(unwanted);
}

/// Gives those units back, once nothing more will run that could come back before them.
pub(super) fn give_back(is_ordered: bool, (mut parts, parked, phase): Lent<'_>) {
    let is_running = !parts.running.is_empty();
    if phase.is_finishing() {
        let breaker = parts.evidence.pipeline();
        let may_start = !breaker.is_open() && breaker.not_before() <= Some(parts.now);
        let has_more = may_start && parts.held.waiting_mut().0.has_runnable();
        if !has_more && !is_running && !parts.held.is_sending() {
            phase.stop_finishing();
            let rest = phase.take_unwanted(parts.held);
            parts.held.wind_down(rest);
        }
    }
    // JetStream redelivers in the order of giving back, and a running batch may yet come back.
    let would_overtake = is_ordered && (is_running || parts.held.outgoing().is_writing());
    let is_appending = parked.as_ref().is_some_and(|it| it.is_appending());
    if !phase.is_giving_back() || would_overtake || is_appending {
        return;
    }
    let mut slots = parts.held.take_left();
    if let Some(parked) = parked {
        parked.keep_at_stop(&mut parts, &mut slots);
    }
    parts.held.give_back(&slots, Duration::ZERO, parts.out);
}
