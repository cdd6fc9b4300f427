//! Runs that are bounded, restarted and resumed.

mod bounds;
#[cfg(all(feature = "amqp", feature = "jetstream", feature = "sqs"))]
mod brokers;
mod chains;
mod restart;
mod resume;
mod sources;

use serde_json::Value;

use crate::support::{Finished, Process, Project};

/// Notes each try in `tried` and each success in `done`, and prints its unit. It rejects one that
/// holds `bad` and hangs on one that holds `hang`, until the file `mended` exists.
const HANDLER: &str = r#"echo "$1" >>tried
[ -e mended ] || case $1 in
*bad*) exit 65 ;;
*later*) exit 1 ;;
*hang*) touch hung; while [ ! -e mended ] && [ -e handler.sh ]; do sleep 0.05; done; exit 1 ;;
esac
echo "$1" >>done
echo "$1"
"#;

const EXEC: &str = "handler = { kind = 'exec', command = ['sh', 'handler.sh', '{}'] }";

/// The pipeline `work` on the local feed `input`, with more keys or tables after it.
fn project(more: &str) -> Project {
    let project = Project::new(&format!(
        "shutdown.grace = '0s'\nfeeds.input.kind = 'local'\n\
         [pipelines.work]\nfeed = 'input'\n{EXEC}\n{more}"
    ));
    project.write("handler.sh", HANDLER);
    project
}

fn start(project: &Project, units: &str, flags: &[&str]) -> Process {
    project.write("in.txt", units.replace(' ', "\n"));
    project.spawn(
        &[
            &["run", "--input", "in.txt", "--report", "report.json"],
            flags,
        ]
        .concat(),
    )
}

/// Runs the input that these words make.
async fn run(project: &Project, units: &str, flags: &[&str]) -> Finished {
    start(project, units, flags).wait().await
}

/// The units tried since this was last asked.
fn tried(project: &Project) -> String {
    let units = project.lines("tried").join(" ");
    project.write("tried", "");
    units
}

fn report(project: &Project) -> Value {
    serde_json::from_str::<Value>(&project.read("report.json")).unwrap()["pipelines"][0].take()
}

#[track_caller]
fn says(finished: &Finished, words: &[&str]) {
    for word in words {
        assert!(
            finished.stderr.contains(word),
            "no {word:?} in:\n{}",
            finished.stderr
        );
    }
}
