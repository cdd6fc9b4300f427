//! `--until caught-up`, `--limit` and `--sealed-within`.

use feedmill::feed::Marker;

use crate::every_feed::e2e::job::Job;
use crate::support::{Kind, bodies};

pub async fn a_caught_up_job_ends_on_a_busy_log_and_the_next_goes_on_from_there(kind: Kind) {
    let job = Job::new(kind, "end.when = 'caught-up'\nconcurrency = 4").await;
    let bodies = bodies(90);
    job.site.produce(&bodies[..25]).await;
    job.project.write("gate", "");
    let mut worker = job.project.spawn(&["run"]);
    worker.until("a batch", || !job.started().is_empty()).await;
    job.site.produce(&bodies[25..]).await;
    job.release();
    worker.wait().await.exited(0);
    assert_eq!(job.started(), bodies[..25]);

    for _ in 0..2 {
        job.project.run(&["run"]).await.exited(0);
        assert_eq!(job.started(), bodies);
    }
}

pub async fn a_limit_takes_exactly_so_many_and_leaves_the_rest(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(40);
    job.fill(&bodies).await;
    let limited = |limit| ["run", "--until", "sealed", "--limit", limit];
    job.project.run(&limited("13")).await.exited(4);
    assert_eq!(job.handled().len(), 13);
    assert_eq!(job.started(), job.handled());

    job.project.run(&limited("100")).await.exited(0);
    assert_eq!(job.started(), bodies);
}

pub async fn an_old_marker_ends_no_job_that_wants_a_recent_one(kind: Kind) {
    let job = Job::new(kind, "end.sealed_within = '1h'").await;
    let bodies = bodies(6);
    job.site.produce(&bodies[..3]).await;
    let mut monday = Marker::new("monday");
    monday.sealed = Some("2020-01-06T10:00:00Z".parse().unwrap());
    job.site.feed().set_marker(Some(&monday)).await.unwrap();

    let mut worker = job.start();
    worker
        .until("three units", || job.handled().len() == 3)
        .await;
    job.site.produce(&bodies[3..]).await;
    let seal = ["seal", &job.site.name, "--run", "tuesday"];
    job.project.run(&seal).await.exited(0);
    worker.wait().await.exited(0);
    assert_eq!(job.handled(), bodies);
    assert_eq!(job.report()["run"], "tuesday");
}

pub async fn a_queue_cannot_be_caught_up_with_or_replayed(kind: Kind) {
    let job = Job::new(kind, "").await;
    for command in [
        &["run", "--until", "caught-up"][..],
        &["replay", "work", "--from", "first"],
        &["peek", &job.site.name, "--from", "1h ago"],
    ] {
        let refused = job.project.run(command).await.exited(2);
        assert!(refused.stderr.contains("queue"), "{}", refused.stderr);
    }
    let config = job.project.read("feedmill.toml") + "\nend.when = 'caught-up'";
    job.project.write("feedmill.toml", config);
    let refused = job.project.run(&["check"]).await.exited(2);
    assert!(
        refused.stderr.contains("a queue has no last entry"),
        "{}",
        refused.stderr
    );
}
