//! How fast units may go to the handler, and how fast they have been going.

use std::time::{Duration, Instant};

use crate::backoff::after;

/// Spaces batches so that no more than a rate of units begin each second.
#[derive(Debug)]
pub(super) struct RateLimit {
    rate: Option<f64>,
    next: Option<Instant>,
}

impl RateLimit {
    /// Timers fire a little late. Time lost that way is made up, to this much.
    const CATCH_UP: Duration = Duration::from_millis(5);

    pub fn new(rate: Option<f64>) -> Self {
        Self { rate, next: None }
    }

    /// A batch above this would break the rate by itself.
    pub fn largest_batch(&self) -> usize {
        self.rate.map_or(usize::MAX, |rate| (rate as usize).max(1))
    }

    pub fn not_before(&self) -> Option<Instant> {
        self.next
    }

    pub fn spend(&mut self, now: Instant, units: usize) {
        let Some(rate) = self.rate else { return };
        let cost = Duration::try_from_secs_f64(units as f64 / rate).unwrap_or(Duration::MAX);
        let on_time = self.next.filter(|next| now <= *next + Self::CATCH_UP);
        self.next = Some(after(on_time.unwrap_or(now), cost));
    }
}

/// Counts the units finished just now. Fetching that many ahead hides the
/// broker's latency from a fast handler, and takes little from other workers.
#[derive(Debug, Default)]
pub(super) struct Recent {
    since: Option<Instant>,
    current: usize,
    previous: usize,
}

impl Recent {
    const SPAN: Duration = Duration::from_millis(50);

    pub fn add(&mut self, now: Instant, units: usize) {
        if !self.began_within(now, Self::SPAN) {
            let is_adjacent = self.began_within(now, Self::SPAN * 2);
            self.previous = if is_adjacent { self.current } else { 0 };
            (self.since, self.current) = (Some(now), 0);
        }
        self.current += units;
    }

    pub fn count(&self, now: Instant) -> usize {
        match self.began_within(now, Self::SPAN * 2) {
            true => self.current.max(self.previous),
            false => 0,
        }
    }

    fn began_within(&self, now: Instant, span: Duration) -> bool {
        self.since.is_some_and(|since| now - since < span)
    }
}
