//! A durable's beginning, its count, and moving and removing it.

use feedmill::Feed;
use feedmill::feed::{Remedy, Settlement, Start};
use serde_json::json;

use super::super::fixture::*;
use super::worker::*;
use crate::support::eventually;

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn one_partition_goes_on_from_a_plain_durable_with_its_filter() {
    let stream = Stream::wide().await;
    for suffix in [".eu", ".us", ".eu", ".us", ".eu"] {
        stream.send(suffix, "unit").await;
    }
    let (plain, feed, mut eu) = (stream.feed(), parts(&stream, 1), durable("work"));
    eu.subjects = vec![format!("{}.eu", stream.name())];
    let mut old = subscribe(&plain, &eu).await.unwrap();
    handle(&mut old, 1).await;
    let held = Worker::join_as(&feed, "a", durable("work"))
        .await
        .err()
        .unwrap();
    assert_eq!(held.remedy(), Remedy::Retry);
    assert_says(&held, "a worker without");
    drop(old);

    reach(&feed, &[(3, 2)]).await;
    let join = async || Worker::join_as(&feed, "a", durable("work")).await.ok();
    let worker = eventually("the plain worker to go", join).await;
    assert_eq!(offsets(&take(&mut worker.own(0).await, 2).await), [3, 5]);
    assert_eq!(consumer_names(&stream).await.len(), 1);
    assert_fatal(subscribe(&plain, &eu).await, "began with `partitions = 1`");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_plain_durable_with_entries_outside_the_partitions_is_refused_until_a_seek() {
    let stream = Stream::wide().await;
    stream.send(".old.unit", "unit").await;
    send_to(&stream, &[1]).await;
    stream.add_consumer("work", json!({})).await;
    let (feed, work) = (parts(&stream, 2), durable("work"));
    assert_fatal(
        Worker::join_as(&feed, "a", work.clone()).await,
        "let it finish",
    );
    assert_fatal(
        feed.check_use(std::slice::from_ref(&work), false).await,
        "feedmill seek",
    );

    feed.seek(&work, Start::First).await.unwrap();
    assert_eq!(standing(&feed, &work).await, [(3, 0), (2, 1)]);
    assert_eq!(consumer_names(&stream).await.len(), 2);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn all_partitions_begin_at_the_join_and_keep_their_count_until_forgotten() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 1]).await;
    let (feed, more, mut work) = (parts(&stream, 2), parts(&stream, 3), durable("work"));
    work.start = Start::Next;
    let worker = Worker::join_as(&feed, "a", work.clone()).await.unwrap();
    send_to(&stream, &[1]).await;
    assert_eq!(offsets(&take(&mut worker.own(1).await, 1).await), [3]);

    let words = "began with `partitions = 2`, and the feed now has 3";
    assert_fatal(Worker::join_as(&more, "b", work.clone()).await, words);
    assert_fatal(more.depth(&work).await, words);
    assert_fatal(more.forget(&work).await, "a worker holds");
    assert_fatal(feed.seek(&work, Start::First).await, "a worker holds");
    drop(worker);
    eventually("the worker to go", async || more.forget(&work).await.ok()).await;
    assert_eq!(
        (consumer_names(&stream).await, keys(&stream).await),
        (vec![], vec![])
    );
    Worker::join(&more, "b").await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_seek_moves_all_partitions_or_one_and_forgets_what_was_settled() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 1, 0, 1, 0]).await;
    let (feed, work) = (parts(&stream, 2), durable("work"));
    let worker = Worker::join(&feed, "a").await;
    let mut owned = worker.own(0).await;
    let taken = take(&mut owned, 3).await;
    settle(&owned, Settlement::Ack, &taken[1..]).await;
    reach(&feed, &[(1, 1), (2, 2)]).await;
    drop((worker, owned));

    let seek = async || feed.seek(&work, Start::Next).await.ok();
    eventually("the worker to go", seek).await;
    assert_eq!(standing(&feed, &work).await, [(6, 0), (6, 0)]);
    let first = feed.partition(0).unwrap();
    first
        .seek(&work, Start::Time(taken[1].unit.timestamp.unwrap()))
        .await
        .unwrap();
    assert_eq!(standing(&feed, &work).await, [(3, 2), (6, 0)]);
    assert_eq!(first.depth(&work).await.unwrap().position, Some(3));
    assert_eq!(feed.partition(1).unwrap().span().await, Ok(Some(2..=4)));
    assert_eq!(feed.span().await, Ok(Some(1..=5)));

    let worker = Worker::join(&feed, "a").await;
    assert_eq!(offsets(&take(&mut worker.own(0).await, 2).await), [3, 5]);
    let mut new = durable("new");
    new.start = Start::Offset(3);
    assert_eq!(standing(&feed, &new).await, [(3, 2), (4, 1)]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_replay_expires_and_clears_away_an_earlier_one_that_did() {
    let stream = numbered(json!({})).await;
    let feed = parts(&stream, 2);
    let killed = durable("feedmill-replay-0000000a-work");
    feed.seek(&killed, Start::First).await.unwrap();
    for name in consumer_names(&stream).await {
        assert!(stream.consumer(&name).await["config"]["inactive_threshold"].is_u64());
        stream
            .api("CONSUMER.DELETE", &format!(".{name}"), json!(null))
            .await;
    }
    let replay = durable("feedmill-replay-0000000b-work");
    feed.seek(&replay, Start::First).await.unwrap();
    feed.forget(&replay).await.unwrap();
    assert_eq!(
        (consumer_names(&stream).await, keys(&stream).await),
        (vec![], vec![])
    );
}
