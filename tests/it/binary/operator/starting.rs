//! `init`, `check`, `completions` and `--help`.

use std::fs;

use super::CONFIG;
use crate::support::Project;

fn files(project: &Project) -> usize {
    fs::read_dir(project.dir()).unwrap().count()
}

#[tokio::test]
async fn the_command_that_init_prints_runs_its_job_and_runs_it_again() {
    for init in [&["init"][..], &["init", "-c", "deep/er/queue.toml"]] {
        let project = Project::empty();
        let printed = project.run(init).await.exited(0).stdout;
        let next: Vec<_> = printed.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(next[0], "feedmill");
        for _ in 0..2 {
            let handled = project.run(&next[1..]).await.exited(0).stdout;
            assert_eq!(
                handled.matches(r#"handled {"order":"#).count(),
                3,
                "{handled}"
            );
        }
    }
}

#[tokio::test]
async fn each_starter_keeps_its_state_beside_its_own_config() {
    let project = Project::empty();
    project.run(&["init", "-c", "a/q.toml"]).await.exited(0);
    let job = ["run", "-c", "a/q.toml", "--input", "a/orders.jsonl"];
    project.run(&job).await.exited(0);
    assert!(project.path("a/.feedmill/orders.feed").is_dir());
    assert_eq!(files(&project), 1);
}

#[tokio::test]
async fn init_writes_nothing_if_any_of_its_files_exists() {
    for name in ["feedmill.toml", "handler.sh", "orders.jsonl"] {
        let project = Project::empty();
        project.write(name, "mine");
        assert!(project.run(&["init"]).await.exited(2).stderr.contains(name));
        assert_eq!((project.read(name), files(&project)), ("mine".into(), 1));
    }
}

#[tokio::test]
async fn check_changes_nothing_even_when_it_connects() {
    let project = Project::new(CONFIG);
    let printed = project.run(&["check", "--connect"]).await.exited(0).stdout;
    assert!(
        printed.contains("feed `orders-dead` (local): ok"),
        "{printed}"
    );
    assert_eq!(files(&project), 1);
}

#[tokio::test]
#[cfg(feature = "jetstream")]
async fn a_broker_that_is_down_fails_check_and_status_and_is_never_counted_as_empty() {
    let port = crate::support::closed_port();
    let project = Project::new(&format!(
        "feeds.far = {{ kind = 'jetstream', url = 'nats://127.0.0.1:{port}', stream = 's' }}
         pipelines.far = {{ feed = 'far', dead_letters = 'discard', handler = {{ kind = 'file', path = '-' }} }}"
    ));
    project.run(&["check"]).await.exited(0);
    assert!(
        project
            .run(&["check", "--connect"])
            .await
            .exited(1)
            .stderr
            .contains("feed `far`")
    );
    let status = project.run(&["status", "--json"]).await.exited(1);
    assert!(
        status.stdout.contains(r#""waiting":null"#),
        "{}",
        status.stdout
    );
}

#[tokio::test]
async fn completions_know_the_commands_and_each_has_an_example_in_its_help() {
    let project = Project::empty();
    let script = project.run(&["completions", "bash"]).await.exited(0).stdout;
    for command in [
        "run",
        "publish",
        "seal",
        "unseal",
        "health",
        "check",
        "init",
        "schema",
        "completions",
        "status",
        "wait",
        "seek",
        "forget",
        "parked",
        "peek",
        "purge",
        "redrive",
        "each",
        "replay",
        "try",
    ] {
        assert!(
            script.contains(&format!("feedmill,{command})")),
            "{command}"
        );
        let help = project.run(&[command, "--help"]).await.exited(0).stdout;
        let mut examples = help.lines().filter(|line| line.starts_with("  feedmill "));
        assert!(
            examples.all(|line| line.len() < 80),
            "a terminal would wrap\n{help}"
        );
        assert!(help.contains(&format!("\n  feedmill {command}")), "{help}");
    }
}

#[tokio::test]
async fn a_mistyped_name_gets_the_nearest_one() {
    let project = Project::new(CONFIG);
    for (arguments, meant) in [
        (&["peek", "order"][..], "orders"),
        (&["purge", "orders-ded", "--yes"], "orders-dead"),
        (&["seek", "laod", "first"], "load"),
        (&["redrive", "loads"], "load"),
        (&["wait", "Load"], "load"),
    ] {
        let refused = project.run(arguments).await.exited(2).stderr;
        assert!(
            refused.contains(&format!("did you mean `{meant}`?")),
            "{refused}"
        );
    }
}
