//! The admin endpoint and `feedmill health`.

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::binary::daemon::{ask, copying, publish, scripted};
use crate::support::{
    Broker, Kind, PrivateBroker, Process, Project, Signal, Site, eventually, free_port, until,
    within,
};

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
        ask(self.port, request).await
    }

    /// Waits until `path` answers with this status and a body that has this text.
    async fn answers(&self, path: &str, status: u16, text: &str) -> String {
        eventually(&format!("{status} and `{text}` from {path}"), async || {
            let answer = self.ask(&format!("GET {path}")).await;
            (answer.0 == status && answer.1.contains(text)).then_some(answer.1)
        })
        .await
    }

    /// Waits for a sample that begins with this, after `feedmill_`.
    async fn measures(&self, sample: &str) -> String {
        self.answers("/metrics", 200, &format!("\nfeedmill_{sample}"))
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
        served.measures(sample).await;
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
    served.measures(r#"breaker_open{pipeline="a"} 1"#).await;
    served.measures(r#"backlog_units{pipeline="a"} 2"#).await;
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

#[tokio::test]
async fn the_gauges_show_what_a_slow_handler_holds_and_how_old_it_is() {
    let config = scripted("a", "until [ -e go ]; do sleep 0.05; done");
    let served = Served::start(&config, "12345").await;
    served.measures(r#"running_batches{pipeline="a"} 1"#).await;
    let metrics = served.measures(r#"held_units{pipeline="a"} 1"#).await;
    let value = |name: &str| {
        let prefix = format!(r#"feedmill_{name}{{pipeline="a"}} "#);
        let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
        value.expect(name).parse::<f64>().unwrap()
    };
    assert!(
        value("held_bytes") >= 5.0 && value("lag_seconds") > 0.0,
        "{metrics}"
    );
    served.project.write("go", "");
    served.measures(r#"held_units{pipeline="a"} 0"#).await;
}

#[tokio::test]
async fn the_manual_lists_every_metric() {
    let served = Served::start(&copying("a"), "x").await;
    let metrics = served.measures("dead_letters{").await;
    let names = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE feedmill_"));
    let names: Vec<_> = names.map(|rest| rest.split(' ').next().unwrap()).collect();
    assert!(names.len() > 15, "{metrics}");
    let manual = include_str!("../../../docs/operations.md");
    for name in names {
        let listed = |end| manual.contains(&format!("`{name}{end}"));
        assert!(listed('`') || listed('{'), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_standby_is_ready_but_not_active_until_it_takes_over() {
    let site = Site::new(Kind::Stream(Broker::RabbitMq3)).await;
    let feed = site
        .toml(&site.url)
        .replacen(&format!("'{}'", site.name), "a", 1);
    let config = copying("a").replace("[feeds.a]\nkind = 'local'\n", &feed)
        + "durable = 'work'\ndead_letters = 'discard'";
    let first = Served::start(&config, "").await;
    first.measures(r#"active{pipeline="a"} 1"#).await;
    let second = Served::start(&config, "").await;
    let metrics = second
        .measures(r#"state{pipeline="a",state="standby"} 1"#)
        .await;
    assert!(metrics.contains(r#"feedmill_active{pipeline="a"} 0"#));
    assert_eq!(second.ask("GET /readyz").await.0, 200);
    first.process.stop(Signal::TERM).await.exited(0);
    second.measures(r#"active{pipeline="a"} 1"#).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_readiness_goes_false_within_seconds_of_its_death_and_comes_back() {
    let broker = PrivateBroker::start(Broker::Nats, "").await;
    let keys = crate::binary::daemon::Stream::new().keys(&broker.url());
    let config = copying("a").replace("kind = 'local'", &keys) + "dead_letters = 'discard'";
    let served = Served::start(&config, "before").await;
    served.answers("/status", 200, r#""handled": 1"#).await;
    served.answers("/readyz", 200, "ok").await;
    broker.kill().await;
    let unready = served.answers("/readyz", 503, "a: reconnecting");
    let noticed = tokio::time::timeout(std::time::Duration::from_secs(15), unready).await;
    noticed.expect("readiness goes false without waiting for a heartbeat");
    assert_eq!(served.ask("GET /healthz").await.0, 200);
    served.measures(r#"ready{pipeline="a"} 0"#).await;

    broker.restart().await;
    served.answers("/readyz", 200, "ok").await;
    let metrics = served.measures("reconnects_total").await;
    assert!(!metrics.contains(r#"reconnects_total{pipeline="a"} 0"#));
    publish(&served.project, "a", "after").await;
    until("the later unit", || {
        served.project.read("a.txt").ends_with("after\n")
    })
    .await;
    served.process.stop(Signal::TERM).await.exited(0);
}
