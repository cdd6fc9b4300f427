//! The operator's commands, through the built binary on local feeds.

mod dead_letters;
mod manual;
mod parked;
mod positions;
mod replay;
mod starting;
mod watching;

use serde_json::Value;

use crate::support::Project;

/// The handler appends each body to `handled`. It rejects one that begins with
/// `bad`, giving the body as the reason, until the file `mended` exists.
const CONFIG: &str = r#"
[feeds.orders]
kind = "local"
keep = "forever"

[pipelines.load]
feed = "orders"

[pipelines.load.handler]
kind = "exec"
command = ["sh", "-c", '''
case $1 in bad*) [ -e mended ] || { echo "$1" >&2; exit 65; } ;; esac
echo "$1" >> handled
''', "handler", "{}"]
"#;

/// A project whose feed holds these lines, and is sealed with the run `r1`.
async fn published(config: &str, lines: &str) -> Project {
    let project = Project::new(config);
    let publish = ["publish", "orders", "--seal", "--run", "r1"];
    project.run_with_input(&publish, lines).await.exited(0);
    project
}

async fn work(project: &Project, code: i32) {
    project
        .run(&["run", "--until", "sealed"])
        .await
        .exited(code);
}

/// The status of the first pipeline.
async fn status(project: &Project) -> Value {
    let printed = project.run(&["status", "--json"]).await.exited(0).stdout;
    serde_json::from_str::<Value>(&printed).unwrap()["pipelines"][0].take()
}

async fn peek(project: &Project, arguments: &[&str]) -> Vec<Value> {
    let printed = project
        .run(&[&["peek"], arguments].concat())
        .await
        .exited(0)
        .stdout;
    printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

async fn peek_bodies(project: &Project, arguments: &[&str]) -> Vec<String> {
    let units = peek(project, arguments).await;
    units
        .iter()
        .map(|unit| unit["body"].as_str().unwrap().to_owned())
        .collect()
}

/// Runs a command whose stdout has no reader, and gives its exit code and its stderr.
async fn into_closed_pipe(project: &Project, arguments: &[&str]) -> (Option<i32>, String) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = tokio::process::Command::from(project.command(arguments));
    command
        .stdout(writer)
        .stderr(std::process::Stdio::piped())
        .kill_on_drop(true);
    let ended = command.spawn().unwrap().wait_with_output();
    let output = crate::support::within("the command to end", ended)
        .await
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stderr).unwrap(),
    )
}
