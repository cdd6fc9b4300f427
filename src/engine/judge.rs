//! Sends each unit of an answered batch its way, by what the evidence says.

use std::mem;
use std::time::Duration;

use foldhash::HashMap;

use super::breaker::probe_interval;
use super::effects::Effects;
use super::evidence::{Call, Evidence, FAILED_UNITS, Fault};
use super::failure::FailureRecord;
use super::failure_memory::FailureMemory;
use super::held::Held;
use super::identity::fingerprint;
use super::ledger::{Entry, Slot, Stage};
use super::notice::Notice;
use super::outcome::{Failed, Made, NextSteps, Pause, PauseKind};
use super::rules::{Breaker, LogUnits, OnFailure, Rules};
use super::tries::Try;
use super::waiting::Barrier;
use crate::backoff::{self, after};
use crate::store::Key;
use crate::unit::letter;

/// A unit that has been put off this often runs alone, so that it takes no other with it.
const PUT_OFF_IN_COMPANY: u32 = 3;

/// One answer being applied, with the parts that the scheduler lends for it.
pub(super) struct Judge<'a> {
    pub call: Call,
    pub rules: &'a Rules,
    pub on_failure: OnFailure,
    pub batch_size: usize,
    /// The longest delay that the broker can be left with. `None` too if the store will take it.
    pub max_delay: Option<Duration>,
    pub held: &'a mut Held,
    pub evidence: &'a mut Evidence,
    pub memory: &'a mut FailureMemory,
    pub rng: &'a mut fastrand::Rng,
    pub out: &'a mut Effects,
    /// The keys whose breakers have closed.
    pub resumed: Vec<Key>,
    /// The delay that a unit was last given, for the log.
    pub last_delay: Option<Duration>,
}

impl Judge<'_> {
    /// Returns whether the handler has said that it has too much to do.
    pub fn apply(&mut self, steps: NextSteps) -> bool {
        let (now, probe) = (self.call.now, self.call.probe);
        let why = steps.sign_of_outage().map(str::to_owned);
        let kind = steps.pauses.first().map(|pause| pause.kind);
        let was_reached = kind.is_none_or(|kind| kind == PauseKind::Unavailable);
        let is_of_key = was_reached && self.rules.breaker_by.is_some();
        // Where the breaker goes by key, the pipeline's is only about reaching the handler at all.
        if is_of_key && probe.of_pipeline && why.is_some() && self.evidence.pipeline_mut().close() {
            self.out.log(Notice::BreakerClosed);
        }
        self.move_units(steps, why.as_deref());
        self.evidence.probe_ended(now, probe, why.as_deref());
        let is_alive = kind.is_some_and(|kind| kind != PauseKind::CannotStart);
        is_alive && !is_of_key && self.evidence.pipeline().is_open()
    }

    /// `why` is the answer's sign of an outage, if it has one.
    fn move_units(&mut self, mut steps: NextSteps, why: Option<&str>) {
        let call = self.call;
        if let [pause] = &steps.pauses[..]
            && self.should_halve(pause)
        {
            let retry_after = pause.after.filter(|_| self.rules.breaker_by.is_none());
            (self.evidence.pipeline_mut()).unavailable(call.now, retry_after);
            return self.held.split(&pause.slots);
        }
        self.held.put_back(&steps.untried);
        if !steps.split.is_empty() {
            for slot in steps.split.iter().filter(|_| why.is_some()) {
                (self.held.failure(*slot)).failed(call.next_batch, call.next_batch);
            }
            self.held.split(&steps.split);
        }
        // An earlier success in the batch may predate an outage, but a later one does not.
        let entries = steps.done.iter().map(|slot| &self.held.ledger()[*slot]);
        let last_done: HashMap<_, _> = match steps.failed.is_empty() {
            true => HashMap::default(),
            false => entries.map(|it| (it.keys.breaker, it.sequence)).collect(),
        };
        if !steps.done.is_empty() {
            self.succeeded(&steps.done, mem::take(&mut steps.made));
        }
        for (slot, reason) in mem::take(&mut steps.rejected) {
            self.log_failed(self.describe_try(slot, &reason));
            self.held.failure(slot).rejected(reason, 1);
            self.held.fail_permanently(slot, self.out);
        }
        let mut first_failures = 0;
        for failed in steps.failed {
            let entry = self.entry(failed.slot);
            let precedes_success = last_done.get(&entry.keys.breaker) > Some(&entry.sequence);
            let tried = self.describe_try(failed.slot, &failed.reason);
            first_failures += usize::from(self.failed(failed, precedes_success));
            self.log_failed(tried);
        }
        let (counts, why) = ((first_failures, steps.done.len()), why.unwrap_or_default());
        if let Some(from) = self.evidence.count_share(call, counts, why) {
            self.most_units_fail(from, why.to_owned());
        }
        for pause in steps.pauses {
            // The trouble of a whole batch is the breaker's to tell.
            let is_alone = pause.slots.len() == 1 && pause.kind == PauseKind::Unavailable;
            let mut tried = self.describe_try(pause.slots[0], &pause.reason);
            tried.iter_mut().for_each(|(it, _)| it.was_put_off = true);
            self.put_off(pause);
            self.log_failed(tried.filter(|_| is_alone));
        }
    }

    fn entry(&self, slot: Slot) -> &Entry {
        &self.held.ledger()[slot]
    }

    /// Call it before the unit moves on, since its content may then be gone.
    fn describe_try(&self, slot: Slot, reason: &str) -> Option<(Try, String)> {
        let reason = || letter::without_detail(reason).to_owned();
        let describe = || (Try::of(&self.entry(slot).unit, self.rules), reason());
        (self.rules.log_units >= LogUnits::Failed).then(describe)
    }

    fn log_failed(&mut self, tried: Option<(Try, String)>) {
        let next = self.last_delay.take();
        if let Some((tried, reason)) = tried {
            self.out.log(Notice::TryFailed(tried, reason, next));
        }
    }

    fn wants_evidence(&self) -> bool {
        self.rules.breaker != Breaker::Off && self.on_failure != OnFailure::StayDead
    }

    fn succeeded(&mut self, done: &[Slot], made: Made) {
        if self.evidence.batch_succeeded(self.call, done.len()) {
            self.out.log(Notice::BreakerClosed);
        }
        for slot in done {
            if !self.evidence.wants_each_success() {
                break;
            }
            let closed = (self.evidence).unit_succeeded(self.call, &self.held.ledger()[*slot]);
            for key in closed.into_iter().flatten() {
                self.resume(key, *slot);
            }
        }
        for slot in done
            .iter()
            .take_while(|_| self.rules.log_units == LogUnits::All)
        {
            let unit = &self.held.ledger()[*slot].unit;
            self.out.log(Notice::TryDone(Try::of(unit, self.rules)));
        }
        self.held.succeeded(done, made, self.out);
    }

    /// The breaker of this key, which is that of the unit in `slot`, has closed.
    fn resume(&mut self, key: u64, slot: Slot) {
        self.held.resume(key);
        let unit = &self.held.ledger()[slot].unit;
        match &self.rules.breaker_by {
            Some(by) if key != FAILED_UNITS => {
                self.resumed.push(by.value(unit).into_owned().into());
                self.out.log(Notice::KeyResumed(by.name(unit)));
            }
            _ => self.out.log(Notice::BreakerClosed),
        }
    }

    /// Returns whether this is the unit's first failure, and counts toward the share of units that fail.
    fn failed(&mut self, failed: Failed, precedes_success: bool) -> bool {
        let (call, slot) = (self.call, failed.slot);
        let key = self.entry(slot).keys.breaker;
        // A handler that names a delay is working, and putting the unit off on purpose.
        let may_be_outage = self.wants_evidence() && failed.after.is_none();
        // A key that was unavailable is answered for again. Only counting its attempts gets past this unit.
        let has_changed =
            (self.evidence.pause_of(key)).is_some_and(|it| !(it.is_plain && may_be_outage));
        if has_changed && call.probe.of_key == Some(key) {
            self.evidence.keys_mut().close(key);
            self.resume(key, slot);
        }

        self.held.start_waiting(slot, call.now);
        let fingerprint = fingerprint(&self.entry(slot).unit);
        let record = self.held.failure(slot);
        let evidence_from = if precedes_success {
            call.number
        } else {
            call.next_batch
        };
        record.failed(evidence_from, call.next_batch);
        let is_first = record.failed_by_itself(failed.reason, failed.alone);
        let fault = if may_be_outage {
            let is_new = is_first && !precedes_success;
            (self.evidence).unit_failed(call, (key, fingerprint, record), is_new)
        } else if self.evidence.pipeline().is_open() {
            Fault::Handler { is_new: false }
        } else {
            self.evidence.pipeline_mut().count_attempt(record, None);
            Fault::Unit
        };
        let counts = is_first && may_be_outage && matches!(fault, Fault::Unit);
        match fault {
            Fault::Unit => self.retry(slot, failed.after),
            Fault::MostUnits => self.held.wait(slot, Barrier::Key(FAILED_UNITS)),
            Fault::Key { is_new } => {
                if is_new {
                    self.key_paused(slot);
                }
                match call.probe.of_key == Some(key) && self.evidence.key_gives_up(call.now, key) {
                    true => self.held.fail_permanently(slot, self.out),
                    false => self.held.put_back(&[slot]),
                }
            }
            Fault::Handler { is_new: true } => {
                let reach = self.evidence.pipeline().reach_past(self.batch_size);
                self.open_breaker(self.entry(slot).reason().to_owned(), (reach, false));
                self.delay(slot, Duration::ZERO);
            }
            Fault::Handler { .. } if may_be_outage && self.gives_up_probe(slot) => {
                self.held.fail_permanently(slot, self.out);
            }
            Fault::Handler { .. } => self.delay(slot, failed.after.unwrap_or_default()),
        }
        counts
    }

    /// An attempt has been counted.
    fn retry(&mut self, slot: Slot, delay: Option<Duration>) {
        let attempts = self.entry(slot).attempts();
        if attempts < self.rules.retry.attempts {
            self.out.count().retried += 1;
            let delay = delay.unwrap_or_else(|| self.rules.delay(attempts, self.rng));
            self.delay(slot, delay);
        } else if self.wants_evidence() {
            self.held.wait(slot, Barrier::Evidence);
        } else {
            self.held.fail_permanently(slot, self.out);
        }
    }

    fn delay(&mut self, slot: Slot, delay: Duration) {
        let (now, due) = (self.call.now, after(self.call.now, delay));
        self.held.failure(slot).delay(due);
        self.last_delay = Some(delay);
        let may_go_back = delay > self.rules.retry.max_backoff
            && self.rules.may_wait_in_feed()
            && self.entry(slot).stored.is_none()
            && self.entry(slot).source.is_none()
            && self.memory.has_room();
        match self.max_delay.filter(|_| may_go_back) {
            Some(most) => {
                if let Some(record) = self.held.ledger_mut()[slot].failure.take() {
                    (self.memory).remember(now, &self.held.ledger()[slot].unit, record);
                }
                self.held.give_back(&[slot], delay.min(most), self.out);
            }
            None => self.held.wait(slot, Barrier::Delay(due)),
        }
    }

    /// With no other unit to probe there is no evidence, so the user's setting decides.
    fn gives_up_probe(&mut self, slot: Slot) -> bool {
        let is_untried = |slot| !self.entry(slot).has(FailureRecord::has_failed);
        if !self.call.probe.of_pipeline || self.held.waiting().ready().heads().any(is_untried) {
            return false;
        }
        if self.evidence.pipeline_mut().name_unit() {
            self.out.log(Notice::BreakerStuck(self.entry(slot).cause()));
        }
        (self.evidence.pipeline_mut()).gives_up(self.call.now, self.rules)
    }

    /// The units that first failed in this batch or a later one get their attempts back, and wait.
    fn most_units_fail(&mut self, from: u64, reason: String) {
        let is_covered =
            |record: &FailureRecord| record.has_failed() && record.first_failed() >= from;
        let is_waiting = |entry: &Entry| matches!(entry.stage, Stage::Delayed | Stage::Exhausted);
        for slot in (self.held).take_waiting(|entry| is_waiting(entry) && entry.has(is_covered)) {
            self.held.failure(slot).refund_all();
            self.held.wait(slot, Barrier::Key(FAILED_UNITS));
        }
        self.out.log(Notice::BreakerOpened(reason));
    }

    /// Whether a whole batch was unavailable, and halving it will show for which unit or key.
    fn should_halve(&mut self, pause: &Pause) -> bool {
        let (PauseKind::Unavailable, [first, _, ..]) = (pause.kind, &pause.slots[..]) else {
            return false;
        };
        let entries = || pause.slots.iter().map(|slot| self.entry(*slot));
        entries().any(|it| it.keys.breaker != self.entry(*first).keys.breaker)
            || (entries().any(|it| self.evidence.is_own_trouble(it, pause.after))
                && self.evidence.pipeline_mut().count_halving())
    }

    /// The units have been put back. They meet their barrier when their turn comes.
    fn put_off(&mut self, pause: Pause) {
        let (call, slot) = (self.call, pause.slots[0]);
        let is_unavailable = pause.kind == PauseKind::Unavailable;
        let key = self.entry(slot).keys.breaker * u64::from(is_unavailable);
        let is_own = is_unavailable
            && pause.slots.len() == 1
            && self.evidence.is_own_trouble(self.entry(slot), pause.after);
        for slot in &pause.slots {
            self.held.start_waiting(*slot, call.now);
            match is_unavailable {
                true => (self.held.failure(*slot)).put_off(&pause.reason, call.next_batch),
                false => self.held.failure(*slot).explain(pause.reason.clone()),
            }
        }
        if pause.kind != PauseKind::CannotStart {
            (self.evidence.pipeline_mut()).unavailable(call.now, pause.after.filter(|_| key == 0));
        }
        if is_own {
            self.evidence.put_off(call.now, &pause.reason);
            let (retry, record) = (self.rules.retry, self.held.failure(slot));
            let (first, times) = (probe_interval(retry.backoff, 0), record.times_put_off());
            let delay = backoff::delay(first, retry.max_backoff.max(first), times - 1, self.rng);
            // `Retry-After` holds every unit up, so the others get their turn only if this one waits longer.
            let delay = delay.saturating_add(pause.after.unwrap_or_default());
            record.delay(after(call.now, delay));
            self.last_delay = Some(delay);
            if times >= PUT_OFF_IN_COMPANY {
                record.limit_batch(1);
            }
        } else if key != 0 {
            if self.evidence.pause_key(call, key, &pause.reason, false) {
                self.key_paused(slot);
            }
            let not_before = after(call.now, pause.after.unwrap_or_default());
            self.evidence.keys_mut().not_before(key, not_before);
        } else if !self.evidence.pipeline().is_open() {
            self.open_breaker(pause.reason, (1, is_unavailable));
        }
    }

    fn key_paused(&mut self, slot: Slot) {
        self.held.dissolve_batch();
        if let Some(by) = &self.rules.breaker_by {
            let entry = &self.held.ledger()[slot];
            (self.out).log(Notice::KeyPaused(
                by.name(&entry.unit),
                entry.reason().to_owned(),
            ));
        }
    }

    fn open_breaker(&mut self, reason: String, probes: (usize, bool)) {
        let (now, retry) = (self.call.now, self.rules.retry);
        let streak = (self.evidence.pipeline_mut()).open(now, &reason, retry.backoff, probes);
        self.held.outage_began(now, streak, retry.attempts);
        self.out.log(Notice::BreakerOpened(reason));
    }
}
