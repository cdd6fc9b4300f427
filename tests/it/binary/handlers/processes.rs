//! What becomes of a handler's processes, and of theirs, at a timeout, a stop and an exit.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, kill_process_group};

use super::job::{Job, PERSISTENT, RUN, assert_says};
use crate::support::{Process, Signal, until};

/// Starts a child, notes both ids, and hangs with it.
const HANG: &str = "hold mended & echo $$ $! >> pids; wait";

/// The same, and neither ends on `TERM`.
const HANG_DEAF: &str = "trap '' TERM; hold mended & echo $$ $! >> pids; wait";

/// Whether each process of the first try still runs. An orphan may stay a zombie in a container.
fn running(job: &Job) -> Vec<bool> {
    let runs = |pid| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    };
    job.lines("pids")[0].split(' ').map(runs).collect()
}

async fn started(job: &Job, run: &mut Process) {
    run.until("the handler's start", || job.read("pids").contains('\n'))
        .await;
}

async fn all_gone(job: &Job) {
    until("the group's end", || !running(job).contains(&true)).await;
}

#[tokio::test]
async fn a_timeout_ends_the_whole_group_even_if_it_ignores_term() {
    for hang in [HANG, HANG_DEAF] {
        let script = format!("echo 'waiting for a lock' >&2; {hang}");
        let job = Job::script("kind = 'exec', timeout = '300ms'", PERSISTENT, &script);
        job.publish(["a"]).await;
        let mut run = job.start();
        started(&job, &mut run).await;
        all_gone(&job).await;
        let reason = "timed out after 300ms; its last line on stderr was: waiting for a lock";
        run.log_line("the timeout", |line| {
            line["reason"]
                .as_str()
                .is_some_and(|it| it.contains(reason))
        })
        .await;
        assert_eq!(job.left().await, 1);
        job.write("mended", "");
        run.wait().await.exited(0);
    }
}

#[tokio::test]
async fn a_process_that_exits_0_on_term_has_not_done_its_unit() {
    let script = format!("trap 'echo partial; exit 0' TERM; {HANG}");
    let job = Job::script("kind = 'exec'", "[shutdown]\ngrace = '100ms'", &script);
    job.publish(["a"]).await;
    let mut run = job.start();
    started(&job, &mut run).await;
    assert_eq!(run.stop(Signal::TERM).await.exited(4).stdout, "");
    assert_eq!(job.left().await, 1);
}

#[tokio::test]
async fn the_end_of_the_grace_ends_the_group_and_gives_its_unit_back_with_no_attempt_counted() {
    for (kind, hang) in [("exec", HANG_DEAF), ("coprocess", HANG)] {
        let job = Job::script(
            &format!("kind = '{kind}'"),
            "retry = { attempts = 1 }\n[shutdown]\ngrace = '100ms'",
            &format!("read -r line; {hang}"),
        );
        job.publish(["a"]).await;
        let mut run = job.start();
        started(&job, &mut run).await;
        run.stop(Signal::TERM).await.exited(4);
        all_gone(&job).await;
        assert_eq!(job.left().await, 1);
        job.assert_dead(&[]).await;
    }
}

#[tokio::test]
async fn ctrl_c_reaches_only_feedmill_and_the_running_batch_finishes() {
    let script = "echo $$ >> pids; hold mended; cat";
    let job = Job::script("kind = 'exec'", "[shutdown]\ngrace = '5m'", script);
    job.publish(["a", "b"]).await;
    // A terminal signals the whole foreground group.
    let mut run = Process::spawn(job.command(&RUN).process_group(0));
    started(&job, &mut run).await;
    let group = Pid::from_raw(run.id().cast_signed()).unwrap();
    kill_process_group(group, Signal::INT).unwrap();
    run.event("pipeline_stopping").await;
    assert_eq!(running(&job), [true]);
    job.write("mended", "");
    assert_eq!(run.wait().await.exited(4).stdout, "a");
    assert_eq!(job.left().await, 1);
}

#[tokio::test]
async fn what_a_failed_process_left_running_is_ended() {
    let script = "hold never & echo $! >> pids; exit 65";
    let job = Job::script("kind = 'exec'", "", script);
    job.publish(["a"]).await;
    job.ends(3).await;
    assert_eq!(running(&job), [false]);
}

#[tokio::test]
async fn a_child_that_outlives_a_success_is_left_alone_and_holds_nothing_up() {
    let script = "hold finish & echo $! >> pids; cat";
    let job = Job::script("kind = 'exec'", "", script);
    job.publish(["a"]).await;
    assert_eq!(job.ends(0).await.stdout, "a");
    assert_eq!(running(&job), [true]);
    job.write("finish", "");
    all_gone(&job).await;
}

#[tokio::test]
async fn a_coprocess_that_ignores_the_end_of_its_stdin_is_ended_with_the_job() {
    let script = format!(r#"read -r line; echo "${{line%%,*}}}}"; {HANG}"#);
    let job = Job::script("kind = 'coprocess'", "", &script);
    job.publish(["a"]).await;
    job.ends(0).await;
    assert_eq!(running(&job), [false, false]);
}

#[tokio::test]
async fn a_coprocess_that_never_flushes_times_out_unacknowledged_with_that_hint() {
    // `cut` would answer correctly, but it buffers what it writes to a pipe.
    let script = "echo $$ >> pids; cut -d, -f1 | sed 's/$/}/'";
    let job = Job::script("kind = 'coprocess', timeout = '300ms'", PERSISTENT, script);
    job.publish(["a"]).await;
    let mut run = job.start();
    assert_says(
        &run.event("batch_failed").await["reason"],
        "flush its stdout",
    );
    started(&job, &mut run).await;
    all_gone(&job).await;
    run.stop(Signal::TERM).await.exited(4);
    assert_eq!(job.left().await, 1);
}
