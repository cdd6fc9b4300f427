//! Where a secret must not turn up.

use super::{BODY, TELLTALE, copying, discreet, run, spawn, with_login};
use crate::binary::daemon::{ask, scripted};
use crate::support::{
    Broker, Kind, Project, Signal, Site, closed_port, eventually, free_port, until,
};

const LOGIN: &str = "worker:${SECRET}";

/// The keys of every kind of broker feed, with each way to give a secret, for a broker that is down.
fn unreachable_feeds() -> [String; 5] {
    let host = format!("127.0.0.1:{}", closed_port());
    [
        format!("kind = 'amqp-queue'\nqueue = 'q'\nurl = 'amqp://{LOGIN}@{host}'"),
        format!(
            "kind = 'amqp-stream'\nstream = 's'\nurl = ['amqp://{host}', 'amqp://u:{TELLTALE}@{host}']\n\
             username = 'worker'\npassword = '${{SECRET}}'"
        ),
        format!("kind = 'jetstream'\nstream = 's'\nurl = 'nats://{LOGIN}@{host}'"),
        format!("kind = 'jetstream'\nstream = 's'\nurl = 'nats://{host}'\ntoken = '${{SECRET}}'"),
        format!("kind = 'sqs'\nqueue = 'q'\nendpoint = 'http://{host}'"),
    ]
}

#[tokio::test]
async fn no_command_shows_a_secret_when_its_broker_is_down() {
    for keys in unreachable_feeds() {
        let project = Project::new(&copying(&keys));
        let commands: [&[&str]; 5] = [
            &["run", "--until", "empty", "--report", "/dev/stdout"],
            &["seal", "in", "--unreachable-after", "100ms"],
            &["check", "--connect"],
            &["status", "--json"],
            &["peek", "in"],
        ];
        let ended = commands.map(|arguments| run(&project, arguments));
        for finished in futures_util::future::join_all(ended).await {
            let log = finished.exited(1).stderr;
            assert!(log.contains("feed `in`"), "{keys}\n{log}");
        }
    }
}

#[tokio::test]
async fn the_admin_endpoint_shows_trouble_without_its_secret() {
    let port = free_port();
    let mut config = format!("admin.listen = '127.0.0.1:{port}'\n");
    for (index, keys) in unreachable_feeds().iter().enumerate() {
        config += &copying(keys)
            .replace("feeds.in", &format!("feeds.in{index}"))
            .replace("'in'", &format!("'in{index}'"))
            .replace("pipelines.p", &format!("pipelines.p{index}"));
    }
    let project = Project::new(&config);
    let mut process = spawn(&project, &["run"]);
    process.event("admin_listening").await;
    eventually("every pipeline's trouble", async || {
        let text = ask(port, "GET /readyz").await.1;
        (text.matches(": feed `in").count() == 5).then_some(())
    })
    .await;
    for path in ["/readyz", "/status", "/metrics"] {
        let text = ask(port, &format!("GET {path}")).await.1;
        assert!(!text.contains(TELLTALE), "{text}");
    }
    discreet(process.stop(Signal::TERM).await).exited(0);
}

#[tokio::test]
async fn a_url_that_is_wrong_is_not_quoted() {
    for keys in unreachable_feeds() {
        let wrong = keys.replace("127.0.0.1:", &format!("{TELLTALE}@[no host:"));
        let refused = run(&Project::new(&copying(&wrong)), &["run"]).await;
        assert!(refused.exited(2).stderr.contains("not a valid URL"));
    }
}

#[tokio::test]
async fn an_http_handlers_url_and_headers_stay_out_of_its_errors() {
    let project = Project::new(&format!(
        "feeds.in.kind = 'local'\n[pipelines.p]\nfeed = 'in'\n[pipelines.p.handler]\nkind = 'http'\n\
         url = 'http://{LOGIN}@127.0.0.1:{}/{TELLTALE}?key={TELLTALE}'\nheaders.X-Key = '{TELLTALE}'",
        closed_port()
    ));
    project.write("in.txt", BODY);
    let mut process = spawn(&project, &["run", "--input", "in.txt"]);
    process.event("breaker_opened").await;
    discreet(process.stop(Signal::TERM).await).exited(4);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_working_pipeline_logs_no_login_and_no_body_on_any_kind_of_feed() {
    let rabbit = Broker::RabbitMq3;
    let kinds = [
        Kind::Local,
        Kind::Stream(rabbit),
        Kind::Classic(rabbit),
        Kind::JetStream,
        Kind::Sqs,
    ];
    let mut sites = Vec::new();
    let mut config = String::new();
    for (index, kind) in kinds.into_iter().enumerate() {
        let site = Site::new(kind).await;
        // A NATS server that asks for no login ignores one.
        config += &match kind {
            Kind::JetStream => site.toml(&with_login(&site.url, LOGIN)),
            _ => site.toml(&site.url),
        };
        config += &format!(
            "[pipelines.p{index}]\nfeed = '{}'\ndead_letters = 'discard'\n\
             handler = {{ kind = 'exec', command = ['sh', '-c', 'exit 65'] }}\n",
            site.name
        );
        sites.push(site);
    }
    let project = Project::new(&config);
    project.write("in.txt", BODY);
    let mut log = String::new();
    for site in &sites {
        let published = run(&project, &["publish", &site.name, "in.txt"]).await;
        log += &published.exited(0).stderr;
    }
    let process = spawn(&project, &["run"]);
    until("every unit", || process.events("discarded").len() == 5).await;
    log += &discreet(process.stop(Signal::KILL).await).stderr;
    let rabbit = url::Url::parse(&rabbit.url()).unwrap();
    assert!(!log.contains(rabbit.password().unwrap()), "{log}");
}

#[tokio::test]
async fn a_handler_inherits_all_but_the_variables_in_feeds_urls_and_logins() {
    let feeds = "
        [feeds]
        q = { kind = 'amqp-queue', queue = '${NAME}', url = '${AMQP_URL}', username = '${LOGIN}', password = '${UNSET:-${PASSWORD}}' }
        s = { kind = 'jetstream', stream = 's', url = ['nats://${NATS_HOST}'], token = '${TOKEN}' }
        u = { kind = 'sqs', queue = '${QUEUE_URL}', endpoint = '${ENDPOINT}' }
    ";
    let exec = scripted("a", "env >a.env");
    let coprocess = scripted("b", "env >b.part; mv b.part b.env; cat >/dev/null")
        .replace("'exec'", "'coprocess', env.GIVEN = '${TOKEN}'");
    let project = Project::new(&[feeds, &exec, &coprocess].concat());
    project.write("in.txt", BODY);
    let host = format!("127.0.0.1:{}", closed_port());
    let hidden = [
        ("AMQP_URL", format!("amqp://{host}")),
        ("LOGIN", "worker".into()),
        ("PASSWORD", "p".into()),
        ("NATS_HOST", host.clone()),
        ("TOKEN", "t".into()),
        ("QUEUE_URL", format!("http://{host}/1/q")),
        ("ENDPOINT", format!("http://{host}")),
    ];
    let mut command = project.command(&["run", "--input", "in.txt"]);
    command.envs(hidden.clone()).env("NAME", "q");
    let mut process = crate::support::Process::spawn(&mut command);
    let has_run = |file| project.read(file).contains("FEEDMILL_PIPELINE=");
    process
        .until("both handlers", || has_run("a.env") && has_run("b.env"))
        .await;
    process.stop(Signal::TERM).await.exited(4);
    for file in ["a.env", "b.env"] {
        let lines = project.lines(file);
        assert!(lines.contains(&"NAME=q".into()), "{file}");
        for (name, _) in &hidden {
            let prefix = format!("{name}=");
            assert!(!lines.iter().any(|it| it.starts_with(&prefix)), "{name}");
        }
    }
    assert!(project.lines("b.env").contains(&"GIVEN=t".into()));
}
