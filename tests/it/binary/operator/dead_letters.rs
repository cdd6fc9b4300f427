//! Looking at dead letters, trying them again and discarding some.

use super::{CONFIG, peek, peek_bodies, published, status, work};
use crate::support::Project;

/// A project with three dead letters, in a log that retains those that are settled too.
async fn stalled() -> Project {
    let config = format!("{CONFIG}[feeds.orders-dead]\nkind = 'local'\nkeep = 'forever'");
    let project = published(&config, "bad-x\nok\nbad-y\nbad-z\n").await;
    work(&project, 3).await;
    project
}

async fn dead(project: &Project) -> Vec<String> {
    let mut bodies = peek_bodies(project, &["orders-dead"]).await;
    bodies.sort();
    bodies
}

async fn source_id(project: &Project, body: &str) -> String {
    let units = peek(project, &["orders"]).await;
    let unit = units.iter().find(|unit| unit["body"] == body).unwrap();
    unit["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn after_a_redrive_through_a_mended_handler_the_job_completes() {
    let project = stalled().await;
    project.write("mended", "");
    project.run(&["redrive", "load"]).await.exited(0);
    assert!(dead(&project).await.is_empty());
    work(&project, 0).await;
    assert_eq!(project.lines("handled"), ["ok", "bad-x", "bad-y", "bad-z"]);
    assert_eq!(
        peek(&project, &["orders"]).await.len(),
        4,
        "nothing went back into the log"
    );
}

#[tokio::test]
async fn what_fails_again_stays_dead_once() {
    let project = stalled().await;
    project.run(&["redrive", "load"]).await.exited(3);
    assert_eq!(dead(&project).await, ["bad-x", "bad-y", "bad-z"]);
    assert_eq!(status(&project).await["dead_letters"], 3);
}

#[tokio::test]
async fn a_redrive_takes_only_the_letters_selected_and_no_more_than_its_limit() {
    let project = stalled().await;
    project.write("mended", "");
    let id = source_id(&project, "bad-y").await;
    project
        .run(&["redrive", "load", "--id", &id])
        .await
        .exited(3);
    assert_eq!(dead(&project).await, ["bad-x", "bad-z"]);
    project.run(&["redrive", "load", "-n", "1"]).await.exited(3);
    assert_eq!(dead(&project).await, ["bad-z"]);
    assert_eq!(project.lines("handled"), ["ok", "bad-y", "bad-x"]);
}

#[tokio::test]
async fn purge_discards_the_letters_that_peek_selects_and_runs_no_handler() {
    let project = stalled().await;
    project.write("mended", "");
    let id = source_id(&project, "bad-z").await;
    for (selection, body) in [(["--reason", "bad-y"], "bad-y"), (["--id", &id], "bad-z")] {
        assert_eq!(
            peek_bodies(&project, &[&["orders-dead"][..], &selection].concat()).await,
            [body]
        );
        let purged = project
            .run(&[&["purge", "orders-dead", "--yes"][..], &selection].concat())
            .await;
        assert_eq!(
            purged.exited(0).stdout,
            "purged 1 unit from `orders-dead`\n"
        );
    }
    assert_eq!(dead(&project).await, ["bad-x"]);
    project
        .run(&["purge", "orders-dead", "--yes"])
        .await
        .exited(0);
    work(&project, 0).await;
    assert_eq!(project.lines("handled"), ["ok"]);
}

#[tokio::test]
async fn a_redrive_does_not_seal_the_feed_that_it_forwards_to() {
    let project = Project::new(
        "feeds = { a.kind = 'local', b.kind = 'local' }
         pipelines.next = { feed = 'b', handler = { kind = 'file', path = '-' } }
         pipelines.move = { feed = 'a', handler = { kind = 'forward', to = 'b', seal = true } }",
    );
    project
        .run_with_input(&["publish", "a-dead"], "x\n")
        .await
        .exited(0);
    project.run(&["redrive", "move"]).await.exited(0);
    let next = status(&project).await;
    assert!(next["waiting"] == 1 && next["marker"].is_null(), "{next}");
}

#[tokio::test]
async fn a_pipeline_that_discards_has_nothing_to_redrive() {
    let config = CONFIG.replace(
        "feed = \"orders\"",
        "feed = 'orders'\ndead_letters = 'discard'",
    );
    let refused = Project::new(&config)
        .run(&["redrive", "load"])
        .await
        .exited(2);
    assert!(refused.stderr.contains("discards"), "{}", refused.stderr);
}

#[tokio::test]
async fn an_id_selects_without_its_logs_mark_and_not_with_another_logs() {
    let project = published(CONFIG, "a\nbad-x\nbad-y\n").await;
    work(&project, 3).await;
    let selected = async |id| peek_bodies(&project, &["orders-dead", "--id", id]).await;
    assert_eq!(selected("orders:1").await, ["bad-x"]);
    assert_eq!(selected("orders@000000:1").await, [""; 0]);
}
