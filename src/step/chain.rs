//! Takes one unit through the steps.

use std::borrow::Cow;
use std::time::Duration;

use super::decode::{Decoding, forget_encoding};
use super::failure::StepFailure;
use super::jq::Program;
use super::meter::{self, Allowance, DEFAULT_TIME, MAX_BYTES, MAX_OUTPUTS};
use crate::unit::{Unit, UnitId};

/// A unit for the steps.
#[derive(Clone, Debug)]
pub(crate) struct StepInput {
    pub unit: Unit,
    /// It is a dead letter that had passed the steps, so only `redrive --transform` applies.
    pub has_passed: bool,
}

/// What the steps have made of one unit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stepped {
    /// It goes on as it is.
    Unchanged,
    /// Nothing goes on. So many units count as filtered, and at least one.
    Dropped(u64),
    /// These go on in its place, and are at least one. They have their ids, and all else that
    /// they take from it. Of the transform's other outputs, so many were filtered out.
    Replaced {
        units: Vec<Unit>,
        /// Each unit's place among all the outputs, as in its id.
        places: Vec<usize>,
        filtered: u64,
    },
    /// It is dead-lettered. The reason may be logged, and the detail goes only into the letter.
    Failed {
        reason: String,
        detail: Option<String>,
    },
}

/// The steps, in the order in which they run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Chain {
    /// The program of `redrive --transform`.
    pub mend: Option<Program>,
    pub decode: Vec<Decoding>,
    pub transform: Option<Program>,
    pub filter: Option<Program>,
    pub timeout: Option<Duration>,
}

impl Chain {
    pub fn apply(&self, pipeline: &str, input: &StepInput, stack: usize) -> Stepped {
        let time = self.timeout.unwrap_or(DEFAULT_TIME);
        let mut step = "";
        let work = || self.try_apply(pipeline, input, &mut step);
        meter::within(Allowance { time, stack }, work).unwrap_or_else(|failure| {
            let StepFailure { reason, detail } = failure.of(step);
            Stepped::Failed { reason, detail }
        })
    }

    /// `step` names the one that is running, since a limit returns nothing from here.
    fn try_apply(
        &self,
        pipeline: &str,
        input: &StepInput,
        step: &mut &'static str,
    ) -> Result<Stepped, StepFailure> {
        let mut unit = Cow::Borrowed(&input.unit);
        if let Some(program) = &self.mend {
            *step = "--transform";
            unit = Cow::Owned(mend(program, &unit)?);
        }
        if !input.has_passed {
            *step = "decode";
            for decoding in &self.decode {
                if let Some(decoded) = decoding.apply(&unit)? {
                    unit = Cow::Owned(decoded);
                }
            }
            if let Some(program) = &self.transform {
                return self.split(program, pipeline, &unit, step);
            }
            if !self.passes(&unit, step)? {
                return Ok(Stepped::Dropped(1));
            }
        }
        Ok(match unit {
            Cow::Borrowed(_) => Stepped::Unchanged,
            Cow::Owned(unit) => Stepped::Replaced {
                units: vec![unit],
                places: vec![0],
                filtered: 0,
            },
        })
    }

    fn passes(&self, unit: &Unit, step: &mut &'static str) -> Result<bool, StepFailure> {
        *step = "filter";
        (self.filter.as_ref()).map_or(Ok(true), |filter| filter.holds(unit))
    }

    /// An output's id counts those that are filtered out too, so a change of filter changes no id.
    fn split(
        &self,
        transform: &Program,
        pipeline: &str,
        source: &Unit,
        step: &mut &'static str,
    ) -> Result<Stepped, StepFailure> {
        *step = "transform";
        let (mut units, mut places, mut outputs, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        for (place, body) in transform.bodies(source).enumerate() {
            let id = |id: &UnitId| UnitId::new(format!("{id}#{pipeline}.{place}"));
            let mut child = Unit {
                body: body?,
                id: source.id.as_ref().map(id),
                ..source.clone()
            };
            forget_encoding(&mut child.headers, |_| true);
            (outputs, bytes) = (outputs + 1, bytes + child.size());
            if outputs > MAX_OUTPUTS {
                return Err(StepFailure::new(format!(
                    "it gives over {MAX_OUTPUTS} outputs"
                )));
            }
            if bytes > MAX_BYTES {
                let most = MAX_BYTES >> 20;
                return Err(StepFailure::new(format!(
                    "its outputs come to over {most} MiB"
                )));
            }
            if self.passes(&child, step)? {
                units.push(child);
                places.push(place);
            }
            *step = "transform";
        }
        Ok(match units.len() as u64 {
            0 => Stepped::Dropped(outputs.max(1)),
            kept => Stepped::Replaced {
                units,
                places,
                filtered: outputs - kept,
            },
        })
    }
}

/// A letter is the last copy of its unit, so a program that gives nothing must not drop it.
fn mend(program: &Program, letter: &Unit) -> Result<Unit, StepFailure> {
    let mut bodies = program.bodies(letter);
    match (bodies.next().transpose()?, bodies.next().transpose()?) {
        (Some(body), None) => Ok(Unit {
            body,
            ..letter.clone()
        }),
        (None, _) => Err(StepFailure::new("it must give one output, and gave none")),
        _ => Err(StepFailure::new(
            "it must give one output, and gave several",
        )),
    }
}
