//! What `purge`, `seek` and `forget` do to parked units.

use super::{config, finish, parked_bodies, publish, with_parked};
use crate::binary::operator::{peek, status};
use crate::support::Project;

#[track_caller]
fn assert_ends(said: &str, end: &str) {
    assert!(said.trim_end().ends_with(end), "{said}");
}

async fn run(project: &Project, arguments: &[&str]) -> String {
    project.run(arguments).await.exited(0).stdout
}

async fn offset_of(project: &Project, body: &str) -> String {
    let units = peek(project, &["orders", "--all"]).await;
    units.iter().find(|unit| unit["body"] == body).unwrap()["offset"].to_string()
}

#[tokio::test]
async fn purge_and_a_seek_to_next_remove_all_even_where_retention_has_emptied_the_log() {
    for command in [["purge", "orders", "--yes"], ["seek", "load", "next"]] {
        let project = with_parked(&config().replace(r#"keep = "forever""#, "")).await;
        assert_ends(&run(&project, &command).await, "; removed 4 parked units");
        assert_eq!(finish(&project).await, ["good"]);
    }
}

#[tokio::test]
async fn a_forward_seek_removes_all() {
    let project = with_parked(&config()).await;
    publish(&project, &[("a", "a4"), ("a", "a5")]).await;
    let said = run(
        &project,
        &["seek", "load", &offset_of(&project, "a5").await],
    )
    .await;
    assert_ends(&said, "; removed 4 parked units");
    assert_eq!(finish(&project).await, ["a5", "good"]);
}

#[tokio::test]
async fn a_backward_seek_removes_only_what_the_log_brings_again() {
    let project = with_parked(&config()).await;
    let said = run(
        &project,
        &["seek", "load", &offset_of(&project, "bad-b").await],
    )
    .await;
    assert_ends(&said, "; removed 3 parked units; kept 1 parked unit");
    assert_eq!(parked_bodies(&project, &["--units"]).await, ["bad-a"]);
    assert_eq!(
        finish(&project).await,
        ["a2", "a3", "bad-a", "bad-b", "good", "good"]
    );
}

#[tokio::test]
async fn a_forgotten_durable_leaves_nothing_that_would_hide_its_units_from_a_new_one() {
    let project = with_parked(&config()).await;
    let said = run(&project, &["forget", "orders", "load"]).await;
    assert_ends(&said, "; removed 4 parked units");
    assert_eq!(
        finish(&project).await,
        ["a2", "a3", "bad-a", "bad-b", "good", "good"]
    );
}

#[tokio::test]
async fn a_refused_seek_or_forget_removes_no_unit() {
    let project = with_parked(&config()).await;
    let mut worker = project.spawn(&["run"]);
    worker.event("subscribed").await;
    project.run(&["seek", "load", "next"]).await.exited(1);
    project.run(&["forget", "orders", "load"]).await.exited(1);
    assert_eq!(status(&project).await["parked"], 4);
}

#[tokio::test]
async fn a_seek_in_a_recreated_log_keeps_the_units_of_the_old_one() {
    let project = with_parked(&config()).await;
    std::fs::remove_dir_all(project.path(".feedmill/orders.feed")).unwrap();
    assert_ends(
        &run(&project, &["seek", "load", "next"]).await,
        "; kept 4 parked units",
    );
    publish(&project, &[("a", "new-1"), ("b", "new-2")]).await;
    for position in ["next", "first"] {
        assert_ends(
            &run(&project, &["seek", "load", position]).await,
            "; kept 4 parked units",
        );
    }
    assert_eq!(
        finish(&project).await,
        ["a2", "a3", "bad-a", "bad-b", "good", "new-1", "new-2"]
    );
}
