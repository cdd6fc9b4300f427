//! What `check` says of the steps' keys.

use super::project;
use crate::support::{Process, Project};

#[tokio::test]
async fn check_points_into_each_program_and_quotes_no_substituted_value() {
    let project = project(
        "decode = ['gzip', 'base46']\ntransform = '''\n.a\n  | selct(.b)'''\n\
         filter = '.token == ${TOKEN}'\ndedupe = { by = 'id' }",
    );
    let check = Process::spawn(project.command(&["check"]).env("TOKEN", "hunter2"));
    let said = check.wait().await.exited(2).stderr;
    for expected in [
        "did you mean `base64`?",
        "pipelines.p.transform: line 2, column 5 of the program: there is no function `selct`",
        "pipelines.p.filter: line 1, column 11 of the program: it is not valid jq",
        "the key `window` is missing",
    ] {
        assert!(said.contains(expected), "no {expected:?} in {said}");
    }
    assert!(!said.contains("hunter2"), "{said}");
}

#[tokio::test]
async fn dedupe_on_a_broker_needs_a_store() {
    let project = Project::new(
        "feeds.in = { kind = 'jetstream', url = 'nats://127.0.0.1:1', stream = 'in' }
        [pipelines.p]
        feed = 'in'
        dead_letters = 'discard'
        handler = { kind = 'file', path = '-' }
        dedupe = { by = 'id', window = '1h' }",
    );
    let said = project.run(&["check"]).await.exited(2).stderr;
    assert!(
        said.contains("pipelines.p.dedupe: there is no store"),
        "{said}"
    );
}
