//! `decode`, `transform`, `filter` and `dedupe`, and the commands that run them.

mod config;
mod dedupe;
mod letters;
mod limits;
mod trial;

use serde_json::Value;

use crate::support::{Finished, Project};

/// It appends each id and body to `handled`. It rejects a body that holds `bad`,
/// and fails on one that holds `later`, until the file `mended` exists.
const HANDLER: &str = r#"handler = { kind = "exec", command = ["sh", "-c", '''
[ -e mended ] || case $1 in *bad*) exit 65 ;; *later*) exit 1 ;; esac
echo "$1" >> handled
''', "handler", "{}"] }"#;

/// The pipeline `p` on the local feed `in`, with these keys.
fn project_with(handler: &str, keys: &str) -> Project {
    Project::new(&format!(
        "feeds.in = {{ kind = 'local', keep = 'forever' }}\n[pipelines.p]\nfeed = 'in'\n{handler}\n{keys}\n"
    ))
}

fn project(keys: &str) -> Project {
    project_with(HANDLER, keys)
}

async fn publish(project: &Project, lines: &str) {
    project
        .run_with_input(&["publish", "in"], lines)
        .await
        .exited(0);
}

const WORK: [&str; 5] = ["run", "--until", "empty", "--report", "report.json"];

async fn work(project: &Project, code: i32) -> Finished {
    project.run(&WORK).await.exited(code)
}

/// These counts of the last run's report, which leaves some out when they are zero.
fn counts<const N: usize>(project: &Project, names: [&str; N]) -> [u64; N] {
    let report: Value = serde_json::from_str(&project.read("report.json")).unwrap();
    names.map(|name| report["pipelines"][0][name].as_u64().unwrap_or(0))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

async fn letters(project: &Project) -> Vec<Value> {
    json_lines(
        &project
            .run(&["peek", "in-dead", "--all"])
            .await
            .exited(0)
            .stdout,
    )
}

fn handled(project: &Project) -> Vec<String> {
    let mut lines = project.lines("handled");
    lines.sort();
    lines
}
