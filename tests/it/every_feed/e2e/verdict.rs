//! How a job ends, and when it must not.

use std::time::Duration;

use super::job::Job;
use crate::support::{Kind, Process, bodies};

pub async fn another_clients_units_are_each_handled_once_and_the_job_completes(kind: Kind) {
    let job = Job::with_like_dead_letters(kind).await;
    let bodies = bodies(75);
    job.fill(&bodies).await;
    job.run().await.exited(0);
    assert_eq!(job.handled(), bodies);
    assert_eq!(job.report()["outcome"], "completed");
    assert_eq!(job.report()["handled"], bodies.len());
}

pub async fn a_dead_letter_stalls_the_job(kind: Kind) {
    let job = Job::with_like_dead_letters(kind).await;
    let bodies = bodies(12);
    job.site
        .produce(&[&bodies[..5], &["poison".into()], &bodies[5..]].concat())
        .await;
    job.seal().await;
    job.run().await.exited(3);
    assert_eq!(job.handled(), bodies);
    assert_eq!(job.report()["outcome"], "stalled");
    assert_eq!(job.report()["dead_lettered"], 1);

    // A worker that did not write the letter finds it too.
    job.run().await.exited(3);
    assert_eq!(job.report()["dead_lettered"], 0);
    let letters = job.dead_letters().await;
    assert_eq!(letters.len(), 1, "{letters:?}");
    assert_eq!(letters[0]["body"], "poison");
    assert_eq!(letters[0]["headers"]["feedmill-pipeline"], "work");
}

pub async fn a_job_does_not_end_before_its_marker(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(10);
    job.site.produce(&bodies[..5]).await;
    let mut worker = job.start();
    worker
        .until("the first units", || job.handled().len() == 5)
        .await;
    assert_keeps_waiting(&mut worker).await;

    job.site.produce(&bodies[5..]).await;
    job.seal().await;
    worker.wait().await.exited(0);
    assert_eq!(job.handled(), bodies);
}

pub async fn a_job_does_not_end_while_another_worker_holds_a_unit(kind: Kind) {
    let job = Job::new(kind, "").await;
    let bodies = bodies(1);
    job.fill(&bodies).await;
    let holder = job.start_and_hold().await;
    let mut idle = job.start();
    assert_keeps_waiting(&mut idle).await;

    job.release();
    holder.wait().await.exited(0);
    idle.wait().await.exited(0);
    assert_eq!(job.started(), bodies);
}

/// Only time can show that something does not happen. This is twice the job's window.
async fn assert_keeps_waiting(worker: &mut Process) {
    worker.event("job_waiting").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(worker.is_running(), "the job ended too soon");
}
