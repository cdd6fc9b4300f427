//! Input files as people have them.

mod arrays;
mod files;
mod tables;

use serde_json::Value;

use crate::support::{Finished, Project};

const CONFIG: &str = r#"
    feeds.in.kind = "local"
    [pipelines.copy]
    feed = "in"
    handler = { kind = "file", path = "-", format = "jsonl" }
"#;

fn project() -> Project {
    Project::new(CONFIG)
}

/// Runs `publish in` with these arguments.
async fn publish(project: &Project, arguments: &[&str]) -> Finished {
    project.run(&[&["publish", "in"], arguments].concat()).await
}

/// Takes the feed's units.
async fn bodies(project: &Project) -> Vec<String> {
    let run = project.run(&["run", "--until", "empty"]).await.exited(0);
    let body = |line| serde_json::from_str::<Value>(line).unwrap()["body"].take();
    let bodies = run.stdout.lines().map(body);
    bodies.map(|body| body.as_str().unwrap().into()).collect()
}

/// The messages of the warnings about the input.
fn doubts(run: &Finished) -> Vec<String> {
    let events = run.events("input_doubtful");
    events.iter().map(Value::to_string).collect()
}

/// Each way of saving gives the units `expected`, and no warning.
async fn assert_same(format: &str, saved: &[(&str, Vec<u8>)], expected: &[&str]) {
    let project = project();
    let mut arguments = vec!["--format", format];
    for (name, bytes) in saved {
        project.write(name, bytes);
        arguments.push(name);
    }
    let run = publish(&project, &arguments).await.exited(0);
    assert_eq!(doubts(&run), [""; 0]);
    let bodies = bodies(&project).await;
    for ((name, _), bodies) in saved.iter().zip(bodies.chunks(expected.len())) {
        assert_eq!(bodies, expected, "{name}");
    }
    assert_eq!(bodies.len(), saved.len() * expected.len());
}

/// Each input is refused with these words, and none of it is published or shown.
async fn assert_refused(format: &str, cases: &[(&[u8], &str)]) {
    let project = project();
    for (bytes, words) in cases {
        project.write("bad", bytes);
        let run = publish(&project, &["bad", "--format", format]).await;
        let stderr = run.exited(1).stderr;
        assert!(stderr.contains(words), "{words:?} is not in {stderr}");
        assert!(!stderr.contains("secret"), "{stderr}");
    }
    assert_eq!(bodies(&project).await, [""; 0]);
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
