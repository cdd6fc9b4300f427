//! The part of a plan that is about what comes before and after the handler: steps, `dedupe` and the output.

use std::ops::Range;
use std::sync::LazyLock;

use feedmill::step::Steps;
use feedmill::{Unit, UnitId};

use super::chance::one_in;
use super::plan::{Nature, Plan, Planned};

/// With steps a message is a list of units. It is compiled once, since that takes longer than a seed.
pub static STEPS: LazyLock<Steps> = LazyLock::new(|| {
    let steps = Steps::new().transform(".[]").unwrap();
    steps.filter(".[1] >= 0").unwrap().on_calling_thread()
});

#[derive(Debug, Default)]
pub struct Stages {
    pub has_steps: bool,
    pub dedupes: bool,
    pub has_output: bool,
    pub in_input_order: bool,
    /// The units of each message in the feed. With no steps a message is one unit.
    pub messages: Vec<Range<usize>>,
}

impl Stages {
    /// Draws the messages, and changes the units to fit.
    pub fn apply(&mut self, units: &mut [Planned]) {
        let mut start = 0;
        while start < units.len() {
            let most = if self.has_steps && one_in(2) { 6 } else { 1 };
            let is_of_run = |unit: &&Planned| unit.run == units[start].run;
            let in_run = units[start..].iter().take_while(is_of_run).count();
            let end = start + fastrand::usize(1..=most).min(in_run);
            for unit in start..end {
                (units[unit].key, units[unit].tenant) = (units[start].key, units[start].tenant);
            }
            self.messages.push(start..end);
            start = end;
        }
        let may_fail = units.iter().any(|unit| !unit.nature.is_good());
        for (message, parts) in self.messages.iter().enumerate() {
            for number in parts.clone() {
                let unit = &mut units[number];
                (unit.message, unit.value) = (message, number);
                if self.dedupes && one_in(4) {
                    unit.value = number.saturating_sub(fastrand::usize(..20));
                }
                unit.results = if self.has_output {
                    fastrand::usize(..4)
                } else {
                    0
                };
                if self.has_steps && one_in(5) {
                    unit.nature = Nature::Filtered;
                } else if may_fail && self.has_steps && parts.len() == 1 && one_in(20) {
                    unit.nature = Nature::Broken;
                } else if may_fail && unit.results > 0 && one_in(40) {
                    unit.nature = Nature::Refused;
                }
            }
        }
    }
}

/// A message as the feed delivers it. A unit is its number and its value under `dedupe`.
pub fn message(plan: &Plan, number: usize) -> Unit {
    let part = |unit: usize| match plan.units[unit].nature {
        Nature::Filtered => format!("[{unit},-1]"),
        _ => format!("[{unit},{}]", plan.units[unit].value),
    };
    let parts = plan.stages.messages[number].clone();
    let first = &plan.units[parts.start];
    let body = match plan.stages.has_steps {
        true if first.nature == Nature::Broken => parts.start.to_string(),
        true => format!("[{}]", Vec::from_iter(parts.map(part)).join(",")),
        false => part(parts.start),
    };
    let mut unit = Unit::new(body).with_key(first.key.to_string());
    unit.offset = plan.terms.log.then_some(plan.offsets[number]);
    // Producers repeat their ids, so nothing may rest on those.
    let id = if plan.terms.own_ids { number } else { 0 };
    unit.id = Some(UnitId::new(id.to_string()));
    unit.with_header("tenant", first.tenant.to_string())
}

pub fn result(unit: usize, place: usize) -> Unit {
    Unit::new(format!("[{unit},{place}]"))
}

/// The number of a unit, or of the unit that a result is of.
pub fn number(unit: &Unit) -> usize {
    numbers(unit).next().unwrap()
}

pub fn place(result: &Unit) -> usize {
    numbers(result).nth(1).unwrap()
}

fn numbers(unit: &Unit) -> impl Iterator<Item = usize> {
    let text = std::str::from_utf8(&unit.body).unwrap();
    (text.split(['[', ',', ']'])).filter_map(|number| number.parse().ok())
}
