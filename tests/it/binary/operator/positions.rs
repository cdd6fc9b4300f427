//! `seek`, `forget` and a whole `purge`.

use super::{CONFIG, peek, peek_bodies, published, status, work};
use crate::support::Signal;

#[tokio::test]
async fn seek_moves_a_durable_to_each_kind_of_position() {
    let project = published(CONFIG, "a\nb\nc\n").await;
    let last = peek(&project, &["orders"]).await[2]["offset"].to_string();
    for (position, waiting) in [
        ("next", 0),
        ("first", 3),
        ("2100-01-01T00:00:00Z", 0),
        ("2000-01-01T00:00:00+02:00", 3),
        (&last, 1),
    ] {
        project.run(&["seek", "load", position]).await.exited(0);
        assert_eq!(status(&project).await["waiting"], waiting, "{position}");
    }
    project.run(&["seek", "load", "yesterday"]).await.exited(2);
    work(&project, 0).await;
    assert_eq!(project.lines("handled"), ["c"]);
}

#[tokio::test]
async fn a_durable_that_a_worker_holds_is_neither_moved_nor_removed() {
    let project = published(CONFIG, "a\n").await;
    let mut worker = project.spawn(&["run"]);
    worker
        .until("the unit is handled", || project.lines("handled") == ["a"])
        .await;
    project.run(&["seek", "load", "first"]).await.exited(1);
    project.run(&["forget", "orders", "load"]).await.exited(1);
    worker.stop(Signal::TERM).await.exited(0);
    project.run(&["seek", "load", "first"]).await.exited(0);
}

#[tokio::test]
async fn a_durable_pins_its_log_before_it_has_run_and_until_it_is_forgotten() {
    let one = CONFIG.replace(r#"keep = "forever""#, "");
    let two = format!(
        "{one}[pipelines.old]\nfeed = 'orders'\ndead_letters = 'discard'\nhandler = {{ kind = 'file', path = '-' }}"
    );
    let project = published(&two, "a\nb\n").await;
    project
        .run(&["run", "--pipeline", "load", "--until", "sealed"])
        .await
        .exited(0);
    project.write("feedmill.toml", one);
    work(&project, 0).await;
    assert_eq!(peek_bodies(&project, &["orders"]).await, ["a", "b"]);

    project.run(&["forget", "orders", "old"]).await.exited(0);
    work(&project, 0).await;
    assert!(peek_bodies(&project, &["orders"]).await.is_empty());
}

#[tokio::test]
async fn purge_discards_what_waits_but_only_when_told_yes() {
    let project = published(CONFIG, "a\nb\n").await;
    assert!(
        project
            .run(&["purge", "orders"])
            .await
            .exited(2)
            .stderr
            .contains("--yes")
    );
    for selection in [["--reason", "a"], ["--reason", ""], ["--id", ""]] {
        project
            .run(&[&["purge", "orders", "--yes"][..], &selection].concat())
            .await
            .exited(2);
    }
    assert_eq!(status(&project).await["waiting"], 2);
    let purged = project.run(&["purge", "orders", "--yes"]).await.exited(0);
    assert_eq!(purged.stdout, "purged 2 units from `orders`\n");
    work(&project, 0).await;
    assert_eq!(project.read("handled"), "");
}

#[tokio::test]
#[cfg(feature = "sqs")]
async fn a_queue_has_no_position_to_move() {
    let queue = "kind = 'sqs'\nqueue = 'q'\n[pipelines.load]\ndead_letters = 'discard'";
    let config = CONFIG.replace(
        "kind = \"local\"\nkeep = \"forever\"\n\n[pipelines.load]",
        queue,
    );
    let refused = crate::support::Project::new(&config)
        .run(&["seek", "load", "first"])
        .await
        .exited(2);
    assert!(refused.stderr.contains("is a queue"), "{}", refused.stderr);
}
