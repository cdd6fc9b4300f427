//! Delays that double, with jitter so that a fleet does not retry in step.

use std::time::Duration;

pub(crate) struct Backoff {
    delay: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self {
            delay: first,
            longest,
        }
    }

    pub fn next(&mut self) -> Duration {
        let delay = self.delay;
        self.delay = (delay * 2).min(self.longest);
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
