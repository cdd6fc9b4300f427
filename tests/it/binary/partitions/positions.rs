//! Looking at partitions, and moving in them.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Scene, column};
use crate::binary::daemon::ask;
use crate::support::{Kind, Signal, eventually};

/// The sorted bodies of the units that a command prints.
async fn bodies(scene: &Scene, line: &str) -> String {
    let units = scene.objects(line).await;
    let mut bodies = Vec::from_iter(units.iter().map(|unit| unit["body"].as_str().unwrap()));
    bodies.sort_unstable();
    bodies.join(" ")
}

async fn offset_of(scene: &Scene, body: &str) -> Value {
    let units = scene.objects("peek FEED --all").await;
    units.iter().find(|unit| unit["body"] == body).unwrap()["offset"].clone()
}

async fn backlogs(scene: &Scene) -> Value {
    column(&scene.status().await["partitions"], "backlog")
}

pub async fn status_and_the_admin_endpoint_name_each_partitions_owner(kind: Kind) {
    let scene = Scene::new(kind, "[admin]\nlisten = '127.0.0.1:0'").await;
    scene.fill().await;
    let idle = scene.status().await;
    assert_eq!(column(&idle["partitions"], "backlog"), json!([3, 3, 3]));
    assert_eq!(
        column(&idle["partitions"], "owner"),
        json!([null, null, null])
    );
    assert_eq!(
        idle["partitions"][1]["position"],
        offset_of(&scene, "1").await
    );

    let mut worker = scene.project.spawn(&["run"]);
    let listening = worker.event("admin_listening").await;
    let address: SocketAddr = listening["address"].as_str().unwrap().parse().unwrap();
    let table = eventually("every partition to have an owner", async || {
        let table = scene.run("status").await.exited(0).stdout;
        table
            .contains("p: 3 partitions on 1 worker\n")
            .then_some(table)
    })
    .await;
    assert_eq!(
        table.matches(&format!("-{}-", worker.id())).count(),
        3,
        "{table}"
    );
    eventually("the admin endpoint to list them", async || {
        let status: Value =
            serde_json::from_str(&ask(address.port(), "GET /status").await.1).unwrap();
        let pipeline = &status["pipelines"][0];
        let metrics = ask(address.port(), "GET /metrics").await.1;
        let has_all = pipeline["owned_partitions"] == 3
            && pipeline["partitions"][2]["partition"] == 2
            && metrics.contains("feedmill_owned_partitions{pipeline=\"p\"} 3");
        has_all.then_some(())
    })
    .await;
    worker.stop(Signal::TERM).await.exited(0);
}

pub async fn peek_and_replay_cover_all_partitions_or_one(kind: Kind) {
    let scene = Scene::new(kind, "").await;
    scene.fill().await;
    let four = offset_of(&scene, "4").await;
    let rest = scene
        .objects(&format!("peek FEED --partition 1 --from {four}"))
        .await;
    assert_eq!(column(&json!(rest), "body"), json!(["4", "7"]));
    assert_eq!(column(&json!(rest), "partition"), json!([1, 1]));
    let all = "0 1 2 3 4 5 6 7 8";
    assert_eq!(bodies(&scene, "peek FEED --from 2020-01-01").await, all);
    let beyond = scene.run("peek FEED --partition 3").await.exited(2);
    assert!(beyond.stderr.contains("its partitions are 0 to 2"));

    let quiet = scene.run("replay p --from 2020-01-01 -q").await.exited(0);
    assert_eq!(scene.take_seen(), all);
    assert!(quiet.events("replaying").is_empty());
    let range = format!("replay p --from {four} --to {four}");
    scene.run(&format!("{range} --partition 1")).await.exited(0);
    assert_eq!(scene.take_seen(), "4");
    let ambiguous = scene.run(&range).await;
    if kind.is_rabbitmq_stream() {
        assert!(ambiguous.exited(2).stderr.contains("`--partition N`"));
    } else {
        ambiguous.exited(0);
        assert_eq!(scene.take_seen(), "4");
    }
    assert_eq!(backlogs(&scene).await, json!([3, 3, 3]));
}

pub async fn seek_moves_partitions_and_removes_the_parked_units_that_it_covers(kind: Kind) {
    let keys = "retry.schedule = ['1h']\nbreaker = false\n[store]\nkind = 'local'";
    let scene = Scene::new(kind, keys).await;
    scene.project.write("answer", "exit 1");
    scene.fill().await;
    let worker = scene.project.spawn(&["run"]);
    eventually("every unit to be parked", async || {
        let status = scene.status().await;
        let is_settled = column(&status["partitions"], "backlog") == json!([0, 0, 0]);
        (is_settled && status["parked"] == 9).then_some(())
    })
    .await;
    worker.stop(Signal::TERM).await.exited(0);

    let four = offset_of(&scene, "4").await;
    let moved = scene
        .run(&format!("seek p {four} --partition 1"))
        .await
        .exited(0);
    assert!(
        moved.stdout.contains("removed 2 parked units; kept 7"),
        "{}",
        moved.stdout
    );
    assert_eq!(bodies(&scene, "parked p --units").await, "0 1 2 3 5 6 8");
    assert_eq!(backlogs(&scene).await, json!([0, 2, 0]));

    scene.run("seek p next --partition 2").await.exited(0);
    assert_eq!(bodies(&scene, "parked p --units").await, "0 1 3 6");
    scene.run("seek p 2020-01-01").await.exited(0);
    assert_eq!(bodies(&scene, "parked p --units").await, "");
    assert_eq!(backlogs(&scene).await, json!([3, 3, 3]));
}
