//! How many batches may run at once.
//!
//! It climbs a hill: now and then it tries a step up or down, and keeps the
//! step if the throughput says so. Throughput is the limit over the latency.

use std::time::Duration;

use super::rules::Concurrency;

/// Fewer batches than this say little about latency.
const LEAST_SAMPLES: usize = 4;
/// Rounds between trials, so that a trial which costs throughput costs little overall.
const REST: u32 = 8;
/// More handlers are worth it if they bring this share of the gain that they could.
const WORTHWHILE: f64 = 0.4;
/// Latency that rises by this factor from one round to the next ends a rest.
const SURGE: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
struct Round {
    limit: usize,
    latency: f64,
}

impl Round {
    fn throughput(self) -> f64 {
        self.limit as f64 / self.latency
    }
}

#[derive(Debug)]
pub(super) struct Adaptive {
    range: Concurrency,
    limit: usize,
    /// Batches before this one began under another limit.
    first_batch: u64,
    samples: usize,
    elapsed: Duration,
    /// The round before. If its limit differs, the present one is a trial.
    last: Option<Round>,
    rest: u32,
    upward: bool,
    /// Steps double the limit until one fails.
    starting: bool,
}

impl Adaptive {
    pub fn new(range: Concurrency) -> Self {
        Self {
            range,
            limit: range.min,
            first_batch: 0,
            samples: 0,
            elapsed: Duration::ZERO,
            last: None,
            rest: 0,
            upward: true,
            starting: true,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Counts a batch that succeeded, and that took the last free slot when it began.
    pub fn measured(&mut self, batch: u64, took: Duration, next_batch: u64) {
        if self.range.min == self.range.max || batch < self.first_batch {
            return;
        }
        self.samples += 1;
        self.elapsed += took;
        if self.samples >= self.limit.max(LEAST_SAMPLES) {
            let round = Round {
                limit: self.limit,
                latency: (self.elapsed.as_secs_f64() / self.samples as f64).max(1e-9),
            };
            let limit = self.decide(round);
            self.begin_round(limit, next_batch);
        }
    }

    /// The handler turned a batch away while it was running `others`.
    pub fn overloaded(&mut self, others: usize, next_batch: u64) {
        self.begin_round(self.limit.min(others.max(self.limit / 2)), next_batch);
        self.last = None;
        self.rest = REST;
        self.upward = true;
        self.starting = false;
    }

    fn decide(&mut self, round: Round) -> usize {
        match self.last.replace(round) {
            Some(last) if last.limit != round.limit => {
                let (fewer, more) = if self.upward {
                    (last, round)
                } else {
                    (round, last)
                };
                let could = more.limit as f64 / fewer.limit as f64 - 1.0;
                let more_pays = more.throughput() / fewer.throughput() - 1.0 >= could * WORTHWHILE;
                if more_pays != self.upward {
                    self.last = Some(last);
                    self.turn_around();
                    return last.limit;
                }
            }
            Some(last) if round.latency > last.latency * SURGE => {
                (self.rest, self.upward, self.starting) = (0, false, false);
            }
            _ => {}
        }
        if self.rest > 0 {
            self.rest -= 1;
            return self.limit;
        }
        let step = if self.starting {
            self.limit
        } else {
            (self.limit / 4).max(1)
        };
        let next = if self.upward {
            self.limit.saturating_add(step)
        } else {
            self.limit - step
        };
        if next.clamp(self.range.min, self.range.max) == self.limit {
            self.turn_around();
        }
        next
    }

    fn turn_around(&mut self) {
        (self.rest, self.upward, self.starting) = (REST, !self.upward, false);
    }

    fn begin_round(&mut self, limit: usize, next_batch: u64) {
        let limit = limit.clamp(self.range.min, self.range.max);
        if limit != self.limit {
            (self.limit, self.first_batch) = (limit, next_batch);
        }
        (self.samples, self.elapsed) = (0, Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits chosen over many batches, for a handler that has `lanes` and queues beyond them.
    fn limits(adaptive: &mut Adaptive, lanes: usize) -> Vec<usize> {
        let one_batch = |_| {
            let queueing = (adaptive.limit() as f64 / lanes as f64).max(1.0);
            adaptive.measured(u64::MAX, Duration::from_millis(10).mul_f64(queueing), 0);
            adaptive.limit()
        };
        (0..4000).map(one_batch).skip(2000).collect()
    }

    #[test]
    fn it_grows_while_throughput_grows_and_no_further() {
        let mut adaptive = Adaptive::new(Concurrency { min: 1, max: 64 });
        assert!(
            limits(&mut adaptive, 12)
                .iter()
                .all(|limit| (9..=17).contains(limit))
        );
    }

    #[test]
    fn it_backs_off_when_latency_rises() {
        let mut adaptive = Adaptive::new(Concurrency { min: 1, max: 64 });
        assert!(limits(&mut adaptive, 64).contains(&64));
        assert!(
            limits(&mut adaptive, 4)
                .iter()
                .all(|limit| (3..=5).contains(limit))
        );
    }

    #[test]
    fn a_fixed_limit_never_moves() {
        let mut adaptive = Adaptive::new(4.into());
        adaptive.overloaded(0, 0);
        assert!(limits(&mut adaptive, 64).iter().all(|limit| *limit == 4));
    }
}
