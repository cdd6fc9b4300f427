//! The flags that end a run early, and `-q`.

use std::process::Command;

use super::{project, report, run, says, tried};
use crate::support::{Process, Project};

#[tokio::test]
async fn a_limit_takes_so_many_and_the_same_command_goes_on() {
    let project = project("");
    run(&project, "a b c", &["--limit", "2"]).await.exited(4);
    assert_eq!(tried(&project), "a b");
    let report = report(&project);
    assert_eq!(report["outcome"], "stopped");
    assert!(report["reason"].as_str().unwrap().contains("limit"));
    run(&project, "a b c", &["--limit", "2"]).await.exited(0);
    assert_eq!(tried(&project), "c");
}

#[tokio::test]
async fn a_limit_ends_a_daemon_too() {
    let project = project("");
    project
        .run_with_input(&["publish", "input"], "a\nb\n")
        .await
        .exited(0);
    project.run(&["run", "--limit", "1"]).await.exited(4);
    assert_eq!(tried(&project), "a");
}

#[tokio::test]
async fn too_many_dead_letters_fail_a_job_or_a_daemon() {
    let project = project("");
    let units = "bad ".repeat(200);
    says(
        &run(&project, &units, &["--max-dead", "1"]).await.exited(1),
        &["--max-dead"],
    );
    assert!(project.lines("tried").len() < 200);
    project.run(&["run", "--max-dead", "1"]).await.exited(1);
    for wrong in ["101%", "ten", "1.5"] {
        says(
            &run(&project, "a", &["--max-dead", wrong]).await.exited(2),
            &["such as 10"],
        );
    }
}

#[tokio::test]
async fn caught_up_needs_no_marker() {
    let project = project("");
    project
        .run_with_input(&["publish", "input"], "a\nb\n")
        .await
        .exited(0);
    project
        .run(&["run", "--until", "caught-up"])
        .await
        .exited(0);
    assert_eq!(tried(&project), "a b");
}

#[tokio::test]
#[cfg_attr(not(feature = "amqp"), ignore = "needs the feature amqp")]
async fn caught_up_is_refused_on_a_queue() {
    let project = Project::new(&format!(
        "feeds.q = {{ kind = 'amqp-queue', url = 'amqp://127.0.0.1:{}', queue = 'q' }}\n\
         pipelines.p = {{ feed = 'q', dead_letters = 'discard', handler = {{ kind = 'file', path = '-' }} }}",
        crate::support::closed_port()
    ));
    let refused = project
        .run(&["run", "--until", "caught-up"])
        .await
        .exited(2);
    says(&refused, &["needs a log", "--until empty"]);
}

#[tokio::test]
async fn a_worker_that_starts_before_its_producer_warns_or_waits() {
    let project = project("");
    let publish = async |unit| {
        project
            .run_with_input(&["publish", "input", "--seal"], unit)
            .await
    };
    publish("monday").await.exited(0);
    project.run(&["run", "--until", "sealed"]).await.exited(0);
    says(
        &project.run(&["run", "--until", "sealed"]).await.exited(0),
        &["--sealed-within"],
    );

    let mut worker = project.spawn(&["run", "--until", "sealed", "--sealed-within", "1ms"]);
    worker.event("job_waiting").await;
    publish("tuesday").await.exited(0);
    worker.wait().await.exited(0);
    assert_eq!(tried(&project), "monday tuesday");
    let idle = project
        .run(&["run", "--sealed-within", "1h"])
        .await
        .exited(2);
    says(&idle, &["--until sealed"]);
}

#[tokio::test]
async fn quiet_keeps_only_warnings_and_the_verdict() {
    let project = project("");
    let quiet = run(&project, "a", &["-q"]).await.exited(0);
    assert_eq!(
        (
            quiet.stderr.lines().count(),
            quiet.events("pipeline_ended").len()
        ),
        (1, 1)
    );
    let quiet = run(&project, "bad", &["-q"]).await.exited(3);
    assert_eq!(quiet.events("dead_lettered").len(), 1);
    assert!(!quiet.stderr.contains(r#""level":"info""#));
    let quiet = project.run(&["redrive", "work", "-q"]).await.exited(3);
    assert!(!quiet.stderr.contains(r#""level":"info""#));
}

#[tokio::test]
async fn a_report_on_stdout_is_not_overwritten_by_what_follows_it() {
    let project = project("");
    let script =
        r#"{ echo before; "$0" run --until empty --report /dev/stdout; echo after; } > all"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_feedmill")]);
    shell
        .env_remove("FEEDMILL_CONFIG")
        .env_remove("STATE_DIRECTORY");
    Process::spawn(shell.current_dir(project.dir()))
        .wait()
        .await
        .exited(0);
    let lines = project.lines("all");
    assert_eq!([&lines[0], &lines[2]], ["before", "after"]);
    assert!(lines[1].starts_with(r#"{"outcome":"completed""#));
}
