//! What other producers put on a message: system attributes, and content that cannot be decoded.

use feedmill::{Feed, Unit};
use serde_json::{Value, json};

use super::strict::SEND;
use super::{Queue, entries, take};
use crate::support::{Project, unique};

const TRACE: &str = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1";

fn with_attributes(count: i64) -> Unit {
    (0..count).fold(Unit::new("x"), |unit, n| {
        unit.with_header(format!("h{n}"), n)
    })
}

async fn receive(queue: &Queue, count: usize) -> Vec<Unit> {
    let deliveries = take(&mut queue.subscribe().await, count).await;
    deliveries
        .into_iter()
        .map(|delivery| delivery.unit)
        .collect()
}

fn last_sent(queue: &Queue) -> Value {
    entries(&queue.proxy.calls(SEND)).pop().unwrap().clone()
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_trace_header_and_a_group_survive_a_hop_between_standard_queues() {
    let (from, to) = (Queue::standard().await, Queue::standard().await);
    let trace = json!({"AWSTraceHeader": {"DataType": "String", "StringValue": TRACE}});
    let attribute = |n| {
        (
            format!("h{n}"),
            json!({"DataType": "String", "StringValue": "v"}),
        )
    };
    let attributes = Value::from_iter((0..10).map(attribute));
    let message = json!({
        "MessageBody": "x",
        "MessageGroupId": "tenant",
        "MessageAttributes": attributes,
        "MessageSystemAttributes": trace,
    });
    from.direct("SendMessage", message.clone()).await;
    let units = receive(&from, 1).await;
    assert_eq!(units[0].headers.text("x-amzn-trace-id"), Some(TRACE));
    assert_eq!(units[0].key.as_deref(), Some("tenant"));

    to.publish(&units).await;
    let mut sent = last_sent(&to);
    sent.as_object_mut().unwrap().remove("Id");
    assert_eq!(sent, message);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_deduplication_id_survives_a_hop_and_never_makes_sqs_drop_a_unit() {
    let (from, to) = (Queue::fifo().await, Queue::fifo().await);
    let message =
        json!({"MessageBody": "x", "MessageGroupId": "g", "MessageDeduplicationId": "order-7"});
    from.direct("SendMessage", message).await;
    let units = receive(&from, 1).await;
    assert_eq!(
        units[0].headers.text("sqs-deduplication-id"),
        Some("order-7")
    );

    // Its own queue has seen that id, and the other sees it twice.
    for queue in [&from, &to, &to] {
        queue.publish(&units).await;
    }
    assert_eq!(from.counts().await, (1, 1));
    for unit in receive(&to, 2).await {
        assert_eq!(unit.headers, units[0].headers);
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn another_brokers_properties_are_left_out_rather_than_make_a_unit_packed() {
    let queue = Queue::with(unique("sqs"), json!({"MaximumMessageSize": "1024"})).await;
    let with_properties = |unit: Unit| {
        unit.with_header("amqp-type", "order")
            .with_header("amqp-app-id", "")
            .with_header("x-amzn-trace-id", "not X-Ray's form")
    };
    for (unit, kept) in [
        (with_attributes(0), &["amqp-type", "x-amzn-trace-id"][..]),
        (with_attributes(9), &["amqp-type"]),
        (with_attributes(10), &[]),
        (Unit::new("x".repeat(1024)), &[]),
    ] {
        queue.publish(&[with_properties(unit.clone())]).await;
        let sent = last_sent(&queue);
        assert_eq!(sent["MessageBody"].as_str().unwrap().as_bytes(), unit.body);
        let names = sent["MessageAttributes"].as_object().into_iter().flatten();
        let names = names.map(|(name, _)| name.as_str());
        assert_eq!(
            Vec::from_iter(names.filter(|name| !name.starts_with('h'))),
            kept
        );
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_message_that_cannot_be_decoded_is_dead_lettered_and_its_neighbours_are_handled() {
    let queue = Queue::standard().await;
    queue.proxy.rewrite("HALF-A-PAIR", br"\ud800");
    queue.proxy.rewrite("NOT-UTF-8", b"\xf5");
    queue.proxy.rewrite("YnJva2Vu", b"!");
    let binary = |bytes: &[u8]| feedmill::HeaderValue::Bytes(bytes.into());
    queue
        .publish(&[
            Unit::new("good").with_header("a", binary(b"fine")),
            Unit::new("HALF-A-PAIR"),
            Unit::new("NOT-UTF-8"),
            Unit::new("x").with_header("a", binary(b"broken")),
            Unit::new("better"),
        ])
        .await;
    queue
        .feed
        .set_marker(Some(&feedmill::feed::Marker::new("run")))
        .await
        .unwrap();
    let project = Project::new(&format!(
        "[feeds.orders]\nkind = 'sqs'\nqueue = '{}'\nendpoint = '{}'
        [feeds.dead]\nkind = 'local'
        [pipelines.load]
        feed = 'orders'
        dead_letters = 'dead'
        end = {{ window = '1s', interval = '1s' }}
        handler = {{ kind = 'file', path = 'handled', format = 'jsonl' }}",
        queue.name,
        queue.proxy.url()
    ));
    let run = project.run(&["run", "--until", "sealed"]).await.exited(3);
    assert!(run.events("feed_unreachable").is_empty(), "{}", run.stderr);
    let handled = project.read("handled");
    for text in [r#""good""#, r#""better""#, "ZmluZQ=="] {
        assert!(handled.contains(text), "{handled}");
    }
    let letters = project.run(&["peek", "dead"]).await.exited(0).stdout;
    assert_eq!(letters.matches("cannot be decoded").count(), 3);
    assert!(
        letters.contains("ud800") && letters.contains("udcf5"),
        "{letters}"
    );
    assert_eq!(
        (queue.counts().await, queue.proxy.fruitful_polls()),
        ((0, 0), 1)
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_version_1_packed_unit_opens() {
    let queue = Queue::standard().await;
    let message = serde_json::from_str(include_str!("../../../fixtures/v1/packed-unit.json"));
    queue.direct("SendMessage", message.unwrap()).await;
    let unit = receive(&queue, 1).await.remove(0);
    assert_eq!(
        (&unit.body[..], unit.key.as_deref()),
        (&b"\0\xff"[..], Some("eu"))
    );
    assert_eq!(
        json!(unit.headers),
        json!({"tenant": "café", "retries": 2, "tags": ["a", true, null, 0.5]})
    );
}
