//! How many units must be on their way for the handlers to stay busy. It does no I/O.
//!
//! The broker replaces a unit one round trip after its ack. A fast handler far from the broker
//! therefore needs a much larger prefetch than it holds. A slow one does not, and gets none
//! that other workers could use.

use std::time::Duration;

use tokio::time::Instant;

/// A period spans several round trips, since acks and deliveries come in bursts.
const ROUND_TRIPS: u32 = 8;
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
/// The smallest busy share that is believed. It bounds one widening to 64 times.
const LEAST_BUSY: f64 = 1.0 / 32.0;

/// What a subscription has done since it began.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub at: Instant,
    pub settled: u64,
    /// The time for which it had any unit.
    pub busy: Duration,
}

pub(super) struct Transit {
    round_trip: Duration,
    period_start: Option<Totals>,
    units: usize,
}

impl Transit {
    pub fn new(round_trip: Duration) -> Self {
        Self {
            round_trip,
            period_start: None,
            units: 0,
        }
    }

    /// The units to prefetch beyond those that the handlers hold.
    pub fn units(&self) -> usize {
        self.units
    }

    /// `window` is the present prefetch.
    pub fn observe(&mut self, now: Totals, window: usize) {
        let start = *self.period_start.get_or_insert(now);
        let elapsed = now.at - start.at;
        if elapsed < SHORTEST_PERIOD.max(self.round_trip * ROUND_TRIPS) {
            return;
        }
        self.period_start = Some(now);
        let settled = (now.settled - start.settled) as f64;
        let on_their_way = settled * self.round_trip.div_duration_f64(elapsed);
        let window = window as f64;
        // If half the window is on its way, the window is what limits the rate. The handlers
        // could then take as many times more as their idle time allows.
        let needed = if 2.0 * on_their_way >= window {
            let busy = now
                .busy
                .saturating_sub(start.busy)
                .div_duration_f64(elapsed);
            window / busy.max(LEAST_BUSY)
        } else {
            on_their_way
        };
        // The margin covers the queue's own delay, which the round trip leaves out.
        self.units = (2.0 * needed) as usize;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The units in transit after one second in which `settled` units kept the worker busy for a time.
    fn after(round_trip_ms: u64, window: usize, settled: u64, busy_ms: u64) -> usize {
        let mut transit = Transit::new(Duration::from_millis(round_trip_ms));
        let at = Instant::now();
        let totals = |seconds, settled, busy_ms| Totals {
            at: at + Duration::from_secs(seconds),
            settled,
            busy: Duration::from_millis(busy_ms),
        };
        transit.observe(totals(0, 0, 0), window);
        transit.observe(totals(1, settled, busy_ms), window);
        transit.units()
    }

    #[test]
    fn a_fast_handler_far_away_gets_as_much_more_as_it_was_idle() {
        assert_eq!(after(20, 2, 90, 125), 32);
        assert_eq!(after(20, 2, 90, 1), 128);
    }

    #[test]
    fn a_window_that_is_wide_enough_keeps_twice_what_is_on_its_way() {
        assert_eq!(after(20, 400, 5000, 1000), 200);
    }

    #[test]
    fn a_slow_handler_an_idle_one_and_a_near_one_get_next_to_nothing() {
        assert_eq!(after(20, 2, 10, 1000), 0);
        assert_eq!(after(20, 128, 0, 0), 0);
        assert_eq!(after(1, 1000, 10_000, 1000), 20);
    }
}
