//! A RabbitMQ stream forgets nothing, so only feedmill's position keeps it from replaying.

use super::job::Job;
use crate::support::{Kind, Signal, bodies};

pub async fn a_cut_connection_repeats_nothing_from_first(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(500);
    job.site.produce(&bodies[..400]).await;
    let mut worker = job.start();
    worker
        .until("400 units", || job.handled().len() == 400)
        .await;
    job.proxy().cut();
    job.site.produce(&bodies[400..]).await;
    job.seal().await;
    worker.wait().await.exited(0);
    assert_eq!(job.started(), bodies);
}

pub async fn a_cut_connection_replays_and_skips_nothing_from_next(kind: Kind) {
    let job = Job::new(kind, "start = 'next'").await;
    job.site.produce(&["history".into()]).await;
    let mut worker = job.start();
    worker.event("subscribed").await;
    job.proxy().refuse();
    let bodies = bodies(200);
    job.site.produce(&bodies).await;
    job.proxy().restore();
    job.seal().await;
    worker.wait().await.exited(0);
    assert_eq!(job.started(), bodies);
}

pub async fn a_restart_with_an_empty_disk_repeats_nothing(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(60);
    job.site.produce(&bodies[..40]).await;
    let mut daemon = job.project.spawn(&["run"]);
    daemon.until("40 units", || job.handled().len() == 40).await;
    daemon.stop(Signal::TERM).await.exited(0);

    std::fs::remove_dir_all(job.site.state.path()).unwrap();
    job.site.produce(&bodies[40..]).await;
    job.seal().await;
    job.run().await.exited(0);
    assert_eq!(job.started(), bodies);
}
