//! What an output file holds, and whose it is.

use std::fs;

use super::{RUN, assert_says, peek, project, publish};
use crate::support::{Project, Signal};

const ORDERED: &str = "output = { file = 'out', order = 'input' }";
const ECHO: &str = r#"echo "$unit""#;
/// The unit `a` ends only after `c` has.
const LAST_FIRST: &str =
    r#"while [ "$unit" = a ] && [ ! -e c ] && [ -e handler.sh ]; do sleep 0.02; done"#;

#[tokio::test]
async fn results_are_in_input_order_beside_the_units_as_they_arrived() {
    let script =
        format!(r#"{LAST_FIRST}; echo "{{ \"is\": \"$unit\" }}"; echo 1.50 x; touch "$unit""#);
    let keys = "concurrency = 3\ntransform = '.name'
        output = { file = 'out', order = 'input', with_input = true }";
    let project = project(&script, keys);
    let names = ["a", "b", "c"];
    let input = names.map(|it| format!("{{\"name\": \"{it}\"}}\n"));
    publish(&project, &input.concat()).await;
    project.run(&RUN).await.exited(0);
    let expected = names.map(|it| {
        let input = format!(r#"{{"input":{{"name":"{it}"}},"result":"#);
        format!("{input}{{\"is\":\"{it}\"}}}}\n{input}\"1.50 x\"}}\n")
    });
    assert_eq!(project.read("out"), expected.concat());
}

#[tokio::test]
async fn stdout_takes_whole_results_as_they_are_in_input_order() {
    let script = format!(r#"{LAST_FIRST}; printf '[ 1 ]\n\n%s' "$unit"; touch "$unit""#);
    let keys = "concurrency = 3\noutput = { file = '-', order = 'input', split = false }";
    let project = project(&script, keys);
    publish(&project, "a\nb\nc\n").await;
    let printed = project.run(&RUN).await.exited(0).stdout;
    assert_eq!(printed, "[ 1 ]\n\na[ 1 ]\n\nb[ 1 ]\n\nc");
    assert!(!project.path("-.feedmill").exists());
}

#[tokio::test]
async fn a_result_of_two_lines_leaves_a_gap_and_its_redrive_is_appended() {
    let script = r#"echo "$unit"; if [ "$unit" = b ] && [ ! -e mended ]; then echo more; fi"#;
    let keys = "output = { file = 'out', order = 'input', split = false }";
    let project = project(script, keys);
    publish(&project, "a\nb\nc\n").await;
    project.run(&RUN).await.exited(3);
    assert_eq!(project.read("out"), "a\nc\n");
    let letters = peek(&project, "units-dead").await;
    let reason = letters[0]["headers"]["feedmill-reason"].to_string();
    assert_says(&reason, "holds a line break");
    assert!(letters.len() == 1 && !reason.contains("feed `"), "{reason}");

    project.write("mended", "");
    project.run(&["redrive", "work"]).await.exited(0);
    assert_eq!(project.read("out"), "a\nc\nb\n");
}

#[tokio::test]
async fn a_batchs_results_are_written_once_for_all_its_units() {
    let project = Project::new(
        "state_dir = 'state'\nfeeds.units.kind = 'local'\n[pipelines.work]\nfeed = 'units'
        handler = { kind = 'exec', format = 'lines', command = ['tr', 'a-z', 'A-Z'] }
        batch.size = 2\noutput.file = 'out'",
    );
    publish(&project, "a\nb\nc\n").await;
    project.run(&RUN).await.exited(0);
    assert_eq!(project.read("out"), "A\nB\nC\n");
}

#[tokio::test]
async fn a_file_that_feedmill_did_not_write_is_left_alone() {
    let project = project(ECHO, ORDERED);
    project.write("out", "theirs\n");
    publish(&project, "a\n").await;
    let log = project.run(&RUN).await.exited(1).stderr;
    assert_says(&log, "to show that feedmill wrote it");
    assert_eq!(project.read("out"), "theirs\n");
    assert!(!project.path("out.feedmill").exists());

    fs::remove_file(project.path("out")).unwrap();
    project.run(&RUN).await.exited(0);
    assert_eq!(project.read("out"), "a\n");
}

#[tokio::test]
async fn a_change_under_a_running_job_fails_it_and_loses_no_unit() {
    let project = project(ECHO, ORDERED);
    publish(&project, "a\n").await;
    let mut job = project.spawn(&["run", "--until", "sealed"]);
    job.until("a result", || project.read("out") == "a\n").await;
    project.write("out", "a\ntheirs\n");
    publish(&project, "b\n").await;
    assert_says(&job.wait().await.exited(1).stderr, "truncate -s 2");
    assert_eq!(project.read("out"), "a\ntheirs\n");

    project.write("out", "a\n");
    project.run(&RUN).await.exited(0);
    assert_eq!(project.read("out"), "a\nb\n");
}

#[tokio::test]
async fn a_job_whose_file_was_removed_does_not_complete() {
    let project = project(ECHO, ORDERED);
    publish(&project, "a\n").await;
    let mut job = project.spawn(&["run", "--until", "sealed"]);
    job.until("a result", || project.read("out") == "a\n").await;
    fs::remove_file(project.path("out")).unwrap();
    project.run(&["seal", "units"]).await.exited(0);
    assert_says(&job.wait().await.exited(1).stderr, "is gone");
}

#[tokio::test]
async fn a_second_worker_is_refused_and_the_first_goes_on() {
    let project = project(ECHO, ORDERED);
    let mut first = project.spawn(&["run"]);
    first.event("subscribed").await;
    let log = project.run(&RUN).await.exited(1).stderr;
    assert_says(&log, "is held by another worker");
    publish(&project, "a\n").await;
    (first.until("a result", || project.read("out") == "a\n")).await;
    first.stop(Signal::TERM).await.exited(0);
}
