//! Decides a queue consumer's prefetch. It does no I/O.
//!
//! A live consumer's prefetch cannot change, so each new size means a new
//! consumer. What the old one delivered stays out, and does not count against it.

use crate::feed::amqp::sizes::Sizes;
use crate::feed::{Credit, Subscribe};

/// The prefetch before any unit's size is known.
const FIRST: usize = 32;

pub(super) struct Window {
    /// What the handlers need out at once.
    prefetch: usize,
    hold: Credit,
    pub sizes: Sizes,
}

/// What a consumer has out.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// Its prefetch.
    pub size: usize,
    /// The units that it delivered and that are not settled.
    pub own: usize,
    /// The same, with those of earlier consumers.
    pub unsettled: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Now(u16),
    /// Only if no settlement makes room first.
    IfStuck(u16),
}

impl Window {
    pub fn new(request: &Subscribe) -> Self {
        Self {
            prefetch: request.prefetch,
            hold: request.hold,
            sizes: Sizes::default(),
        }
    }

    /// The most units that `hold` allows.
    fn cap(&self) -> usize {
        self.sizes
            .fitting(self.hold.bytes)
            .unwrap_or(FIRST)
            .min(self.hold.units)
    }

    fn usual(&self) -> usize {
        self.prefetch.min(self.cap())
    }

    /// The nearest prefetch to `wanted` that stays within `hold`. Zero would mean no limit.
    fn limit(&self, wanted: usize, unsettled: usize) -> u16 {
        wanted
            .min(self.cap().saturating_sub(unsettled))
            .max(1)
            .try_into()
            .unwrap_or(u16::MAX)
    }

    /// The prefetch to start a consumer with.
    pub fn fresh(&self, unsettled: usize) -> u16 {
        self.limit(self.usual(), unsettled)
    }

    pub fn change(&self, load: Load, credit: Credit) -> Option<Change> {
        let Load {
            size,
            own,
            unsettled,
        } = load;
        // A window that was widened for an outage would starve other workers after it.
        if size > 2 * self.cap().max(1) || (credit.units == 0 && size > 4 * self.usual().max(1)) {
            return Some(Change::Now(self.fresh(unsettled)));
        }
        if credit.units == 0 {
            return None;
        }
        let room = credit
            .units
            .min(self.sizes.fitting(credit.bytes).unwrap_or(FIRST));
        // The old consumer may fill its window before it is cancelled.
        let committed = unsettled + size.saturating_sub(own);
        let usual = self.limit(self.usual().min(unsettled + room), committed);
        if usize::from(usual) >= 2 * size {
            return Some(Change::Now(usual));
        }
        let wanted = (unsettled + room).min(self.usual().max(2 * unsettled));
        (own >= size).then(|| Change::IfStuck(self.limit(wanted, unsettled)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::Durable;

    /// A prefetch of 200 and a hold of 10,000 units and 64 MiB.
    fn after_units_of(bytes: usize) -> Window {
        let mut window = Window::new(&Subscribe::new(Durable::new("test")));
        window.sizes.record(1, bytes);
        window
    }

    fn full(size: usize, unsettled: usize) -> Load {
        Load {
            size,
            own: size,
            unsettled,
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
        assert_eq!(
            Window::new(&Subscribe::new(Durable::new("test"))).fresh(0),
            32
        );
        assert_eq!(
            after_units_of(256).change(full(32, 32), credit(168)),
            Some(Change::Now(200))
        );
    }

    #[test]
    fn large_units_narrow_the_window_to_fit_the_hold() {
        let window = after_units_of(1 << 20);
        assert_eq!(window.fresh(0), 64);
        assert_eq!(
            window.change(full(200, 10), credit(1)),
            Some(Change::Now(54))
        );
    }

    #[test]
    fn a_wider_window_leaves_room_for_what_is_on_its_way() {
        let load = Load {
            size: 32,
            own: 0,
            unsettled: 0,
        };
        let change = |bytes| after_units_of(bytes).change(load, credit(200));
        assert_eq!(change(1 << 20), None);
        assert_eq!(change(1 << 19), Some(Change::Now(96)));
    }

    #[test]
    fn only_a_full_window_with_credit_to_spare_widens() {
        let window = after_units_of(256);
        assert_eq!(window.change(full(200, 200), credit(0)), None);
        assert_eq!(
            window.change(
                Load {
                    own: 199,
                    ..full(200, 199)
                },
                credit(5000)
            ),
            None
        );
        assert_eq!(
            window.change(full(200, 200), credit(5000)),
            Some(Change::IfStuck(400))
        );
    }

    #[test]
    fn widening_stops_at_the_hold() {
        let change = after_units_of(256).change(full(4000, 9000), credit(1000));
        assert_eq!(change, Some(Change::IfStuck(1000)));
    }

    #[test]
    fn a_widened_window_narrows_once_the_pipeline_has_enough() {
        let change = after_units_of(256).change(full(4000, 4000), credit(0));
        assert_eq!(change, Some(Change::Now(200)));
    }
}
