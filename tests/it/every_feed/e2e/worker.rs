//! Workers that are slow, stopped or killed.

use std::time::Duration;

use feedmill::feed::Durable;
use rustix::process::{Pid, kill_process_group};

use super::job::{Job, has_leases, scaled};
use crate::support::{Kind, Process, Signal, bodies};

const LEASE: Duration = Duration::from_secs(3);

async fn sealed_job_with_short_lease(kind: Kind, bodies: &[String]) -> Job {
    let lease = format!("lease = '{LEASE:?}'");
    let job = Job::new(kind, if has_leases(kind) { &lease } else { "" }).await;
    job.fill(bodies).await;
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
    assert_stops_cleanly(kind, |worker| worker.signal(Signal::TERM)).await;
}

pub async fn ctrl_c_does_not_reach_the_handler_and_repeats_nothing(kind: Kind) {
    // A terminal signals the whole foreground group.
    let press = |worker: &mut Process| {
        let group = Pid::from_raw(worker.id().cast_signed()).unwrap();
        kill_process_group(group, Signal::INT).unwrap();
    };
    assert_stops_cleanly(kind, press).await;
}

async fn assert_stops_cleanly(kind: Kind, stop: impl FnOnce(&mut Process)) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(50);
    job.fill(&bodies).await;
    let mut worker = job.start_and_hold().await;
    let running = job.started();
    stop(&mut worker);
    worker.event("pipeline_stopping").await;
    job.release();
    worker.wait().await.exited(4);
    assert_eq!(job.handled(), running);

    job.run().await.exited(0);
    assert_eq!(job.handled(), bodies);
}

pub async fn a_slow_handler_leaves_a_deep_feed_with_its_broker(kind: Kind) {
    const HOLD: usize = 40;
    let job = Job::new(kind, &format!("hold.units = {HOLD}")).await;
    let padded = |body: &String| format!("{body:-<1000}");
    let bodies: Vec<_> = bodies(scaled(kind, 4_000, 100))
        .iter()
        .map(padded)
        .collect();
    job.site.produce(&bodies).await;
    let mut worker = job.start_and_hold().await;
    // Time for a greedy reader to show itself.
    tokio::time::sleep(Duration::from_secs(2)).await;
    if kind.is_rabbitmq_stream() {
        // A stream counts no unit as taken, and sends whole chunks whatever the prefetch.
        let (read, all) = (job.proxy().bytes_from_server(), bodies.concat().len());
        assert!(read < all / 2, "it read {read} bytes of {all}");
    } else {
        let depth = job.site.feed().depth(&Durable::new("work")).await.unwrap();
        assert!(depth.visible as usize >= bodies.len() - HOLD, "{depth:?}");
    }
    worker.signal(Signal::TERM);
    job.release();
    worker.wait().await.exited(4);
}
