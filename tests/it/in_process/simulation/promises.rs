//! The promises of `docs/guarantees.md`, as checks on each step of the world.

use std::collections::BTreeSet;
use std::time::Duration;

use feedmill::feed::Settlement;
use feedmill::{Outcome, Report};
use tokio::time::Instant;

use super::plan::{Kind, Nature, Planned, Role};
use super::world::State;

/// A worker with notes finds the unit that kills it within so many starts.
const MOST_DEATHS: u32 = 15;

#[derive(Default)]
pub struct Record {
    pub successes: u32,
    pub missing_results: BTreeSet<usize>,
    /// The filter drops it, or a twin is done.
    pub may_be_dropped: bool,
    /// How often a fault made the broker deliver it again.
    pub excuses: u32,
    pub failures: u32,
    /// It was dead-lettered or discarded.
    pub lettered: bool,
    /// It has used up its attempts in some worker.
    pub may_be_given_up: bool,
    /// How often any worker's handler held it to blame.
    pub blamed: u32,
    /// How often it killed a worker, and how often one died with nothing else running.
    pub kills: u32,
    pub deaths_alone: u32,
    pub was_parked: bool,
    /// When it first failed or was parked.
    pub waiting_since: Option<Instant>,
    /// The worker that last had it from the store, and since when.
    pub lent: Option<(usize, Instant)>,
}

impl Record {
    pub fn new(unit: &Planned) -> Self {
        Self {
            missing_results: (0..unit.results).collect(),
            may_be_dropped: unit.nature == Nature::Filtered,
            may_be_given_up: unit.nature == Nature::Broken,
            ..Self::default()
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_done() || self.may_be_dropped || self.lettered
    }

    /// It has succeeded, and its results are stored.
    fn is_done(&self) -> bool {
        self.successes > 0 && self.missing_results.is_empty()
    }

    pub fn start_waiting(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }
}

impl State {
    pub fn note_if_done(&mut self, unit: usize) {
        let (units, is_done) = (&self.plan.units, self.records[unit].is_done());
        for (twin, record) in units.iter().zip(&mut self.records).filter(|_| is_done) {
            record.may_be_dropped |=
                twin.value == units[unit].value && twin.nature != Nature::Broken;
        }
    }

    /// A worker settles a message.
    pub fn note_settlement(&mut self, worker: usize, message: usize, how: &Settlement) {
        let plan = self.plan.clone();
        let parts = plan.stages.messages[message].clone();
        let handover = self.partitions.unread_since(plan.partition_of(message));
        let mut began = handover.into_iter().chain(self.processes[worker].stopped);
        let is_late = began.any(|at| at.elapsed() >= plan.grace);
        for unit in parts.clone() {
            let is_discarded = match how {
                // A split message goes back whole, and so does a unit whose results cannot be written yet.
                Settlement::GiveBack(_) => {
                    let may_repeat = parts.len() > 1 || plan.stages.has_output;
                    self.records[unit].excuses +=
                        u32::from(may_repeat && (is_late || !plan.is_calm()));
                    false
                }
                Settlement::Terminate(_) => plan.units[unit].nature != Nature::Filtered,
                // The broker is not told of a part that was discarded.
                _ => {
                    plan.role == Role::Discarding
                        && parts.len() > 1
                        && !self.records[unit].is_finished()
                        && !self.is_parked(unit)
                }
            };
            if is_discarded {
                self.check_letter_is_deserved(worker, unit);
                self.records[unit].lettered = true;
            }
        }
    }

    /// The broker is about to forget the unit.
    pub fn check_nothing_is_lost(&mut self, unit: usize) {
        self.require(
            self.records[unit].is_finished() || self.is_parked(unit),
            format_args!("promise 1: unit {unit} was settled, and is not handled, dead or parked"),
        );
    }

    /// The store has forgotten the unit. Only there does a discarded one show.
    pub fn check_removal_from_store(&mut self, worker: usize, unit: usize) {
        if self.plan.role == Role::Discarding && !self.records[unit].is_finished() {
            self.check_letter_is_deserved(worker, unit);
            self.records[unit].lettered = true;
        }
        let is_finished = self.records[unit].is_finished();
        self.require(
            is_finished,
            format_args!("promise 1: unit {unit} left the store"),
        );
    }

    /// A worker has a parked unit. If the last one to have it met a fault, it may run once more.
    pub fn lend_from_store(&mut self, worker: usize, unit: usize) {
        if let Some((last, since)) = self.records[unit].lent.replace((worker, Instant::now())) {
            self.records[unit].excuses += u32::from(self.processes[last].has_excuse(since));
        }
    }

    pub fn kill(&mut self, worker: usize) {
        if let [unit] = self.processes[worker].running[..] {
            self.records[unit].deaths_alone += 1;
        }
        self.processes[worker].killed = true;
        self.processes[worker].death.cancel();
        if let Some(layout) = self.plan.partitions {
            self.seats.unsteady_until(Instant::now() + layout.lease);
        }
        self.cut(worker);
    }

    pub fn killed_by(&mut self, worker: usize, unit: usize) {
        self.kill(worker);
        self.records[unit].kills += 1;
        self.require(
            self.records[unit].kills <= MOST_DEATHS * self.plan.workers as u32,
            format_args!("promise 9: unit {unit} keeps killing the workers"),
        );
    }

    pub fn healthy_units_are_finished(&self) -> bool {
        let mut units = self.records.iter().enumerate();
        units.all(|(unit, record)| record.is_finished() || !self.plan.is_healthy(unit))
    }

    /// With a store, attempts move between workers.
    pub fn blamed(&self, worker: usize, unit: usize) -> u32 {
        match self.plan.has_store() {
            true => self.records[unit].blamed,
            false => self.processes[worker]
                .blamed
                .get(&unit)
                .copied()
                .unwrap_or(0),
        }
    }

    pub fn check_no_duplicate(&mut self, unit: usize) {
        let record = &self.records[unit];
        self.require(
            record.successes <= record.excuses + 1
                || self.plan.units[unit].nature == Nature::Refused,
            format_args!("promise 2: unit {unit} was handled again, and no fault explains it"),
        );
    }

    /// The broker takes back a unit that the worker leased at `since`, and did not settle.
    pub fn check_lease_was_kept(&mut self, worker: usize, unit: usize, since: Instant) {
        // Where the feed names its units, the copy of a parked one is known, and does not run.
        let is_known = self.records[unit].was_parked && self.plan.kind != Kind::AmqpQueue;
        self.records[unit].excuses += u32::from(!is_known);
        self.require(
            self.processes[worker].has_excuse(since),
            format_args!("promise 3: worker {worker} let go of unit {unit} with no fault"),
        );
    }

    pub fn check_receipt_is_current(&mut self, issuer: usize, session: usize) {
        self.require(
            issuer == session,
            format_args!("promise 4: a receipt of session {issuer} was sent on {session}"),
        );
    }

    pub fn check_verdict(&mut self, worker: usize, report: &Report, began: Instant) {
        let run = self.processes[worker].sealed_run;
        let has_end = !self.processes[worker].log_ends.is_empty();
        let of_run = |unit: &usize| match has_end {
            true => !self.is_beyond(worker, self.plan.units[*unit].message),
            false => Some(self.plan.units[*unit].run) <= run,
        };
        let units = || (0..self.records.len()).filter(of_run);
        let is_drained = (run.is_some() || has_end) && units().all(|unit| self.is_settled(unit));
        let has_discarded = report.dead_lettered > 0;
        let is_true = match (report.outcome, self.plan.role) {
            (outcome, Role::Daemon) => outcome == Outcome::Stopped && self.is_all_settled(),
            (_, Role::Redrive(Some(limit))) if report.handled + report.dead_lettered > limit => {
                false
            }
            // Only the run that discarded a unit knows of it.
            (Outcome::Completed, Role::Discarding) => is_drained && !has_discarded,
            (Outcome::Stalled, Role::Discarding) => is_drained && has_discarded,
            (Outcome::Completed, _) => {
                is_drained && units().all(|unit| self.records[unit].may_be_dropped)
            }
            (Outcome::Stalled, Role::Redrive(Some(_))) => !self.records.is_empty(),
            (Outcome::Stalled, role) if role.leaves_units() => self.only_failed_units_are_left(),
            (Outcome::Stalled, _) => is_drained && self.records.iter().any(|it| it.lettered),
            (Outcome::Failed, _) => {
                let error = report.error.as_deref().unwrap_or_default();
                let gave_up = error.contains("gave up") || error.contains("not been working");
                gave_up
                    && self
                        .recovered_at
                        .is_none_or(|at| began < at.max(self.calm_at))
            }
            _ => false,
        };
        self.require(
            is_true,
            format_args!("promise 5: worker {worker} ended with an untrue {report:?}"),
        );
    }

    /// A worker has stopped at its limit. Steps and a store change how many units that makes.
    pub fn check_limit(&mut self, report: &Report, limit: u64) {
        let (plan, finished) = (&self.plan, report.handled + report.dead_lettered);
        let is_exact = !plan.stages.has_steps && !plan.has_store() && plan.faults.is_empty();
        self.require(
            report.reason.is_some() && (finished == limit || !is_exact),
            format_args!("a limit of {limit} ended with {report:?}"),
        );
    }

    /// Whether the message lies past the end that this worker must catch up with.
    pub fn is_beyond(&self, worker: usize, message: usize) -> bool {
        let end = (self.processes[worker].log_ends).get(&self.plan.partition_of(message));
        end.is_some_and(|end| message >= *end)
    }

    pub fn is_daemon_finished(&self) -> bool {
        (self.is_shared_evenly || self.plan.partitions.is_none()) && self.is_all_settled()
    }

    pub fn is_all_settled(&self) -> bool {
        (0..self.records.len()).all(|unit| self.is_settled(unit))
    }

    /// Its feed has forgotten it, and not because it is parked.
    fn is_settled(&self, unit: usize) -> bool {
        self.broker.is_settled(self.plan.units[unit].message) && self.records[unit].is_finished()
    }

    /// Some unit has failed, and where nothing can hide the others behind it they are all settled.
    fn only_failed_units_are_left(&self) -> bool {
        let (plan, records) = (&self.plan, &self.records);
        let may_hide = plan.ordered
            || plan.limits.max_out.is_some()
            || plan.hold < 25
            || plan.has_store()
            || plan.stages.in_input_order;
        let may_miscount = plan.terms.lag.is_some() || !plan.faults.is_empty();
        let is_over = |unit: usize| records[unit].may_be_given_up || records[unit].is_finished();
        records.iter().any(|record| record.may_be_given_up)
            && (may_hide || may_miscount || (0..records.len()).all(is_over))
    }

    /// A batch of this size is about to run.
    pub fn check_rate(&mut self, worker: usize, size: usize) {
        let Some(rate) = self.plan.rate else { return };
        let batches = &mut self.processes[worker].batches;
        batches.retain(|(began, _)| began.elapsed() < Duration::from_millis(990));
        let before: usize = batches.iter().map(|(_, size)| size).sum();
        batches.push((Instant::now(), size));
        self.require(
            before <= rate && size <= rate,
            format_args!("rate: worker {worker} began {size} units, after {before} in one second"),
        );
    }

    pub fn check_memory_is_bounded(&mut self, worker: usize, held: usize) {
        self.require(
            held <= self.plan.hold,
            format_args!("promise 6: worker {worker} holds {held} units"),
        );
    }

    pub fn check_wait_ended(&mut self, ended: bool, what: &str) {
        self.require(ended, format_args!("promise 7: {what} did not end in time"));
    }

    pub fn check_letter_is_deserved(&mut self, worker: usize, unit: usize) {
        let blamed = self.blamed(worker, unit);
        let is_probe = self.plan.waiting.give_up_after.is_some() && self.records[unit].blamed > 0;
        self.require(
            blamed >= self.plan.retry.attempts
                || is_probe
                || self.plan.units[unit].nature == Nature::Broken
                || self.is_given_up_untried(unit),
            format_args!("promise 8: unit {unit} was dead-lettered after {blamed} failures"),
        );
    }

    /// It is too old, or the worker keeps dying with it. Such a unit is given up even out of its turn.
    fn is_given_up_untried(&self, unit: usize) -> bool {
        let (record, waiting) = (&self.records[unit], &self.plan.waiting);
        let mut ages = record.waiting_since.zip(waiting.max_age).into_iter();
        ages.any(|(since, most)| since.elapsed() >= most) || record.deaths_alone >= 3
    }

    /// A batch is about to run. Only a lost subscription lets a worker run twins together.
    pub fn check_twins(&mut self, worker: usize, batch: &[usize]) {
        let (plan, is_troubled) = (
            self.plan.clone(),
            self.processes[worker].troubled_until.is_some(),
        );
        for (place, &unit) in batch.iter().enumerate() {
            let nature = plan.units[unit].nature;
            let is_own = !self.is_beyond(worker, plan.units[unit].message);
            self.require(
                (is_own || plan.has_store())
                    && !matches!(nature, Nature::Filtered | Nature::Broken),
                format_args!("unit {unit} should not have reached the handler"),
            );
            let mut others = self.processes[worker].running.iter().chain(&batch[..place]);
            let has_twin = others.any(|it| plan.units[*it].value == plan.units[unit].value);
            let is_repeat =
                self.records[unit].may_be_dropped && plan.workers == 1 && plan.is_calm();
            self.require(
                !plan.stages.dedupes || !(is_repeat || (has_twin && !is_troubled)),
                format_args!("dedupe: unit {unit} ran beside or after its twin"),
            );
        }
    }

    /// A result is about to be stored. `failed` are the units with an earlier one in its write that was not.
    pub fn check_result(&mut self, unit: usize, failed: &[usize]) {
        let plan = self.plan.clone();
        self.require(
            self.records[unit].successes > 0,
            format_args!("unit {unit} has a result, and has not succeeded"),
        );
        let is_missing = |earlier: &usize| {
            let (record, is_of_key) = (
                &self.records[*earlier],
                plan.units[*earlier].key == plan.units[unit].key,
            );
            // A letter may follow out of turn, once it is certain.
            let is_certain = record.may_be_given_up
                || self.is_given_up_untried(*earlier)
                || (plan.waiting.give_up_after.is_some() && record.blamed > 0);
            (plan.stages.in_input_order || (plan.keeps_order() && is_of_key))
                && !(record.is_finished() || is_certain || failed.contains(earlier))
        };
        // A twin gives up its turn to the first of its value, and runs late if that one's results are refused.
        let is_late = |it: &usize| {
            let is_refused = |other: &Planned| {
                other.value == plan.units[*it].value && other.nature == Nature::Refused
            };
            plan.stages.dedupes && plan.units[..*it].iter().any(is_refused)
        };
        let overtaken = (0..unit).find(|it| is_missing(it) && !is_late(it));
        self.require(
            overtaken.is_none(),
            format_args!("order: a result of unit {unit} overtook {overtaken:?}"),
        );
    }

    /// A batch is about to run.
    pub fn check_order(&mut self, worker: usize, batch: &[usize]) {
        let plan = self.plan.clone();
        for (place, &unit) in batch.iter().enumerate().filter(|_| plan.ordered) {
            let key = plan.units[unit].key;
            self.require(
                (self.processes[worker].running.iter()).all(|it| plan.units[*it].key != key),
                format_args!("order: key {key} is in two handlers of worker {worker}"),
            );
            // With no dead letter to confirm, a key goes on as soon as its unit is given up.
            let needs_no_letter = matches!(plan.role, Role::Discarding | Role::Redrive(_));
            let overtaken = (0..unit).find(|earlier| {
                let record = &self.records[*earlier];
                // A unit that is given up out of its turn does not go into its key's lane.
                let is_out_of_lane = plan.units[*earlier].nature == Nature::Unfit
                    && record.may_be_given_up
                    && self.records[unit].was_parked;
                let is_over = record.is_finished()
                    || (needs_no_letter && record.may_be_given_up)
                    || plan.units[*earlier].nature == Nature::Broken
                    || is_out_of_lane;
                plan.units[*earlier].key == key && !is_over && !batch[..place].contains(earlier)
            });
            self.require(
                overtaken.is_none() || !plan.keeps_order(),
                format_args!("order: unit {unit} overtook {overtaken:?}"),
            );
        }
    }
}
