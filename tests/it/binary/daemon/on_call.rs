//! Finding a unit that is in trouble, and suspending a pipeline.

use serde_json::{Value, json};

use super::reload::reload;
use super::{ask, copying, numbers, publish, scripted};
use crate::support::{Project, Signal, eventually, free_port, unmarked};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

async fn page(port: u16, path: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    eventually(path, async || {
        let page = ask(port, &format!("GET {path}")).await.1;
        serde_json::from_str(&unmarked(&page))
            .ok()
            .filter(&is_ready)
    })
    .await
}

#[tokio::test]
async fn a_retrying_unit_is_found_in_the_log_and_among_the_held_ones_with_no_body() {
    let (port, handler) = (
        free_port(),
        r#"case $0 in *bad*) echo locked >&2; exit 1; esac"#,
    );
    let project = Project::new(&format!(
        "admin.listen = '127.0.0.1:{port}'\n{}order_by = 'key'\nretry.backoff = '1h'",
        scripted("a", handler)
    ));
    let unit = |key, body| {
        let headers = json!({ "traceparent": format!("00-{TRACE}-00f067aa0ba902b7-01") });
        json!({ "key": key, "body": body, "headers": headers }).to_string() + "\n"
    };
    let units = unit("k", "secret bad") + &unit("k", "secret next") + &unit("other", "fine");
    let published = project.run_with_input(&["publish", "a", "--format", "jsonl"], units);
    published.await.exited(0);
    let mut worker = project.spawn(&["run"]);

    let line = worker.event("try_failed").await;
    let id = line["id"].as_str().unwrap();
    assert_eq!(
        (&line["key"], &line["attempt"], &line["trace_id"]),
        (&json!("k"), &json!(1), &json!(TRACE))
    );
    assert!(line["next_try_seconds"].as_f64() > Some(1800.0), "{line}");
    assert!(
        line["reason"].as_str().unwrap().contains("locked"),
        "{line}"
    );

    let all = page(port, "/pipelines/a/held", |it| it["held"] == 2).await;
    let waits: Vec<_> = (all["units"].as_array().unwrap().iter())
        .map(|it| &it["waits_for"])
        .collect();
    assert_eq!(waits, ["retry", "turn_in_key"]);
    let key = &all["keys"][0];
    assert!(
        key["key"] == "k" && key["units"] == 2 && key["attempts"] == 1,
        "{all}"
    );
    for id in [id, &unmarked(id)] {
        let one = page(port, &format!("/pipelines/a/held?id={id}"), |_| true).await;
        assert!(
            one["held"] == 1 && one["units"][0]["reason"] == line["reason"],
            "{one}"
        );
    }
    assert_eq!(ask(port, "GET /pipelines/b/held").await.0, 404);
    let log = worker.stop(Signal::TERM).await.exited(0).stderr;
    assert!(!(log + &all.to_string()).contains("secret"));
}

#[tokio::test]
async fn log_units_says_which_tries_get_a_line() {
    for (setting, failed, done) in [("'failed'", 1, 0), ("'all'", 1, 2), ("'none'", 0, 0)] {
        let pipeline = scripted("a", r#"[ "$0" != bad ] || exit 65"#);
        let project = Project::new(&format!("log.units = {setting}\n{pipeline}"));
        publish(&project, "a", "x\nbad\ny").await;
        let run = project.run(&["run", "--until", "sealed"]).await.exited(3);
        let counts = ["try_failed", "try_done"].map(|event| run.events(event).len());
        assert_eq!(counts, [failed, done], "{setting}");
    }
}

#[tokio::test]
async fn failed_tries_beyond_the_limit_are_counted_and_not_logged() {
    let reply = json!({ "batch": 1, "failed": Vec::from_iter((0..300).map(|index| json!({ "index": index, "verdict": "reject" }))) });
    let project = Project::new(
        "[feeds.a]\nkind = 'local'\n[pipelines.a]\nfeed = 'a'\nbatch = { size = 300, wait = '1m' }\n\
         handler = { kind = 'coprocess', command = ['sh', '-c', 'read -r batch; cat reply; cat >/dev/null'] }",
    );
    project.write("reply", format!("{reply}\n"));
    publish(&project, "a", &numbers(300).join("\n")).await;
    let run = project.run(&["run", "--until", "sealed"]).await.exited(3);
    assert_eq!(run.events("try_failed").len(), 100);
    assert_eq!(run.events("tries_not_logged")[0]["tries"], 200);
}

#[tokio::test]
async fn a_suspended_pipeline_takes_nothing_stays_ready_and_reports_its_backlog() {
    let port = free_port();
    let config = |on: bool| {
        format!(
            "admin.listen = '127.0.0.1:{port}'\n{}suspended = {on}",
            copying("a")
        )
    };
    let project = Project::new(&config(false));
    publish(&project, "a", "one").await;
    let mut worker = project.spawn(&["run"]);
    worker
        .until("a unit", || project.read("a.txt") == "one\n")
        .await;

    reload(&project, &mut worker, &config(true), "suspended").await;
    publish(&project, "a", "two").await;
    let status = page(port, "/status", |it| it["pipelines"][0]["backlog"] == 1).await;
    assert!(
        status["ready"] == true && status["pipelines"][0]["state"] == "suspended",
        "{status}"
    );
    assert_eq!(project.read("a.txt"), "one\n");

    reload(&project, &mut worker, &config(false), "subscribed").await;
    worker
        .until("the rest", || project.read("a.txt") == "one\ntwo\n")
        .await;
    worker.stop(Signal::TERM).await.exited(0);
}
