//! How many units a subscription may hold and batch, given `hold` and the broker's limits.

use std::time::Duration;

use super::effects::Effects;
use super::notice::Notice;
use super::rules::Rules;
use crate::feed::{Credit, Limits};

pub(super) struct Capacity {
    hold: Credit,
    /// The batch size that the settings ask for.
    wanted_batch: usize,
    batch_bytes: usize,
    /// `None` with no subscription, when there is no room at all.
    limits: Option<Limits>,
    has_logged_broker_full: bool,
}

impl Capacity {
    pub fn new(rules: &Rules, largest_batch: usize) -> Self {
        let hold = rules.hold();
        Self {
            hold,
            wanted_batch: rules.batch.size.min(largest_batch),
            batch_bytes: rules.batch.bytes.min(hold.bytes),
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

    pub fn hold(&self) -> Credit {
        self.hold
    }

    pub fn batch_size(&self) -> usize {
        self.wanted_batch.min(self.most_units()).max(1)
    }

    /// The longest delay with which the broker takes a unit back.
    pub fn max_delay(&self) -> Option<Duration> {
        self.limits?.max_delay
    }

    pub fn is_subscribed(&self) -> bool {
        self.limits.is_some()
    }

    /// What the feed has room for beside `held`. The broker's limit does not count the units that are `not_from_feed`.
    pub fn room(&self, held: Credit, not_from_feed: usize) -> Credit {
        let bytes = self.hold.bytes.saturating_sub(held.bytes);
        if self.limits.is_none() || bytes == 0 {
            return Credit::default();
        }
        let most = (self.max_out().saturating_add(not_from_feed)).min(self.hold.units);
        let units = most.saturating_sub(held.units);
        Credit { units, bytes }
    }

    /// What the store has room for: half of `hold`, so that the feed's units go on too. It always
    /// has room for one batch, since the units that fill `hold` may be waiting for parked ones.
    pub fn room_for_stored(&self, held: Credit, stored: Credit) -> Credit {
        let room = |hold: usize, held, stored, batch: usize| {
            let share = (hold / 2).saturating_sub(stored);
            (share.min(hold.saturating_sub(held))).max(batch.saturating_sub(stored))
        };
        let units = room(self.hold.units, held.units, stored.units, self.batch_size());
        match room(self.hold.bytes, held.bytes, stored.bytes, self.batch_bytes) {
            bytes @ 1.. if self.is_subscribed() => Credit { units, bytes },
            _ => Credit::default(),
        }
    }

    /// A handler is idle for want of room. Says once if the broker's limit is the cause.
    pub fn starved(&mut self, from_feed: usize, out: &mut Effects) {
        if from_feed >= self.max_out() && !self.has_logged_broker_full {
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
