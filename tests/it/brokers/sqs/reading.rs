//! Polls: how many there are, what a stop leaves behind, and what follows an error.

use feedmill::Unit;
use feedmill::feed::{Credit, Remedy, Settlement, Subscription};
use serde_json::json;

use super::strict::{ANY, DELETE, Fault, HIDE, RECEIVE, THROTTLE, When};
use super::{PLENTY, Queue, entries, numbered, receipts, take};
use crate::support::{eventually, until, within};

/// Receives from an empty queue until a long poll is open.
async fn go_idle(queue: &Queue, subscription: &mut Subscription) {
    tokio::select! {
        received = subscription.reader.receive(PLENTY) => panic!("the queue is empty, but: {received:?}"),
        () = until("a long poll", || queue.is_long_polled()) => {}
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_backlog_is_polled_in_parallel_and_an_idle_queue_by_one_long_poll() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(120)).await;
    let mut subscription = queue.subscribe().await;
    let held = take(&mut subscription, 120).await;
    assert!(queue.proxy.most_polls() > 1);
    assert_eq!(queue.proxy.calls(HIDE).len(), 0);

    let acked = subscription
        .settler
        .settle(&Settlement::Ack, &receipts(&held))
        .await;
    assert_eq!((acked, queue.proxy.calls(DELETE).len()), (Ok(vec![]), 12));
    go_idle(&queue, &mut subscription).await;
    let polls = queue.proxy.calls(RECEIVE);
    assert_eq!(
        polls
            .iter()
            .filter(|call| call["WaitTimeSeconds"] == 20)
            .count(),
        1
    );
    assert!(polls.iter().all(|call| call["MaxNumberOfMessages"] == 10));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn credit_in_bytes_limits_a_poll_once_the_size_of_units_is_known() {
    let queue = Queue::standard().await;
    queue.publish(&vec![Unit::new("x".repeat(1000)); 15]).await;
    let mut reader = queue.subscribe().await.reader;
    let first = reader.receive(Credit { units: 1, ..PLENTY }).await.unwrap();
    let second = reader
        .receive(Credit {
            bytes: 2500,
            ..PLENTY
        })
        .await
        .unwrap();
    assert_eq!((first.deliveries.len(), second.deliveries.len()), (1, 3));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn what_a_long_poll_brings_gets_the_whole_lease_before_it_is_handed_over() {
    let queue = Queue::standard().await;
    let mut subscription = queue.subscribe().await;
    go_idle(&queue, &mut subscription).await;
    queue.proxy.inject(HIDE, Fault::FailEntries, When::Next(1));
    queue.publish(&numbered(1)).await;
    take(&mut subscription, 1).await;
    let calls = queue.proxy.calls(HIDE);
    let asked: Vec<_> = entries(&calls)
        .iter()
        .map(|entry| &entry["VisibilityTimeout"])
        .collect();
    assert_eq!(asked, [600, 600]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_whose_lease_could_not_be_extended_is_not_handed_over_but_comes_again() {
    let queue = Queue::standard().await;
    let mut subscription = queue.subscribe().await;
    go_idle(&queue, &mut subscription).await;
    queue.proxy.inject(HIDE, THROTTLE, When::Always);
    queue.publish(&numbered(1)).await;
    let error = subscription.reader.receive(PLENTY).await.unwrap_err();
    assert_eq!(error.remedy(), Remedy::Retry);
    queue.proxy.heal();
    take(&mut subscription, 1).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_published_after_a_stop_in_a_long_poll_is_not_hidden_for_a_lease() {
    let queue = Queue::standard().await;
    let mut subscription = queue.subscribe().await;
    go_idle(&queue, &mut subscription).await;
    assert!(
        subscription
            .reader
            .stop()
            .await
            .unwrap()
            .deliveries
            .is_empty()
    );
    queue.publish(&numbered(1)).await;
    for (what, counts) in [
        ("the abandoned poll to take it", (0, 1)),
        ("it to show again", (1, 0)),
    ] {
        eventually(what, async || {
            (queue.counts().await == counts).then_some(())
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_stop_under_load_returns_every_unit_that_was_on_its_way() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(100)).await;
    let mut subscription = queue.subscribe().await;
    let mut held = take(&mut subscription, 10).await;
    held.extend(
        subscription
            .reader
            .receive(PLENTY)
            .await
            .unwrap()
            .deliveries,
    );
    held.extend(subscription.reader.stop().await.unwrap().deliveries);
    assert_eq!(held.len(), queue.proxy.calls(RECEIVE).len() * 10);
    let back = Settlement::GiveBack(std::time::Duration::ZERO);
    assert_eq!(
        subscription.settler.settle(&back, &receipts(&held)).await,
        Ok(vec![])
    );
    assert_eq!(queue.counts().await, (100, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_receive_that_is_never_answered_is_abandoned_and_made_again() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(1)).await;
    let mut subscription = queue.subscribe().await;
    queue.proxy.inject(RECEIVE, Fault::Silence, When::Next(1));
    let error = within("the deadline", subscription.reader.receive(PLENTY))
        .await
        .unwrap_err();
    assert_eq!(error.remedy(), Remedy::Retry);
    assert!(
        error.to_string().contains("no answer within 11 s"),
        "{error}"
    );
    take(&mut subscription, 1).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn after_an_error_an_empty_result_says_that_sqs_answers_again() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(1)).await;
    let mut subscription = queue.subscribe().await;
    take(&mut subscription, 1).await;
    let mut reader = subscription.reader;
    for credit in [Credit::default(), PLENTY] {
        queue.proxy.inject(ANY, THROTTLE, When::Always);
        for credit in [PLENTY, credit] {
            assert_eq!(
                reader.receive(credit).await.unwrap_err().remedy(),
                Remedy::Retry
            );
        }
        queue.proxy.heal();
        let received = within("an empty result", reader.receive(credit)).await;
        assert!(received.unwrap().deliveries.is_empty());
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_queue_that_is_deleted_under_a_reader_is_fatal() {
    let queue = Queue::standard().await;
    let mut reader = queue.subscribe().await.reader;
    queue.direct("DeleteQueue", json!({})).await;
    let error = reader.receive(PLENTY).await.unwrap_err();
    assert!(
        error.is_fatal() && error.to_string().contains(&queue.name),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn another_producers_attributes_become_headers() {
    let queue = Queue::standard().await;
    let attributes = json!({
        "price": {"DataType": "Number", "StringValue": "19.99"},
        "count": {"DataType": "Number.int", "StringValue": "3"},
        "blob": {"DataType": "Binary", "BinaryValue": "AP8="},
        "feedmill-key": {"DataType": "String", "StringValue": "eu"},
    });
    let sent = queue
        .direct(
            "SendMessage",
            json!({"MessageBody": "x", "MessageAttributes": attributes}),
        )
        .await;
    let unit = take(&mut queue.subscribe().await, 1).await.remove(0).unit;
    assert_eq!(
        json!(unit.headers),
        json!({"blob": {"base64": "AP8="}, "count": 3, "price": "19.99"})
    );
    assert_eq!(unit.key.as_deref(), Some("eu"));
    assert_eq!(unit.id.unwrap().to_string(), sent["MessageId"]);
    assert!(unit.timestamp.is_some());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_first_poll_expects_units_as_large_as_the_queue_allows() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(10)).await;
    let mut reader = queue.subscribe().await.reader;
    let credit = Credit {
        bytes: 2 << 20,
        ..PLENTY
    };
    assert_eq!(reader.receive(credit).await.unwrap().deliveries.len(), 2);
    assert_eq!(reader.receive(credit).await.unwrap().deliveries.len(), 8);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_small_hold_allows_only_as_many_polls_as_it_could_absorb() {
    let queue = Queue::standard().await;
    queue.publish(&numbered(120)).await;
    let mut request = feedmill::feed::Subscribe::new(super::durable());
    request.hold.bytes = 4 << 20;
    let subscription = feedmill::Feed::subscribe(&*queue.feed, &request).await;
    take(&mut subscription.unwrap().unwrap(), 120).await;
    assert!(queue.proxy.most_polls() <= 2);
}
