//! How large a plan is. Most are small, since a short run meets as many kinds of fault at less cost.

use std::time::Duration;

use feedmill::feed::Lag;

use super::chance::{millis, one_in};

/// One seed in so many is a fleet, and seed 0 is the first.
const FLEET_EVERY: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Small,
    Large,
    /// 100 workers on 256 partitions.
    Fleet,
}

impl Scale {
    pub fn draw(seed: u64) -> Self {
        match seed % FLEET_EVERY {
            0 => Self::Fleet,
            _ if one_in(10) => Self::Large,
            _ => Self::Small,
        }
    }

    /// Faults stop this long after the start.
    pub fn storm(self) -> Duration {
        Duration::from_secs(if self == Self::Large { 30 } else { 10 })
    }

    /// A pause of up to so many milliseconds in a storm of 30 s, and of less in a shorter one.
    pub fn pause(self, most: u64) -> Duration {
        millis(0..=most * self.storm().as_secs() / 30)
    }

    /// Whether a worker is one of those that come and go. In a fleet each that does moves nearly every partition.
    pub fn is_restless(self) -> bool {
        self != Self::Fleet || one_in(25)
    }

    /// Shorter than SQS's own, which would only make each seed slower.
    pub fn sqs_lag(self) -> Lag {
        let (window, interval) = if self == Self::Large { (30, 5) } else { (6, 2) };
        Lag {
            window: Duration::from_secs(window),
            interval: Duration::from_secs(interval),
        }
    }

    /// How many units there are, and among how many keys.
    pub fn units(self, is_slow: bool) -> (usize, usize) {
        let most = match self {
            Self::Fleet => return (1000, 500),
            Self::Large if !is_slow => 90,
            Self::Large => 25,
            Self::Small => 14,
        };
        (fastrand::usize(..=most), fastrand::usize(1..=12))
    }

    pub fn workers(self, has_partitions: bool) -> usize {
        match self {
            Self::Fleet => 100,
            Self::Large if has_partitions => fastrand::usize(1..=5),
            _ => fastrand::usize(1..=3),
        }
    }

    pub fn partitions(self) -> usize {
        match self {
            Self::Fleet => 256,
            Self::Large => fastrand::usize(1..=16),
            Self::Small => fastrand::usize(1..=4),
        }
    }
}
