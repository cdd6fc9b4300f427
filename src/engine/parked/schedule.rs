//! When to choose what to park, and to send the changes that have gathered.

use std::mem;
use std::time::{Duration, Instant};

use super::choice::Pressure;

/// Changes that nothing waits for are gathered this long, since each commit costs a sync.
const GATHER: Duration = Duration::from_millis(50);
/// Units are sent at once when they are this part of `hold`.
const PART_OF_HOLD: usize = 8;
/// How long units wait when they cannot be parked.
const STUCK: Duration = Duration::from_secs(1);
/// Looking for keys that crowd `hold` goes through every unit, so it is done this often at most.
const LOOK: Duration = Duration::from_millis(250);
const REMINDER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Schedule {
    flush_at: Option<Instant>,
    pressure: Pressure,
    looked_at: Option<Instant>,
    /// Until then the queued units are not sent.
    stuck_until: Option<Instant>,
    reminded_at: Option<Instant>,
}

impl Schedule {
    pub fn gather(&mut self, now: Instant) {
        self.flush_by(now + GATHER);
    }

    /// So many units are queued, of so many that `hold` allows.
    pub fn units_wait(&mut self, now: Instant, is_urgent: bool, (queued, hold): (usize, usize)) {
        match self.stuck_until {
            Some(until) => self.flush_by(until),
            None if is_urgent || queued >= hold / PART_OF_HOLD => self.flush_by(now),
            None => self.gather(now),
        }
    }

    pub fn press(&mut self, now: Instant, pressure: Pressure) {
        self.pressure = self.pressure.max(pressure);
        self.flush_by(self.looked_at.map_or(now, |last| last + LOOK));
    }

    /// The store has no room for the queued units, or has refused them.
    pub fn stick(&mut self, now: Instant) {
        let until = *self.stuck_until.get_or_insert(now + STUCK);
        self.flush_by(until);
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck_until.is_some()
    }

    /// Units wait that cannot be parked now.
    pub fn look_again(&mut self, now: Instant) {
        self.flush_by(now + STUCK);
    }

    pub fn take_flush(&mut self, now: Instant) -> bool {
        self.flush_at.take_if(|due| *due <= now).is_some()
    }

    pub fn take_unstuck(&mut self, now: Instant) -> bool {
        self.stuck_until.take_if(|until| *until <= now).is_some()
    }

    pub fn take_pressure(&mut self, now: Instant) -> Pressure {
        if self.pressure > Pressure::None {
            self.looked_at = Some(now);
        }
        mem::take(&mut self.pressure)
    }

    /// Whether it is time to say again that the store is full.
    pub fn take_reminder(&mut self, now: Instant) -> bool {
        let is_time = self.reminded_at.is_none_or(|last| now >= last + REMINDER);
        if is_time {
            self.reminded_at = Some(now);
        }
        is_time
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.flush_at
    }

    fn flush_by(&mut self, time: Instant) {
        self.flush_at = Some(self.flush_at.map_or(time, |due| due.min(time)));
    }
}
