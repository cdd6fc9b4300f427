//! Stages whose results feed the next.

use feedmill::Feed;
use feedmill::feed::{LocalFeed, LocalOptions};
use serde_json::Value;

use super::{peek, publish};
use crate::support::Project;

/// `split` makes 50 numbers of each unit, `double` rejects 7 if told to, and `load` writes unit objects.
const STAGES: &str = r#"
state_dir = 'state'
feeds.units.kind = 'local'
feeds.numbers.kind = 'local'
feeds.rows.kind = 'local'

[pipelines.load]
feed = 'rows'
handler = { kind = 'file', path = 'loaded', format = 'jsonl' }

[pipelines.double]
feed = 'numbers'
handler = { kind = 'coprocess', command = ['python3', 'double.py'] }
output = { feed = 'rows', seal = true }

[pipelines.split]
feed = 'units'
handler = { kind = 'exec', command = ['sh', '-c', 'from=$(cat); seq "$from" $((from + 49))'] }
output = { feed = 'numbers', seal = true }
"#;

fn stages() -> Project {
    let project = Project::new(STAGES);
    project.write("double.py", include_str!("double.py"));
    project.write("input", "0\n50\n100\n");
    project
}

fn loaded(project: &Project) -> Vec<Value> {
    let parse = |line: &String| serde_json::from_str(line).unwrap();
    project.lines("loaded").iter().map(parse).collect()
}

fn assert_all_loaded(project: &Project) {
    let number = |row: &Value| row["body"].as_str().unwrap().parse::<u32>().unwrap();
    let mut numbers: Vec<_> = loaded(project).iter().map(number).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter((0..150).map(|n| 2 * n)));
}

#[tokio::test]
async fn three_stages_complete_only_with_every_row_loaded() {
    let project = stages();
    project.run(&["run", "--input", "input"]).await.exited(0);
    assert_all_loaded(&project);
    let rows = loaded(&project);
    let row = rows.iter().find(|row| row["body"] == "106").unwrap();
    let id = row["id"].as_str().unwrap();
    assert!(id.ends_with(":1#split.3#double.0"), "{id}");
    assert_eq!(row["headers"], Value::Null);
}

#[tokio::test]
async fn a_dead_letter_in_the_middle_stalls_the_chain_and_seals_nothing_after_it() {
    let project = stages();
    project.write("reject", "");
    project.run(&["run", "--input", "input"]).await.exited(3);
    assert_eq!(loaded(&project).len(), 149);
    assert_eq!(peek(&project, "numbers-dead").await.len(), 1);
    let rows = LocalFeed::new("rows", LocalOptions::new(project.path("state")));
    assert_eq!(rows.marker().await.unwrap(), None);
}

#[tokio::test]
async fn stages_in_processes_of_their_own_end_on_each_others_markers() {
    let project = stages();
    publish(&project, &project.read("input")).await;
    let stage = |name| {
        project.spawn(&[
            "run",
            "--pipeline",
            name,
            "--until",
            "sealed",
            "--run",
            "r1",
        ])
    };
    let stages = ["load", "double", "split"].map(stage);
    let seal = project.run(&["seal", "units", "--run", "r1"]).await;
    seal.exited(0);
    for stage in stages {
        stage.wait().await.exited(0);
    }
    assert_all_loaded(&project);
}
