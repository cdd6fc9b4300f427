//! The producer and the supervised workers.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use feedmill::pipeline::{End, Until};
use feedmill::{CancellationToken, Outcome, Pipeline, Report};
use futures_util::future::{Either, join_all, join5, select};
use tokio::time::{Instant, sleep, timeout};

use super::chance::{millis, one_in};
use super::network::Link;
use super::partitioned::watch_sharing;
use super::plan::{Fault, Plan, Role};
use super::process::Process;
use super::settings::{LONGEST_JOB, pipeline};
use super::storm::{rolling_restart, storm};
use super::world::World;

/// What a stop may take beyond its grace, if the broker answers nothing.
const LONGEST_GOODBYE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);

/// Runs until every worker has the verdict of the last run.
pub async fn play(world: &Arc<World>, state_dir: &Path) {
    let machine = |number: usize| supervise(world, number, state_dir.join(number.to_string()));
    let workers = join_all((0..world.plan.workers).map(machine));
    let faults = (storm(world), rolling_restart(world));
    let all = join5(produce(world), faults.0, faults.1, recover(world), workers);
    let is_broken = world.now().is_broken.clone();
    let ended = tokio::select! {
        biased;
        () = is_broken.cancelled() => return,
        ended = timeout(LONGEST_JOB, all) => ended.is_ok(),
        () = watch_sharing(world) => false,
    };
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
        sleep(world.plan.scale.pause(12_000)).await;
        world.change(|state| state.broker.marker = None);
        let odds = fastrand::choice([2, 10, 1000]).unwrap();
        let (units, messages) = (&world.plan.units, &world.plan.stages.messages);
        for _ in messages.iter().filter(|it| units[it.start].run == run) {
            if one_in(odds) {
                sleep(millis(0..=700) / (messages.len() / 50).max(1) as u32).await;
            }
            world.change(|state| state.publish());
        }
        world.change(|state| {
            state.log(format_args!("run {run} is sealed"));
            state.broker.marker = Some(run);
        });
    }
}

/// Starts a worker again and again, until one has the verdict of the last run.
async fn supervise(world: &Arc<World>, machine: usize, state_dir: PathBuf) {
    let last_run = world.plan.runs - 1;
    let mut awaited = one_in(4).then_some(last_run);
    // A redrive reads no marker, so its letters must all be there before it starts.
    let is_redrive = matches!(world.plan.role, Role::Redrive(_));
    while is_redrive && world.now().broker.marker.is_none() {
        sleep(POLL).await;
    }
    // Some machines join late, and some leave for good.
    let comes_and_goes = machine > 0 && world.plan.partitions.is_some();
    if comes_and_goes && world.plan.scale.is_restless() && one_in(2) {
        sleep(world.plan.scale.pause(20_000)).await;
    }
    loop {
        sleep(world.plan.scale.pause(3000)).await;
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
        let link = Link {
            world: Arc::clone(world),
            worker,
            session: None,
        };
        let life = live(&link, pipeline(link.clone(), end.clone(), &state_dir));
        let report = death.run_until_cancelled(life).await.flatten();
        world.now().processes[worker].has_ended = true;
        let Some(report) = report.filter(|_| !death.is_cancelled()) else {
            world.changed.notify_waiters();
            match comes_and_goes && one_in(5) {
                true => return,
                false => continue,
            }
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
async fn live(link: &Link, pipeline: Pipeline) -> Option<Report> {
    let (world, worker, stop) = (&link.world, link.worker, CancellationToken::new());
    let stop_a_finished_daemon = async {
        if world.plan.role == Role::Daemon {
            while !world.now().is_daemon_finished() {
                sleep(POLL).await;
            }
            stop.cancel();
        }
        std::future::pending().await
    };
    let mut run = Box::pin(async {
        tokio::select! {
            biased;
            report = unless_frozen(link, pipeline.run(stop.clone())) => report,
            never = stop_a_finished_daemon => never,
        }
    });
    let fault = match select(&mut run, pin!(next_blow(world, worker))).await {
        Either::Left((report, _)) => return Some(report),
        Either::Right((fault, _)) => fault,
    };
    world.now().log(format_args!("{fault:?} worker {worker}"));
    if fault == Fault::Kill {
        world.change(|state| state.kill(worker));
        return None;
    }
    world.now().processes[worker].stopped = Some(Instant::now());
    world.now().seats.unsteady_until(Instant::now());
    stop.cancel();
    let frozen = world.plan.scale.storm() * u32::from(world.plan.has(Fault::Freeze));
    let report = timeout(world.plan.grace + LONGEST_GOODBYE + frozen, run).await;
    world.now().check_wait_ended(report.is_ok(), "a stop");
    report.ok().filter(|it| it.outcome != Outcome::Stopped)
}

/// Waits for the kill or the stop that ends a worker's life, if one does.
async fn next_blow(world: &World, worker: usize) -> Fault {
    let restart = world.now().processes[worker].restart.clone();
    let by_chance = async {
        sleep(world.plan.scale.pause(15_000)).await;
        let fault = fastrand::choice([Fault::Kill, Fault::Stop]).unwrap();
        if !world.now().suffers(fault) || !world.plan.scale.is_restless() {
            std::future::pending::<()>().await;
        }
        fault
    };
    (restart.run_until_cancelled(by_chance).await).unwrap_or(Fault::RollingRestart)
}

/// Keeps a frozen worker's loop from turning. Its tasks stop in the calls that they make on the models.
async fn unless_frozen<T>(link: &Link, run: impl Future<Output = T>) -> T {
    let mut run = pin!(run);
    loop {
        link.thaw().await;
        let turn = std::future::poll_fn(|context| match link.frozen_until() {
            Some(_) => Poll::Ready(None),
            None => run.as_mut().poll(context).map(Some),
        });
        if let Some(result) = turn.await {
            return result;
        }
    }
}
