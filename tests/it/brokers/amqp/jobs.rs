//! The built binary, where a RabbitMQ queue could lose or alter a unit on its way to the dead letters.

use lapin::BasicProperties;
use lapin::options::BasicNackOptions;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};

use super::fixture::*;
use crate::support::{Broker, Project, eventually};

on_both_versions!(
    typed_headers_keep_their_types_when_dead_lettered_twice,
    a_unit_stays_in_its_source_when_its_dead_letter_queue_is_deleted,
    forward_into_a_full_queue_sends_each_unit_once,
);

pub const RUN: [&str; 3] = ["run", "--until", "empty"];

pub fn feed(name: &str, scratch: &Scratch) -> String {
    let (url, queue) = (&scratch.url, &scratch.name);
    format!("[feeds.{name}]\nkind = 'amqp-queue'\nurl = '{url}'\nqueue = '{queue}'\n")
}

/// A pipeline from one queue, with its dead letters in another and a shell script as its handler.
pub fn job(source: &Scratch, dead: &Scratch, script: &str, keys: &str) -> Project {
    Project::new(&format!(
        "{}{}[pipelines.work]
        feed = 'source'
        dead_letters = 'dead'
        handler = {{ kind = 'exec', format = 'lines', command = ['sh', '-c', '{script}'] }}
        {keys}",
        feed("source", source),
        feed("dead", dead),
    ))
}

pub fn quick_job(source: &Scratch, dead: &Scratch, script: &str, keys: &str) -> Project {
    let keys = format!("end = {{ window = '500ms', interval = '250ms' }}\n{keys}");
    job(source, dead, script, &keys)
}

async fn get(scratch: &Scratch) -> lapin::message::Delivery {
    eventually("a message", async || {
        let name = scratch.name.as_str().into();
        let got = scratch.channel.basic_get(name, Default::default()).await;
        got.unwrap().map(|got| got.delivery)
    })
    .await
}

async fn headers_in(scratch: &Scratch) -> FieldTable {
    get(scratch).await.properties.headers().clone().unwrap()
}

fn text(headers: &FieldTable, name: &str) -> String {
    headers.inner()[name].as_long_string().unwrap().to_string()
}

async fn typed_headers_keep_their_types_when_dead_lettered_twice(broker: Broker) {
    let source = Scratch::new(broker, "classic").await;
    let once = Scratch::new(broker, "quorum").await;
    let twice = Scratch::new(broker, "classic").await;
    let death = table([
        ("count", AMQPValue::LongLongInt(2)),
        ("queue", AMQPValue::LongString("earlier".into())),
        ("reason", AMQPValue::LongString("expired".into())),
        ("time", AMQPValue::Timestamp(1_767_607_200)),
    ]);
    let death = AMQPValue::FieldTable(death);
    let price = DecimalValue {
        scale: 2,
        value: 1999,
    };
    let sent = table([
        ("raw", AMQPValue::ByteArray(vec![0xff, 0].into())),
        ("price", AMQPValue::DecimalValue(price)),
        (
            "nested",
            AMQPValue::FieldTable(table([("in", death.clone())])),
        ),
        ("x-death", AMQPValue::FieldArray(vec![death].into())),
    ]);
    let properties = BasicProperties::default().with_headers(sent.clone());
    source.send("", &source.name, b"1", properties).await;

    for (from, to) in [(&source, &once), (&once, &twice)] {
        quick_job(from, to, "exit 65", "").run(&RUN).await.exited(3);
    }
    let headers = headers_in(&twice).await;
    for (name, value) in sent.inner() {
        assert_eq!(headers.inner().get(name), Some(value), "{name}");
    }
    assert_eq!(text(&headers, "feedmill-attempts"), "1");
}

async fn a_unit_stays_in_its_source_when_its_dead_letter_queue_is_deleted(broker: Broker) {
    let source = Scratch::new(broker, "classic").await;
    let dead = Scratch::new(broker, "classic").await;
    source.fill(0..1).await;
    let script = "touch started; until [ -e go ]; do sleep 0.05; done; exit 65";
    let project = quick_job(&source, &dead, script, "");
    let mut worker = project.spawn(&RUN);
    worker
        .until("the handler", || project.path("started").exists())
        .await;
    dead.delete().await;
    project.write("go", "");
    let run = worker.wait().await.exited(1);
    assert!(run.stderr.contains(&dead.name), "{}", run.stderr);
    await_depth(&source.queue(), 1, 0).await;
}

async fn forward_into_a_full_queue_sends_each_unit_once(broker: Broker) {
    let source = Scratch::new(broker, "classic").await;
    let target = Scratch::at(broker.url()).await;
    let limit = table([
        ("x-max-length", AMQPValue::LongInt(10)),
        ("x-overflow", AMQPValue::LongString("reject-publish".into())),
    ]);
    target.declare("classic", limit).await;
    source.fill(0..24).await;
    let project = Project::new(&format!(
        "{}{}[pipelines.work]
        feed = 'source'
        dead_letters = 'discard'
        end = {{ window = '500ms', interval = '250ms' }}
        handler = {{ kind = 'forward', to = 'target' }}",
        feed("source", &source),
        feed("target", &target),
    ));
    let mut worker = project.spawn(&RUN);
    let is_refusal = |line: &serde_json::Value| line.to_string().contains("the queue is full");
    worker.log_line("a refusal", is_refusal).await;
    let mut bodies = std::collections::BTreeSet::new();
    for _ in 0..24 {
        let message = get(&target).await;
        message.ack(Default::default()).await.unwrap();
        assert!(bodies.insert(message.data), "a unit came twice");
    }
    worker.wait().await.exited(0);
    await_depth(&target.queue(), 0, 0).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_drops_no_unit_that_has_more_attempts_than_its_delivery_limit() {
    let source = Scratch::new(Broker::RabbitMq4, "quorum").await;
    let dead = Scratch::new(Broker::RabbitMq4, "classic").await;
    source.fill(0..1).await;
    let retry = "retry = { attempts = 30, backoff = '1ms', max_backoff = '1ms' }";
    let project = quick_job(&source, &dead, "exit 1", retry);
    project.run(&RUN).await.exited(3);
    assert_eq!(text(&headers_in(&dead).await, "feedmill-attempts"), "30");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_has_a_unit_dead_lettered_before_its_delivery_limit_drops_it() {
    let source = Scratch::new(Broker::RabbitMq4, "quorum").await;
    let dead = Scratch::new(Broker::RabbitMq4, "classic").await;
    source.fill(0..1).await;
    let requeue = BasicNackOptions {
        requeue: true,
        multiple: false,
    };
    for _ in 0..17 {
        get(&source).await.nack(requeue).await.unwrap();
    }
    await_depth(&source.queue(), 1, 0).await;
    let project = quick_job(&source, &dead, "true", "");
    project.run(&RUN).await.exited(3);
    let reason = text(&headers_in(&dead).await, "feedmill-reason");
    assert!(reason.contains("delivered 18 times"), "{reason}");
}
