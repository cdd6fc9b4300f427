//! A unit's size and nesting, as it is published and as it is handled.

use super::{LOCAL, assert_refused, capped, nested};
use crate::support::{Broker, Kind, Project, Site};

#[tokio::test]
async fn an_endless_line_or_raw_body_is_refused() {
    let project = Project::new(LOCAL);
    for format in ["lines", "jsonl", "raw"] {
        let arguments = ["publish", "units", "/dev/zero", "--format", format];
        let run = capped(&project, &arguments).await;
        assert_refused(run, 1, "longer than the limit of 64 MiB");
    }
}

#[tokio::test]
async fn bottomless_headers_are_refused_with_their_line() {
    let project = Project::new(LOCAL);
    let object = |levels| format!(r#"{{"body":"","headers":{{"a":{}}}}}"#, nested(levels));
    project.write("input", [object(125), object(126)].join("\n"));
    project.write("bottomless", object(1_000_000));
    for (file, line) in [("input", "line 2"), ("bottomless", "line 1")] {
        let run = capped(&project, &["publish", "units", file, "--format", "jsonl"]).await;
        assert!(run.stderr.contains(line), "{}", run.stderr);
        assert_refused(run, 1, "recursion limit");
    }
}

#[tokio::test]
async fn a_json_body_may_nest_to_any_depth() {
    let project = Project::new(&format!(
        "{LOCAL}[pipelines.work]
        feed = 'units'
        order_by = {{ json = '/customer' }}
        handler = {{ kind = 'file', path = 'out', format = 'jsonl', body = 'json' }}"
    ));
    let body = nested(1_000_000);
    project.write("input", &body);
    let run = capped(&project, &["run", "--input", "input"]).await;
    run.exited(0);
    assert!(project.read("out").contains(&body));
}

#[tokio::test]
async fn a_body_too_long_for_an_argument_is_rejected_alone() {
    let project = Project::new(&format!(
        "{LOCAL}[pipelines.work]
        feed = 'units'
        handler = {{ kind = 'exec', command = ['sh', '-c', 'echo ${{#1}}', 'sh', '{{}}'] }}"
    ));
    let lines = [128 << 10, (128 << 10) - 1].map(|length| "x".repeat(length));
    project.write("input", lines.join("\n"));
    let run = capped(&project, &["run", "--input", "input"]).await;
    assert_eq!(run.stdout, "131071\n");
    assert_refused(run, 3, "128 KiB or longer");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_too_large_for_nats_or_sqs_is_refused_with_its_line() {
    refuses(Kind::JetStream, 1 << 20).await;
    refuses(Kind::Sqs, 1 << 20).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_too_large_for_rabbitmq4_is_refused_with_its_line() {
    refuses(Kind::Quorum(Broker::RabbitMq4), 16 << 20).await;
}

async fn refuses(kind: Kind, limit: usize) {
    let site = Site::new(kind).await;
    let project = Project::new(&site.toml(&site.url));
    project.write("input", format!("small\n{}\n", "x".repeat(limit + 1)));
    let run = capped(&project, &["publish", &site.name, "input", "--seal"]).await;
    assert!(run.stderr.contains("line 2"), "{}", run.stderr);
    assert_refused(run, 1, &limit.to_string());
    assert_eq!(site.feed().marker().await, Ok(None));
}
