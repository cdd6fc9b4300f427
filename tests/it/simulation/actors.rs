//! The producer, the supervised workers, and the storm that strikes them.

use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::Credit;
use feedmill::pipeline::{Breaker, End, OrderBy, Until};
use feedmill::{CancellationToken, Outcome, Pipeline, Report};
use futures_util::future::{join_all, join3};
use tokio::time::{Instant, sleep, timeout};

use super::feed::ModelFeed;
use super::handler::ModelHandler;
use super::network::Link;
use super::plan::{Fault, millis, one_in};
use super::promises::Process;
use super::world::World;

/// The slowest plan needs a fraction of this.
const LONGEST_JOB: Duration = Duration::from_secs(3600);
/// What a stop may take beyond its grace, if the broker answers nothing.
const LONGEST_GOODBYE: Duration = Duration::from_secs(20);

/// Runs until every worker has the verdict of the last run.
pub async fn play(world: &Arc<World>) {
    let workers = join_all((0..world.plan.workers).map(|_| supervise(world)));
    let all = join3(produce(world), storm(world), workers);
    let ended = timeout(LONGEST_JOB, all).await.is_ok();
    world.now().check_wait_ended(ended, "the job");
}

async fn produce(world: &World) {
    for run in 0..world.plan.runs {
        sleep(millis(0..=12_000)).await;
        world.change(|state| state.broker.marker = None);
        let odds = fastrand::choice([2, 10, 1000]).unwrap();
        for _ in world.plan.units.iter().filter(|unit| unit.run == run) {
            if one_in(odds) {
                sleep(millis(0..=700)).await;
            }
            world.change(|state| state.broker.publish());
        }
        world.change(|state| {
            state.log(format_args!("run {run} is sealed"));
            state.broker.marker = Some(run);
        });
    }
}

/// The faults that strike from outside a worker.
async fn storm(world: &World) {
    loop {
        sleep(millis(0..=5000)).await;
        let mut state = world.now();
        let Some(fault) = fastrand::choice(world.plan.faults.clone()) else {
            return;
        };
        if !state.suffers(fault) {
            return;
        }
        let alive = (0..state.processes.len()).filter(|at| !state.processes[*at].killed);
        let worker = fastrand::choice(alive.collect::<Vec<_>>());
        let lasting = millis(0..=12_000).min(state.calm_at - Instant::now());
        let until = Instant::now() + lasting;
        match (fault, worker) {
            (Fault::Unavailable | Fault::Outage, _) => state.outage = Some((fault, until)),
            (Fault::Cut, Some(worker)) => state.cut(worker),
            (Fault::Partition, Some(worker)) => {
                state.processes[worker].unreachable_until = Some(until);
                state.processes[worker].trouble(lasting);
                if world.plan.limits.lease.is_none() {
                    state.cut(worker);
                }
            }
            _ => continue,
        }
        state.log(format_args!("{fault:?} ({worker:?}, {lasting:?})"));
        world.changed.notify_waiters();
    }
}

/// Starts a worker again and again, until one has the verdict of the last run.
async fn supervise(world: &Arc<World>) {
    let last_run = world.plan.runs - 1;
    let mut awaited = one_in(4).then_some(last_run);
    loop {
        sleep(millis(0..=3000)).await;
        let worker = world.change(|state| {
            state.processes.push(Process::default());
            state.processes.len() - 1
        });
        let began = Instant::now();
        let Some(report) = live(world, worker, awaited).await else {
            continue;
        };
        let mut state = world.now();
        state.log(format_args!("worker {worker} ends: {report:?}"));
        state.check_verdict(worker, &report, began);
        if matches!(report.outcome, Outcome::Completed | Outcome::Stalled) {
            let run = state.processes[worker].sealed_run;
            state.require(run >= awaited, format_args!("{run:?} is not the run"));
            if run == Some(last_run) {
                return;
            }
            awaited = Some(last_run);
        }
    }
}

/// One life of a worker. It has no report if it was killed or stopped.
async fn live(world: &Arc<World>, worker: usize, awaited: Option<usize>) -> Option<Report> {
    let stop = CancellationToken::new();
    let mut run = Box::pin(pipeline(world, worker, awaited).run(stop.clone()));
    if let Ok(report) = timeout(millis(0..=15_000), &mut run).await {
        return Some(report);
    }
    let fault = fastrand::choice([Fault::Kill, Fault::Stop]).unwrap();
    if !world.now().suffers(fault) {
        return Some(run.await);
    }
    world.now().log(format_args!("{fault:?} worker {worker}"));
    if fault == Fault::Kill {
        world.change(|state| {
            state.processes[worker].killed = true;
            state.cut(worker);
        });
        return None;
    }
    stop.cancel();
    let report = timeout(world.plan.grace + LONGEST_GOODBYE, run).await.ok();
    world.now().check_wait_ended(report.is_some(), "a stop");
    report.filter(|report| report.outcome != Outcome::Stopped)
}

fn pipeline(world: &Arc<World>, worker: usize, awaited: Option<usize>) -> Pipeline {
    let plan = &world.plan;
    let link = Link {
        world: Arc::clone(world),
        worker,
        session: None,
    };
    let mut end = End::from(Until::Sealed);
    end.run = awaited.map(|run| run.to_string());
    let feed = Arc::new(ModelFeed::Source(link.clone()));
    let pipeline = Pipeline::new("job", feed, ModelHandler(link.clone()))
        .dead_letters(Arc::new(ModelFeed::DeadLetters(link)))
        .batch(plan.batch)
        .concurrency(plan.concurrency)
        .hold(Credit {
            units: plan.hold,
            bytes: 1 << 20,
        })
        .retry(plan.retry)
        .breaker(Breaker::FailAfter(Duration::from_secs(45)))
        .timeout(Duration::from_secs(12))
        .grace(plan.grace)
        .until(end);
    match plan.ordered {
        true => pipeline.order_by(OrderBy::Key),
        false => pipeline,
    }
}
