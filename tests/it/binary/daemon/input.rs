//! `run --input`: one publish for each run, however often it is started.

use super::{copying, numbers, scripted};
use crate::support::{Project, Signal};

const RUN: [&str; 3] = ["run", "--input", "in.txt"];

/// Its handler hangs on the unit `b` until the file `mended` exists.
fn hanging_on_b() -> Project {
    let script = r#"if [ "$0" = b ] && [ ! -e mended ]; then touch hung; sleep 600; fi; echo "$0" >>out.txt"#;
    let project = Project::new(&format!(
        "shutdown.grace = '0s'\n{}order_by = 'feed'",
        scripted("a", script)
    ));
    project.write("in.txt", "a\nb\nc\n");
    project
}

async fn interrupt(project: &Project, arguments: &[&str]) {
    let mut process = project.spawn(arguments);
    process
        .until("the hang", || project.path("hung").exists())
        .await;
    process.stop(Signal::TERM).await.exited(4);
    project.write("mended", "");
}

#[tokio::test]
async fn an_unfinished_run_resumes_and_a_completed_one_is_published_again() {
    for arguments in [&RUN[..], &[&RUN[..], &["--run", "r1"]].concat()] {
        let project = hanging_on_b();
        interrupt(&project, arguments).await;
        project.write("in.txt", "\u{feff}a\r\nb\r\nc");
        let resumed = project.run(arguments).await.exited(0);
        assert_eq!(resumed.events("input_resumed").len(), 1);
        assert_eq!(project.lines("out.txt"), ["a", "b", "c"]);

        project.run(arguments).await.exited(0);
        assert_eq!(project.lines("out.txt"), ["a", "b", "c"].repeat(2));
    }
}

#[tokio::test]
async fn other_content_is_published_even_under_the_same_runs_id() {
    for arguments in [&RUN[..], &[&RUN[..], &["--run", "r1"]].concat()] {
        let project = hanging_on_b();
        interrupt(&project, arguments).await;
        project.write("in.txt", "d\n");
        project.run(arguments).await.exited(0);
        assert_eq!(project.lines("out.txt"), ["a", "b", "c", "d"]);
    }
}

#[tokio::test]
async fn a_stalled_run_is_not_published_again_after_its_redrive() {
    let project = Project::new(&scripted(
        "a",
        r#"[ "$0" = a ] || [ -e mended ] || exit 65; echo "$0" >>out.txt"#,
    ));
    project.write("in.txt", "a\nb\n");
    project.run(&RUN).await.exited(3);
    project.write("mended", "");
    project.run(&["redrive", "a"]).await.exited(0);
    project.run(&RUN).await.exited(0);
    assert_eq!(project.lines("out.txt"), ["a", "b"]);
}

#[tokio::test]
async fn a_bad_line_is_found_before_anything_is_published() {
    let project = Project::new(&copying("a"));
    project.write("in.txt", numbers(5000).join("\n") + "\nx\ry\n");
    let refused = project.run(&RUN).await.exited(2);
    assert!(
        refused.stderr.contains("in.txt, line 5001"),
        "{}",
        refused.stderr
    );
    project.run(&["run", "--until", "empty"]).await.exited(0);
    assert_eq!(project.read("a.txt"), "");
}

#[tokio::test]
async fn a_new_durable_that_starts_at_next_gets_the_input() {
    let project = Project::new(&(copying("a") + "start = 'next'"));
    project
        .run_with_input(&["run", "--input", "-"], "x\ny\n")
        .await
        .exited(0);
    assert_eq!(project.read("a.txt"), "x\ny\n");
}

/// Starts publishing a large input, and kills the process once some of it is noted as confirmed.
async fn crash_in_mid_publish(project: &Project, count: usize) -> u64 {
    project.write("in.txt", numbers(count).join("\n"));
    let mut process = project.spawn(&RUN);
    let confirmed = || {
        let note: serde_json::Value =
            serde_json::from_str(&project.read(".feedmill/inputs/a.json")).unwrap_or_default();
        note["confirmed"].as_u64().unwrap_or(0)
    };
    // Yielding, not sleeping: the publish does not last long.
    crate::support::within("the first confirms", async {
        while confirmed() == 0 {
            assert!(process.is_running(), "it ended before it could be killed");
            tokio::task::yield_now().await;
        }
    })
    .await;
    process.stop(Signal::KILL).await;
    confirmed()
}

#[tokio::test]
async fn a_crash_in_mid_publish_repeats_one_chunk_at_most() {
    let project = Project::new(&(copying("a") + "batch.size = 5000"));
    crash_in_mid_publish(&project, 100_000).await;
    let resumed = project.run(&RUN).await.exited(0);
    assert_eq!(resumed.events("input_resumed").len(), 1);
    let mut handled: Vec<usize> = project
        .lines("a.txt")
        .iter()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(handled.len() <= 102_000, "{} were handled", handled.len());
    handled.sort_unstable();
    handled.dedup();
    assert!(handled.into_iter().eq(0..100_000));
}

#[tokio::test]
async fn input_that_was_purged_after_a_crash_is_not_skipped() {
    let project = Project::new(&(copying("a") + "batch.size = 5000"));
    assert!(crash_in_mid_publish(&project, 100_000).await > 0);
    project.run(&["purge", "a", "--yes"]).await.exited(0);
    project.run(&RUN).await.exited(0);
    assert!(project.lines("a.txt") == numbers(100_000));
}

#[cfg(feature = "jetstream")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_run_on_a_broker_resumes_with_no_disk_to_write_to() {
    let stream = super::Stream::new();
    let project = hanging_on_b();
    let config = project
        .read("feedmill.toml")
        .replace("kind = 'local'", &stream.keys(&crate::support::nats_url()));
    // Nothing can be made below a file, not even by root.
    project.write(
        "feedmill.toml",
        format!("state_dir = 'in.txt/state'\n{config}\ndead_letters = 'discard'"),
    );
    interrupt(&project, &RUN).await;
    project.run(&RUN).await.exited(0);
    assert_eq!(project.lines("out.txt"), ["a", "b", "c"]);
    project.run(&RUN).await.exited(0);
    assert_eq!(project.lines("out.txt").len(), 6);
    stream.delete().await;
}
