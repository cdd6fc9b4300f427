//! The admin endpoint and `feedmill health`.

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::daemon::{copying, publish, scripted};
use crate::support::{Process, Project, Signal, eventually, free_port, within};

struct Served {
    project: Project,
    process: Process,
    port: u16,
}

impl Served {
    /// Publishes the lines to the feed `a`, then starts the daemon.
    async fn start(config: &str, lines: &str) -> Self {
        let port = free_port();
        let project = Project::new(&format!("admin.listen = '127.0.0.1:{port}'\n{config}"));
        publish(&project, "a", lines).await;
        let mut process = project.spawn(&["run"]);
        process.event("admin_listening").await;
        Self {
            project,
            process,
            port,
        }
    }

    async fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).await.unwrap()
    }

    async fn ask(&self, request: &str) -> (u16, String) {
        let (mut stream, mut answer) = (self.connect().await, String::new());
        stream
            .write_all(format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
            .await
            .unwrap();
        within("an answer", stream.read_to_string(&mut answer))
            .await
            .unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.into())
    }

    /// Waits until `path` answers with this status and a body that has this text.
    async fn answers(&self, path: &str, status: u16, text: &str) -> String {
        eventually(&format!("{status} and `{text}` from {path}"), async || {
            let answer = self.ask(&format!("GET {path}")).await;
            (answer.0 == status && answer.1.contains(text)).then_some(answer.1)
        })
        .await
    }
}

#[tokio::test]
async fn metrics_and_status_tell_what_became_of_the_units() {
    let served = Served::start(&scripted("a", r#"[ "$0" != bad ] || exit 65"#), "x\nbad\ny").await;
    let samples = [
        r#"units_total{pipeline="a",outcome="handled"} 2"#,
        r#"units_total{pipeline="a",outcome="dead_lettered"} 1"#,
        r#"batches_total{pipeline="a",reason="size"} 3"#,
        r#"batch_size_count{pipeline="a"} 3"#,
        r#"handler_seconds_count{pipeline="a"} 3"#,
        r#"held_units{pipeline="a"} 0"#,
        r#"held_bytes{pipeline="a"} 0"#,
        r#"lag_seconds{pipeline="a"} 0"#,
        r#"active{pipeline="a"} 1"#,
        r#"breaker_open{pipeline="a"} 0"#,
        r#"reconnects_total{pipeline="a"} 0"#,
        r#"dead_letters{pipeline="a"} 1"#,
        r#"backlog_units{pipeline="a"} 0"#,
    ];
    for sample in samples {
        served
            .answers("/metrics", 200, &format!("\nfeedmill_{sample}"))
            .await;
    }
    let metrics = served.ask("GET /metrics").await.1;
    assert!(
        metrics
            .lines()
            .all(|line| line.starts_with("# ") || line.starts_with("feedmill_")),
        "{metrics}"
    );
    let status: Value = serde_json::from_str(&served.ask("GET /status").await.1).unwrap();
    let pipeline = &status["pipelines"][0];
    assert!(
        status["ready"] == true && pipeline["state"] == "active" && pipeline["handled"] == 2,
        "{status}"
    );
    assert_eq!(served.ask("GET /other").await.0, 404);
    assert_eq!(served.ask("POST /status").await.0, 405);
}

#[tokio::test]
async fn a_paused_pipeline_is_healthy_but_not_ready() {
    let config = scripted("a", "[ -e mended ] || exit 75") + "retry.backoff = '50ms'";
    let served = Served::start(&config, "x\ny").await;
    served.answers("/readyz", 503, "a: paused").await;
    served
        .answers("/metrics", 200, r#"feedmill_breaker_open{pipeline="a"} 1"#)
        .await;
    served
        .answers("/metrics", 200, r#"feedmill_backlog_units{pipeline="a"} 2"#)
        .await;
    let Served { project, .. } = &served;
    assert_eq!(project.run(&["health"]).await.exited(0).stdout, "ok\n");
    assert!(
        project
            .run(&["health", "--ready"])
            .await
            .exited(1)
            .stdout
            .starts_with("a: paused")
    );

    project.write("mended", "");
    served.answers("/readyz", 200, "ok").await;
    project.run(&["health", "--ready"]).await.exited(0);
    served.process.stop(Signal::TERM).await.exited(0);
    served
        .project
        .run(&["health", "--if-enabled"])
        .await
        .exited(1);
}

#[tokio::test]
async fn health_with_no_endpoint_to_ask_fails_unless_that_is_allowed() {
    let project = Project::new(&copying("a"));
    project.run(&["health"]).await.exited(1);
    project.run(&["health", "--if-enabled"]).await.exited(0);
}

#[tokio::test]
async fn clients_that_never_finish_a_request_block_neither_a_probe_nor_the_exit() {
    let served = Served::start(&copying("a"), "").await;
    let mut idle = Vec::new();
    for _ in 0..100 {
        let mut stream = served.connect().await;
        stream.write_all(b"GET /metr").await.unwrap();
        idle.push(stream);
    }
    assert_eq!(served.ask("GET /healthz").await, (200, "ok\n".into()));
    assert!(
        within("the oldest to be closed", idle[0].read_u8())
            .await
            .is_err()
    );
    served.process.stop(Signal::TERM).await.exited(0);
}

#[tokio::test]
async fn an_address_in_use_fails_the_start() {
    let served = Served::start(&copying("a"), "").await;
    let second = served.project.run(&["run"]).await.exited(1);
    assert!(
        second
            .stderr
            .contains(&format!("cannot listen on 127.0.0.1:{}", served.port))
    );
}

#[cfg(feature = "jetstream")]
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn readiness_goes_false_when_the_broker_is_cut_off_and_comes_back() {
    let (stream, proxy) = (
        crate::daemon::Stream::new(),
        crate::support::Proxy::to(&crate::support::nats_url()),
    );
    let config = copying("a").replace("kind = 'local'", &stream.keys(&proxy.url()))
        + "dead_letters = 'discard'";
    let served = Served::start(&config, "before").await;
    served.answers("/status", 200, r#""handled": 1"#).await;
    served.answers("/readyz", 200, "ok").await;
    proxy.refuse();
    served.answers("/readyz", 503, "a: reconnecting").await;
    assert_eq!(served.ask("GET /healthz").await.0, 200);

    proxy.restore();
    served.answers("/readyz", 200, "ok").await;
    publish(&served.project, "a", "after").await;
    crate::support::until("the later unit", || {
        served.project.read("a.txt").ends_with("after\n")
    })
    .await;
    served.process.stop(Signal::TERM).await.exited(0);
    stream.delete().await;
}
