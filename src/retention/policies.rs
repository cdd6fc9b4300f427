//! The built-in policies, and the operators that combine any.

use std::time::Duration;

use super::{Policy, Statistics};

/// Retains everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permanent;

impl Policy for Permanent {
    type State = ();

    fn initial(&self) {}

    fn retain(&self, (): (), _: &Statistics<'_>) -> ((), bool) {
        ((), true)
    }
}

/// Retains this many of the newest entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counted(pub u64);

impl Policy for Counted {
    type State = ();

    fn initial(&self) {}

    fn retain(&self, (): (), statistics: &Statistics<'_>) -> ((), bool) {
        ((), statistics.newer < self.0)
    }
}

/// Retains the entries that are no older than this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed(pub Duration);

impl Policy for Timed {
    type State = ();

    fn initial(&self) {}

    fn retain(&self, (): (), statistics: &Statistics<'_>) -> ((), bool) {
        let age = statistics.now.duration_since(statistics.last_timestamp);
        ((), age.is_negative() || age.unsigned_abs() <= self.0)
    }
}

/// Retains what some durable has not settled, and everything while there is no durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consumed;

impl Policy for Consumed {
    type State = ();

    fn initial(&self) {}

    fn retain(&self, (): (), statistics: &Statistics<'_>) -> ((), bool) {
        let slowest = statistics.durables.iter().min();
        (
            (),
            slowest.is_none_or(|&offset| offset <= statistics.last_offset),
        )
    }
}

/// Retains what both would. Both are always asked, each with its own state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct And<A, B>(pub A, pub B);

impl<A: Policy, B: Policy> Policy for And<A, B> {
    type State = (A::State, B::State);

    fn initial(&self) -> Self::State {
        (self.0.initial(), self.1.initial())
    }

    fn retain(&self, (a, b): Self::State, statistics: &Statistics<'_>) -> (Self::State, bool) {
        let (a, first) = self.0.retain(a, statistics);
        let (b, second) = self.1.retain(b, statistics);
        ((a, b), first && second)
    }

    fn divides(&self, (a, b): &Self::State, statistics: &Statistics<'_>) -> bool {
        self.0.divides(a, statistics) || self.1.divides(b, statistics)
    }
}

/// Retains what either would. Both are always asked, each with its own state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Or<A, B>(pub A, pub B);

impl<A: Policy, B: Policy> Policy for Or<A, B> {
    type State = (A::State, B::State);

    fn initial(&self) -> Self::State {
        (self.0.initial(), self.1.initial())
    }

    fn retain(&self, (a, b): Self::State, statistics: &Statistics<'_>) -> (Self::State, bool) {
        let (a, first) = self.0.retain(a, statistics);
        let (b, second) = self.1.retain(b, statistics);
        ((a, b), first || second)
    }

    fn divides(&self, (a, b): &Self::State, statistics: &Statistics<'_>) -> bool {
        self.0.divides(a, statistics) || self.1.divides(b, statistics)
    }
}

/// Retains what the other would not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Not<A>(pub A);

impl<A: Policy> Policy for Not<A> {
    type State = A::State;

    fn initial(&self) -> Self::State {
        self.0.initial()
    }

    fn retain(&self, state: Self::State, statistics: &Statistics<'_>) -> (Self::State, bool) {
        let (state, retained) = self.0.retain(state, statistics);
        (state, !retained)
    }

    fn divides(&self, state: &Self::State, statistics: &Statistics<'_>) -> bool {
        self.0.divides(state, statistics)
    }
}
