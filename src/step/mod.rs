//! What happens to a unit before its handler: decode, transform and filter.

use crate::unit::Unit;

/// A pipeline's steps. Give them to [`Pipeline::steps`](crate::Pipeline::steps).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {}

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
    Replaced { units: Vec<Unit>, filtered: u64 },
    /// It is dead-lettered. The reason may be logged, and the detail goes only into the letter.
    Failed {
        reason: String,
        detail: Option<String>,
    },
}

impl Steps {
    pub(crate) fn is_empty(&self) -> bool {
        true
    }

    /// Works through the first units on another thread, and through at least one. It stops early once it has
    /// made `room` units or bytes, or has taken long enough to keep those that are done waiting.
    /// Dropping the future drops its results.
    pub(crate) async fn run(
        &self,
        _pipeline: &str,
        units: Vec<StepInput>,
        _room: crate::feed::Credit,
    ) -> Vec<Stepped> {
        units.iter().map(|_| Stepped::Unchanged).collect()
    }
}
