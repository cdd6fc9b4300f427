//! Any policy together with its state, as one type.

use std::fmt;
use std::sync::Arc;

use super::{And, Consumed, Not, Or, Permanent, Policy, Statistics};

/// A policy and its current state, as a feed takes it. The default is [`Consumed`].
///
/// A clone goes on from the same state, independently. `Keep` is a policy
/// itself, so policies can be combined at run time:
///
/// ```
/// use feedmill::retention::{Consumed, Counted, Keep, Not};
///
/// let either = Keep::any([Keep::new(Consumed), Keep::new(Counted(1000))]);
/// let neither = Keep::new(Not(either));
/// ```
#[derive(Clone)]
pub struct Keep(Arc<dyn Erased>);

impl Keep {
    /// The policy, in its initial state.
    pub fn new(policy: impl Policy) -> Self {
        let state = policy.initial();
        let policy = Arc::new(policy);
        Self(Arc::new(Stateful { policy, state }))
    }

    /// Retains what all of them would: everything, if there is none.
    pub fn all(policies: impl IntoIterator<Item = Self>) -> Self {
        let all = policies.into_iter().reduce(|a, b| Self::new(And(a, b)));
        all.unwrap_or_else(|| Self::new(Permanent))
    }

    /// Retains what any of them would: nothing, if there is none.
    pub fn any(policies: impl IntoIterator<Item = Self>) -> Self {
        let any = policies.into_iter().reduce(|a, b| Self::new(Or(a, b)));
        any.unwrap_or_else(|| Self::new(Not(Permanent)))
    }
}

impl Default for Keep {
    fn default() -> Self {
        Self::new(Consumed)
    }
}

impl fmt::Debug for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keep").finish_non_exhaustive()
    }
}

impl Policy for Keep {
    type State = Self;

    fn initial(&self) -> Self {
        self.clone()
    }

    fn retain(&self, state: Self, statistics: &Statistics<'_>) -> (Self, bool) {
        state.0.retain(statistics)
    }

    fn divides(&self, state: &Self, statistics: &Statistics<'_>) -> bool {
        state.0.divides(statistics)
    }
}

trait Erased: Send + Sync {
    fn retain(&self, statistics: &Statistics<'_>) -> (Keep, bool);
    fn divides(&self, statistics: &Statistics<'_>) -> bool;
}

struct Stateful<P: Policy> {
    policy: Arc<P>,
    state: P::State,
}

impl<P: Policy> Erased for Stateful<P> {
    fn retain(&self, statistics: &Statistics<'_>) -> (Keep, bool) {
        let (state, retained) = self.policy.retain(self.state.clone(), statistics);
        let policy = Arc::clone(&self.policy);
        (Keep(Arc::new(Self { policy, state })), retained)
    }

    fn divides(&self, statistics: &Statistics<'_>) -> bool {
        self.policy.divides(&self.state, statistics)
    }
}
