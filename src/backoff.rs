//! Delays that double, with jitter.

use std::time::{Duration, Instant};

/// Long enough to mean "never", and short enough to add to any instant.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// `now + delay`, for a delay that a user or a handler chose.
pub(crate) fn after(now: Instant, delay: Duration) -> Instant {
    now + delay.min(FOREVER)
}

/// The delay after this many failures. Jitter takes up to a quarter off, so
/// that workers which failed together do not come back together.
pub(crate) fn delay(
    first: Duration,
    most: Duration,
    failures: u32,
    rng: &mut fastrand::Rng,
) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled
        .min(most)
        .min(FOREVER)
        .mul_f64(1.0 - rng.f64() / 4.0)
}

/// Paces the retries of something that keeps failing.
#[derive(Debug)]
pub(crate) struct Backoff {
    first: Duration,
    most: Duration,
    failures: u32,
    rng: fastrand::Rng,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    /// Work resumes within this long of a broker's return.
    const MOST: Duration = Duration::from_secs(5);

    /// For calls on a broker.
    pub fn new(seed: u64) -> Self {
        Self {
            first: Self::FIRST,
            most: Self::MOST,
            failures: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn between(first: Duration, most: Duration) -> Self {
        Self {
            first,
            most,
            ..Self::new(fastrand::u64(..))
        }
    }

    /// Counts a failure, and says how long to wait.
    pub fn failed(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        delay(self.first, self.most, self.failures, &mut self.rng)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_doubles_up_to_its_limit_less_jitter() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (first, most) = (Duration::from_secs(1), Duration::from_secs(60));
        for (failures, full) in [(1, 1.0), (2, 2.0), (4, 8.0), (7, 60.0), (u32::MAX, 60.0)] {
            let seconds = delay(first, most, failures, &mut rng).as_secs_f64();
            assert!(
                (full * 0.75..=full).contains(&seconds),
                "{failures}: {seconds}"
            );
        }
    }
}
