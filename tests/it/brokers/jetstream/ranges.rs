//! Positions among filtered and deleted entries, order across a lost connection, and a replay's consumer.

use feedmill::Feed;
use feedmill::feed::{Durable, JetStream, Remedy, Settlement, Subscribe, Subscription};
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{Proxy, Signal, eventually, within};

async fn expect_position(feed: &JetStream, durable: &Durable, expected: u64) {
    eventually("the position", async || {
        let position = feed.depth(durable).await.unwrap().position.unwrap();
        assert!(position <= expected, "{position} passed {expected}");
        (position == expected).then_some(())
    })
    .await;
}

async fn delete(stream: &Stream, offset: u64) {
    stream
        .api("STREAM.MSG.DELETE", "", json!({"seq": offset}))
        .await;
}

async fn in_order(feed: &JetStream, durable: &Durable) -> Subscription {
    let mut request = Subscribe::new(durable.clone());
    request.in_order = true;
    feed.subscribe(&request).await.unwrap().unwrap()
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_position_passes_entries_that_the_filter_does_not_take() {
    let stream = Stream::wide().await;
    let (feed, mut eu) = (stream.feed(), durable("eu"));
    eu.subjects = vec![format!("{}.eu", stream.name())];
    for subject in [".us", ".eu", ".us"] {
        stream.send(subject, "unit").await;
    }
    let mut worker = subscribe(&feed, &eu).await.unwrap();
    expect_position(&feed, &eu, 2).await;
    handle(&mut worker, 1).await;
    expect_position(&feed, &eu, 4).await;

    for subject in [".us", ".eu"] {
        stream.send(subject, "unit").await;
    }
    assert_eq!(offsets(&take(&mut worker, 1).await), [5]);
    expect_position(&feed, &eu, 5).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_position_passes_entries_that_were_deleted() {
    let stream = Stream::new().await;
    let feed = stream.feed();
    stream.fill(7).await;
    delete(&stream, 2).await;
    let mut worker = work(&feed).await;
    handle(&mut worker, 1).await;
    let held = take(&mut worker, 5).await;
    expect_position(&feed, &durable("work"), 3).await;

    settle(&worker, Settlement::Ack, &held[1..3]).await;
    delete(&stream, 3).await;
    expect_position(&feed, &durable("work"), 6).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_ordered_reader_waits_for_another_workers_pull_and_then_gets_its_units_first() {
    let stream = Stream::wide().await;
    let (feed, mut eu) = (stream.feed(), durable("eu"));
    eu.subjects = vec![format!("{}.eu", stream.name())];
    stream.send(".eu", "old").await;
    for _ in 0..300 {
        stream.send(".us", "other").await;
    }
    stream.send(".eu", "old").await;
    let mut other = subscribe(&feed, &eu).await.unwrap();
    take(&mut other, 2).await;
    let mut worker = in_order(&feed, &eu).await;
    let is_pulling = async || (stream.consumer("eu").await["num_waiting"] != 0).then_some(());
    let looks = async {
        eventually("an open pull", is_pulling).await;
        worker.reader.try_receive(PLENTY).await.unwrap().deliveries
    };
    tokio::select! {
        stolen = other.reader.receive(PLENTY) => panic!("{stolen:?}"),
        got = looks => assert_eq!(offsets(&got), [0; 0]),
    }
    drop(other);
    eventually("the pull to end", async || {
        is_pulling().await.is_none().then_some(())
    })
    .await;
    stream.send(".eu", "new").await;
    assert_eq!(offsets(&take(&mut worker, 3).await), [1, 302, 303]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_ordered_reader_hands_over_nothing_behind_a_delivery_that_went_astray() {
    let stream = Stream::new().await;
    let feed = stream.feed();
    stream.fill(1).await;
    let mut worker = in_order(&feed, &durable("work")).await;
    assert_eq!(handle(&mut worker, 1).await, ["1"]);
    stream.fill(2).await;
    let mut thief = work(&feed).await;
    assert_eq!(offsets(&take(&mut thief, 1).await), [2]);
    drop(thief);

    let error = within("an error", worker.reader.receive(PLENTY)).await;
    assert_eq!(error.unwrap_err().remedy(), Remedy::Reopen);
    drop(worker);
    let mut worker = in_order(&feed, &durable("work")).await;
    assert_eq!(offsets(&take(&mut worker, 2).await), [2, 3]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_ordered_reader_goes_on_after_a_cut_that_lost_nothing() {
    let stream = Stream::new().await;
    let proxy = Proxy::to(&stream.site.url);
    let feed = JetStream::new("orders", options(&proxy.url(), stream.name()));
    stream.fill(4).await;
    let mut worker = in_order(&feed, &durable("work")).await;
    assert_eq!(offsets(&take(&mut worker, 2).await), [1, 2]);
    proxy.cut();
    // Asking for nothing, so that no pull is sent into the dead connection.
    let nothing = worker.reader.receive(Default::default());
    assert_eq!(
        within("the cut", nothing).await.unwrap_err().remedy(),
        Remedy::Retry
    );
    assert_eq!(offsets(&take(&mut worker, 2).await), [3, 4]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_replay_takes_the_filter_of_the_pipelines_consumer_and_its_own_expires() {
    let stream = Stream::wide().await;
    let filter = json!({"filter_subject": format!("{}.eu", stream.name())});
    stream.add_consumer("work", filter).await;
    for (subject, body) in [(".us", "1"), (".eu", "2"), (".us", "3"), (".eu", "4")] {
        stream.send(subject, body).await;
    }
    let project = stream.project(TO_FILE);
    for to in ["1", "3"] {
        project
            .run(&["replay", "work", "--from", "0", "--to", to])
            .await
            .exited(0);
    }
    assert_eq!(project.lines("out"), ["2"]);
    assert_eq!(stream.state().await["consumer_count"], 1);

    let project = stream.project(
        "dead_letters = 'discard'
        handler = { kind = 'exec', command = ['sh', '-c', 'while kill -0 $PPID; do sleep 0.05; done'] }",
    );
    let mut replay = project.spawn(&["replay", "work", "--from", "first"]);
    let name: Value = replay.event("replaying").await["durable"].take();
    replay.stop(Signal::KILL).await;
    let left = stream.consumer(name.as_str().unwrap()).await;
    assert_eq!(left["config"]["inactive_threshold"], 24 * 3600 * SECOND);
}
