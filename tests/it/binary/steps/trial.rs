//! `feedmill try`.

use std::fs;

use serde_json::json;

use super::{json_lines, project_with};
use crate::support::{Project, Signal};

const ECHO: &str = r#"handler = { kind = "exec", timeout = "1m", command = ["sh", "-c", '''
case $1 in bad) echo "no good" >&2; exit 65 ;; later) exit 1 ;; down) exit 75 ;; esac
printf 'got %s\n\033[2J\n' "$1"
''', "handler", "{}"] }"#;

const STEPS: &str = "transform = '.[]'\nfilter = '. != 0'\noutput = { file = 'out' }
dedupe = { by = 'id', window = '1h' }";

#[track_caller]
fn assert_untouched(project: &Project) {
    let names = fs::read_dir(project.dir())
        .unwrap()
        .map(|it| it.unwrap().file_name());
    assert_eq!(Vec::from_iter(names), ["feedmill.toml"]);
}

#[tokio::test]
async fn it_prints_each_outcome_and_result_and_touches_nothing() {
    let project = project_with(ECHO, STEPS);
    let run = project
        .run_with_input(&["try", "p"], "[\"a\",0,0]\n[]\n")
        .await;
    let expected = "stdin, line 1 (try:1#p.0): done\n  unit: a\n  result: got a\n  result: \\u{1b}[2J\n\
                    stdin, line 1: filtered 2 outputs\nstdin, line 2: filtered\n1 done, 3 filtered\n";
    assert_eq!(run.exited(0).stdout, expected);

    let input = "7\n[\"bad\",\"later\",\"down\",\"b\"]\n";
    let run = project.run_with_input(&["try", "p", "--json"], input).await;
    let tried = json_lines(&run.exited(3).stdout);
    let outcomes = Vec::from_iter(
        tried
            .iter()
            .map(|it| json!([it["stage"], it["outcome"], it["unit"]["body"]])),
    );
    let expected = [
        json!(["steps", "rejected", "7"]),
        json!(["handler", "rejected", "bad"]),
        json!(["handler", "failed", "later"]),
        json!(["handler", "unavailable", "down"]),
        json!(["handler", "done", "b"]),
    ];
    assert_eq!(outcomes, expected);
    let reason = |index: usize| tried[index]["reason"].as_str().unwrap();
    assert!(
        reason(0).contains("cannot use 7") && reason(1).contains("no good"),
        "{tried:?}"
    );
    assert_eq!(tried[4]["results"][0], json!({"body": "got b"}));

    let run = project
        .run_with_input(&["try", "p", "--steps-only"], "[\"bad\"]")
        .await;
    assert!(
        run.exited(0)
            .stdout
            .ends_with("passed\n  unit: bad\n1 passed\n")
    );
    assert_untouched(&project);
}

#[tokio::test]
async fn forward_and_file_handlers_only_say_where_a_unit_would_go() {
    let routes = "handler = { kind = 'forward', routes = [{ when = '.n > 1', to = 'big' }] }";
    let project = project_with(routes, "[feeds.big]\nkind = 'local'");
    let run = project
        .run_with_input(&["try", "p"], "{\"n\":2}\n{\"n\":1}")
        .await;
    let said = run.exited(3).stdout;
    assert!(
        said.contains("line 1: passed, and would go to big\n"),
        "{said}"
    );
    assert!(
        said.contains("line 2: rejected: no route matches"),
        "{said}"
    );
    assert_untouched(&project);

    let project = project_with("handler = { kind = 'file', path = 'archive' }", "");
    let said = project
        .run_with_input(&["try", "p"], "a")
        .await
        .exited(0)
        .stdout;
    assert!(said.ends_with("/archive\n1 passed\n"), "{said}");
    assert_untouched(&project);
}

#[tokio::test]
async fn a_handler_that_hangs_is_ended_by_its_timeout_or_a_signal() {
    let hangs = |timeout| {
        let command = "['sh', '-c', 'echo $$ > pid; exec sleep 1000']";
        project_with(
            &format!("handler = {{ kind = 'exec', timeout = '{timeout}', command = {command} }}"),
            "",
        )
    };
    let said = hangs("50ms")
        .run_with_input(&["try", "p"], "a")
        .await
        .exited(3)
        .stdout;
    assert!(
        said.contains("failed: the handler timed out after 50ms"),
        "{said}"
    );

    let project = hangs("1h");
    project.write("input", "a");
    let mut trial = project.spawn(&["try", "p", "input"]);
    trial
        .until("the handler", || project.read("pid").ends_with('\n'))
        .await;
    trial.stop(Signal::INT).await.exited(4);
    assert!(!fs::exists(format!("/proc/{}", project.read("pid").trim())).unwrap());
}
