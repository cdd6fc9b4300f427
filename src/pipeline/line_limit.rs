//! Keeps one kind of log line from drowning the others.

use std::time::{Duration, Instant};

pub(super) struct LineLimit {
    period: Duration,
    most: u32,
    /// When the present period ends, and how many lines it has had.
    present: (Instant, u32),
    /// How many were refused and not yet told of, and when the period of the first ends.
    refused: Option<(Instant, u32)>,
}

impl LineLimit {
    pub fn new(now: Instant, period: Duration, most: u32) -> Self {
        Self {
            period,
            most,
            present: (now, 0),
            refused: None,
        }
    }

    pub fn allow(&mut self, now: Instant) -> bool {
        if now >= self.present.0 {
            self.present = (now + self.period, 0);
        }
        let is_allowed = self.present.1 < self.most;
        let count = match is_allowed {
            true => &mut self.present.1,
            false => &mut self.refused.get_or_insert((self.present.0, 0)).1,
        };
        *count = count.saturating_add(1);
        is_allowed
    }

    /// How many lines were refused, once their period is over. With no time, whether it is or not.
    pub fn take_refused(&mut self, now: Option<Instant>) -> u32 {
        let refused = (self.refused).take_if(|(end, _)| now.is_none_or(|now| now >= *end));
        refused.map_or(0, |(_, count)| count)
    }
}
