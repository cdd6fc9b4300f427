//! Chooses among jq conditions, for a `forward` handler's routes.

use std::sync::Arc;

use super::failure::StepFailure;
use super::jq::Program;
use super::meter::{self, Allowance, DEFAULT_TIME};
use super::thread::{STACK_LIMIT, StepThread};
use crate::unit::Unit;

const ALLOWANCE: Allowance = Allowance {
    time: DEFAULT_TIME,
    stack: STACK_LIMIT,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Conditions {
    programs: Arc<[Program]>,
    thread: StepThread,
}

impl Conditions {
    pub fn new(programs: Vec<Program>) -> Self {
        Self {
            programs: programs.into(),
            thread: StepThread::default(),
        }
    }

    /// For each unit, the index of the first condition that holds. Dropping the future drops its results.
    pub async fn first_match(&self, units: Vec<Unit>) -> Vec<Result<Option<usize>, StepFailure>> {
        if self.programs.is_empty() {
            return vec![Ok(None); units.len()];
        }
        let programs = Arc::clone(&self.programs);
        let choose = move |unit: Unit| meter::within(ALLOWANCE, || first(&programs, &unit));
        let job = move || units.into_iter().map(choose).collect();
        self.thread.run(job).await
    }
}

fn first(programs: &[Program], unit: &Unit) -> Result<Option<usize>, StepFailure> {
    for (index, program) in programs.iter().enumerate() {
        if program.holds(unit)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
