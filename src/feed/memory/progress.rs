//! What one durable has read, and the leases on what it has not settled.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use crate::feed::Depth;

/// Stands in for any longer wait, which might overflow the clock.
pub(super) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// An entry that a durable ended without doing it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Termination {
    /// The entry's offset.
    pub offset: u64,
    /// The reason, if one was given.
    pub reason: Option<String>,
}

/// Who takes entries, and for how long.
pub(super) struct Claim {
    pub durable: String,
    pub member: u64,
    pub ack_wait: Duration,
}

#[derive(Clone, Copy)]
enum Stage {
    Held { until: Instant, member: u64 },
    Delayed { until: Instant },
    Due,
}

/// An entry that was delivered and is not settled.
struct Pending {
    deliveries: u32,
    stage: Stage,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The oldest offset never delivered.
    next: u64,
    pending: BTreeMap<u64, Pending>,
    // Each pending offset is in the one of these three that its stage names.
    held: BTreeSet<(Instant, u64)>,
    delayed: BTreeSet<(Instant, u64)>,
    due: BTreeSet<u64>,
    /// How many cursors and subscriptions are open.
    pub members: usize,
    pub acknowledged: u64,
    pub terminations: Vec<Termination>,
    /// How many entries retention took before they were settled.
    pub lost: u64,
    /// The span of those that no reader has been told of.
    pub unreported: Option<RangeInclusive<u64>>,
}

impl Progress {
    pub fn new(next: u64) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    /// The oldest offset not settled.
    pub fn position(&self) -> u64 {
        self.pending.keys().next().copied().unwrap_or(self.next)
    }

    pub fn unsettled(&self, end: u64) -> impl Iterator<Item = u64> {
        self.pending.keys().copied().chain(self.next..end)
    }

    pub fn depth(&self, name: &str, end: u64) -> Depth {
        Depth {
            visible: self.due.len() as u64 + (end - self.next),
            delayed: self.delayed.len() as u64,
            in_flight: self.held.len() as u64,
            position: Some(self.position()),
            ..Depth::new(name, false)
        }
    }

    /// The next lease or delay to end: when, and on which offset.
    pub fn deadline(&self) -> Option<(Instant, u64)> {
        let firsts = self.held.first().into_iter().chain(self.delayed.first());
        firsts.min().copied()
    }

    /// Makes due every entry whose lease or delay has ended.
    pub fn expire(&mut self, now: Instant) {
        while let Some((_, offset)) = self.deadline().filter(|(until, _)| *until <= now) {
            self.restage(offset, Stage::Due);
        }
    }

    /// Makes due every entry that waits out a delay.
    pub fn end_delays(&mut self) {
        while let Some(&(_, offset)) = self.delayed.first() {
            self.restage(offset, Stage::Due);
        }
    }

    pub fn oldest_due(&self, end: u64) -> Option<u64> {
        let unread = (self.next < end).then_some(self.next);
        self.due.first().copied().or(unread)
    }

    /// Leases an offset from [`oldest_due`](Self::oldest_due), and returns its delivery count.
    pub fn deliver(&mut self, offset: u64, claim: &Claim, now: Instant) -> u32 {
        self.next = self.next.max(offset + 1);
        let deliveries = self.remove(offset).unwrap_or(0).saturating_add(1);
        self.insert(offset, deliveries, held(claim, now));
        deliveries
    }

    // As on JetStream, the next four act on the entry, whoever holds it by now.

    pub fn renew(&mut self, offset: u64, claim: &Claim, now: Instant) {
        self.restage(offset, held(claim, now));
    }

    pub fn give_back(&mut self, offset: u64, delay: Duration, now: Instant) {
        let until = now + delay.min(FOREVER);
        self.restage(offset, Stage::Delayed { until });
    }

    pub fn acknowledge(&mut self, offset: u64) {
        self.acknowledged += u64::from(self.remove(offset).is_some());
    }

    pub fn terminate(&mut self, offset: u64, reason: Option<&str>) {
        if self.remove(offset).is_some() {
            let reason = reason.map(str::to_owned);
            self.terminations.push(Termination { offset, reason });
        }
    }

    /// Closes a cursor or subscription, and makes due what is still its own.
    pub fn leave(&mut self, claim: &Claim) {
        self.members -= 1;
        let is_own =
            |p: &Pending| matches!(p.stage, Stage::Held { member, .. } if member == claim.member);
        let own = self.pending.iter().filter(|(_, pending)| is_own(pending));
        for offset in own.map(|(offset, _)| *offset).collect::<Vec<_>>() {
            self.restage(offset, Stage::Due);
        }
    }

    /// Forgets the entries before `first`, and returns how many were not settled.
    pub fn skip_to(&mut self, first: u64) -> u64 {
        let mut unsettled = first.saturating_sub(self.next);
        self.next = self.next.max(first);
        while self.position() < first {
            self.remove(self.position());
            unsettled += 1;
        }
        unsettled
    }

    /// Clears the record of lost entries.
    pub fn clear_losses(&mut self) {
        (self.lost, self.unreported) = (0, None);
    }

    fn restage(&mut self, offset: u64, stage: Stage) {
        if let Some(deliveries) = self.remove(offset) {
            self.insert(offset, deliveries, stage);
        }
    }

    fn insert(&mut self, offset: u64, deliveries: u32, stage: Stage) {
        match stage {
            Stage::Held { until, .. } => self.held.insert((until, offset)),
            Stage::Delayed { until } => self.delayed.insert((until, offset)),
            Stage::Due => self.due.insert(offset),
        };
        self.pending.insert(offset, Pending { deliveries, stage });
    }

    /// Returns the entry's delivery count, if it was pending.
    fn remove(&mut self, offset: u64) -> Option<u32> {
        let pending = self.pending.remove(&offset)?;
        match pending.stage {
            Stage::Held { until, .. } => self.held.remove(&(until, offset)),
            Stage::Delayed { until } => self.delayed.remove(&(until, offset)),
            Stage::Due => self.due.remove(&offset),
        };
        Some(pending.deliveries)
    }
}

fn held(claim: &Claim, now: Instant) -> Stage {
    Stage::Held {
        until: now + claim.ack_wait.min(FOREVER),
        member: claim.member,
    }
}
