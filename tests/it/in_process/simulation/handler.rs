//! A handler that is slow, fails on some units, and has outages.

use std::time::Duration;

use feedmill::handler::Results;
use feedmill::{Answer, Batch, Handler, Verdict, async_trait};
use tokio::time::{Instant, sleep};

use super::chance::{millis, one_in};
use super::network::Link;
use super::plan::{Fault, Nature};
use super::stages::{number, result};
use super::waiting::Symptom;
use super::world::State;

pub struct ModelHandler(pub Link);

/// Keeps a batch's units among the running ones until its call ends or is dropped.
struct Busy<'a>(&'a Link, &'a [usize]);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut state = self.0.world.now();
        let running = &mut state.processes[self.0.worker].running;
        running.retain(|unit| !self.1.contains(unit));
    }
}

#[async_trait]
impl Handler for ModelHandler {
    /// It has results even for the units that fail.
    async fn handle_with_results(&self, batch: &Batch, results: &mut Results) -> Answer {
        for (index, unit) in batch.units.iter().map(number).enumerate() {
            let places = 0..self.0.world.plan.units[unit].results;
            places.for_each(|place| results.push(index, result(unit, place)));
        }
        self.handle(batch).await
    }

    async fn handle(&self, batch: &Batch) -> Answer {
        let Link { world, worker, .. } = &self.0;
        let units: Vec<_> = batch.units.iter().map(number).collect();
        let _busy = Busy(&self.0, &units);
        let hangs = {
            let mut state = world.now();
            if state.processes[*worker].killed {
                return Answer::failed("the worker is dead");
            }
            let hangs = state.suffers(Fault::HandlerHangs) && one_in(15);
            state.log(format_args!(
                "worker {worker} runs {units:?}, hangs: {hangs}"
            ));
            state.check_ownership(*worker, &units);
            state.check_order(*worker, &units);
            state.check_twins(*worker, &units);
            state.check_rate(*worker, units.len());
            state.processes[*worker].running.extend(&units);
            if hangs {
                state.blame_if_alone(*worker, &units, 1);
            }
            let killer = units
                .iter()
                .find(|it| world.plan.units[**it].nature == Nature::Killer);
            killer
                .into_iter()
                .for_each(|it| state.killed_by(*worker, *it));
            hangs || killer.is_some()
        };
        if hangs {
            return std::future::pending().await;
        }
        let is_hot = world.plan.waiting.has_hot_key && world.plan.units[units[0]].key == 0;
        sleep(millis(0..=world.plan.slowest) + millis(0..=2500) * u32::from(is_hot)).await;
        if world.now().processes[*worker].is_frozen() {
            // The call may time out before the thaw.
            world.now().blame_if_alone(*worker, &units, 1);
            self.0.thaw().await;
        }
        let mut state = world.now();
        state.note_answer(*worker, &units);
        let answer = state.answer(*worker, &units);
        for unit in units.iter().filter(|_| answer != Answer::Done) {
            state.records[*unit].start_waiting();
        }
        state.log(format_args!("worker {worker} on {units:?}: {answer:?}"));
        drop(state);
        answer
    }
}

impl State {
    fn answer(&mut self, worker: usize, units: &[usize]) -> Answer {
        let plan = self.plan.clone();
        let holds = |nature| units.iter().any(|unit| plan.units[*unit].nature == nature);
        let outage = self.outage.filter(|(_, until)| Instant::now() < *until);
        if let Some((Fault::Unavailable, _)) = outage {
            // An outage may begin in mid-batch, after the first unit.
            if self.plan.units[units[0]].nature == Nature::Good && one_in(8) {
                let (reason, after) = (String::from("the database went down"), None);
                let rest = vec![Verdict::Unavailable { reason, after }; units.len() - 1];
                let first = self.verdict(worker, units[0]);
                return std::iter::once(first).chain(rest).collect();
            }
            return Answer::Unavailable {
                reason: "the database is down".into(),
                after: one_in(4).then(|| millis(0..=3000)),
            };
        }
        if let Some((Fault::CannotStart, _)) = outage {
            return Answer::CannotStart("its program is missing".into());
        }
        if (units.iter()).any(|unit| self.symptom(*unit) == Some(Symptom::Unavailable(false))) {
            return Answer::unavailable("its endpoint is down");
        }
        if holds(Nature::Unfit) {
            let is_unfit = |index: &usize| plan.units[units[*index]].nature == Nature::Unfit;
            let refuse = |index: usize| {
                self.blame_if_alone(worker, &units[index..=index], plan.retry.attempts);
                (index, "it is not JSON".to_owned())
            };
            return Answer::Unfit((0..units.len()).filter(is_unfit).map(refuse).collect());
        }
        if outage.is_some() || holds(Nature::Poison) {
            self.blame_if_alone(worker, units, 1);
            return Answer::failed("it crashed");
        }
        if holds(Nature::Rejected) && one_in(2) {
            self.blame_if_alone(worker, units, plan.retry.attempts);
            return Answer::Rejected("some unit is wrong".into());
        }
        // An ordered handler skips the units behind one that failed.
        let mut failed_keys = Vec::new();
        let verdict = |&unit: &usize| {
            let key = plan.units[unit].key;
            if plan.ordered && failed_keys.contains(&key) {
                return Verdict::Done;
            }
            let verdict = self.verdict(worker, unit);
            failed_keys.extend((verdict != Verdict::Done).then_some(key));
            verdict
        };
        units.iter().map(verdict).collect()
    }

    fn symptom(&self, unit: usize) -> Option<Symptom> {
        let is_down = self.recovered_at.is_none() && self.plan.goes_down(unit);
        Some(self.plan.waiting.down.filter(|_| is_down)?.symptom)
    }

    fn verdict(&mut self, worker: usize, unit: usize) -> Verdict {
        match self.symptom(unit) {
            Some(Symptom::Failure) => {
                self.blame_if_alone(worker, &[unit], 1);
                return Verdict::retry("its endpoint fails");
            }
            Some(symptom) => {
                return Verdict::Unavailable {
                    reason: "its endpoint is down".into(),
                    after: (symptom == Symptom::RetryAfter).then(|| millis(0..=20_000)),
                };
            }
            None => {}
        }
        let record = &mut self.records[unit];
        match self.plan.units[unit].nature {
            Nature::Rejected => {
                self.blame_if_alone(worker, &[unit], self.plan.retry.attempts);
                Verdict::reject("it is wrong")
            }
            Nature::Flaky(times) if record.failures < times => {
                record.failures += 1;
                self.blame_if_alone(worker, &[unit], 1);
                Verdict::Retry {
                    reason: "its row is locked".into(),
                    // Above `max_backoff`, so that a broker that can delay is asked to.
                    after: one_in(4).then_some(Duration::from_secs(5)),
                }
            }
            _ => {
                record.successes += 1;
                self.check_no_duplicate(unit);
                self.note_if_done(unit);
                Verdict::Done
            }
        }
    }

    pub fn blame_if_alone(&mut self, worker: usize, units: &[usize], attempts: u32) {
        if let [unit] = *units {
            *self.processes[worker].blamed.entry(unit).or_default() += attempts;
            self.records[unit].blamed += attempts;
            self.records[unit].start_waiting();
            self.records[unit].may_be_given_up |=
                self.blamed(worker, unit) >= self.plan.retry.attempts;
        }
    }
}
