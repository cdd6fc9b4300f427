//! Holds the manual to every key, command, flag and event that there is.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::Project;

/// Asserts that each of the words stands in a code span of the page.
#[track_caller]
fn assert_listed(page: &str, words: &[String]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
    let text = fs::read_to_string(path).unwrap().replace("```", "");
    let spans = text.split('`').skip(1).step_by(2);
    let listed: Vec<_> = spans
        .flat_map(|span| span.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)))
        .collect();
    let missing = words.iter().filter(|word| !listed.contains(&word.as_str()));
    assert_eq!(Vec::from_iter(missing), [""; 0], "add these to {page}");
    assert!(words.len() > 30, "too few were found: {words:?}");
}

fn keys(shape: &Value) -> Vec<String> {
    let own = shape["properties"].as_object().into_iter().flatten();
    let inner: Vec<_> = match shape {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    own.map(|(key, _)| key.clone())
        .chain(inner.into_iter().flat_map(keys))
        .collect()
}

#[tokio::test]
async fn every_config_key_is_in_the_manual() {
    let schema = Project::empty().run(&["schema"]).await.exited(0).stdout;
    let schema = serde_json::from_str(&schema).unwrap();
    assert_listed("docs/configuration.md", &keys(&schema));
}

#[tokio::test]
async fn every_command_and_flag_is_in_the_manual() {
    let script = Project::empty().run(&["completions", "fish"]).await;
    let script = script.exited(0).stdout;
    let words: Vec<_> = script.split_whitespace().collect();
    let named = words.windows(2).filter_map(|pair| match pair {
        // The script has a local variable `cmd`, which `set -l` declares.
        [_, "version" | "help" | "cmd"] => None,
        ["-l", flag] => Some(format!("--{flag}")),
        ["\"__fish_feedmill_using_subcommand", name] => Some(name.replace(['"', ';'], "")),
        _ => None,
    });
    let named: Vec<_> = named.filter(|name| name != "help").collect();
    assert_listed("docs/commands.md", &named);
}

/// The text of every file under `path` in the repository, without its white space.
fn squeezed(path: &Path) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    match fs::read_dir(&path) {
        Ok(folder) => folder.map(|it| squeezed(&it.unwrap().path())).collect(),
        Err(_) => String::from_iter(fs::read_to_string(path).unwrap().split_whitespace()),
    }
}

/// The names after `event =` in the source, and those that a pipeline's log is given.
fn events() -> Vec<String> {
    let code = squeezed("src".as_ref());
    let leads = ["event=\"", ",self,\"", "self.unit(\""];
    let starts = leads.iter().flat_map(|lead| code.split(lead).skip(1));
    starts
        .map(|rest| rest.split('"').next().unwrap().to_owned())
        .collect()
}

#[test]
fn every_log_event_is_in_the_manual() {
    assert_listed("docs/operations.md", &events());
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let code = squeezed("src".as_ref()) + &squeezed("tests/it".as_ref());
    let page = squeezed("docs/guarantees.md".as_ref());
    let spans = page.split('`').skip(1).step_by(2);
    let tests: Vec<_> = spans.filter(|span| span.split('_').count() > 3).collect();
    assert!(tests.len() > 8, "too few were found: {tests:?}");
    for test in tests {
        let is_defined = |as_what| code.contains(&format!("{as_what}{test}"));
        assert!(is_defined("fn") || is_defined("mod"), "{test}");
    }
}
