//! Units that the server sends twice, or that never arrive.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{JetStream, Settlement};
use feedmill::retention::{Consumed, Keep};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::SERVER;
use super::fixture::*;
use crate::support::{Broker, PrivateBroker, Proxy, eventually, within};

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_held_unit_whose_lease_lapses_is_not_run_again_and_its_newest_subject_is_acked() {
    let stream = Stream::new().await;
    stream
        .add_consumer("work", json!({"ack_wait": SECOND}))
        .await;
    stream.fill(2).await;
    let mut worker = work(&stream.feed()).await;
    let held = take(&mut worker, 2).await;
    eventually("the redeliveries", async || {
        let again = worker.reader.try_receive(PLENTY).await.unwrap();
        assert_eq!(offsets(&again.deliveries), [0; 0]);
        (stream.consumer("work").await["num_redelivered"] == 2).then_some(())
    })
    .await;
    stream.send("", "fresh").await;
    assert_eq!(handle(&mut worker, 1).await, ["fresh"]);

    let acks = format!("$JS.ACK.{}.work.*.1.>", stream.name());
    let mut acks = stream.client.subscribe(acks).await.unwrap();
    stream.state().await;
    settle(&worker, Settlement::Ack, &held[..1]).await;
    let ack = within("the ack", acks.next()).await.unwrap();
    assert_ne!(
        ack.subject.split('.').nth(4),
        Some("1"),
        "the first delivery was acked"
    );

    settle(&worker, Settlement::GiveBack(Duration::ZERO), &held[1..]).await;
    assert_eq!(handle(&mut worker, 1).await, ["2"]);
    assert_eq!(stream.consumer("work").await["num_ack_pending"], 0);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_redelivery_that_crosses_the_ack_is_not_run() {
    let stream = Stream::new().await;
    stream.fill(1).await;
    let mut worker = work(&stream.feed()).await;
    let held = within("a unit", worker.reader.receive(PLENTY))
        .await
        .unwrap()
        .deliveries;
    let subject = String::from_utf8(held[0].receipt.token.to_vec()).unwrap();
    // The first pull is still open. Somebody else's nak stands for a lapse.
    stream.client.request(subject, "-NAK".into()).await.unwrap();
    eventually("the redelivery", async || {
        (stream.consumer("work").await["num_redelivered"] == 1).then_some(())
    })
    .await;
    settle(&worker, Settlement::Ack, &held).await;

    stream.send("", "fresh").await;
    assert_eq!(handle(&mut worker, 1).await, ["fresh"]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_restarts_with_an_old_backlog_and_no_held_unit_comes_twice() {
    let broker = PrivateBroker::start(SERVER, "").await;
    let stream = Stream::create(broker.url(), "", json!({})).await;
    stream
        .add_consumer("work", json!({"ack_wait": 2 * SECOND}))
        .await;
    stream.fill(30).await;
    // A restarted server counts each lease from the publish.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let mut worker = work(&stream.feed()).await;
    let mut held = take(&mut worker, 20).await;

    broker.restart().await;
    held.extend(take(&mut worker, 10).await);
    assert_eq!(offsets(&held), Vec::from_iter(1..=30));
    settle(&worker, Settlement::Ack, &held).await;
    assert!(
        stream
            .feed()
            .depth(&durable("work"))
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn units_lost_with_a_connection_come_at_once_and_in_order() {
    let stream = Stream::new().await;
    let proxy = Proxy::to(&stream.site.url);
    let feed = JetStream::new("orders", options(&proxy.url(), stream.name()));
    let mut worker = work(&feed).await;
    let pull_is_open = eventually("an open pull", async || {
        (stream.consumer("work").await["num_waiting"] == 1).then_some(())
    });
    tokio::select! {
        received = worker.reader.receive(PLENTY) => panic!("{received:?}"),
        () = pull_is_open => {}
    }
    proxy.strand();
    stream.fill(5).await;
    eventually("the deliveries", async || {
        (stream.consumer("work").await["num_ack_pending"] == 5).then_some(())
    })
    .await;
    proxy.cut();
    eventually("the end of the pull", async || {
        (stream.consumer("work").await["num_waiting"] == 0).then_some(())
    })
    .await;

    stream.send("", "6").await;
    assert_eq!(handle(&mut worker, 6).await, ["1", "2", "3", "4", "5", "6"]);
    assert!(feed.depth(&durable("work")).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn units_given_back_at_a_stop_come_first_after_another_has_trimmed() {
    let stream = Stream::new().await;
    stream.fill(60).await;
    let mut first = work(&stream.feed()).await;
    handle(&mut first, 30).await;
    let held = take(&mut first, 10).await;
    first.reader.stop().await.unwrap();
    settle(&first, Settlement::GiveBack(Duration::ZERO), &held).await;
    drop(first);

    let mut options = stream.options();
    options.keep = Some(Keep::new(Consumed));
    JetStream::new("orders", options).trim().await.unwrap();
    assert_eq!(stream.state().await["first_seq"], 31);

    let rest = take(&mut work(&stream.feed()).await, 30).await;
    assert_eq!(offsets(&rest), Vec::from_iter(31..=60));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn each_unit_of_a_bulk_terminate_keeps_its_reason_where_the_server_takes_one() {
    let stream = Stream::new().await;
    stream.fill(6).await;
    let subject = format!(
        "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.{}.work",
        stream.name()
    );
    let mut advisories = stream.client.subscribe(subject).await.unwrap();
    stream.state().await;
    let mut worker = work(&stream.feed()).await;
    let held = take(&mut worker, 6).await;
    let receipts: Vec<_> = held.into_iter().map(|it| it.receipt).collect();
    let reasons: Vec<_> = (1..=6).map(|n| format!("reason {n}")).collect();
    assert_eq!(
        worker.settler.terminate(&receipts, &reasons).await,
        Ok(vec![])
    );

    for (sequence, reason) in (1..).zip(reasons) {
        let advisory = within("an advisory", advisories.next()).await.unwrap();
        let advisory: Value = serde_json::from_slice(&advisory.payload).unwrap();
        assert_eq!(advisory["stream_seq"], sequence);
        assert_eq!(
            advisory["reason"],
            json!((SERVER != Broker::Nats).then_some(reason))
        );
    }
}
