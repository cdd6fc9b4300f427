//! What a handler's answer means for each unit: done, split, retried or condemned.

use std::cmp::Reverse;
use std::mem;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::Breaker;
use super::action::{Fate, Notice};
use super::backoff::{self, after};
use super::breaker::Blame;
use super::ledger::Slot;
use super::worker::{Engine, Running};
use crate::feed::Settlement;
use crate::unit::{Answer, Batch, Verdict};

/// How long a feed must bring nothing else to try before a unit is condemned
/// without evidence. It covers the gap between two receives.
const QUIET: Duration = Duration::from_millis(500);
/// A reason becomes a header, and brokers limit those.
const LONGEST_REASON: usize = 1000;

/// One unit's failed try.
struct Failure {
    reason: String,
    after: Option<Duration>,
    /// The handler did not name the unit: it failed as a batch of one.
    alone: bool,
    /// The batch, if other units in it succeeded.
    beside_success: Option<u64>,
}

impl Engine {
    pub fn answered(&mut self, now: Instant, batch: Batch, answer: Answer) {
        let number = batch.number;
        let Some(running) = self.batch_ended(now, batch) else {
            return;
        };
        let slots = &running.slots;
        let answer = checked(answer, slots.len());
        let setback = setback(&answer)
            .filter(|_| running.probe)
            .map(str::to_owned);
        match answer {
            Answer::Done => self.succeeded(now, number, &running, slots),
            Answer::Each(verdicts) => self.each(now, number, &running, verdicts),
            Answer::Unfit(unfit) => self.unfit(slots, unfit),
            Answer::Failed(reason) => self.failed(now, slots, reason),
            Answer::Rejected(reason) => match slots[..] {
                [slot] => self.reject(slot, reason),
                _ => self.split(slots),
            },
            Answer::Unavailable { reason, after } => {
                self.put_back(slots);
                self.unavailable(now, &reason, after);
            }
            Answer::CannotStart(reason) => {
                self.put_back(slots);
                self.open_breaker(now, &reason, 1);
            }
        }
        if running.probe {
            self.circuit
                .probe_ended(now, setback.as_deref(), self.hold.units);
        }
    }

    /// The batch was cut short by a stop, so it says nothing about its units.
    pub fn abandoned(&mut self, now: Instant, batch: Batch) {
        if let Some(running) = self.batch_ended(now, batch) {
            self.put_back(&running.slots);
        }
    }

    /// Takes a batch's units back, unless they came over a connection that is gone.
    fn batch_ended(&mut self, now: Instant, batch: Batch) -> Option<Running> {
        let running = self.running.remove(&batch.number)?;
        if let Some(keys) = running.stale {
            keys.into_iter().for_each(|key| self.lanes.release(key));
            if running.probe {
                self.circuit.probe_ended(now, None, self.hold.units);
            }
            return None;
        }
        for (slot, unit) in running.slots.iter().zip(batch.units) {
            self.ledger[*slot].unit = unit;
        }
        Some(running)
    }

    fn succeeded(&mut self, now: Instant, number: u64, running: &Running, slots: &[Slot]) {
        for slot in slots {
            self.lanes.release(self.ledger[*slot].key);
            self.ledger.shed(*slot);
        }
        self.settlements.push(Settlement::Ack, slots);
        self.totals.handled += slots.len() as u64;
        self.recent.add(now, slots.len());
        if running.saturating {
            self.concurrency
                .measured(number, now - running.began, self.next_batch);
        }
        if self.circuit.succeeded(number, slots.len() > 1) {
            self.notices.push_back(Notice::BreakerClosed);
        }
    }

    fn each(&mut self, now: Instant, number: u64, running: &Running, named: Vec<(usize, Verdict)>) {
        let mut verdicts = vec![Verdict::Done; running.slots.len()];
        for (index, verdict) in named.into_iter().filter(|(_, v)| *v != Verdict::Done) {
            verdicts[index] = verdict;
        }
        let (mut done, mut behind, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        let mut failed_keys = HashSet::default();
        let mut pause = None;
        for (slot, verdict) in running.slots.iter().copied().zip(verdicts) {
            let key = self.ledger[slot].key;
            if self.lanes.is_ordered() && failed_keys.contains(&key) {
                behind.push(slot);
            } else if verdict == Verdict::Done {
                done.push(slot);
            } else if let Verdict::Unavailable { reason, after } = verdict {
                failed_keys.insert(key);
                behind.push(slot);
                pause.get_or_insert((reason, after));
            } else {
                failed_keys.insert(key);
                failed.push((slot, verdict));
            }
        }
        self.put_back(&behind);
        if !done.is_empty() {
            self.succeeded(now, number, running, &done);
        }
        for (slot, verdict) in failed {
            match verdict {
                Verdict::Done | Verdict::Unavailable { .. } => {}
                Verdict::Reject { reason } => self.reject(slot, reason),
                Verdict::Retry { reason, after } => {
                    let failure = Failure {
                        reason,
                        after,
                        alone: false,
                        beside_success: (!done.is_empty()).then_some(number),
                    };
                    self.unit_failed(now, slot, failure);
                }
            }
        }
        if let Some((reason, after)) = pause {
            self.unavailable(now, &reason, after);
        }
    }

    fn unavailable(&mut self, now: Instant, reason: &str, after: Option<Duration>) {
        self.circuit.unavailable(now, after);
        self.concurrency
            .overloaded(self.running.len(), self.next_batch);
        self.open_breaker(now, reason, 1);
    }

    fn unfit(&mut self, slots: &[Slot], unfit: Vec<(usize, String)>) {
        let mut rest: Vec<_> = slots.iter().copied().map(Some).collect();
        for (index, reason) in unfit {
            if let Some(slot) = rest[index].take() {
                self.reject(slot, reason);
            }
        }
        self.put_back(&rest.into_iter().flatten().collect::<Vec<_>>());
    }

    fn failed(&mut self, now: Instant, slots: &[Slot], reason: String) {
        if let [slot] = *slots {
            let failure = Failure {
                reason,
                after: None,
                alone: true,
                beside_success: None,
            };
            return self.unit_failed(now, slot, failure);
        }
        let next_batch = self.next_batch;
        for slot in slots {
            self.blame(*slot).failed(next_batch, next_batch);
        }
        self.split(slots);
    }

    /// Halves a batch. Under order, keys are parted first, so that the halves are independent.
    fn split(&mut self, slots: &[Slot]) {
        let (mut first, mut second) = slots.split_at(slots.len().div_ceil(2));
        let parted: (Vec<_>, Vec<_>);
        if self.lanes.is_ordered() {
            let mut keys: Vec<_> = slots.iter().map(|slot| self.ledger[*slot].key).collect();
            keys.sort_unstable();
            keys.dedup();
            if let [key] = keys[..] {
                self.put_back(second);
                self.lanes.mark_half(key, second.len());
                return self.again.push_front(first.to_vec());
            }
            parted = slots
                .iter()
                .partition(|slot| self.ledger[**slot].key < keys[keys.len() / 2]);
            (first, second) = (&parted.0, &parted.1);
        }
        self.again.push_front(second.to_vec());
        self.again.push_front(first.to_vec());
    }

    fn reject(&mut self, slot: Slot, reason: String) {
        let blame = self.blame(slot);
        blame.attempts += 1;
        blame.reason = clipped(reason);
        self.condemn(slot);
    }

    fn unit_failed(&mut self, now: Instant, slot: Slot, failure: Failure) {
        let retry = self.setup.rules.retry;
        let watches = self.setup.rules.breaker != Breaker::Off && self.setup.fate != Fate::StayDead;
        let blame = self.ledger[slot].blame.get_or_insert_default();
        blame.failed(
            failure.beside_success.unwrap_or(self.next_batch),
            self.next_batch,
        );
        blame.reason = clipped(failure.reason);
        blame.alone = failure.alone;
        // A handler that names a delay is working, and putting the unit off on purpose.
        let may_be_outage = watches && failure.after.is_none();
        if !self.circuit.is_open() && self.circuit.charge(blame, may_be_outage) {
            let reason = blame.reason.clone();
            self.open_breaker(now, &reason, self.circuit.reach_past(self.batch.size));
        }

        let attempts = self.ledger[slot].attempts();
        let delay = if self.circuit.is_open() {
            failure.after.unwrap_or_default()
        } else if attempts < retry.attempts {
            self.totals.retried += 1;
            let backoff =
                || backoff::delay(retry.backoff, retry.max_backoff, attempts, &mut self.rng);
            failure.after.unwrap_or_else(backoff)
        } else if watches {
            return self.spent.push(slot);
        } else {
            return self.condemn(slot);
        };
        match self.limits.and_then(|limits| limits.max_delay) {
            Some(most) if delay > retry.max_backoff && !self.lanes.is_ordered() => {
                self.give_back(&[slot], delay.min(most));
            }
            _ => self.delayed.push(Reverse((after(now, delay), slot))),
        }
    }

    fn open_breaker(&mut self, now: Instant, reason: &str, reach: usize) {
        if self.circuit.is_open() {
            return;
        }
        let retry = self.setup.rules.retry;
        let blames = self
            .ledger
            .iter_mut()
            .filter_map(|(_, held)| held.blame.as_deref_mut());
        self.circuit
            .open(now, reason, (retry.backoff, reach), blames);
        self.notices
            .push_back(Notice::BreakerOpened(reason.to_owned()));
        for slot in mem::take(&mut self.spent) {
            let blame = self.blame(slot);
            blame.attempts = blame.attempts.min(retry.attempts - 1);
            self.delayed.push(Reverse((now, slot)));
        }
        while let Some(slots) = self.batcher.flush() {
            self.put_back(&slots);
        }
        self.lanes.batch_closed();
    }

    /// Condemns the units that are out of attempts, once an outage is no longer a likely cause.
    pub(super) fn judge_spent(&mut self, now: Instant) {
        if self.spent.is_empty() {
            self.nothing_else_since = None;
            return;
        }
        let nothing_else = !self.can_try_something();
        self.nothing_else_since = nothing_else.then(|| self.nothing_else_since.unwrap_or(now));
        let is_quiet = self.judgement_due().is_some_and(|due| due <= now);
        let is_guilty = |slot: &mut Slot| {
            self.ledger[*slot].blame.as_ref().is_some_and(|blame| {
                is_quiet
                    || self.circuit.is_proven(blame)
                    || (nothing_else && self.circuit.is_at_fault(blame))
            })
        };
        let guilty: Vec<_> = self.spent.extract_if(.., is_guilty).collect();
        guilty.into_iter().for_each(|slot| self.condemn(slot));
    }

    pub(super) fn judgement_due(&self) -> Option<Instant> {
        Some(self.nothing_else_since? + QUIET)
    }

    fn blame(&mut self, slot: Slot) -> &mut Blame {
        self.ledger[slot].blame.get_or_insert_default()
    }
}

/// An answer that names a unit outside the batch acknowledges nothing.
fn checked(answer: Answer, len: usize) -> Answer {
    let highest = match &answer {
        Answer::Each(verdicts) => verdicts.iter().map(|(index, _)| *index).max(),
        Answer::Unfit(unfit) if unfit.is_empty() => {
            return Answer::failed("the handler ran nothing, and named no unit as unfit");
        }
        Answer::Unfit(unfit) => unfit.iter().map(|(index, _)| *index).max(),
        _ => None,
    };
    match highest {
        Some(index) if index >= len => Answer::failed(format!(
            "the handler named index {index} in a batch of {len}"
        )),
        _ => answer,
    }
}

/// Why a probe suggests that the outage goes on.
fn setback(answer: &Answer) -> Option<&str> {
    match answer {
        Answer::Failed(reason)
        | Answer::Unavailable { reason, .. }
        | Answer::CannotStart(reason) => Some(reason),
        Answer::Each(verdicts) => verdicts.iter().find_map(|(_, verdict)| match verdict {
            Verdict::Retry { reason, .. } | Verdict::Unavailable { reason, .. } => {
                Some(reason.as_str())
            }
            _ => None,
        }),
        _ => None,
    }
}

fn clipped(mut reason: String) -> String {
    if reason.is_empty() {
        reason.push_str("the handler gave no reason");
    }
    reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
    reason
}
