//! What must reach a broker and has not yet. One call of each kind is out at a
//! time, and whatever comes meanwhile goes together in the next.

use std::collections::VecDeque;
use std::time::Instant;

use super::backoff::Backoff;
use super::ledger::Slot;

/// How many groups are searched for one to join. Reasons and delays differ
/// without end, and a longer search would gain nothing.
const JOIN: usize = 8;

/// Units grouped by what is to be done with them.
pub(super) struct Outbox<How> {
    queued: VecDeque<(How, Vec<Slot>)>,
    sent: Option<(How, Vec<Slot>)>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl<How: PartialEq> Outbox<How> {
    pub fn new(seed: u64) -> Self {
        Self {
            queued: VecDeque::new(),
            sent: None,
            retry_at: None,
            backoff: Backoff::new(seed),
        }
    }

    pub fn push(&mut self, how: How, slots: &[Slot]) {
        if slots.is_empty() {
            return;
        }
        match self
            .queued
            .iter_mut()
            .rev()
            .take(JOIN)
            .find(|(other, _)| *other == how)
        {
            Some((_, group)) => group.extend(slots),
            None => self.queued.push_back((how, slots.to_vec())),
        }
    }

    /// The next call to make, if one is due and `allowed`.
    pub fn send(
        &mut self,
        now: Instant,
        allowed: impl Fn(&How) -> bool,
    ) -> Option<&(How, Vec<Slot>)> {
        self.retry_at = self.retry_at.filter(|at| *at > now);
        if self.sent.is_some() || self.retry_at.is_some() {
            return None;
        }
        let index = self.queued.iter().position(|(how, _)| allowed(how))?;
        self.sent = self.queued.remove(index);
        self.sent.as_ref()
    }

    /// The call that was out.
    pub fn returned(&mut self) -> Option<(How, Vec<Slot>)> {
        self.sent.take()
    }

    /// Sends these again after a backoff. With none, the broker is well and the backoff starts over.
    pub fn retry(&mut self, now: Instant, how: How, slots: Vec<Slot>) {
        if slots.is_empty() {
            return self.backoff.reset();
        }
        self.retry_at = Some(now + self.backoff.failed());
        self.queued.push_front((how, slots));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.sent.is_none()
    }

    /// Takes everything that has not been sent.
    pub fn drain(&mut self) -> impl Iterator<Item = Slot> {
        self.retry_at = None;
        self.queued.drain(..).flat_map(|(_, slots)| slots)
    }

    pub fn clear(&mut self) {
        self.queued.clear();
        (self.sent, self.retry_at) = (None, None);
    }
}
