//! Decides how much a queue's consumers prefetch. It does no I/O.
//!
//! A live consumer's prefetch cannot change, so the window widens by one more consumer
//! and narrows by replacing them all. That is kept rare: when a node dies, a quorum
//! queue keeps the units of its cancelled consumers until the node is back.

use std::time::Duration;

use super::transit::{Totals, Transit};
use crate::feed::amqp::sizes::Sizes;
use crate::feed::{Credit, Subscribe};

/// The size that a unit is taken to have until one is seen: RabbitMQ 4's default limit.
const ASSUMED_BYTES: usize = 16 << 20;
/// The most that is prefetched until then, however large `hold` is.
const FIRST: usize = 32;

pub(super) struct Window {
    /// What the handlers need out at once.
    prefetch: usize,
    hold: Credit,
    sizes: Sizes,
    transit: Transit,
}

/// What the live consumers have out.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// The sum of their prefetches.
    pub size: usize,
    /// The units that they delivered and that are not settled.
    pub own: usize,
    /// The same, with those of cancelled consumers.
    pub unsettled: usize,
    /// The units that came since the last change, beyond what that change let in.
    pub refilled: usize,
}

/// A consumer to start, by its prefetch.
#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Add(u16),
    /// Only if no settlement makes room first.
    AddIfStuck(u16),
    Replace(u16),
}

/// Zero would mean no limit.
fn prefetch(units: usize) -> u16 {
    units.max(1).try_into().unwrap_or(u16::MAX)
}

impl Window {
    pub fn new(request: &Subscribe, round_trip: Duration) -> Self {
        Self {
            prefetch: request.prefetch,
            hold: request.hold,
            sizes: Sizes::default(),
            transit: Transit::new(round_trip),
        }
    }

    pub fn received(&mut self, units: usize, bytes: usize) {
        self.sizes.record(units, bytes);
    }

    /// Follows the pace at which a window of `size` units is being settled.
    pub fn observe(&mut self, totals: Totals, size: usize) {
        self.transit.observe(totals, size);
    }

    fn fitting(&self, bytes: usize) -> usize {
        let assumed = (bytes / ASSUMED_BYTES).clamp(1, FIRST);
        self.sizes.fitting(bytes).unwrap_or(assumed)
    }

    /// The most units that `hold` allows.
    fn cap(&self) -> usize {
        self.fitting(self.hold.bytes).min(self.hold.units).max(1)
    }

    fn usual(&self) -> usize {
        let wanted = self.prefetch.saturating_add(self.transit.units());
        wanted.clamp(1, self.cap())
    }

    /// The nearest prefetch to `wanted` for a consumer that will be the only one.
    pub fn within_hold(&self, wanted: usize, unsettled: usize) -> u16 {
        prefetch(wanted.min(self.cap().saturating_sub(unsettled)))
    }

    pub fn fresh(&self, unsettled: usize) -> u16 {
        self.within_hold(self.usual(), unsettled)
    }

    pub fn change(&self, load: Load, credit: Credit) -> Option<Change> {
        let Load {
            size,
            own,
            unsettled,
            refilled,
        } = load;
        let (cap, usual) = (self.cap(), self.usual());
        // A window that was widened for an outage would starve other workers after it.
        let is_too_wide = credit.units == 0 && size > 4 * usual && refilled >= usual;
        if is_too_wide || size > cap + cap / 2 {
            return Some(Change::Replace(self.fresh(unsettled)));
        }
        let spare = cap.saturating_sub(size + unsettled - own);
        if credit.units == 0 || spare == 0 {
            return None;
        }
        let room = credit.units.min(self.fitting(credit.bytes));
        let short = usual.saturating_sub(size).min(spare);
        if short >= size {
            return Some(Change::Add(prefetch(short)));
        }
        // Each step is large, so that a few consumers are enough.
        let step = room.min(size).max(size / 2).max(short).min(spare);
        (own >= size).then(|| Change::AddIfStuck(prefetch(step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::Durable;

    /// A prefetch of 200 and a hold of 10,000 units and 64 MiB.
    fn after_units_of(bytes: usize) -> Window {
        let mut window = Window::new(&Subscribe::new(Durable::new("test")), Duration::ZERO);
        window.received(1, bytes);
        window
    }

    fn load(size: usize, own: usize, unsettled: usize) -> Load {
        Load {
            size,
            own,
            unsettled,
            refilled: 0,
        }
    }

    fn credit(units: usize) -> Credit {
        Credit {
            units,
            bytes: 64 << 20,
        }
    }

    #[test]
    fn the_first_window_grows_as_soon_as_sizes_are_known() {
        let unused = Window::new(&Subscribe::new(Durable::new("test")), Duration::ZERO);
        assert_eq!(unused.fresh(0), 4);
        let change = after_units_of(256).change(load(4, 1, 1), credit(199));
        assert_eq!(change, Some(Change::Add(196)));
    }

    #[test]
    fn large_units_get_a_window_that_fits_the_hold() {
        let change = |load| after_units_of(1 << 20).change(load, credit(200));
        assert_eq!(change(load(32, 0, 0)), Some(Change::Add(32)));
        assert_eq!(change(load(64, 64, 64)), None);
        assert_eq!(change(load(200, 10, 10)), Some(Change::Replace(54)));
    }

    #[test]
    fn only_a_full_window_with_credit_to_spare_widens() {
        let change = |own, units| after_units_of(256).change(load(200, own, own), credit(units));
        assert_eq!(change(200, 0), None);
        assert_eq!(change(199, 5000), None);
        assert_eq!(change(200, 5000), Some(Change::AddIfStuck(200)));
        assert_eq!(change(200, 1), Some(Change::AddIfStuck(100)));
    }

    #[test]
    fn widening_stops_at_the_hold() {
        let change = after_units_of(256).change(load(4000, 4000, 9000), credit(1000));
        assert_eq!(change, Some(Change::AddIfStuck(1000)));
    }

    #[test]
    fn a_widened_window_narrows_once_it_brings_more_than_is_wanted() {
        let (window, mut load) = (after_units_of(256), load(4000, 4000, 4000));
        assert_eq!(window.change(load, credit(0)), None);
        load.refilled = 200;
        assert_eq!(window.change(load, credit(0)), Some(Change::Replace(200)));
    }
}
