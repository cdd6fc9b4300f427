//! The producer, the supervised workers, and the storm that strikes them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::Credit;
use feedmill::output::Output;
use feedmill::pipeline::{Breaker, End, OrderBy, Until};
use feedmill::{CancellationToken, Outcome, Pipeline, Report};
use futures_util::future::{join_all, join4};
use tokio::time::{Instant, sleep, timeout};

use super::feed::ModelFeed;
use super::handler::ModelHandler;
use super::network::Link;
use super::plan::{Fault, Plan, Role, millis, one_in};
use super::promises::Process;
use super::stages::STEPS;
use super::store::DistantStore;
use super::world::World;

/// The slowest plan needs a fraction of this.
const LONGEST_JOB: Duration = Duration::from_secs(3600);
/// What a stop may take beyond its grace, if the broker answers nothing.
const LONGEST_GOODBYE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);

/// Runs until every worker has the verdict of the last run.
pub async fn play(world: &Arc<World>, state_dir: &Path) {
    let machine = |number: usize| supervise(world, state_dir.join(number.to_string()));
    let workers = join_all((0..world.plan.workers).map(machine));
    let all = join4(produce(world), storm(world), recover(world), workers);
    let ended = timeout(LONGEST_JOB, all).await.is_ok();
    let mut state = world.now();
    let has_recovered = state.recovered_at.is_some();
    state.require(
        has_recovered,
        format_args!("promise 9: healthy units waited for those that are down"),
    );
    state.check_wait_ended(ended, "the job");
}

/// Brings back the units that are down.
async fn recover(world: &World) {
    let Some(down) = world.plan.waiting.down else {
        return;
    };
    sleep(down.least).await;
    while world.plan.isolates() && !world.now().healthy_units_are_finished() {
        sleep(POLL).await;
    }
    let mut state = world.now();
    state.log(format_args!("the units that were down are back"));
    state.recovered_at = Some(Instant::now());
}

async fn produce(world: &World) {
    for run in 0..world.plan.runs {
        sleep(millis(0..=12_000)).await;
        world.change(|state| state.broker.marker = None);
        let odds = fastrand::choice([2, 10, 1000]).unwrap();
        let (units, messages) = (&world.plan.units, &world.plan.stages.messages);
        for _ in messages.iter().filter(|it| units[it.start].run == run) {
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
            (Fault::Unavailable | Fault::CannotStart | Fault::Outage, _) => {
                state.outage = Some((fault, until));
            }
            (Fault::StoreDown | Fault::StoreFull, _) => state.store_fault = Some((fault, until)),
            (Fault::OutputDown, _) => state.output_down_until = Some(until),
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
async fn supervise(world: &Arc<World>, state_dir: PathBuf) {
    let last_run = world.plan.runs - 1;
    let mut awaited = one_in(4).then_some(last_run);
    // A redrive reads no marker, so its letters must all be there before it starts.
    let is_redrive = matches!(world.plan.role, Role::Redrive(_));
    while is_redrive && world.now().broker.marker.is_none() {
        sleep(POLL).await;
    }
    loop {
        sleep(millis(0..=3000)).await;
        let worker = world.change(|state| {
            state.processes.push(Process {
                sealed_run: is_redrive.then_some(0),
                ..Process::default()
            });
            state.processes.len() - 1
        });
        let began = Instant::now();
        let death = world.now().processes[worker].death.clone();
        let end = draw_end(&world.plan, awaited);
        let life = live(
            world,
            worker,
            pipeline(world, worker, end.clone(), &state_dir),
        );
        let report = death.run_until_cancelled(life).await.flatten();
        let Some(report) = report.filter(|_| !death.is_cancelled()) else {
            world.changed.notify_waiters();
            continue;
        };
        let mut state = world.now();
        state.log(format_args!("worker {worker} ends: {report:?}"));
        if let (Outcome::Stopped, Some(limit)) = (report.outcome, end.limit) {
            state.check_limit(&report, limit);
            continue;
        }
        state.check_verdict(worker, &report, began);
        if end.when == Until::CaughtUp {
            continue;
        }
        let has_left_units = report.outcome == Outcome::Stalled && world.plan.role.leaves_units();
        if has_left_units || report.outcome == Outcome::Stopped {
            return;
        }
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

/// Some of a job's workers take only so many units, or only what the log has as they start.
fn draw_end(plan: &Plan, awaited: Option<usize>) -> End {
    let mut end = End::from(Until::Sealed);
    end.run = awaited.map(|run| run.to_string());
    // The model's units come back only after all others are done, and its limit on units out also counts those that come again.
    if plan.role == Role::Job && !plan.isolates() && plan.limits.max_out.is_none() && one_in(3) {
        match plan.terms.log && one_in(2) {
            true => end.when = Until::CaughtUp,
            false => end.limit = Some(fastrand::u64(1..30)),
        }
    }
    end
}

/// One life of a worker. It has no report if it was killed or stopped.
async fn live(world: &Arc<World>, worker: usize, pipeline: Pipeline) -> Option<Report> {
    let stop = CancellationToken::new();
    let stop_a_finished_daemon = async {
        if world.plan.role == Role::Daemon {
            while !world.now().is_all_settled() {
                sleep(POLL).await;
            }
            stop.cancel();
        }
        std::future::pending().await
    };
    let mut run = Box::pin(async {
        tokio::select! {
            biased;
            report = pipeline.run(stop.clone()) => report,
            never = stop_a_finished_daemon => never,
        }
    });
    if let Ok(report) = timeout(millis(0..=15_000), &mut run).await {
        return Some(report);
    }
    let fault = fastrand::choice([Fault::Kill, Fault::Stop]).unwrap();
    if !world.now().suffers(fault) {
        return Some(run.await);
    }
    world.now().log(format_args!("{fault:?} worker {worker}"));
    if fault == Fault::Kill {
        world.change(|state| state.kill(worker));
        return None;
    }
    world.now().processes[worker].stopped = Some(Instant::now());
    stop.cancel();
    let report = timeout(world.plan.grace + LONGEST_GOODBYE, run).await.ok();
    world.now().check_wait_ended(report.is_some(), "a stop");
    report.filter(|report| report.outcome != Outcome::Stopped)
}

fn pipeline(world: &Arc<World>, worker: usize, end: End, state_dir: &Path) -> Pipeline {
    let plan = &world.plan;
    let link = Link {
        world: Arc::clone(world),
        worker,
        session: None,
    };
    let feed = Arc::new(ModelFeed::Source(link.clone()));
    let mut pipeline = Pipeline::new("job", feed, ModelHandler(link.clone()))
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
    if plan.ordered {
        pipeline = pipeline.order_by(OrderBy::Key);
    }
    if let Some(rate) = plan.rate {
        pipeline = pipeline.rate(rate as f64);
    }
    if plan.keeps_notes {
        pipeline = pipeline.state_dir(state_dir);
    }
    let waiting = &plan.waiting;
    pipeline = pipeline.retry_schedule(waiting.schedule.clone());
    if let Some(park) = waiting.park {
        pipeline = pipeline
            .store(Arc::new(DistantStore(link.clone())))
            .park(park);
    }
    if let Some(by) = waiting.breaker_by {
        pipeline = pipeline.breaker_by(by.selector());
    }
    if let Some(age) = waiting.max_age {
        pipeline = pipeline.retry_max_age(age);
    }
    if let Some(patience) = waiting.give_up_after {
        pipeline = pipeline.breaker_give_up_after(patience);
    }
    if plan.stages.has_steps {
        pipeline = pipeline.steps(STEPS.clone());
    }
    if plan.stages.dedupes {
        pipeline = pipeline.dedupe(OrderBy::Json("/1".into()), LONGEST_JOB);
    }
    if plan.stages.has_output {
        pipeline = pipeline.output(Output::feed(Arc::new(ModelFeed::Output(link.clone()))));
    }
    if plan.stages.in_input_order {
        pipeline = pipeline.simulate_input_order();
    }
    let dead = Arc::new(ModelFeed::DeadLetters(link));
    match plan.role {
        Role::Job => pipeline.dead_letters(dead),
        Role::Daemon => pipeline.dead_letters(dead).until(Until::Never),
        Role::Discarding => pipeline.discard_dead_letters(),
        Role::Staying => pipeline,
        Role::Redrive(limit) => pipeline.simulate_redrive(limit),
    }
}
