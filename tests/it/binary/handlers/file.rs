//! `file`: what is written, and what happens when it cannot be.

mod rotation;

use std::fs;
use std::process::Command;

use feedmill::Unit;

use super::job::{Job, RUN, assert_says, json_lines, pauses, sorted};
use crate::support::{Process, Signal, bodies};

const OUT: &str = "kind = 'file', path = 'out'";

#[tokio::test]
async fn bodies_are_appended_as_lines_and_one_with_a_break_is_rejected() {
    let job = Job::new(OUT, "");
    job.write("out", "earlier\n");
    job.publish(["a", "two\nlines", "b\n"]).await;
    job.ends(3).await;
    assert_eq!(job.read("out"), "earlier\na\nb\n");
    job.assert_dead(&[("two\nlines", r#""jsonl""#)]).await;
}

#[tokio::test]
async fn jsonl_on_stdout_can_be_published_again() {
    let job = Job::new("kind = 'file', path = '-', format = 'jsonl'", "");
    let unit = Unit::new(&b"\xff\n"[..])
        .with_key("k")
        .with_header("h", "v");
    let units = [unit, Unit::new("line\u{2028}separator")];
    job.publish_units(&units).await;
    let output = job.ends(0).await.stdout;
    assert!(json_lines(&output).len() == 2 && output.is_ascii());

    let publish = ["publish", "units-dead", "--format", "jsonl"];
    job.run_with_input(&publish, output).await.exited(0);
    let content = |it: &Unit| (it.body.clone(), it.key.clone(), it.headers.clone());
    let again = job.units_of("units-dead").await;
    assert!(again.iter().map(content).eq(units.iter().map(content)));
}

#[tokio::test]
async fn a_torn_last_line_never_joins_the_next() {
    let job = Job::new(OUT, "");
    job.write("out", "whole\nto");
    job.publish(["torn"]).await;
    job.ends(0).await;
    assert_eq!(job.read("out"), "whole\nto\ntorn\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_acknowledges_nothing_until_there_is_room() {
    let job = Job::new(OUT, "");
    std::os::unix::fs::symlink("/dev/full", job.path("out")).unwrap();
    job.publish(["a", "b"]).await;
    let mut run = job.start();
    pauses(&mut run, "No space left on device").await;
    assert_eq!(job.left().await, 2);
    fs::remove_file(job.path("out")).unwrap();
    run.wait().await.exited(0);
    assert_eq!(sorted(&job.read("out")), ["a", "b"]);
}

#[tokio::test]
async fn a_write_that_is_cut_short_is_taken_back() {
    const LIMIT: usize = 4 << 20;
    let job = Job::new(OUT, "");
    let before = "\n".repeat(LIMIT - 4);
    job.write("out", &before);
    job.publish(["too long to fit"]).await;
    // A limit on a file's size cuts a write short as a full disk does.
    let limited = format!(r#"trap '' XFSZ; ulimit -f {}; exec "$@""#, LIMIT / 512);
    let mut command = Command::new("sh");
    command.args(["-c", &limited, "sh", env!("CARGO_BIN_EXE_feedmill")]);
    command.args(RUN).args(["-c", "feedmill.toml"]);
    let mut run = Process::spawn(command.env_remove("RUST_LOG").current_dir(job.dir()));
    pauses(&mut run, "File too large").await;
    run.stop(Signal::TERM).await.exited(4);
    assert!(job.read("out") == before);
    assert_eq!(job.left().await, 1);
}

#[tokio::test]
async fn a_file_that_is_rotated_away_is_made_again() {
    let job = Job::new(OUT, "");
    job.publish(["a"]).await;
    let mut run = job.spawn(&["run"]);
    run.until("the first line", || job.read("out") == "a\n")
        .await;
    fs::rename(job.path("out"), job.path("out.1")).unwrap();
    job.publish(["b"]).await;
    run.until("the second", || job.read("out") == "b\n").await;
    assert_eq!(job.read("out.1"), "a\n");
}

#[tokio::test]
async fn workers_that_share_a_file_write_whole_lines() {
    let job = Job::new(OUT, "batch.size = 20\nconcurrency = 2");
    let units = bodies(400);
    job.publish(&units).await;
    for worker in [job.start(), job.start()] {
        worker.wait().await.exited(0);
    }
    assert_eq!(sorted(&job.read("out")), units);
}

#[tokio::test]
async fn a_path_that_cannot_be_a_file_is_refused_before_any_unit_is_taken() {
    for path in ["absent/out", "state"] {
        let job = Job::new(&format!("kind = 'file', path = '{path}'"), "");
        job.publish(["a"]).await;
        let run = job.start().wait().await;
        assert!(matches!(run.code, Some(1 | 2)), "{run:?}");
        assert!(run.events("subscribed").is_empty());
        assert_says(&run.stderr.into(), path.trim_end_matches("/out"));
    }
}

#[tokio::test]
async fn a_stdout_that_nobody_reads_acknowledges_nothing_and_does_not_hold_up_a_stop() {
    let job = Job::new("kind = 'file', path = '-'", "[shutdown]\ngrace = '100ms'");
    job.publish(["x".repeat(2 << 20)]).await;
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut command = tokio::process::Command::from(job.command(&RUN));
    command.stdout(writer).stderr(std::process::Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    drop(command);
    std::io::Read::read_exact(&mut reader, &mut [0]).unwrap();

    let id = rustix::process::Pid::from_raw(child.id().unwrap().cast_signed());
    rustix::process::kill_process(id.unwrap(), Signal::TERM).unwrap();
    let status = crate::support::within("the stop", child.wait()).await;
    assert_eq!(status.unwrap().code(), Some(4));
    assert_eq!(job.left().await, 1);
}
