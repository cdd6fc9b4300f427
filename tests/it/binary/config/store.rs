//! `[store]`: what a wrong one is told, and what `check` says of it.

use super::{assert_refused, problems};
use crate::support::{Broker, Project, closed_port};

/// A pipeline on a broker, whose table is the last. It has five lines.
const ON_BROKER: &str =
    "feeds.in = { kind = 'jetstream', url = 'nats://127.0.0.1:1', stream = 'in' }
[pipelines.p]
feed = 'in'
dead_letters = 'discard'
handler = { kind = 'file', path = '-' }
";

fn with_postgres(keys: &str) -> String {
    format!("store = {{ kind = 'postgres', {keys} }}\n{}", super::VALID)
}

#[tokio::test]
async fn a_pipeline_on_a_broker_parks_only_in_a_store_that_the_config_names() {
    assert_refused(
        &format!("{ON_BROKER}park.after = '1s'"),
        6,
        "add a [store] table",
    );
    let wrong_store = format!("store.kind = 'lokal'\n{ON_BROKER}park = true");
    assert_refused(&wrong_store, 1, "did you mean `local`?");

    let keys = "park = false\nretry.schedule = ['1h']\nbreaker.by = 'key'";
    let project = Project::new(&format!("{ON_BROKER}{keys}"));
    let refused = project.run(&["parked", "p"]).await.exited(2);
    assert!(
        refused.stderr.contains("has no store"),
        "{}",
        refused.stderr
    );
}

#[tokio::test]
async fn check_warns_of_a_local_store_only_under_a_broker_feed() {
    for (config, warns) in [(ON_BROKER, true), (super::VALID, false)] {
        let project = Project::new(&format!("store.kind = 'local'\n{config}"));
        let log = project.run(&["check"]).await.exited(0).stderr;
        assert_eq!(log.contains("one machine"), warns, "{log}");
        assert!(!project.path(".feedmill").exists());
    }
}

#[test]
fn a_wrong_url_is_refused_and_not_quoted() {
    for url in [
        "mysql://u:hunter2@db/x",
        "postgres://u:hunter2@db:port/x",
        "postgres://u:hunter2/@db/x",
        "postgres://u:hunter2@db/x?hunter2=1",
        "host=db password=hunter2",
    ] {
        let found = problems(with_postgres(&format!("url = '{url}'")));
        let is_right = |it: &String| it.contains("store.url") && !it.contains("hunter2");
        assert!(found.len() == 1 && is_right(&found[0]), "{url}: {found:?}");
    }
}

#[tokio::test]
async fn a_store_that_is_down_fails_each_command_that_needs_it_and_shows_no_password() {
    let url = format!("postgres://u:hunter2@127.0.0.1:{}/x", closed_port());
    let project = Project::new(&with_postgres(&format!(
        "url = '{url}', password = 'hunter3'"
    )));
    project
        .run_with_input(&["publish", "in"], "a\n")
        .await
        .exited(0);
    project.run(&["check"]).await.exited(0);
    for command in [
        "check --connect",
        "parked p",
        "purge in --yes",
        "seek p next",
        "forget in p",
        "status",
    ] {
        let arguments: Vec<_> = command.split(' ').collect();
        let failed = project.run(&arguments).await.exited(1);
        let said = failed.stdout + &failed.stderr;
        assert!(
            said.contains("the store: ") && !said.contains("hunter"),
            "{command}: {said}"
        );
    }
    let status = project.run(&["status", "--json"]).await.stdout;
    let is_unchanged = status.contains(r#""waiting":1,"#);
    assert!(
        is_unchanged && status.contains(r#""parked":null"#),
        "{status}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn check_connects_to_the_store() {
    let project = Project::new(&with_postgres(&format!(
        "url = '{}'",
        Broker::Postgres.url()
    )));
    let said = project.run(&["check", "--connect"]).await.exited(0).stdout;
    assert!(said.contains("store (postgres): ok"), "{said}");
}
