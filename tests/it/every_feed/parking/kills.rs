//! `SIGKILL` at each step of a move. The handler's gate and a silent proxy hold the step open.

use super::tenants::{Tenants, postgres, status};
use crate::binary::daemon::ask;
use crate::support::{Broker, Kind, PrivateBroker, Process, Proxy, Signal, eventually};

const ROUNDS: usize = 3;
const LEASE: &str = "lease = '3s'";

/// A sealed job whose tenant `a` is down, and the proxy before its store.
async fn job(kind: Kind) -> (Tenants, Proxy) {
    let store = Proxy::to(&Broker::Postgres.url());
    let job = Tenants::new(kind, &postgres(&store.url()), LEASE).await;
    job.set("down-a");
    job.publish(0..ROUNDS).await;
    job.seal().await;
    (job, store)
}

/// Starts a worker, and silences the proxy just before the handler answers for `a`.
async fn answer_into_silence(job: &Tenants, proxy: &Proxy) -> Process {
    job.set("gate");
    let (mut worker, port) = job.start_watched().await;
    worker
        .until("the gate", || job.project.path("at-gate").exists())
        .await;
    proxy.silence();
    job.unset("gate");
    eventually("the answer", async || {
        (status(port).await["running"] == 0).then_some(())
    })
    .await;
    worker
}

/// What the proxy held back dies with the worker.
async fn kill(worker: Process, proxy: &Proxy) {
    worker.stop(Signal::KILL).await;
    proxy.cut();
    proxy.restore();
}

/// Runs the job to its end. A tenant that was never parked may repeat, as after any kill.
async fn recover(job: &Tenants) {
    job.unset("down-a");
    job.retry_now().await;
    job.run().await.exited(0);
    job.assert_at_least_once("b", ROUNDS);
    job.assert_at_least_once("c", ROUNDS);
    assert_eq!(job.parked().await["units"], 0);
}

pub async fn a_kill_before_the_stores_commit_leaves_the_units_in_the_feed(kind: Kind) {
    let (job, store) = job(kind).await;
    let worker = answer_into_silence(&job, &store).await;
    kill(worker, &store).await;
    assert_eq!(job.parked().await["units"], 0);
    recover(&job).await;
    job.assert_once("a", ROUNDS);
}

pub async fn a_kill_between_the_commit_and_the_settlement_loses_nothing(kind: Kind) {
    let (job, _store) = job(kind).await;
    let worker = answer_into_silence(&job, job.proxy()).await;
    eventually("the commit", async || {
        (job.parked().await["units"] != 0).then_some(())
    })
    .await;
    kill(worker, job.proxy()).await;
    eventually("the feed's copies", async || {
        (!job.depth().await.is_empty()).then_some(())
    })
    .await;
    recover(&job).await;
    match kind {
        // An AMQP queue gives its copy no name by which it could be known.
        Kind::Quorum(_) | Kind::Classic(_) => job.assert_at_least_once("a", ROUNDS),
        _ => job.assert_once("a", ROUNDS),
    }
}

/// Returns the worker once all of `a` is parked, and the feed has nothing left.
async fn park(job: &Tenants) -> Process {
    let mut worker = job.start();
    job.reach(&mut worker, ROUNDS, 2 * ROUNDS).await;
    eventually("the settlement", async || {
        job.depth().await.is_empty().then_some(())
    })
    .await;
    worker
}

pub async fn a_kill_after_the_settlement_repeats_nothing(kind: Kind) {
    let (job, _store) = job(kind).await;
    park(&job).await.stop(Signal::KILL).await;
    let units = job.project.run(&["parked", "work", "--key", "a"]).await;
    let units = units.exited(0).stdout;
    assert!(units.contains(r#""deliveries":1,"#), "{units}");
    recover(&job).await;
    for tenant in ["a", "b", "c"] {
        job.assert_once(tenant, ROUNDS);
    }
}

pub async fn a_kill_before_a_parked_units_removal_runs_it_again(kind: Kind) {
    let (job, store) = job(kind).await;
    park(&job).await.stop(Signal::TERM).await.exited(4);
    job.unset("down-a");
    job.retry_now().await;
    let worker = answer_into_silence(&job, &store).await;
    kill(worker, &store).await;
    assert_eq!(job.parked().await["units"], ROUNDS);
    assert_eq!(job.handled_of("a")[0], "a-00");

    std::fs::remove_file(job.project.path("handled")).unwrap();
    job.run().await.exited(0);
    job.assert_once("a", ROUNDS);
}

pub async fn two_workers_lose_nothing_when_postgres_is_killed_own_broker(kind: Kind) {
    let server = PrivateBroker::start(Broker::Postgres, "").await;
    let job = Tenants::new(kind, &postgres(&server.url()), "").await;
    job.set("down-a");
    let (mut one, one_port) = job.start_watched().await;
    let (two, two_port) = job.start_watched().await;
    job.publish(0..ROUNDS).await;
    job.reach(&mut one, ROUNDS, 2 * ROUNDS).await;

    server.kill().await;
    // These would succeed, and so overtake the parked ones, if a worker ran them without asking.
    job.unset("down-a");
    job.publish(ROUNDS..2 * ROUNDS).await;
    job.seal().await;
    eventually(
        "a worker that holds units and blames the store",
        async || {
            for port in [one_port, two_port] {
                let (code, why) = ask(port, "GET /readyz").await;
                if code == 503 && why.contains("the store") && status(port).await["held_units"] != 0
                {
                    return Some(());
                }
            }
            None
        },
    )
    .await;

    server.restart().await;
    job.retry_now().await;
    one.wait().await.exited(0);
    two.wait().await.exited(0);
    for tenant in ["a", "b", "c"] {
        job.assert_once(tenant, 2 * ROUNDS);
    }
}
