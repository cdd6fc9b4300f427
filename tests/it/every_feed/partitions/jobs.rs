//! Each worker's verdict covers every partition, whoever has it.

use std::time::Duration;

use super::team::Team;
use crate::support::{Kind, Process, until};

/// Starts three jobs on two partitions, and seals the feed while a batch of the first is held back.
async fn three_jobs_that_wait_for_one_partition(team: &Team) -> [Process; 3] {
    let mut workers = ["a", "b", "c"].map(|name| team.start_job(name, "sealed"));
    let stands_by = |worker: &Process| {
        let place = worker.events("workers_changed").pop();
        place.is_some_and(|it| it["workers"] == 3 && it["share"] == 0)
    };
    until("a standby", || workers.iter().any(stands_by)).await;
    team.wait_for_shares(&[1, 1]).await;

    team.set("gate", &team.keys[0]);
    team.produce(10).await;
    team.seal().await;
    team.wait_for_gate().await;
    // Only time can show that they do not end.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(workers.iter_mut().all(Process::is_running));
    workers
}

pub async fn each_worker_and_a_standby_complete_only_when_all_partitions_are_done(kind: Kind) {
    let team = Team::new(kind, 2, "").await;
    let workers = three_jobs_that_wait_for_one_partition(&team).await;
    team.unset("gate", &team.keys[0]);
    for worker in workers {
        worker.wait().await.exited(0);
        team.assert_once_and_in_order();
    }
}

pub async fn one_bad_unit_stalls_the_job_of_every_worker(kind: Kind) {
    let team = Team::new(kind, 2, "").await;
    let bad = &team.keys[1];
    team.set("reject", bad);
    let workers = three_jobs_that_wait_for_one_partition(&team).await;
    team.unset("gate", &team.keys[0]);
    for worker in workers {
        worker.wait().await.exited(3);
    }
    for key in &team.keys {
        let good = usize::from(key == bad)..team.rounds();
        assert_eq!(team.record().done(key), Vec::from_iter(good), "{key}");
    }
}

pub async fn caught_up_workers_end_under_a_running_producer_and_leave_the_rest(kind: Kind) {
    let team = Team::new(kind, 2, "").await;
    team.produce(10).await;
    let backlog = team.rounds();
    let catch_up = async |name| {
        team.start_job(name, "caught-up").wait().await.exited(0);
        let record = team.record();
        for key in &team.keys {
            assert!(record.done(key).len() >= backlog, "{name} left some {key}");
        }
    };
    let both = async { tokio::join!(catch_up("a"), catch_up("b")) };
    team.under_load(both).await;

    team.produce(1).await;
    catch_up("c").await;
    team.assert_once_and_in_order();
}

pub async fn another_count_of_partitions_fails_the_job_and_handles_nothing(kind: Kind) {
    let team = Team::new(kind, 3, "").await;
    team.start_job("a", "caught-up").wait().await.exited(0);
    team.produce(1).await;
    let config = team.project.read("feedmill.toml");
    // JetStream keeps no count, so there the entries or the durable give it away.
    let on_jetstream = ["reads only 0 to 1", "began with `partitions = 3`"];
    for (count, on_jetstream) in [2, 4].into_iter().zip(on_jetstream) {
        let changed = config.replace("partitions = 3", &format!("partitions = {count}"));
        team.project.write("feedmill.toml", changed);
        let run = team.start_job("b", "caught-up").wait().await.exited(1);
        let cause = match kind {
            Kind::CurrentJetStream => on_jetstream,
            _ => "has 3 partitions",
        };
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
    assert!(team.record().tries().iter().all(|it| it.worker == "a"));
}
