//! Whether a pipeline has a subscription, and whether that one has shown that it works.

use std::time::{Duration, Instant};

/// A subscription that lasted this long was no part of a quick run of failures.
const STABLE: Duration = Duration::from_secs(5);
/// An idle subscription has nothing to settle, so one that lasted this long counts as having worked.
const LONG_LIVED: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Link {
    #[default]
    Down,
    Standby,
    /// Subscribed since this time.
    Up(Instant),
}

/// Opening a subscription is taken for recovery until two in a row have failed without
/// settling a unit. After that only progress is: a settlement, or outliving the last one.
#[derive(Default)]
pub(super) struct Connection {
    link: Link,
    has_settled: bool,
    /// How many subscriptions in a row have failed without progress, and how long the last one lived.
    fruitless: (u32, Duration),
}

impl Connection {
    pub fn link(&self) -> Link {
        self.link
    }

    pub fn opened(&mut self, now: Instant) {
        (self.link, self.has_settled) = (Link::Up(now), false);
    }

    /// Returns whether this is news.
    pub fn stand_by(&mut self) -> bool {
        self.fruitless.0 = 0;
        std::mem::replace(&mut self.link, Link::Standby) != Link::Standby
    }

    /// Returns whether a subscription had been stable until now.
    pub fn lost(&mut self, now: Instant) -> bool {
        let Link::Up(since) = std::mem::take(&mut self.link) else {
            return false;
        };
        let lived = now - since;
        let has_worked = self.has_settled || lived >= LONG_LIVED;
        let in_a_row = self.fruitless.0.saturating_add(1);
        self.fruitless = (if has_worked { 0 } else { in_a_row }, lived);
        lived >= STABLE
    }

    pub fn settled(&mut self) {
        (self.has_settled, self.fruitless.0) = (true, 0);
    }

    /// When a subscription that has yet to show that it works will have lived long enough.
    pub fn on_trial_until(&self) -> Option<Instant> {
        match (self.link, self.fruitless) {
            (Link::Up(since), (2.., lived)) => Some(since + lived + STABLE),
            _ => None,
        }
    }

    /// Returns whether a trial has just ended well.
    pub fn passed_trial(&mut self, now: Instant) -> bool {
        let is_over = self.on_trial_until().is_some_and(|due| due <= now);
        if is_over {
            self.fruitless.0 = 0;
        }
        is_over
    }
}
