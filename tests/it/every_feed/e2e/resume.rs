//! A RabbitMQ stream forgets nothing, so only feedmill's position keeps it from replaying.

use serde_json::Value;

use super::job::Job;
use crate::binary::daemon::ask;
use crate::support::{Kind, Signal, bodies, eventually, free_port};

pub async fn a_cut_connection_repeats_nothing_from_first(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(500);
    job.site.produce(&bodies[..400]).await;
    let (config, port) = (job.project.read("feedmill.toml"), free_port());
    let config = format!("admin.listen = '127.0.0.1:{port}'\n{config}");
    job.project.write("feedmill.toml", &config);
    let mut worker = job.start();
    worker.event("admin_listening").await;
    // The handler's file is ahead of the worker, and a batch that is not yet settled would come again.
    eventually("400 settled units", async || {
        let status: Value = serde_json::from_str(&ask(port, "GET /status").await.1).unwrap();
        let work = &status["pipelines"][0];
        (work["handled"] == 400 && work["held_units"] == 0).then_some(())
    })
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
