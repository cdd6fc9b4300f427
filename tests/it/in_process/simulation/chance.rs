//! Draws from the thread's generator, which the seed has set.

use std::ops::RangeInclusive;
use std::time::Duration;

pub fn millis(range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

pub fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}
