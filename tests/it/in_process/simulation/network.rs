//! The way from one worker to its brokers, and all that goes wrong on it.

use std::sync::Arc;
use std::time::Duration;

use feedmill::FeedError;
use feedmill::feed::Remedy;
use tokio::time::{Instant, sleep, sleep_until};

use super::chance::{millis, one_in};
use super::plan::Fault;
use super::world::{State, World};

/// The pipeline gives up on a silent call after this long.
const SILENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Link {
    pub world: Arc<World>,
    pub worker: usize,
    /// The session that calls belong to, if any.
    pub session: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    RequestLost,
    ReplyLost,
    Silence,
}

impl Link {
    /// A round trip that may give some reader more to take.
    pub async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T, FeedError> {
        let wake = |state: &mut State| {
            self.world.changed.notify_waiters();
            effect(state)
        };
        self.ask(wake).await
    }

    /// One round trip, in the middle of which `effect` may run on the broker.
    pub async fn ask<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T, FeedError> {
        self.travel().await;
        self.reach()?;
        let mishap = self.mishap();
        match mishap {
            Some(Mishap::Silence) => return std::future::pending().await,
            Some(Mishap::RequestLost) => return Err(self.fail()),
            _ => {}
        }
        let result = effect(&mut self.world.now());
        self.travel().await;
        mishap.map_or(Ok(result), |_| Err(self.fail()))
    }

    /// One way between the worker and a server.
    pub async fn travel(&self) {
        sleep(millis(0..=15)).await;
        self.thaw().await;
    }

    /// Waits while the worker is frozen.
    pub async fn thaw(&self) {
        while let Some(until) = self.frozen_until() {
            sleep_until(until).await;
        }
    }

    pub fn frozen_until(&self) -> Option<Instant> {
        let may_freeze = self.world.plan.has(Fault::Freeze);
        let until = may_freeze.then(|| self.world.now().processes[self.worker].frozen_until)?;
        until.filter(|it| *it > Instant::now())
    }

    /// Fails if a call made now cannot arrive.
    pub fn reach(&self) -> Result<(), FeedError> {
        let state = self.world.now();
        let process = &state.processes[self.worker];
        let is_closed = |session: usize| state.broker.sessions[session].closed;
        if process.killed || self.session.is_some_and(is_closed) {
            Err(FeedError::reopen("feed", "the connection is gone"))
        } else if process.unreachable_until > Some(Instant::now()) {
            Err(FeedError::retry("feed", "the broker cannot be reached"))
        } else {
            Ok(())
        }
    }

    /// Whether one entry of a bulk call fails by itself.
    pub fn entry_fails(&self, state: &mut State) -> Option<FeedError> {
        (state.suffers(Fault::BadCalls) && one_in(10)).then(|| {
            state.processes[self.worker].trouble(Duration::ZERO);
            FeedError::retry("feed", "the entry was throttled")
        })
    }

    pub fn mishap(&self) -> Option<Mishap> {
        let mut state = self.world.now();
        if !state.suffers(Fault::BadCalls) {
            return None;
        }
        let (mishap, lasting) = match fastrand::u32(..400) {
            0 => (Mishap::Silence, SILENCE),
            1..20 => (Mishap::RequestLost, Duration::ZERO),
            20..40 => (Mishap::ReplyLost, Duration::ZERO),
            _ => return None,
        };
        state.log(format_args!("worker {}: {mishap:?}", self.worker));
        state.processes[self.worker].trouble(lasting);
        Some(mishap)
    }

    fn fail(&self) -> FeedError {
        let is_bound = self.session.is_some() && self.world.plan.is_bound_to_connection();
        if is_bound {
            self.world.change(|state| state.cut(self.worker));
        }
        let remedy = if is_bound {
            Remedy::Reopen
        } else {
            Remedy::Retry
        };
        FeedError::new(remedy, "feed", "the call failed")
    }
}
