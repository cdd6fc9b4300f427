//! Units that wait in the store, with no fault but their own.

use jiff::Timestamp;

use super::tenants::{LOCAL, Tenants, postgres, status};
use crate::support::{Broker, Kind, Signal, eventually};

pub async fn a_tenant_that_is_down_is_parked_while_the_others_finish(kind: Kind) {
    // The tenant has more units than `hold` could keep.
    const ROUNDS: usize = 25;
    let job = Tenants::new(kind, LOCAL, "hold.units = 20").await;
    job.set("down-a");
    job.publish(0..ROUNDS).await;
    job.seal().await;
    let (mut worker, port) = job.start_watched().await;
    job.reach(&mut worker, ROUNDS, 2 * ROUNDS).await;
    assert_eq!(status(port).await["ready"], true);
    // On a RabbitMQ stream this reads the stored checkpoint.
    eventually("the feed to be settled", async || {
        job.depth().await.is_empty().then_some(())
    })
    .await;
    let is_about_parked = |line: &serde_json::Value| {
        line["event"] == "job_waiting" && line.to_string().contains("parked")
    };
    worker
        .log_line("a wait for parked units", is_about_parked)
        .await;

    job.unset("down-a");
    job.retry_now().await;
    worker.wait().await.exited(0);
    for tenant in ["a", "b", "c"] {
        job.assert_once(tenant, ROUNDS);
    }
}

pub async fn restarts_keep_a_units_attempts_and_its_due_time(kind: Kind) {
    let keys = "retry.schedule = ['1h', '2s']\npark.after = '0s'";
    let job = Tenants::new(kind, LOCAL, keys).await;
    let tries = || -> Vec<(u32, f64)> {
        let lines = job.project.lines("tries");
        let tries = lines.iter().map(|line| serde_json::from_str(line).unwrap());
        let first =
            |(body, attempt, time): (String, _, _)| (body == "a-00").then_some((attempt, time));
        tries.filter_map(first).collect()
    };
    let due = async || -> Timestamp {
        job.parked().await["keys"][0]["next_try"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    job.set("failing-a");
    job.publish(0..1).await;
    let mut first = job.start();
    job.reach(&mut first, 1, 2).await;
    first.stop(Signal::TERM).await.exited(4);
    let was_due = due().await;

    job.publish(1..2).await;
    let mut second = job.start();
    job.reach(&mut second, 2, 4).await;
    assert_eq!(tries().len(), 1);
    assert!(due().await.duration_since(was_due).abs().as_secs() < 5);
    job.retry_now().await;
    second.until("the second try", || tries().len() >= 2).await;
    second.stop(Signal::TERM).await.exited(4);

    let mut third = job.start();
    assert_eq!(third.event("dead_lettered").await["attempts"], 3);
    let [(1, _), (2, before), (3, after)] = tries()[..] else {
        panic!("the tries were {:?}", tries());
    };
    // Jitter takes at most half of a delay.
    assert!(after - before >= 1.0, "{before} {after}");
}

pub async fn a_seek_hands_parked_units_back_to_the_log(kind: Kind) {
    let job = Tenants::new(kind, LOCAL, "").await;
    job.set("down-a");
    job.publish(0..3).await;
    job.seal().await;
    let mut worker = job.start();
    job.reach(&mut worker, 3, 6).await;
    worker.stop(Signal::TERM).await.exited(4);

    let said = job
        .project
        .run(&["seek", "work", "first"])
        .await
        .exited(0)
        .stdout;
    assert!(said.ends_with("; removed 3 parked units\n"), "{said}");
    job.unset("down-a");
    job.run().await.exited(0);
    job.assert_once("a", 3);
}

pub async fn a_queues_units_in_postgres_can_be_given_up_or_purged(kind: Kind) {
    let job = Tenants::new(kind, &postgres(&Broker::Postgres.url()), "").await;
    job.set("down-a");
    job.set("down-b");
    job.publish(0..2).await;
    let mut worker = job.start();
    job.reach(&mut worker, 4, 2).await;
    worker.stop(Signal::TERM).await.exited(4);

    let give_up = ["parked", "work", "--key", "a", "--give-up", "--yes"];
    job.project.run(&give_up).await.exited(0);
    assert_eq!(job.dead_bodies().await, ["a-00", "a-01"]);
    let purged = job.project.run(&["purge", &job.site.name, "--yes"]).await;
    let said = purged.exited(0).stdout;
    assert!(said.ends_with("; removed 2 parked units\n"), "{said}");
    assert_eq!(job.parked().await["units"], 0);
}
