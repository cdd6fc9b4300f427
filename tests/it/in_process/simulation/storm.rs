//! The faults that strike from outside a worker.

use tokio::time::{Instant, sleep};

use super::chance::millis;
use super::plan::Fault;
use super::world::{State, World};

pub async fn storm(world: &World) {
    loop {
        sleep(world.plan.scale.pause(5000)).await;
        let mut state = world.now();
        let Some(&fault) = fastrand::choice(&world.plan.faults) else {
            return;
        };
        if !state.suffers(fault) {
            return;
        }
        let worker = fastrand::choice(state.living());
        let lasting = millis(0..=12_000).min(state.calm_at - Instant::now());
        let until = Instant::now() + lasting;
        match (fault, worker) {
            (Fault::Unavailable | Fault::CannotStart | Fault::Outage, _) => {
                state.outage = Some((fault, until));
            }
            (Fault::StoreDown | Fault::StoreFull, _) => state.store_fault = Some((fault, until)),
            (Fault::OutputDown, _) => state.output_down_until = Some(until),
            (Fault::Cut, Some(worker)) => state.cut(worker),
            (Fault::Unreachable, Some(worker)) => {
                state.processes[worker].unreachable_until = Some(until);
                state.processes[worker].trouble(lasting);
                if world.plan.is_bound_to_connection() {
                    state.cut(worker);
                }
            }
            (Fault::Freeze, Some(worker)) => {
                let process = &mut state.processes[worker];
                process.frozen_until = process.frozen_until.max(Some(until));
                process.trouble(lasting);
            }
            _ => continue,
        }
        state.log(format_args!("{fault:?} ({worker:?}, {lasting:?})"));
        world.changed.notify_waiters();
    }
}

/// Stops each worker in turn, and its supervisor starts it again.
pub async fn rolling_restart(world: &World) {
    if !world.plan.has(Fault::RollingRestart) {
        return;
    }
    sleep(world.plan.scale.pause(15_000)).await;
    let mut workers = world.now().living();
    workers.retain(|_| world.plan.scale.is_restless());
    for &worker in &workers {
        sleep(world.plan.scale.pause(15_000) / workers.len() as u32).await;
        world.now().processes[worker].restart.cancel();
    }
}

impl State {
    fn living(&self) -> Vec<usize> {
        let is_living = |worker: &usize| !self.processes[*worker].has_ended;
        (0..self.processes.len()).filter(is_living).collect()
    }
}
