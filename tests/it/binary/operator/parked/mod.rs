//! The commands that see or remove parked units.

mod command;
mod removal;

use serde_json::{Value, json};

use super::{CONFIG, status};
use crate::support::{Process, Project, Signal, eventually};

/// A unit that begins with `bad` fails until the file `mended` exists, and then waits an hour.
fn config() -> String {
    let keys = "feed = \"orders\"\norder_by = 'key'\nretry.schedule = ['1h', '1h']";
    CONFIG
        .replace("feed = \"orders\"", keys)
        .replace("exit 65", "exit 1")
}

/// Each unit is a key and a body.
async fn publish(project: &Project, units: &[(&str, &str)]) {
    let line = |(key, body): &(&str, &str)| format!("{}\n", json!({ "key": key, "body": body }));
    let lines: String = units.iter().map(line).collect();
    let publish = ["publish", "orders", "--seal", "--format", "jsonl"];
    project.run_with_input(&publish, lines).await.exited(0);
}

/// Starts a daemon, and returns once the feed is drained and this many units are parked.
async fn start_and_park(project: &Project, units: usize) -> Process {
    let worker = project.spawn(&["run"]);
    eventually("the units to be parked", async || {
        let row = status(project).await;
        let counts = json!([
            row["waiting"],
            row["delayed"],
            row["in_flight"],
            row["parked"]
        ]);
        (counts == json!([0, 0, 0, units])).then_some(())
    })
    .await;
    worker
}

/// A project with no worker, in which `good` is handled and the other four are parked.
async fn with_parked(config: &str) -> Project {
    let project = Project::new(config);
    let units = [
        ("a", "bad-a"),
        ("b", "bad-b"),
        ("c", "good"),
        ("a", "a2"),
        ("a", "a3"),
    ];
    publish(&project, &units).await;
    let worker = start_and_park(&project, 4).await;
    worker.stop(Signal::TERM).await.exited(0);
    project
}

async fn parked(project: &Project, flags: &[&str]) -> String {
    let arguments = [&["parked", "load"], flags].concat();
    project.run(&arguments).await.exited(0).stdout
}

async fn parked_bodies(project: &Project, flags: &[&str]) -> Vec<String> {
    let body = |line| {
        let unit: Value = serde_json::from_str(line).unwrap();
        unit["body"].as_str().unwrap().to_owned()
    };
    parked(project, flags).await.lines().map(body).collect()
}

/// Mends the handler, and gives all that it has handled by the end of the job, sorted.
async fn finish(project: &Project) -> Vec<String> {
    project.write("mended", "");
    parked(project, &["--retry"]).await;
    project.run(&["run", "--until", "empty"]).await.exited(0);
    let mut handled = project.lines("handled");
    handled.sort();
    handled
}
