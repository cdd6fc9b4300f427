//! Gives each unit its keys, and warns of a selector that finds nothing.

use super::effects::Effects;
use super::key::hash;
use super::notice::Notice;
use super::rules::{OrderBy, Rules};
use crate::unit::Unit;

/// A selector is judged on this many units at a time.
const SAMPLE: u32 = 100;

/// The hashes of a unit's keys. Zero stands for a selector that is not set.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Keys {
    pub order: u64,
    pub breaker: u64,
}

/// Watches how often a selector finds nothing.
#[derive(Default)]
pub(super) struct Sample {
    seen: u32,
    missing: u32,
    has_warned: bool,
}

impl Sample {
    /// Returns true once, when it has found nothing in most units.
    pub fn add(&mut self, value: &[u8]) -> bool {
        self.seen += 1;
        self.missing += u32::from(value.is_empty());
        if self.seen < SAMPLE {
            return false;
        }
        let is_mostly_missing = self.missing > SAMPLE / 2;
        (self.seen, self.missing) = (0, 0);
        is_mostly_missing && !std::mem::replace(&mut self.has_warned, true)
    }
}

struct Selector {
    setting: &'static str,
    by: OrderBy,
    sample: Sample,
}

impl Selector {
    fn new(setting: &'static str, by: &OrderBy) -> Self {
        Self {
            setting,
            by: by.clone(),
            sample: Sample::default(),
        }
    }

    fn key(&mut self, unit: &Unit, out: &mut Effects) -> u64 {
        let value = self.by.value(unit);
        if self.sample.add(&value) && self.by != OrderBy::Feed {
            out.log(Notice::SelectorFindsNothing(self.setting));
        }
        hash(&value)
    }
}

pub(super) struct Selectors {
    order: Option<Selector>,
    /// `None` too when it is the same as `order`.
    breaker: Option<Selector>,
    are_the_same: bool,
}

impl Selectors {
    pub fn new(rules: &Rules) -> Self {
        let are_the_same = rules.breaks_by_order_key();
        let breaker = rules.breaker_by.as_ref().filter(|_| !are_the_same);
        Self {
            order: (rules.order_by.as_ref()).map(|by| Selector::new("order_by", by)),
            breaker: breaker.map(|by| Selector::new("breaker.by", by)),
            are_the_same,
        }
    }

    pub fn keys(&mut self, unit: &Unit, out: &mut Effects) -> Keys {
        let order = self.order.as_mut().map_or(0, |it| it.key(unit, out));
        let breaker = match self.are_the_same {
            true => order,
            false => self.breaker.as_mut().map_or(0, |it| it.key(unit, out)),
        };
        Keys { order, breaker }
    }
}
