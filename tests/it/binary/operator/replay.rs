//! `replay`, in what does not depend on the kind of log.

use super::{CONFIG, peek_bodies, published, work};
use crate::support::{Project, Signal};

const ALL: [&str; 4] = ["replay", "load", "--from", "first"];

/// The pipeline `load` with these keys, and a handler whose results are its units.
fn echoing(keys: &str) -> String {
    format!(
        "feeds.orders = {{ kind = 'local', keep = 'forever' }}
        feeds.next = {{ kind = 'local' }}
        [pipelines.load]
        feed = 'orders'
        handler = {{ kind = 'exec', command = ['cat'] }}
        {keys}"
    )
}

async fn refusal(project: &Project, arguments: &[&str]) -> String {
    let command = [&["replay", "load"], arguments].concat();
    project.run(&command).await.exited(2).stderr
}

#[tokio::test]
async fn a_range_that_retention_has_cut_into_is_refused_with_the_oldest_entry() {
    let project = published(&CONFIG.replace(r#"keep = "forever""#, ""), "a\nb\n").await;
    work(&project, 0).await;
    let said = refusal(&project, &["--from", "first"]).await;
    assert!(
        said.contains("retains no entry") && said.contains("`keep`"),
        "{said}"
    );

    project
        .run_with_input(&["publish", "orders"], "c\n")
        .await
        .exited(0);
    for from in ["1", "1h ago"] {
        let said = refusal(&project, &["--from", from]).await;
        assert!(
            said.contains("oldest entry is offset 2, published at"),
            "{said}"
        );
    }
    project.run(&ALL).await.exited(0);
    assert_eq!(project.lines("handled"), ["a", "b", "c"]);
    assert_eq!(
        peek_bodies(&project, &["orders", "--pipeline", "load"]).await,
        ["c"]
    );
}

#[tokio::test]
async fn ends_that_make_no_range_are_refused() {
    let project = published(CONFIG, "a\n").await;
    for (arguments, cause) in [
        (&["--from", "5", "--to", "4"][..], "is after"),
        (&["--from", "1h ago", "--to", "2h ago"], "is after"),
        (&["--from", "next"], "nothing has been published"),
        (&["--from", "first", "--output", "out"], "has no `output`"),
    ] {
        let said = refusal(&project, arguments).await;
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn a_date_as_the_end_includes_all_of_that_day() {
    let project = published(CONFIG, "a\n").await;
    let unit = super::peek(&project, &["orders"]).await.remove(0);
    let day = &unit["timestamp"].as_str().unwrap()[..10];
    project
        .run(&["replay", "load", "--from", day, "--to", day])
        .await
        .exited(0);
    assert_eq!(project.lines("handled"), ["a"]);
}

#[tokio::test]
async fn a_replay_pins_its_range_while_it_lives_and_not_once_it_is_killed() {
    let config = CONFIG.replace(r#"keep = "forever""#, "").replace(
        "case $1",
        r#"if [ -n "$HOLD" ]; then touch held; while kill -0 $PPID; do sleep 0.05; done; exit; fi; case $1"#,
    );
    let project = published(&config, "a\nb\n").await;
    let mut replay = crate::support::Process::spawn(project.command(&ALL).env("HOLD", "1"));
    replay
        .until("a unit", || project.path("held").exists())
        .await;
    work(&project, 0).await;
    assert_eq!(peek_bodies(&project, &["orders"]).await, ["a", "b"]);

    replay.stop(Signal::KILL).await;
    work(&project, 0).await;
    assert!(peek_bodies(&project, &["orders"]).await.is_empty());
}

#[tokio::test]
async fn a_replay_bypasses_dedupe_and_a_seek_or_a_forget_clears_it() {
    let dedupe = "feed = 'orders'\ndedupe = { by = 'id', window = '1h' }";
    let project = published(&CONFIG.replace("feed = \"orders\"", dedupe), "a\n").await;
    work(&project, 0).await;
    project.run(&ALL).await.exited(0);
    assert_eq!(project.lines("handled").len(), 2);
    for (command, times) in [
        (["seek", "load", "first"], 3),
        (["forget", "orders", "load"], 4),
    ] {
        project.run(&command).await.exited(0);
        work(&project, 0).await;
        assert_eq!(project.lines("handled").len(), times);
    }
}

#[tokio::test]
async fn the_results_of_an_output_file_go_to_a_file_of_the_replays_own() {
    let config = echoing("output = { file = 'live.txt', order = 'input' }");
    let project = published(&config, "a\nb\nc\n").await;
    work(&project, 0).await;
    project.write("notes.txt", "mine\n");
    for (more, cause) in [
        (&[][..], "--output FILE"),
        (
            &["--output", "./live.txt"],
            "is the output of the pipeline `load`",
        ),
        (&["--output", "notes.txt"], "notes.txt"),
    ] {
        let said = refusal(&project, &[&["--from", "1"], more].concat()).await;
        assert!(said.contains(cause), "{said}");
    }
    for _ in 0..2 {
        let replay = ["replay", "load", "--from", "1", "--output", "again.txt"];
        project.run(&replay).await.exited(0);
        assert_eq!(project.read("again.txt"), "b\nc\n");
    }
    assert_eq!(project.read("live.txt"), "a\nb\nc\n");
    assert_eq!(project.read("notes.txt"), "mine\n");
}

#[tokio::test]
async fn an_output_feed_gets_the_results_and_no_marker_unless_a_file_is_named() {
    let project = published(&echoing("output = { feed = 'next', seal = true }"), "a\n").await;
    project
        .run(&[&ALL[..], &["--output", "out.txt"]].concat())
        .await
        .exited(0);
    assert_eq!(project.read("out.txt"), "a\n");
    project.run(&ALL).await.exited(0);
    assert_eq!(peek_bodies(&project, &["next"]).await, ["a"]);

    use feedmill::feed::{Feed, LocalFeed, LocalOptions};
    let next = LocalFeed::new("next", LocalOptions::new(project.path(".feedmill")));
    assert_eq!(
        (next.span().await, next.marker().await),
        (Ok(Some(0..=0)), Ok(None))
    );
}
