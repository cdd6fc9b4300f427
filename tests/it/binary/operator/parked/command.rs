//! `parked`, and how parked units count elsewhere.

use serde_json::{Value, json};

use super::{config, finish, parked, parked_bodies, publish, start_and_park, with_parked};
use crate::binary::daemon::ask;
use crate::binary::operator::{into_closed_pipe, peek, status};
use crate::support::{Project, Signal, eventually, free_port};

#[tokio::test]
async fn parked_lists_the_fullest_keys_first_and_prints_a_keys_units_in_order() {
    let project = with_parked(&config()).await;
    let listed: Value = serde_json::from_str(&parked(&project, &["--json"]).await).unwrap();
    let row = |key: &Value| json!([key["key"], key["units"], key["attempts"], key["waits_for"]]);
    let rows: Vec<_> = listed["keys"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(
        rows,
        [json!(["a", 3, 1, "retry"]), json!(["b", 1, 1, "retry"])]
    );

    let table = parked(&project, &[]).await;
    let first = table.lines().nth(1).unwrap();
    let cells: Vec<_> = first.split_whitespace().take(4).collect();
    assert!(
        cells == ["a", "3", "1", "in"] && first.contains("bad-a"),
        "{table}"
    );

    assert_eq!(
        parked_bodies(&project, &["--key", "a"]).await,
        ["bad-a", "a2", "a3"]
    );
    assert_eq!(parked(&project, &["--key", "c"]).await, "");
    let closed = into_closed_pipe(&project, &["parked", "load", "--units"]).await;
    assert_eq!(closed, (Some(0), String::new()));
}

#[tokio::test]
async fn looking_at_a_store_that_was_never_used_makes_nothing() {
    let project = Project::new(&config());
    assert_eq!(parked(&project, &[]).await, "nothing is parked\n");
    assert_eq!(status(&project).await["parked"], 0);
    assert!(!project.path(".feedmill").exists());
}

#[tokio::test]
async fn a_key_with_control_characters_is_escaped_and_can_be_selected() {
    const KEY: &str = "\u{1b}[2J\nx";
    let project = Project::new(&config());
    publish(&project, &[(KEY, "bad")]).await;
    let _worker = start_and_park(&project, 1).await;
    let table = parked(&project, &[]).await;
    assert!(
        table.contains(r#""\u{1b}[2J\nx""#) && table.lines().count() == 2,
        "{table:?}"
    );
    assert_eq!(parked_bodies(&project, &["--key", KEY]).await, ["bad"]);
}

#[tokio::test]
async fn parked_units_count_in_the_metrics_and_for_wait_until_a_retry_has_drained_them() {
    let port = free_port();
    let project = with_parked(&format!("admin.listen = '127.0.0.1:{port}'\n{}", config())).await;
    project
        .run(&["wait", "load", "--timeout", "300ms"])
        .await
        .exited(4);
    let mut worker = project.spawn(&["run"]);
    worker.event("admin_listening").await;
    eventually("the store's counts in the metrics", async || {
        let (_, page) = ask(port, "GET /metrics").await;
        let has = |(name, value)| {
            page.contains(&format!("feedmill_{name}{{pipeline=\"load\"}} {value}\n"))
        };
        let samples = [
            ("parked_units", 4),
            ("parked_keys", 2),
            ("backlog_units", 4),
            ("ready", 1),
        ];
        samples.into_iter().all(has).then_some(())
    })
    .await;

    project.write("mended", "");
    let said = parked(&project, &["--key", "a", "--retry"]).await;
    assert_eq!(said, "made 3 parked units due now\n");
    worker
        .until("the key", || project.lines("handled").len() == 4)
        .await;
    assert_eq!(project.lines("handled"), ["good", "bad-a", "a2", "a3"]);
    parked(&project, &["--retry"]).await;
    project.run(&["wait", "load"]).await.exited(0);
    assert_eq!(project.lines("handled").len(), 5);
}

#[tokio::test]
async fn giving_up_needs_no_worker_and_leaves_letters_that_can_be_redriven() {
    let project = with_parked(&config()).await;
    let refused = project
        .run(&["parked", "load", "--give-up"])
        .await
        .exited(2);
    assert!(refused.stderr.contains("--yes"), "{}", refused.stderr);
    assert_eq!(status(&project).await["parked"], 4);

    let said = parked(&project, &["--key", "a", "--give-up", "--yes"]).await;
    assert_eq!(
        said,
        "moved 3 parked units to the dead letters in `orders-dead`\n"
    );
    assert_eq!(parked_bodies(&project, &["--units"]).await, ["bad-b"]);
    let letters = peek(&project, &["orders-dead"]).await;
    let reason = letters[0]["headers"]["feedmill-reason"].as_str().unwrap();
    assert!(
        reason.contains("operator") && reason.contains("bad-a"),
        "{reason}"
    );
    assert_eq!(letters[0]["headers"]["feedmill-attempts"], "1");

    project.write("mended", "");
    project.run(&["redrive", "load"]).await.exited(0);
    assert_eq!(project.lines("handled"), ["good", "bad-a", "a2", "a3"]);
    assert_eq!(finish(&project).await.len(), 5);
}

#[tokio::test]
async fn giving_up_many_pages_beside_a_worker_keeps_each_keys_order() {
    const UNITS: usize = 2400;
    let project = Project::new(&config());
    let bodies: Vec<_> = (0..UNITS).map(|n| format!("bad-{n:04}")).collect();
    let keys = ["a", "b"].into_iter().cycle();
    let units: Vec<_> = keys.zip(bodies.iter().map(String::as_str)).collect();
    publish(&project, &units).await;
    let _worker = start_and_park(&project, UNITS).await;
    parked(&project, &["--give-up", "--yes"]).await;

    let mut letters = peek(&project, &["orders-dead", "--all"]).await;
    letters.sort_by_key(|letter| letter["key"].to_string());
    let found: Vec<_> = letters
        .iter()
        .map(|it| it["body"].as_str().unwrap())
        .collect();
    let expected = bodies
        .iter()
        .step_by(2)
        .chain(bodies[1..].iter().step_by(2));
    assert_eq!(found, Vec::from_iter(expected));
    assert_eq!(status(&project).await["parked"], 0);
}

#[tokio::test]
async fn giving_up_says_what_it_left_with_a_worker() {
    let gate = "while [ -e gate ]; do touch waiting; sleep 0.05; done\necho \"$1\" >> handled";
    let config = config().replace("echo \"$1\" >> handled", gate);
    let project = with_parked(&config.replace("order_by", "lease = '2s'\norder_by")).await;
    project.write("gate", "");
    project.write("mended", "");
    parked(&project, &["--key", "b", "--retry"]).await;
    let mut worker = project.spawn(&["run"]);
    worker
        .until("the handler", || project.path("waiting").exists())
        .await;

    let said = project
        .run(&["parked", "load", "--give-up", "--yes"])
        .await
        .exited(1)
        .stderr;
    assert!(
        said.contains("moved 3 parked units") && said.contains("left 1 unit "),
        "{said}"
    );
    std::fs::remove_file(project.path("gate")).unwrap();
    worker
        .until("the unit", || project.lines("handled") == ["good", "bad-b"])
        .await;
}

#[tokio::test]
async fn a_pipeline_cannot_leave_the_local_store_until_its_units_have_drained() {
    let project = with_parked(&config()).await;
    let mut worker = project.spawn(&["run"]);
    worker.event("subscribed").await;
    let without = config().replace("retry.schedule = ['1h', '1h']", "");
    project.write("feedmill.toml", &without);
    worker.signal(Signal::HUP);
    worker.event("reload_failed").await;
    worker.stop(Signal::TERM).await.exited(0);
    for command in [&["run"][..], &["check"], &["wait", "load"]] {
        let said = project.run(command).await.exited(2).stderr;
        assert!(said.contains("4 parked units in the local store"), "{said}");
    }

    project.write(
        "feedmill.toml",
        without.replace("order_by", "park = false\norder_by"),
    );
    assert_eq!(finish(&project).await.len(), 5);
    project.write("feedmill.toml", &without);
    project.run(&["run", "--until", "sealed"]).await.exited(0);
}

#[tokio::test]
async fn a_reload_restarts_the_pipelines_whose_store_changed() {
    let other = crate::binary::daemon::copying("other");
    let project = Project::new(&format!("{}{other}", config()));
    let mut worker = project.spawn(&["run"]);
    worker.event("subscribed").await;
    project.write(
        "feedmill.toml",
        format!("store.kind = 'local'\n{}{other}", config()),
    );
    worker.signal(Signal::HUP);
    assert_eq!(worker.event("reloaded").await["changed"], "other");
}
