//! Workers that are slow, stopped or killed.

use std::time::Duration;

use super::job::Job;
use crate::support::{Kind, Signal, bodies};

const LEASE: Duration = Duration::from_secs(3);

async fn sealed_job_with_short_lease(kind: Kind, bodies: &[String]) -> Job {
    let leased = !matches!(kind, Kind::Stream(_) | Kind::Quorum(_) | Kind::Classic(_));
    let lease = format!("lease = '{LEASE:?}'");
    let job = Job::new(kind, if leased { &lease } else { "" }).await;
    job.site.produce(bodies).await;
    job.seal().await;
    job
}

pub async fn a_handler_slower_than_the_lease_sees_nothing_twice(kind: Kind) {
    // Two batches for the slow worker: one in its handler, and one waiting behind it.
    let bodies = bodies(20);
    let job = sealed_job_with_short_lease(kind, &bodies).await;
    let mut slow = job.start_slow(3 * LEASE);
    slow.until("a batch", || !job.started().is_empty()).await;
    let other = job.start();
    slow.wait().await.exited(0);
    other.wait().await.exited(0);
    assert_eq!(job.started(), bodies);
    assert_eq!(job.handled(), bodies);
}

pub async fn units_held_by_a_killed_worker_come_again(kind: Kind) {
    let bodies = bodies(30);
    let job = sealed_job_with_short_lease(kind, &bodies).await;
    job.start_and_hold().await.stop(Signal::KILL).await;
    job.release();
    job.run().await.exited(0);
    assert_eq!(job.report()["handled"], bodies.len());
    assert_eq!(job.handled(), bodies);
}

pub async fn sigterm_finishes_the_running_batch_and_repeats_nothing(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(50);
    job.site.produce(&bodies).await;
    job.seal().await;
    let mut worker = job.start_and_hold().await;
    let running = job.started();
    worker.signal(Signal::TERM);
    worker.event("pipeline_stopping").await;
    job.release();
    worker.wait().await.exited(4);
    assert_eq!(job.handled(), running);

    job.run().await.exited(0);
    assert_eq!(job.handled(), bodies);
}
