//! How many calls to make at once.
//!
//! A call that runs into its deadline may still take effect, and so makes
//! duplicates. Calls therefore multiply only while they come back quickly.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// At a round trip of 20 ms, this many calls at once move 16,000 units a second.
pub(super) const MAX_CALLS: usize = 32;
/// A call that takes this long is queueing, on the link or at the server.
const SLOW: Duration = Duration::from_secs(1);

pub(super) struct CallLimit {
    now: AtomicUsize,
    max: usize,
}

impl CallLimit {
    pub fn new(start: usize, max: usize) -> Self {
        Self {
            now: start.into(),
            max,
        }
    }

    pub fn get(&self) -> usize {
        self.now.load(Relaxed)
    }

    /// Takes the time of a call that succeeded.
    pub fn observe(&self, took: Duration) {
        self.set(if took < SLOW {
            self.get() + 1
        } else {
            self.get() / 2
        });
    }

    pub fn set(&self, limit: usize) {
        self.now.store(limit.clamp(1, self.max), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_calls_raise_the_limit_and_slow_ones_lower_it_to_one() {
        let limit = CallLimit::new(1, 8);
        let mut after = |took| {
            limit.observe(took);
            limit.get()
        };
        assert_eq!([SLOW / 50; 8].map(&mut after), [2, 3, 4, 5, 6, 7, 8, 8]);
        assert_eq!([SLOW; 4].map(&mut after), [4, 2, 1, 1]);
    }
}
