//! How many units a subscription may hold and batch, given `hold` and the broker's limits.

use std::time::Duration;

use super::effects::Effects;
use super::notice::Notice;
use crate::feed::{Credit, Limits};

pub(super) struct Capacity {
    hold: Credit,
    /// The batch size that the settings ask for.
    wanted_batch: usize,
    /// `None` with no subscription, when there is no room at all.
    limits: Option<Limits>,
    has_logged_broker_full: bool,
}

impl Capacity {
    pub fn new(hold: Credit, wanted_batch: usize) -> Self {
        Self {
            hold,
            wanted_batch,
            limits: None,
            has_logged_broker_full: false,
        }
    }

    pub fn set_limits(&mut self, limits: Option<Limits>, out: &mut Effects) {
        self.limits = limits;
        if self.max_out() < self.wanted_batch {
            out.log(Notice::BatchCapped(self.max_out()));
        }
    }

    pub fn batch_size(&self) -> usize {
        self.wanted_batch.min(self.most_units()).max(1)
    }

    /// The longest delay with which the broker takes a unit back.
    pub fn max_delay(&self) -> Option<Duration> {
        self.limits?.max_delay
    }

    /// What there is room for beside `held`.
    pub fn room(&self, held: Credit) -> Credit {
        let bytes = self.hold.bytes.saturating_sub(held.bytes);
        if self.limits.is_none() || bytes == 0 {
            return Credit::default();
        }
        let units = self.most_units().saturating_sub(held.units);
        Credit { units, bytes }
    }

    /// A handler is idle for want of room. Says once if the broker's limit is the cause.
    pub fn starved(&mut self, held: Credit, out: &mut Effects) {
        if held.units >= self.max_out() && !self.has_logged_broker_full {
            self.has_logged_broker_full = true;
            out.log(Notice::BrokerFull(self.max_out()));
        }
    }

    fn max_out(&self) -> usize {
        self.limits.and_then(|it| it.max_out).unwrap_or(usize::MAX)
    }

    fn most_units(&self) -> usize {
        self.hold.units.min(self.max_out())
    }
}
