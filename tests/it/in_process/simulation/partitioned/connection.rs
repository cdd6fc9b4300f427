//! What a member and its subscriptions share. Once all of them are dropped, the worker is gone.

use std::time::Duration;

use feedmill::FeedError;
use tokio::time::Instant;

use super::super::network::Link;
use super::super::world::State;

/// A worker that is stopped before the answer to its join has come cannot leave.
const JOINING: Duration = Duration::from_millis(20);

pub struct Connection {
    link: Link,
    seat: usize,
    joined: Instant,
}

impl Connection {
    pub fn new(link: Link, seat: usize) -> Self {
        let joined = Instant::now();
        Self { link, seat, joined }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn seat(&self) -> usize {
        self.seat
    }

    /// Fails if the worker can tell that it has lost its seat.
    pub fn check(&self, state: &State) -> Result<(), FeedError> {
        let seat = state.seats.get(self.seat);
        let is_told = !state.plan.layout().is_silent && !state.processes[seat.worker].is_absent();
        match seat.is_cut || (seat.is_gone && is_told) {
            true => Err(FeedError::reopen("feed", "the membership is gone")),
            false => Ok(()),
        }
    }

    pub async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T, FeedError> {
        let checked = |state: &mut State| self.check(state).map(|()| effect(state));
        self.link.ask(checked).await?
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.link.world.now();
        let (layout, process) = (state.plan.layout(), &state.processes[self.link.worker]);
        let is_seen = layout.sees_deaths && !process.is_absent();
        if self.joined.elapsed() < JOINING {
            state.seats.unsteady_until(Instant::now() + layout.lease);
        }
        if is_seen {
            state.end_seat(self.seat);
        }
    }
}
