//! A `start` that comes too late.

use crate::every_feed::e2e::job::Job;
use crate::support::{Kind, bodies};

async fn warnings(job: &Job) -> usize {
    let run = job.project.run(&["run", "--until", "empty"]).await;
    run.exited(0).events("start_has_no_effect").len()
}

pub async fn a_changed_start_is_warned_of_until_a_seek(kind: Kind) {
    let job = Job::new(kind, "start = '2h ago'").await;
    job.site.produce(&bodies(3)).await;
    assert_eq!([warnings(&job).await, warnings(&job).await], [0, 0]);

    let config = job.project.read("feedmill.toml").replace("2h ago", "first");
    job.project.write("feedmill.toml", config);
    assert_eq!(warnings(&job).await, 1);
    assert_eq!(job.started(), bodies(3));

    job.project.run(&["seek", "work", "next"]).await.exited(0);
    assert_eq!(warnings(&job).await, 0);
}
