//! The part of a plan that is about waiting: the store, its settings, and the units that keep others waiting.

use std::time::Duration;

use feedmill::pipeline::{OrderBy, Park};

use super::chance::{millis, one_in};
use super::scale::Scale;

/// What the breaker goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Key,
    /// A header, which several keys share.
    Tenant,
}

impl By {
    pub fn selector(self) -> OrderBy {
        match self {
            Self::Key => OrderBy::Key,
            Self::Tenant => OrderBy::Header("tenant".into()),
        }
    }
}

/// How the handler answers for the units that are down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// For the whole batch, or with `true` for those units by name.
    Unavailable(bool),
    RetryAfter,
    Failure,
}

/// Some units are down: those of one key or tenant, or a single one.
#[derive(Clone, Copy, Debug)]
pub struct Down {
    pub by: Option<By>,
    pub symptom: Symptom,
    /// They stay down for this long and, where the plan promises it, until all others are done.
    pub least: Duration,
}

#[derive(Debug, Default)]
pub struct Waiting {
    /// `None` if there is no store.
    pub park: Option<Park>,
    pub breaker_by: Option<By>,
    pub schedule: Vec<Duration>,
    pub max_age: Option<Duration>,
    pub give_up_after: Option<Duration>,
    pub down: Option<Down>,
    /// Key 0 has most of the units, and is slow.
    pub has_hot_key: bool,
}

impl Waiting {
    /// Only with `has_letters` are units given up for their age or for want of evidence.
    pub fn draw(scale: Scale, attempts: u32, has_letters: bool) -> Self {
        let breaker_by = one_in(2).then(|| if one_in(2) { By::Key } else { By::Tenant });
        let mut park = Park::default();
        park.after = millis(0..=4000);
        park.units = if one_in(5) {
            fastrand::u64(..12)
        } else {
            park.units
        };
        use Symptom::{Failure, RetryAfter, Unavailable};
        let symptoms = [Unavailable(false), Unavailable(true), RetryAfter, Failure];
        let delays = (1..attempts).map(|_| {
            if one_in(3) {
                scale.pause(40_000)
            } else {
                millis(0..=2000)
            }
        });
        Self {
            park: (!one_in(3)).then_some(park),
            breaker_by,
            schedule: if one_in(3) {
                delays.collect()
            } else {
                Vec::new()
            },
            max_age: (has_letters && one_in(8)).then(|| millis(2000..=40_000)),
            give_up_after: (has_letters && one_in(4)).then(|| millis(2000..=40_000)),
            down: one_in(2).then(|| Down {
                by: (!one_in(4)).then(|| breaker_by.unwrap_or(By::Key)),
                symptom: fastrand::choice(symptoms).unwrap(),
                least: scale.pause(60_000),
            }),
            has_hot_key: scale != Scale::Fleet && one_in(5),
        }
    }
}
