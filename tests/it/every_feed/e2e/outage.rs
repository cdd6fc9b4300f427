//! Brokers that are late, flaky or gone.

use super::job::{Job, has_leases};
use crate::support::{Kind, Site, bodies};

pub async fn work_starts_when_the_broker_does(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(5);
    job.fill(&bodies).await;
    job.proxy().refuse();
    let mut worker = job.start();
    let complains = |line: &serde_json::Value| {
        let level = line["level"].as_str().unwrap_or_default().to_lowercase();
        level != "info" && line["pipeline"] == "work" && line.to_string().contains(&job.site.name)
    };
    worker
        .log_line("an error that names the feed", complains)
        .await;

    job.proxy().restore();
    worker.wait().await.exited(0);
    assert_eq!(job.handled(), bodies);
}

pub async fn a_connection_cut_in_mid_batch_loses_nothing(kind: Kind) {
    let lease = if has_leases(kind) { "lease = '3s'" } else { "" };
    let job = Job::new(kind, lease).await;
    let bodies = bodies(50);
    job.fill(&bodies).await;
    let worker = job.start_and_hold().await;
    job.proxy().cut();
    job.release();
    worker.wait().await.exited(0);

    let mut handled = job.handled();
    handled.dedup();
    assert_eq!(handled, bodies);
}

pub async fn a_broker_that_is_gone_for_good_fails_the_job(kind: Kind) {
    let job = Job::new(kind, "end.unreachable_after = '3s'").await;
    job.fill(&bodies(5)).await;
    let worker = job.start_and_hold().await;
    job.proxy().refuse();
    job.release();
    worker.wait().await.exited(1);
    assert_eq!(job.report()["outcome"], "failed");
    assert!(
        job.report()["error"]
            .as_str()
            .unwrap()
            .contains(&job.site.name)
    );
}

pub async fn a_missing_feed_fails_the_job_and_is_named(kind: Kind) {
    let job = Job::on(Site::missing(kind), Site::new(Kind::Local).await, "");
    let run = job.run().await.exited(1);
    assert!(run.stderr.contains(&job.site.name), "{}", run.stderr);
    assert_eq!(job.report()["outcome"], "failed");
}
