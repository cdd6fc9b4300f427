//! `SIGHUP`, and the restart of a pipeline that fails after start-up.

use serde_json::{Value, json};

use super::{copying, numbers, publish, report};
use crate::support::{Process, Project, Signal, eventually};

/// Writes the config, signals, and returns the log line that says what came of it.
pub async fn reload(project: &Project, process: &mut Process, config: &str, event: &str) -> Value {
    let earlier = process.events(event).len();
    project.write("feedmill.toml", config);
    process.signal(Signal::HUP);
    eventually(event, async || process.events(event).get(earlier).cloned()).await
}

async fn reloads_under_load_lose_and_repeat_nothing(base: &str) {
    let config = |size: usize| format!("{base}rate = 2000\nconcurrency = 3\nbatch.size = {size}");
    let project = Project::new(&config(10));
    publish(&project, "a", &numbers(4000).join("\n")).await;
    let mut process = project.spawn(&["run", "--report", "report.json"]);
    for (size, handled) in (11..).zip([1, 500, 1000, 1500, 2000]) {
        process
            .until("progress", || project.lines("a.txt").len() >= handled)
            .await;
        assert_eq!(
            reload(&project, &mut process, &config(size), "reloaded").await["changed"],
            "a"
        );
    }
    process
        .until("all units", || project.lines("a.txt").len() >= 4000)
        .await;
    process.stop(Signal::TERM).await.exited(0);
    assert_eq!(report(&project)["pipelines"][0]["handled"], 4000);
    project.run(&["run", "--until", "empty"]).await.exited(0);

    let mut handled = project.lines("a.txt");
    handled.sort_by_key(|line| line.parse::<usize>().unwrap());
    assert!(handled == numbers(4000));
}

#[tokio::test]
async fn reloads_under_load_lose_and_repeat_nothing_on_a_local_feed() {
    reloads_under_load_lose_and_repeat_nothing(&copying("a")).await;
}

#[tokio::test]
async fn only_the_pipelines_that_changed_restart() {
    // This coprocess notes each of its starts.
    let steady = copying("steady").replace(
        "kind = 'file', path = 'steady.txt'",
        "kind = 'coprocess', command = ['sh', '-c', 'echo started >>starts; cat >/dev/null']",
    );
    let project = Project::new(&[&*steady, &copying("changed"), &copying("removed")].concat());
    let mut process = project.spawn(&["run"]);
    process
        .until("the coprocess", || project.path("starts").exists())
        .await;

    let config = [
        copying("added"),
        copying("changed").replace("changed.txt", "new.txt"),
        steady,
    ]
    .concat();
    let line = reload(&project, &mut process, &config, "reloaded").await;
    assert_eq!(
        json!([line["added"], line["changed"], line["removed"]]),
        json!(["added", "changed", "removed"])
    );
    publish(&project, "added", "x").await;
    process
        .until("the added pipeline", || project.read("added.txt") == "x\n")
        .await;
    // The old handler may take one more unit while it stops.
    eventually("the changed pipeline", async || {
        publish(&project, "changed", "y").await;
        project.read("new.txt").contains('y').then_some(())
    })
    .await;
    process.stop(Signal::TERM).await.exited(0);
    assert_eq!(project.lines("starts").len(), 1);
}

#[tokio::test]
async fn an_invalid_file_changes_nothing() {
    let project = Project::new(&copying("a"));
    let mut process = project.spawn(&["run"]);
    process.event("starting").await;
    let moved = copying("a").replace("a.txt", "new.txt");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let invalid = [
        (format!("{moved}concurency = 2"), "concurency"),
        (
            moved.clone() + &super::scripted("b", "").replace("'sh'", "'./missing'"),
            "missing",
        ),
        (
            format!("admin.listen = '{}'\n{moved}", taken.local_addr().unwrap()),
            "cannot listen",
        ),
    ];
    for (config, cause) in invalid {
        let line = reload(&project, &mut process, &config, "reload_failed").await;
        assert!(line["message"].as_str().unwrap().contains(cause), "{line}");
    }
    project.write("feedmill.toml", &moved);
    publish(&project, "a", "x").await;
    process
        .until("the old handler", || project.read("a.txt") == "x\n")
        .await;
    process.stop(Signal::TERM).await.exited(0);
}

#[cfg(feature = "jetstream")]
mod on_jetstream {
    use super::*;
    use crate::binary::daemon::Stream;
    use crate::support::nats_url;

    fn copying_from(stream: &Stream) -> String {
        copying("a").replace("kind = 'local'", &stream.keys(&nats_url()))
            + "dead_letters = 'discard'\n"
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn reloads_under_load_lose_and_repeat_nothing() {
        let stream = Stream::new();
        super::reloads_under_load_lose_and_repeat_nothing(&copying_from(&stream)).await;
        stream.delete().await;
    }

    #[tokio::test]
    #[ignore = "needs brokers: use tests/run"]
    async fn a_pipeline_that_fails_later_is_restarted_while_the_others_go_on() {
        let stream = Stream::new();
        let config = copying_from(&stream) + &copying("b");
        let project = Project::new(&config);
        project.write("strict.toml", config.replace("create = true", ""));
        publish(&project, "a", "before").await;
        let mut process = project.spawn(&["run", "-c", "strict.toml"]);
        process
            .until("the first unit", || project.read("a.txt") == "before\n")
            .await;

        stream.delete().await;
        assert_eq!(process.event("pipeline_restarting").await["pipeline"], "a");
        publish(&project, "b", "meanwhile").await;
        process
            .until("the other pipeline", || {
                project.read("b.txt") == "meanwhile\n"
            })
            .await;
        publish(&project, "a", "after").await;
        process
            .until("the restart", || project.read("a.txt") == "before\nafter\n")
            .await;
        process.stop(Signal::TERM).await.exited(0);
        stream.delete().await;
    }
}

#[tokio::test]
async fn a_reload_does_not_start_a_limit_again() {
    let config = super::scripted("a", "until [ -e go ]; do sleep 0.02; done");
    let project = Project::new(&config);
    publish(&project, "a", &numbers(9).join("\n")).await;
    let mut process = project.spawn(&["run", "--limit", "5", "--report", "report.json"]);
    process.event("subscribed").await;
    let refusal = reload(
        &project,
        &mut process,
        &(config + "rate = 500"),
        "reload_failed",
    )
    .await;
    assert!(
        refusal.to_string().contains("in a bounded run"),
        "{refusal}"
    );
    project.write("go", "");
    process.wait().await.exited(4);
    assert_eq!(report(&project)["pipelines"][0]["handled"], 5);
}
