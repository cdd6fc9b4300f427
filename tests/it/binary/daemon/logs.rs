//! The form of the log, what stays out of it, and a stderr that does not work.

use std::fs::File;
use std::process::Stdio;

use serde_json::Value;

use super::{copying, numbers, publish, scripted};
use crate::support::{Process, Project, eventually};

const BODY: &str = "card-4111";

#[tokio::test]
async fn every_line_is_a_flat_object_with_an_event_and_no_body() {
    let project = Project::new(&scripted("a", "printf 'said \\033[2J\\n' >&2; exit 65"));
    project.write("in.txt", BODY);
    let mut command = project.command(&["run", "--input", "in.txt"]);
    let finished = Process::spawn(command.env("RUST_LOG", "trace"))
        .wait()
        .await;
    let log = finished.exited(3).stderr;
    assert!(
        log.contains("said ") && !log.contains('\x1b') && !log.contains(BODY),
        "{log}"
    );
    for line in log.lines() {
        let object: serde_json::Map<_, _> = serde_json::from_str(line).expect(line);
        for key in ["timestamp", "level", "message", "event"] {
            assert!(object[key].is_string(), "{line}");
        }
        assert!(
            object["event"] != "log" && !object.values().any(Value::is_object),
            "{line}"
        );
    }
}

#[tokio::test]
async fn work_that_goes_well_adds_no_line() {
    let project = Project::new(&(copying("a") + "batch.size = 1"));
    let mut lines = Vec::new();
    for count in [1, 50] {
        publish(&project, "a", &numbers(count).join("\n")).await;
        let finished = project.run(&["run", "--until", "sealed"]).await.exited(0);
        let timed = finished.events("progress").len() + finished.events("job_waiting").len();
        lines.push(finished.stderr.lines().count() - timed);
    }
    assert_eq!(lines[0], lines[1]);
}

#[tokio::test]
async fn the_config_sets_the_form_and_level_and_rust_log_overrides_it() {
    let config = format!(
        "log = {{ format = 'text', level = 'error' }}\n{}",
        scripted("a", "printf '\\033[2J' >&2")
    );
    let project = Project::new(&config);
    project.write("in.txt", "x");
    let arguments = ["run", "--input", "in.txt"];
    assert_eq!(project.run(&arguments).await.exited(0).stderr, "");
    let loud = Process::spawn(project.command(&arguments).env("RUST_LOG", "info"))
        .wait()
        .await
        .exited(0);
    assert!(
        loud.stderr
            .contains(" INFO feedmill is starting event=starting"),
        "{}",
        loud.stderr
    );
    assert!(!loud.stderr.contains('\x1b'));
}

#[tokio::test]
async fn a_closed_full_or_unread_stderr_does_not_stop_the_work() {
    let (_unread, blocked) = std::io::pipe().unwrap();
    let closed = std::io::pipe().unwrap().1;
    let full = File::options().write(true).open("/dev/full").unwrap();
    let run = async |stderr: Stdio| {
        // Each unit is far more log than a pipe holds.
        let project = Project::new(&scripted("a", r#"seq 1000 >&2; echo "$0" >>out.txt"#));
        publish(&project, "a", &numbers(5).join("\n")).await;
        let mut child = project
            .command(&["run", "--until", "sealed"])
            .stderr(stderr)
            .spawn()
            .unwrap();
        assert!(
            eventually("its end", async || child.try_wait().unwrap())
                .await
                .success()
        );
        assert_eq!(project.lines("out.txt"), numbers(5));
    };
    tokio::join!(run(blocked.into()), run(closed.into()), run(full.into()));
}
