//! `status`, `peek` and `wait`.

use serde_json::json;

use super::{CONFIG, into_closed_pipe, peek_bodies, published, status, work};
use crate::support::Project;

#[tokio::test]
async fn status_follows_a_run() {
    let project = published(CONFIG, "a\nbad\nc\n").await;
    let figures = async || {
        let row = status(&project).await;
        json!([
            row["waiting"],
            row["in_flight"],
            row["dead_letters"],
            row["marker"]
        ])
    };
    assert_eq!(figures().await, json!([3, 0, 0, "r1"]));
    work(&project, 3).await;
    assert_eq!(figures().await, json!([0, 0, 1, "r1"]));

    let table = project.run(&["status"]).await.exited(0).stdout;
    let position = status(&project).await["position"].to_string();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        row,
        ["load", "orders", "0", "0", "0", "-", &position, "1", "r1"]
    );
}

#[tokio::test]
async fn peek_shows_the_oldest_units_and_settles_none() {
    let lines: String = (0..12).map(|number| format!("{number}\n")).collect();
    let project = published(CONFIG, &lines).await;
    assert_eq!(
        peek_bodies(&project, &["orders", "-n", "2"]).await,
        ["0", "1"]
    );
    assert_eq!(peek_bodies(&project, &["orders"]).await.len(), 10);
    work(&project, 0).await;
    assert_eq!(project.read("handled"), lines);
    assert_eq!(peek_bodies(&project, &["orders", "--all"]).await.len(), 12);
    assert!(
        peek_bodies(&project, &["orders", "--pipeline", "load"])
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn what_peek_prints_can_be_published() {
    let project = Project::new(CONFIG);
    let publish = [
        "publish", "orders", "--format", "raw", "--header", "a=b", "--key", "k",
    ];
    project
        .run_with_input(&publish, b"\xff\n\0")
        .await
        .exited(0);
    let printed = project.run(&["peek", "orders"]).await.exited(0).stdout;
    project
        .run_with_input(&["publish", "orders", "--format", "jsonl"], printed)
        .await
        .exited(0);
    let units = super::peek(&project, &["orders"]).await;
    let contents: Vec<_> = units
        .iter()
        .map(|it| json!([it["body_base64"], it["headers"], it["key"]]))
        .collect();
    assert_eq!(contents, vec![json!(["/woA", { "a": "b" }, "k"]); 2]);
}

#[tokio::test]
async fn publishing_ignores_a_count_of_deliveries() {
    let project = Project::new(CONFIG);
    let publish = ["publish", "orders", "--format", "jsonl"];
    let line = r#"{"body":"a","deliveries":7}"#;
    project.run_with_input(&publish, line).await.exited(0);
    assert_ne!(super::peek(&project, &["orders"]).await[0]["deliveries"], 7);
}

#[tokio::test]
async fn a_closed_pipe_ends_output_quietly_and_changes_no_verdict() {
    let project = published(CONFIG, "bad\n").await;
    for arguments in [
        &["peek", "orders"][..],
        &["status"],
        &["schema"],
        &["completions", "zsh"],
    ] {
        assert_eq!(
            into_closed_pipe(&project, arguments).await,
            (Some(0), String::new())
        );
    }
    work(&project, 3).await;
    assert_eq!(
        into_closed_pipe(&project, &["wait", "load"]).await.0,
        Some(3)
    );
}

#[tokio::test]
async fn wait_handles_nothing_and_ends_with_the_workers_verdict() {
    let project = published(CONFIG, "a\nb\n").await;
    let waiting = project.spawn(&["wait", "load", "--run", "r1"]);
    assert_eq!(
        project
            .run(&["wait", "load", "--timeout", "300ms"])
            .await
            .exited(4)
            .stdout,
        "stopped\n"
    );
    assert_eq!(status(&project).await["waiting"], 2);
    work(&project, 0).await;
    assert_eq!(waiting.wait().await.exited(0).stdout, "completed\n");
    project
        .run(&["wait", "load", "--run", "r2", "--timeout", "300ms"])
        .await
        .exited(4);
}

#[tokio::test]
async fn wait_does_not_need_the_handlers_program() {
    let project = published(&CONFIG.replace(r#"["sh","#, r#"["./absent","#), "").await;
    project.run(&["wait", "load"]).await.exited(0);
}
