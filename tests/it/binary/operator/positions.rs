//! `seek`, `forget` and a whole `purge`.

use super::{CONFIG, peek, peek_bodies, published, status, work};
use crate::support::{Process, Signal};

#[tokio::test]
async fn seek_moves_a_durable_to_each_kind_of_position() {
    let project = published(CONFIG, "a\nb\nc\n").await;
    let last = peek(&project, &["orders"]).await[2]["offset"].to_string();
    for (position, waiting) in [
        ("next", 0),
        ("first", 3),
        ("2100-01-01T00:00:00Z", 0),
        ("2000-01-01T00:00:00+02:00", 3),
        ("2100-01-01", 0),
        ("2000-01-01 10:00", 3),
        ("0s ago", 0),
        ("2 hours ago", 3),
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
async fn a_time_is_in_utc_unless_it_has_an_offset() {
    let project = published(CONFIG, "a\n").await;
    for (typed, meant) in [
        ("2026-01-05", "2026-01-05T00:00:00Z"),
        ("2026-01-05 10:00", "2026-01-05T10:00:00Z"),
        ("2026-01-05T10:00:30.5", "2026-01-05T10:00:30.5Z"),
        ("2026-01-05 10:00+02:00", "2026-01-05T08:00:00Z"),
        ("2026-01-05 10:00:00 -0500", "2026-01-05T15:00:00Z"),
        ("2026-01-05 10:00 UTC", "2026-01-05T10:00:00Z"),
        ("100000y ago", "1970-01-01T00:00:00Z"),
    ] {
        let mut command = project.command(&["seek", "load", typed]);
        let moved = Process::spawn(command.env("TZ", "Asia/Tokyo")).wait().await;
        let said = moved.exited(0).stdout;
        assert!(
            said.ends_with(&format!("now at {meant}\n")),
            "{typed}: {said}"
        );
    }
    for typed in [
        "2026-02-30",
        "10:00",
        "2h",
        " ago",
        "2026-01-05 10:00[Asia/Tokyo]",
    ] {
        let refused = project.run(&["seek", "load", typed]).await.exited(2);
        assert!(refused.stderr.contains("2h ago"), "{}", refused.stderr);
    }
}

#[tokio::test]
async fn a_seek_or_a_peek_into_trimmed_history_says_where_the_log_begins() {
    let project = published(&CONFIG.replace(r#"keep = "forever""#, ""), "a\nb\n").await;
    work(&project, 0).await;
    let said = project.run(&["seek", "load", "0"]).await.exited(0).stdout;
    assert!(
        said.contains("retains no entry, and its next will have offset 2"),
        "{said}"
    );

    project
        .run_with_input(&["publish", "orders"], "c\nd\n")
        .await
        .exited(0);
    for place in ["0", "first", "2000-01-01"] {
        let said = project.run(&["seek", "load", place]).await.exited(0).stdout;
        assert!(
            said.contains("its oldest entry is offset 2, published at 20"),
            "{said}"
        );
    }
    let said = project.run(&["seek", "load", "2"]).await.exited(0).stdout;
    assert!(said.ends_with("now at offset 2\n"), "{said}");
    let peeked = project
        .run(&["peek", "orders", "--from", "0"])
        .await
        .exited(0);
    assert!(
        peeked.stderr.contains("oldest entry is offset 2"),
        "{}",
        peeked.stderr
    );
    assert_eq!(peeked.stdout.lines().count(), 2);
}

#[tokio::test]
async fn a_peek_begins_at_an_offset_or_a_time() {
    let project = published(CONFIG, "a\nb\n").await;
    work(&project, 0).await;
    project
        .run_with_input(&["publish", "orders"], "c\nd\n")
        .await
        .exited(0);
    let third = peek(&project, &["orders"]).await[2]["timestamp"].clone();
    for (more, bodies) in [
        (&["1"][..], &["b", "c", "d"][..]),
        (&[third.as_str().unwrap()], &["c", "d"]),
        (&["1h ago", "-n", "1"], &["a"]),
        (&["99"], &[]),
        (&["1", "--pipeline", "load"], &["c", "d"]),
        (&["3", "--pipeline", "load"], &["d"]),
    ] {
        let arguments = [&["orders", "--from"], more].concat();
        assert_eq!(peek_bodies(&project, &arguments).await, bodies, "{more:?}");
    }
}

#[tokio::test]
async fn a_relative_start_is_the_same_at_each_reload() {
    let config = CONFIG.replace("feed = \"orders\"", "feed = 'orders'\nstart = '2h ago'");
    let project = published(&config, "a\n").await;
    let mut worker = project.spawn(&["run"]);
    worker
        .until("the unit is handled", || project.lines("handled") == ["a"])
        .await;
    worker.signal(Signal::HUP);
    assert!(worker.event("reloaded").await["changed"].is_null());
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
