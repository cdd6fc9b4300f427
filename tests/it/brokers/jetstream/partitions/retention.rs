//! `keep`, and the stream's own limits, under partitions.

use feedmill::feed::{JetStream, Settlement, Shortfall, Start};
use feedmill::retention::{Consumed, Counted, Keep, Policy};
use feedmill::{Feed, Unit};
use serde_json::json;

use super::super::fixture::*;
use super::worker::*;
use crate::support::{eventually, within};

fn keeping(stream: &Stream, policy: impl Policy, durables: &[&str]) -> JetStream {
    let mut options = in_parts(stream, 2);
    options.keep = Some(Keep::new(policy));
    options.durables = durables.iter().map(|name| durable(name)).collect();
    JetStream::new("orders", options)
}

async fn oldest_after_trim(stream: &Stream, feed: &JetStream) -> u64 {
    feed.trim().await.unwrap();
    stream.state().await["first_seq"].as_u64().unwrap()
}

async fn has_lost(feed: &JetStream) -> bool {
    let audit = feed.audit(&durable("work"), None).await.unwrap();
    matches!(audit, Some(Shortfall::Dropped(_)))
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn keep_waits_for_every_partition_of_every_durable_but_not_for_an_idle_one() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 0, 0, 0, 1, 0]).await;
    let feed = keeping(&stream, Consumed, &["work", "weekly"]);
    let worker = Worker::join(&feed, "a").await;
    let mut owned = worker.own(0).await;
    let taken = take(&mut owned, 5).await;
    settle(
        &owned,
        Settlement::Ack,
        &[&taken[..2], &taken[3..]].concat(),
    )
    .await;
    reach(&feed, &[(3, 1), (5, 1)]).await;
    assert_eq!(oldest_after_trim(&stream, &feed).await, 1);

    feed.seek(&durable("weekly"), Start::Next).await.unwrap();
    assert_eq!(oldest_after_trim(&stream, &feed).await, 3);
    owned.settler.close().await.unwrap();
    let hand_over = async {
        for _ in 0..10 {
            worker.own(0).await.settler.close().await.unwrap();
        }
    };
    let trim = async {
        loop {
            feed.trim().await.ok();
        }
    };
    tokio::select! {
        () = hand_over => {}
        () = trim => {}
    }
    let mut owned = worker.own(0).await;
    let taken = take(&mut owned, 1).await;
    assert_eq!(offsets(&taken), [3]);
    settle(&owned, Settlement::Ack, &taken).await;
    let trim = async || (oldest_after_trim(&stream, &feed).await == 5).then_some(());
    eventually("the trim", trim).await;
    assert!(!has_lost(&feed).await);

    assert_eq!(
        oldest_after_trim(&stream, &keeping(&stream, Counted(1), &[])).await,
        6
    );
    assert!(has_lost(&feed).await);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn limits_that_overtake_all_partitions_fail_the_audit_until_a_seek() {
    let stream = numbered(json!({"max_msgs": 2})).await;
    let feed = parts(&stream, 2);
    feed.seek(&durable("work"), Start::First).await.unwrap();
    send_to(&stream, &[0, 1]).await;
    feed.purge(&[]).await.unwrap();
    assert!(!has_lost(&feed).await, "a purge is no loss");
    send_to(&stream, &[0, 1, 0, 1]).await;
    assert!(has_lost(&feed).await);

    let worker = Worker::join(&feed, "a").await;
    let mut owned = worker.own(0).await;
    let received = within("the loss", owned.reader.receive(PLENTY)).await;
    assert_eq!(received.unwrap().dropped, Some(3..=4));
    drop((worker.own(1).await, worker, owned));
    assert!(has_lost(&feed).await);
    let seek = async || feed.seek(&durable("work"), Start::First).await.ok();
    eventually("the worker to go", seek).await;
    assert!(!has_lost(&feed).await);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn limits_that_overtake_one_partition_are_noticed_and_those_that_pass_an_idle_one_are_not() {
    let stream = numbered(json!({"max_msgs": 3})).await;
    let feed = parts(&stream, 3);
    let worker = Worker::join(&feed, "a").await;
    let mut busy = worker.own(0).await;
    send_to(&stream, &[1]).await;
    for partition in [1, 2] {
        worker.own(partition).await.settler.close().await.unwrap();
    }
    for _ in 0..4 {
        send_to(&stream, &[0]).await;
        handle(&mut busy, 1).await;
    }
    let idle = worker.own(2).await.reader.try_receive(PLENTY).await;
    assert_eq!(idle.unwrap().dropped, None);
    assert!(!has_lost(&feed).await);
    let overtaken = worker.own(1).await.reader.try_receive(PLENTY).await;
    assert_eq!(overtaken.unwrap().dropped, Some(1..=2));
    assert!(has_lost(&feed).await);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_interest_stream_keeps_unsettled_entries_through_a_takeover() {
    let stream = numbered(json!({"retention": "interest"})).await;
    let mut options = in_parts(&stream, 2);
    options.durables = vec![durable("work")];
    let feed = JetStream::new("orders", options);
    let publisher = feed.publisher().await.unwrap();
    assert_eq!(
        publisher.publish(&vec![Unit::new("unit"); 6]).await,
        Ok(vec![])
    );
    let worker = Worker::join(&feed, "a").await;
    let mut owned = worker.own(0).await;
    let taken = take(&mut owned, 3).await;
    settle(&owned, Settlement::Ack, &taken[..1]).await;
    owned.settler.close().await.unwrap();
    assert_eq!(
        offsets(&take(&mut worker.own(0).await, 2).await),
        offsets(&taken[1..])
    );
    take(&mut worker.own(1).await, 3).await;
}
