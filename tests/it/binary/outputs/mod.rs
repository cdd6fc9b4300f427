//! Results that go to a feed or a file, with the built binary and local feeds.

mod chains;
mod config;
mod disk;
mod file;

use serde_json::Value;

use crate::support::Project;

const RUN: [&str; 3] = ["run", "--until", "empty"];

/// The pipeline `work` on the feed `units`. Its handler is a shell script that finds the body in `$unit`.
fn project(script: &str, keys: &str) -> Project {
    let project = Project::new(&format!(
        "state_dir = 'state'\nfeeds.units.kind = 'local'\n[pipelines.work]\nfeed = 'units'
        handler = {{ kind = 'exec', command = ['sh', 'handler.sh'] }}\n{keys}"
    ));
    project.write("handler.sh", format!("unit=$(cat)\n{script}\n"));
    project
}

async fn publish(project: &Project, lines: &str) {
    let run = project.run_with_input(&["publish", "units"], lines).await;
    run.exited(0);
}

async fn peek(project: &Project, feed: &str) -> Vec<Value> {
    let units = project.run(&["peek", feed, "--all"]).await.exited(0).stdout;
    let parse = |line| serde_json::from_str(line).unwrap();
    units.lines().map(parse).collect()
}

#[track_caller]
fn assert_says(log: &str, words: &str) {
    assert!(log.contains(words), "no {words:?} in\n{log}");
}
