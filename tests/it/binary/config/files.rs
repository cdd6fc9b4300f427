//! Finding the file, and reading it however it was saved.

use feedmill::Config;

use super::{VALID, assert_refused, problems};
use crate::support::{Process, Project};

fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.trim_end().into(),
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let text = VALID.replace("'file', path = '-'", "'exec', command = ['''\né 🦀\nb''']");
    let project = Project::empty();
    let load = |bytes: &[u8]| {
        format!(
            "{:?}",
            Config::load(project.write("feedmill.toml", bytes)).unwrap()
        )
    };
    let clean = load(text.as_bytes());
    assert!(clean.contains(r"é 🦀\nb"));
    for form in saved_forms(&text) {
        assert_eq!(load(&form), clean);
    }
    let wrong = format!("{VALID}rat = 1\n");
    for form in saved_forms(&wrong) {
        assert_eq!(problems(form), problems(&wrong));
    }
}

#[test]
fn an_encoding_that_cannot_be_told_is_refused_with_its_line() {
    let unmarked: Vec<_> = VALID.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(problems(unmarked)[0].starts_with("1:2: this is not UTF-8"));
    assert!(problems(b"\n# caf\xe9\n")[0].starts_with("2:6: this is not UTF-8"));
}

#[test]
fn blank_rows_change_nothing() {
    let project = Project::new(&VALID.replace('\n', " \n\n \t\r\n"));
    Config::load(project.path("feedmill.toml")).unwrap();
}

#[test]
fn what_pasting_does_to_a_line_is_named() {
    for (line, cause) in [
        ("```", "Markdown fence"),
        ("rate\u{a0}= 5", "no-break"),
        ("rate =\u{a0}5", "no-break"),
        ("durable = “a”", "curly quotes"),
        (r#"durable = "C:\Users""#, "backslash"),
    ] {
        assert_refused(&format!("{VALID}{line}\n"), 5, cause);
    }
}

#[test]
fn an_endless_file_is_refused() {
    assert!(
        Config::load("/dev/zero")
            .unwrap_err()
            .to_string()
            .contains("larger than")
    );
}

#[tokio::test]
async fn the_option_comes_before_the_variable_and_that_before_the_folder() {
    let project = Project::new(VALID);
    project.write("option.toml", VALID);
    project.write("variable.toml", VALID);
    for (arguments, variable, expected) in [
        (
            &["check", "-c", "option.toml"][..],
            "variable.toml",
            "option.toml",
        ),
        (&["check"], "variable.toml", "variable.toml"),
        (&["check"], "", "feedmill.toml"),
    ] {
        let mut command = project.command(arguments);
        let checked = Process::spawn(command.env("FEEDMILL_CONFIG", variable))
            .wait()
            .await
            .exited(0);
        assert!(checked.stdout.starts_with(expected), "{}", checked.stdout);
    }
    let missing = project.run(&["check", "-c", "absent.toml"]).await.exited(2);
    assert!(
        missing.stderr.contains("absent.toml: cannot read"),
        "{}",
        missing.stderr
    );
}

#[tokio::test]
async fn only_the_pipelines_that_run_need_their_handlers() {
    let project = Project::new(&format!(
        "{VALID}
         [pipelines.program]\nfeed = 'in'\ndead_letters = 'discard'\nhandler = {{ kind = 'exec', command = ['./absent'] }}
         [pipelines.library]\nfeed = 'in'\ndead_letters = 'discard'\nhandler = {{ kind = 'rust', name = 'load' }}"
    ));
    let refused = project.run(&["check"]).await.exited(2);
    for text in [
        "toml:9:28: pipelines.program.handler.command",
        "built on the feedmill library",
    ] {
        assert!(refused.stderr.contains(text), "{}", refused.stderr);
    }
    project
        .run_with_input(&["publish", "in", "--seal"], "a\n")
        .await
        .exited(0);
    let run = project
        .run(&["run", "--pipeline", "p", "--until", "sealed"])
        .await
        .exited(0);
    assert_eq!(run.stdout, "a\n");
}

#[tokio::test]
async fn the_example_job_runs_both_its_steps() {
    let project = Project::new(include_str!("../../../../config/job.toml"));
    let publish = ["publish", "incoming", "--seal", "--run", "nightly-42"];
    project.run_with_input(&publish, "a\nb\n").await.exited(0);
    assert_eq!(
        project
            .run(&["run", "--run", "nightly-42"])
            .await
            .exited(0)
            .stdout,
        "a\nb\n"
    );
}
