//! Which target each unit goes to.

use crate::step::{Conditions, Program, StepFailure};
use crate::unit::{Unit, Verdict, letter};

const NO_ROUTE: &str = "no route matches it, and the handler has no `to` for the rest";

/// Targets are known by their places among the handler's feeds.
pub(crate) struct Routes {
    conditions: Conditions,
    targets: Vec<usize>,
    rest: Option<usize>,
}

impl Routes {
    /// The first condition that holds picks its target, and `rest` takes the other units.
    pub fn new(routes: Vec<(Program, usize)>, rest: Option<usize>) -> Self {
        let (programs, targets) = routes.into_iter().unzip();
        Self {
            conditions: Conditions::new(programs),
            targets,
            rest,
        }
    }

    /// Each unit's target, or its rejection.
    pub async fn choose(&self, units: &[Unit]) -> Vec<Result<usize, Verdict>> {
        let target = |matched: Result<Option<usize>, StepFailure>| match matched {
            Ok(Some(route)) => Ok(self.targets[route]),
            Ok(None) => self.rest.ok_or_else(|| Verdict::reject(NO_ROUTE)),
            Err(StepFailure { reason, detail }) => Err(Verdict::reject(match detail {
                Some(detail) => letter::with_detail(reason, detail),
                None => reason,
            })),
        };
        let matches = self.conditions.first_match(units.to_vec()).await;
        matches.into_iter().map(target).collect()
    }
}
