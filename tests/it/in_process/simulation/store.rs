//! The model store as one worker reaches it, with all that goes wrong on the way.

use std::sync::Arc;
use std::time::Duration;

use feedmill::async_trait;
use feedmill::store::{
    Counts, Key, KeySummary, ParkedUnit, Removal, Reply, Request, Scope, Sightings, Store,
    StoreError, Sweep,
};
use tokio::time::{Instant, sleep};

use super::chance::{millis, one_in};
use super::network::{Link, Mishap};
use super::plan::Fault;
use super::stages::number;
use super::world::State;

pub struct DistantStore(pub Link);

impl DistantStore {
    /// One round trip. A request that is lost may still arrive, much later.
    async fn call<T: Send>(
        &self,
        effect: impl FnOnce(&mut State) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Link { world, worker, .. } = &self.0;
        self.0.travel().await;
        {
            let mut state = world.now();
            if state.processes[*worker].killed || state.store_has(Fault::StoreDown) {
                state.processes[*worker].trouble(Duration::ZERO);
                return Err(StoreError::retry("it is down"));
            }
        }
        let mishap = self.0.mishap();
        match mishap {
            Some(Mishap::Silence) => return std::future::pending().await,
            Some(Mishap::RequestLost) => {
                let (world, worker) = (Arc::clone(world), *worker);
                if one_in(2) {
                    tokio::spawn(async move {
                        sleep(millis(0..=8000)).await;
                        let state = &mut *world.now();
                        // Nobody is left to learn what it did, so the fault lasts until now.
                        if state.processes[worker].has_ended {
                            state.processes[worker].trouble(Duration::ZERO);
                        }
                        effect(state).is_ok()
                    });
                }
                return Err(StoreError::retry("the call failed"));
            }
            _ => {}
        }
        let result = effect(&mut world.now());
        self.0.travel().await;
        mishap.map_or(result, |_| Err(StoreError::retry("the reply was lost")))
    }
}

impl State {
    fn parked_units(&self) -> Vec<usize> {
        self.store.units().map(number).collect()
    }

    pub fn is_parked(&self, unit: usize) -> bool {
        self.records[unit].was_parked && self.store.units().any(|it| number(it) == unit)
    }

    fn store_has(&self, fault: Fault) -> bool {
        (self.store_fault).is_some_and(|(it, until)| it == fault && Instant::now() < until)
    }

    fn exchange(&mut self, worker: usize, request: Request) -> Result<Reply, StoreError> {
        let Some(changes) = &request.changes else {
            return self.store.exchange(request);
        };
        let appended = changes.appends.iter().flat_map(|append| &append.units);
        let appended: Vec<_> = appended.map(|(_, parked)| number(&parked.unit)).collect();
        self.check_memory_is_bounded(worker, changes.budget.units);
        let (before, waits) = (self.parked_units(), changes.releases.len());
        self.store.full_at = self.store_has(Fault::StoreFull).then_some(0);
        let reply = self.store.exchange(request)?;
        let after = self.parked_units();

        let claimed = reply.claimed.iter().map(|lane| &lane.head);
        let taken = reply
            .fetched
            .iter()
            .flatten()
            .chain(claimed)
            .flat_map(|it| &it.units);
        let taken: Vec<_> = taken.map(|(_, parked)| number(&parked.unit)).collect();
        self.log(format_args!(
            "worker {worker} parks {appended:?} ({:?}), releases {waits}, takes {taken:?}; the store has {after:?}",
            reply.appended
        ));
        for unit in before.iter().filter(|unit| !after.contains(unit)) {
            self.check_removal_from_store(worker, *unit);
        }
        for unit in appended.into_iter().filter(|unit| after.contains(unit)) {
            self.records[unit].was_parked = true;
            self.records[unit].start_waiting();
            self.lend_from_store(worker, unit);
        }
        taken
            .into_iter()
            .for_each(|it| self.lend_from_store(worker, it));
        Ok(reply)
    }
}

fn unused<T>() -> Result<T, StoreError> {
    Err(StoreError::fatal("only an operator asks that"))
}

#[async_trait]
impl Store for DistantStore {
    async fn exchange(&self, _: &Scope, request: Request) -> Result<Reply, StoreError> {
        let worker = self.0.worker;
        for append in request.changes.iter().flat_map(|it| &it.appends) {
            for (_, parked) in &append.units {
                (self.0.world.now()).check_answer_counts(worker, number(&parked.unit));
            }
        }
        self.call(move |state| state.exchange(worker, request))
            .await
    }

    async fn seen(&self, _: &Scope, request: Sightings) -> Result<Vec<bool>, StoreError> {
        self.call(|state| Ok(state.store.seen(request))).await
    }

    async fn clear_seen(&self, _: &Scope) -> Result<(), StoreError> {
        unused()
    }

    async fn counts(&self, _: &Scope) -> Result<Counts, StoreError> {
        self.call(|state| Ok(state.store.counts())).await
    }

    async fn sweep(&self, _: &Scope, which: Sweep) -> Result<(), StoreError> {
        let sweep = move |state: &mut State| {
            state.store.sweep(which);
            Ok(())
        };
        self.call(sweep).await
    }

    async fn keys(&self, _: &Scope, _: usize) -> Result<Vec<KeySummary>, StoreError> {
        unused()
    }

    async fn units(
        &self,
        _: &Scope,
        _: Option<&Key>,
        _: &mut (dyn FnMut(ParkedUnit) -> bool + Send),
    ) -> Result<(), StoreError> {
        unused()
    }

    async fn make_due(&self, _: &Scope, _: Option<&Key>) -> Result<u64, StoreError> {
        unused()
    }

    async fn remove(&self, _: &Scope, _: Removal) -> Result<u64, StoreError> {
        unused()
    }

    async fn check(&self) -> Result<(), StoreError> {
        unused()
    }
}
