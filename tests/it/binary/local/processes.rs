//! Several processes of the built binary on one feed, and what `kill -9` does to it.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

use super::*;
use crate::support::{Process, Project, Signal, eventually};

const TO_STDOUT: &str = r#"handler = { kind = "file", path = "-" }"#;

/// A project whose pipeline `d` has leases that outlast the test, and its feed.
fn project(pipeline: &str) -> (Project, LocalFeed) {
    let project = Project::new(&format!(
        "state_dir = 'state'\nfeeds.log.kind = 'local'\n[pipelines.d]\nfeed = 'log'\nlease = '1h'\n{pipeline}"
    ));
    let feed = LocalFeed::new("log", LocalOptions::new(project.path("state")));
    (project, feed)
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// The whole lines, since a process that is killed may leave half of one.
fn numbers(text: &str) -> Vec<u64> {
    let whole = text
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'));
    whole.map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn publishers_and_workers_that_start_together_handle_each_unit_once() {
    let (project, _) = project(TO_STDOUT);
    for part in 0..3 {
        project.write(
            &format!("part-{part}"),
            lines(part * 10_000..(part + 1) * 10_000),
        );
    }
    let workers = [(); 3].map(|()| project.spawn(&["run", "--until", "sealed"]));
    for publisher in
        ["part-0", "part-1", "part-2"].map(|file| project.spawn(&["publish", "log", file]))
    {
        publisher.wait().await.exited(0);
    }
    project.run(&["seal", "log"]).await.exited(0);
    let mut handled = Vec::new();
    for worker in workers {
        handled.extend(numbers(&worker.wait().await.exited(0).stdout));
    }
    handled.sort_unstable();
    assert!(handled.into_iter().eq(0..30_000));
}

#[tokio::test]
async fn a_publish_in_another_process_wakes_a_reader() {
    let (project, feed) = project(TO_STDOUT);
    let mut worker = Worker::of(&feed, durable("d")).await;
    assert!(worker.take(1).await.is_empty());
    project
        .run_with_input(&["publish", "log"], "0\n")
        .await
        .exited(0);
    // Left alone, a reader looks again only after thirty seconds.
    let woken = tokio::time::timeout(Duration::from_secs(20), worker.wait(1)).await;
    assert_eq!(woken, Ok(vec![0]));
}

#[tokio::test]
async fn a_killed_workers_units_reach_a_waiting_one_long_before_their_lease_ends() {
    // The handler ends once its worker has died and its input is closed.
    let (project, feed) =
        project(r#"handler = { kind = "coprocess", command = ["sh", "-c", "cat >/dev/null"] }"#);
    publish(&feed, 0..5).await;
    let stuck = project.spawn(&["run"]);
    eventually("the units to be held", async || {
        (counts(&feed, "d").await == [0, 0, 5]).then_some(())
    })
    .await;
    let mut waiting = Worker::of(&feed, durable("d")).await;
    assert!(waiting.take(9).await.is_empty());
    stuck.stop(Signal::KILL).await;
    assert_eq!(waiting.wait(9).await, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn workers_killed_in_mid_flow_lose_nothing() {
    let (project, feed) = project(&format!("batch.size = 7\n{TO_STDOUT}"));
    let mut handled = BTreeSet::new();
    let mut end = 0;
    for round in 1..=6 {
        publish(&feed, end..end + 3000).await;
        end += 3000;
        let mut workers = [(); 2].map(|()| project.spawn(&["run"]));
        let output = |workers: &[Process]| {
            workers
                .iter()
                .map(|worker| worker.stdout().len())
                .sum::<usize>()
        };
        eventually("some output", async || {
            (output(&workers) > round * 100).then_some(())
        })
        .await;
        workers
            .iter_mut()
            .for_each(|worker| worker.signal(Signal::KILL));
        for worker in workers {
            handled.extend(numbers(&worker.wait().await.stdout));
        }
    }
    handled.extend(numbers(
        &project
            .run(&["run", "--until", "empty"])
            .await
            .exited(0)
            .stdout,
    ));
    assert!(handled.into_iter().eq(0..end));
    assert_eq!(retained(&feed).await, [0; 0]);
}

#[tokio::test]
async fn a_killed_publisher_leaves_a_whole_prefix_and_no_marker() {
    let (project, feed) = project(TO_STDOUT);
    for _ in 0..4 {
        let (input, mut endless) = std::io::pipe().unwrap();
        let publisher = Process::spawn(
            project
                .command(&["publish", "log", "--seal"])
                .stdin(Stdio::from(input)),
        );
        let writer = std::thread::spawn(move || {
            (0..)
                .step_by(100)
                .try_for_each(|first| endless.write_all(lines(first..first + 100).as_bytes()))
        });
        eventually("some entries", async || {
            (counts(&feed, "d").await[0] > 5000).then_some(())
        })
        .await;
        publisher.stop(Signal::KILL).await;
        writer.join().unwrap().unwrap_err();

        feed.close().await;
        let stored = peek(&feed, None).await;
        assert!(
            stored
                .iter()
                .zip(0u64..)
                .all(|(unit, number)| unit.body == number.to_string())
        );
        assert_eq!(feed.marker().await, Ok(None));
        assert_eq!(feed.purge(&[]).await, Ok(Some(stored.len() as u64)));
    }
}
