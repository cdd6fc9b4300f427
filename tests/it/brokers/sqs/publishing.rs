//! Publishing within AWS's limits, and in order on a FIFO queue.

use std::collections::HashSet;

use feedmill::feed::{Remedy, Settlement};
use feedmill::{Feed, HeaderValue, Unit};
use serde_json::json;

use super::strict::{Fault, SEND, THROTTLE, When};
use super::{PLENTY, Queue, entries, number, numbered, receipts, take};
use crate::support::{refusals, remedies, unique, within};

/// Receives and acknowledges `count` units, and returns their content in the order they came.
async fn drain(queue: &Queue, count: usize) -> Vec<Unit> {
    let mut subscription = queue.subscribe().await;
    let mut units = Vec::new();
    while units.len() < count {
        let received = within("units", subscription.reader.receive(PLENTY)).await;
        let held = received.unwrap().deliveries;
        assert_eq!(
            subscription
                .settler
                .settle(&Settlement::Ack, &receipts(&held))
                .await,
            Ok(vec![])
        );
        units.extend(held.into_iter().map(|mut delivery| {
            (delivery.unit.id, delivery.unit.timestamp) = (None, None);
            delivery.unit.deliveries = None;
            delivery.unit
        }));
    }
    assert_eq!(queue.counts().await, (0, 0));
    units
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn units_that_aws_would_refuse_come_back_exactly() {
    let plain = || Unit::new("x");
    let units = [
        Unit::new(""),
        Unit::new(&b"\0\xff"[..]),
        Unit::new("\u{FFFF}").with_key("k"),
        (0..11).fold(plain(), |unit, n| unit.with_header(format!("h{n}"), n)),
        plain().with_header("AWS.x", "v"),
        plain().with_header("a b", "line\r\nbreak"),
        plain().with_header("empty", ""),
        plain().with_header("list", HeaderValue::List(vec![true.into()])),
        plain().with_header("feedmill-key", "mine").with_key("k"),
        plain().with_header("feedmill-packed", "1"),
        plain().with_key("a key that cannot be a group: é"),
        plain().with_key(""),
    ];
    for queue in [Queue::standard().await, Queue::fifo().await] {
        queue.publish(&units).await;
        let back = drain(&queue, units.len()).await;
        for (index, unit) in units.iter().enumerate() {
            assert!(back.contains(unit), "unit {index} on {}", queue.name);
        }
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_that_fits_is_a_plain_message_to_other_consumers() {
    let queue = Queue::standard().await;
    queue
        .publish(&[Unit::new("é").with_header("tenant", "a").with_key("eu")])
        .await;
    let received = queue
        .direct("ReceiveMessage", json!({"MessageAttributeNames": ["All"]}))
        .await;
    let message = &received["Messages"][0];
    assert_eq!(message["Body"], "é");
    assert_eq!(message["MessageAttributes"]["tenant"]["StringValue"], "a");
    assert_eq!(
        message["MessageAttributes"]["feedmill-key"]["StringValue"],
        "eu"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_over_the_queues_own_limit_is_skipped_alone() {
    let queue = Queue::with(unique("sqs"), json!({"MaximumMessageSize": "1024"})).await;
    let full = || Unit::new("x".repeat(1024));
    let units = [
        full(),
        full().with_header("a", "b"),
        Unit::new(vec![0xff; 1000]),
        Unit::new("x"),
    ];
    let failures = refusals(&*queue.feed, &units).await;
    assert_eq!(remedies(&failures), [(1, Remedy::Skip), (2, Remedy::Skip)]);
    assert!(
        failures[0].1.to_string().contains("1032 bytes"),
        "{failures:?}"
    );
    assert_eq!(queue.counts().await, (2, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn large_units_are_spread_over_calls_of_one_mebibyte() {
    let queue = Queue::standard().await;
    queue
        .publish(&vec![Unit::new("x".repeat(400_000)); 3])
        .await;
    assert_eq!(queue.proxy.calls(SEND).len(), 2);
    take(&mut queue.subscribe().await, 3).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn only_the_entries_that_failed_are_sent_again() {
    let queue = Queue::standard().await;
    queue.proxy.inject(SEND, Fault::FailEntries, When::Next(1));
    queue.publish(&numbered(10)).await;
    assert_eq!(entries(&queue.proxy.calls(SEND)).len(), 15);
    assert_eq!(queue.counts().await, (10, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn each_group_keeps_its_order_through_partial_failures_and_lost_answers() {
    let queue = Queue::fifo().await;
    let keyed = |unit: Unit| {
        let key = format!("k{}", number(&unit) % 3);
        unit.with_key(key)
    };
    let units: Vec<_> = numbered(18).into_iter().map(keyed).collect();
    queue.proxy.inject(SEND, Fault::FailEntries, When::Next(2));
    queue.proxy.inject(SEND, Fault::LoseAnswer, When::Next(1));
    queue.publish(&units).await;

    let by_key = |mut units: Vec<Unit>| {
        units.sort_by_key(|unit| unit.key.clone());
        units.iter().map(number).collect::<Vec<_>>()
    };
    assert_eq!(by_key(drain(&queue, 18).await), by_key(units));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn equal_units_are_not_taken_for_duplicates() {
    let queue = Queue::fifo().await;
    for _ in 0..2 {
        queue.publish(&[Unit::new("same"), Unit::new("same")]).await;
    }
    let calls = queue.proxy.calls(SEND);
    let ids: HashSet<_> = entries(&calls)
        .iter()
        .map(|entry| &entry["MessageDeduplicationId"])
        .collect();
    assert_eq!((ids.len(), queue.counts().await), (4, (4, 0)));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn no_unit_overtakes_one_of_its_group_that_could_not_be_sent() {
    let queue = Queue::fifo().await;
    let publisher = queue.feed.publisher().await.unwrap();
    queue.proxy.inject(SEND, THROTTLE, When::Always);
    assert_eq!(
        publisher.publish(&numbered(3)).await.unwrap_err().remedy(),
        Remedy::Retry
    );
    assert!(
        entries(&queue.proxy.calls(SEND))
            .iter()
            .all(|entry| entry["MessageBody"] == "0")
    );
}
