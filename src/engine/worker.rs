//! One pipeline's state, and the events that concern all of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::action::{Action, Activity, Fate, Notice, Totals};
use super::adaptive::Adaptive;
use super::breaker::Circuit;
use super::leases::Leases;
use super::ledger::{Ledger, Slot};
use super::order::Lanes;
use super::outbox::Outbox;
use super::pace::{RateLimit, Recent};
use super::{BatchLimits, Batcher, Breaker, Rules};
use crate::feed::{Credit, Delivery, Limits, Settlement};

/// What an engine is made from.
pub(crate) struct Setup {
    pub pipeline: std::sync::Arc<str>,
    pub rules: Rules,
    pub fate: Fate,
    pub job: bool,
    /// Decides all jitter.
    pub seed: u64,
}

/// A batch in a handler.
pub(super) struct Running {
    pub slots: Vec<Slot>,
    /// Set once its connection is lost: the keys that it keeps locked. Its slots then mean nothing.
    pub stale: Option<Vec<u64>>,
    pub began: Instant,
    /// It took the last free handler, so its latency speaks for the concurrency limit.
    pub saturating: bool,
    pub probe: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Working,
    /// Stopping. The reader may still take what is given back, so nothing is yet.
    Stopping,
    GivingBack,
}

/// Decides everything about the units of one pipeline.
///
/// Tell it each event, then call [`poll`](Self::poll) until it has no more
/// actions, and again at its [`deadline`](Self::deadline).
///
/// A held unit is in exactly one of `lanes`, `batcher`, `again`, `running`,
/// `delayed`, `spent`, `letters`, `settlements` and `left`.
pub(crate) struct Engine {
    pub(super) setup: Setup,
    pub(super) hold: Credit,
    /// `None` with no subscription.
    pub(super) limits: Option<Limits>,
    pub(super) batch: BatchLimits,
    pub(super) phase: Phase,
    pub(super) ledger: Ledger,

    pub(super) lanes: Lanes,
    pub(super) batcher: Batcher<Slot>,
    /// Batches that run as they are: halves, and units that are retried alone.
    pub(super) again: VecDeque<Vec<Slot>>,
    pub(super) running: BTreeMap<u64, Running>,
    pub(super) delayed: BinaryHeap<Reverse<(Instant, Slot)>>,
    /// Out of attempts, and waiting for evidence that this was no outage.
    pub(super) spent: Vec<Slot>,
    pub(super) letters: Outbox<()>,
    pub(super) settlements: Outbox<Settlement>,
    /// Never to be handled. They stay under lease, so that they do not come round again.
    pub(super) left: Vec<Slot>,

    pub(super) leases: Leases,
    pub(super) circuit: Circuit,
    pub(super) concurrency: Adaptive,
    pub(super) rate: RateLimit,
    pub(super) recent: Recent,
    pub(super) next_batch: u64,
    /// Since when `spent` units have been all there is to try.
    pub(super) nothing_else_since: Option<Instant>,
    /// The feed is sealed and has nothing more, so a batch need not wait.
    pub(super) drained: bool,
    pub(super) told_broker_full: bool,
    pub(super) notices: VecDeque<Notice>,
    pub(super) rng: fastrand::Rng,
    pub totals: Totals,
}

impl Engine {
    pub fn new(setup: Setup, now: Instant) -> Self {
        let mut rng = fastrand::Rng::with_seed(setup.seed);
        let rules = &setup.rules;
        Self {
            hold: rules.hold(),
            limits: None,
            batch: rules.batch,
            phase: Phase::Working,
            ledger: Ledger::default(),
            lanes: Lanes::new(rules.order_by.is_some()),
            batcher: Batcher::new(rules.batch),
            again: VecDeque::new(),
            running: BTreeMap::new(),
            delayed: BinaryHeap::new(),
            spent: Vec::new(),
            letters: Outbox::new(rng.u64(..)),
            settlements: Outbox::new(rng.u64(..)),
            left: Vec::new(),
            leases: Leases::default(),
            circuit: Circuit::default(),
            concurrency: Adaptive::new(rules.concurrency),
            rate: RateLimit::new(rules.rate),
            recent: Recent::new(now),
            next_batch: 1,
            nothing_else_since: None,
            drained: false,
            told_broker_full: false,
            notices: VecDeque::new(),
            rng,
            totals: Totals::default(),
            setup,
        }
    }

    /// A subscription has opened. Nothing is held.
    pub fn subscribed(&mut self, limits: Limits) {
        let wanted = self.setup.rules.batch.size.min(self.rate.largest_batch());
        let max_out = limits.max_out.unwrap_or(usize::MAX);
        if max_out < wanted {
            self.notices.push_back(Notice::BatchCapped(max_out));
        }
        self.batch.size = wanted.min(max_out).min(self.hold.units).max(1);
        self.batcher = Batcher::new(self.batch);
        self.leases = Leases::new(limits.lease);
        self.limits = Some(limits);
    }

    /// The subscription is gone, and with it every lease and every call that
    /// was out. Running batches go on, but their answers will change nothing.
    pub fn unsubscribed(&mut self) {
        self.lanes = Lanes::new(self.lanes.is_ordered());
        for running in self.running.values_mut() {
            let keys = || {
                running
                    .slots
                    .iter()
                    .map(|slot| self.ledger[*slot].key)
                    .collect()
            };
            for key in running.stale.get_or_insert_with(keys) {
                self.lanes.lock(*key);
            }
        }
        self.limits = None;
        self.ledger.clear();
        // The same units will come again as strangers, and must not be counted twice.
        self.circuit.end_streak();
        self.batcher = Batcher::new(self.batch);
        self.again.clear();
        self.delayed.clear();
        self.spent.clear();
        self.letters.clear();
        self.settlements.clear();
        self.left.clear();
        self.leases = Leases::default();
    }

    pub fn received(&mut self, now: Instant, deliveries: Vec<Delivery>) {
        self.totals.received += deliveries.len() as u64;
        self.drained &= deliveries.is_empty();
        for delivery in deliveries {
            let order = self.setup.rules.order_by.as_ref();
            let key = order.map_or(0, |order| order.key(&delivery.unit));
            let slot = self
                .ledger
                .insert(delivery.unit, delivery.receipt, key, now);
            if let Some(reason) = delivery.refused {
                self.lanes.lock(key);
                self.ledger[slot].blame.get_or_insert_default().reason = reason.into();
                self.condemn(slot);
            } else {
                self.lanes.push(key, slot);
            }
        }
    }

    /// Holds deliveries that are not for the handler, until the stop gives them back.
    pub fn passed_over(&mut self, now: Instant, deliveries: Vec<Delivery>) {
        self.totals.received += deliveries.len() as u64;
        for delivery in deliveries {
            let slot = self.ledger.insert(delivery.unit, delivery.receipt, 0, now);
            self.leave(slot);
        }
    }

    /// The feed is sealed, and nothing waits in it.
    pub fn feed_drained(&mut self) {
        self.drained = true;
    }

    /// Take no more. The open batch still runs if a handler is free for it now.
    pub fn stop(&mut self) {
        self.phase = self.phase.max(Phase::Stopping);
        self.batcher.force();
    }

    /// The reader has stopped, so what has not started can go back.
    pub fn reader_stopped(&mut self) {
        self.phase = Phase::GivingBack;
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        self.wake_delayed(now);
        if let Some(batch) = self.next_run(now) {
            return Some(Action::Run(batch));
        }
        self.judge_spent(now);
        if self.phase != Phase::Working {
            self.wind_down();
        }
        if self.circuit.is_open() && !self.has_work() {
            self.circuit.close();
            self.notices.push_back(Notice::BreakerClosed);
        }
        let notice = self.notices.pop_front().map(Action::Tell);
        notice
            .or_else(|| self.next_call(now))
            .or_else(|| self.give_up(now))
    }

    /// When `poll` may next have something to do, if no event comes first.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let retry = self.delayed.peek().map(|Reverse((due, _))| *due);
        [
            retry,
            self.batcher.deadline(),
            self.rate.not_before(),
            self.circuit.not_before(),
            self.circuit.next_probe(),
            self.gives_up_at(),
            self.judgement_due(),
            self.letters.deadline(),
            self.settlements.deadline(),
            self.leases.deadline(),
        ]
        .into_iter()
        .flatten()
        // What is due and still undone waits for an event, such as a free handler.
        .filter(|due| *due > now)
        .min()
    }

    /// Valid after `poll` has returned `None`.
    pub fn activity(&mut self) -> Activity {
        let held = self.ledger.len();
        if !self.batcher.is_empty() && self.may_start() && !self.drained {
            Activity::Gathering(held)
        } else if self.has_work() || !self.letters.is_empty() || !self.settlements.is_empty() {
            Activity::Busy
        } else if self.room().units == 0 && held > 0 {
            Activity::Jammed(held)
        } else {
            Activity::Idle(held)
        }
    }

    /// Whether a stop has nothing more to wait for.
    pub fn is_stopped(&self) -> bool {
        self.phase == Phase::GivingBack && self.running.is_empty() && self.ledger.len() == 0
    }

    pub fn held(&self) -> Credit {
        Credit {
            units: self.ledger.len(),
            bytes: self.ledger.bytes(),
        }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.limit()
    }

    /// Why the breaker is open, if it is.
    pub fn paused(&self) -> Option<&str> {
        self.circuit.reason()
    }

    /// Whether some unit is in a handler, or could be now.
    pub(super) fn can_try_something(&mut self) -> bool {
        !self.running.is_empty()
            || !self.again.is_empty()
            || !self.batcher.is_empty()
            || self.lanes.peek().is_some()
    }

    /// Whether some unit is in a handler, or will be. Those behind a dead letter are counted once it is confirmed.
    fn has_work(&mut self) -> bool {
        self.can_try_something()
            || !self.delayed.is_empty()
            || !self.spent.is_empty()
            || (self.lanes.len() > 0 && !self.letters.is_empty())
    }

    fn gives_up_at(&self) -> Option<Instant> {
        match self.setup.rules.breaker {
            Breaker::FailAfter(patience) if self.setup.job && self.phase == Phase::Working => {
                self.circuit.gives_up_at(patience)
            }
            _ => None,
        }
    }

    fn give_up(&mut self, now: Instant) -> Option<Action> {
        self.gives_up_at().filter(|due| *due <= now)?;
        self.stop();
        Some(Action::GiveUp(self.circuit.reason()?.to_owned()))
    }

    /// Keeps anything more from starting and, once the reader has stopped, gives it all back.
    fn wind_down(&mut self) {
        while let Some(slots) = self.batcher.flush() {
            self.left.extend(slots);
        }
        self.left.extend(self.again.drain(..).flatten());
        self.left
            .extend(self.delayed.drain().map(|Reverse((_, slot))| slot));
        self.left.append(&mut self.spent);
        if self.lanes.len() > 0 {
            self.left.extend(self.lanes.drain());
        }
        // JetStream redelivers in the order of giving back, and a running batch may yet come back.
        let would_overtake = self.lanes.is_ordered() && !self.running.is_empty();
        if self.phase == Phase::GivingBack && !would_overtake {
            let mut slots = std::mem::take(&mut self.left);
            self.ledger.sort(&mut slots);
            self.give_back(&slots, Duration::ZERO);
        }
    }
}
