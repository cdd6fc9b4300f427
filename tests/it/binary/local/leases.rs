//! Who gets which entries, and when.

use feedmill::feed::{Remedy, Start};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;
use crate::support::remedies;

#[tokio::test]
async fn a_dead_workers_units_come_back_in_order_before_newer_ones() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..10).await;
    let mut dying = Worker::of(&feed, durable("d")).await;
    let mut other = Worker::of(&feed, durable("d")).await;
    assert_eq!(dying.take(5).await, [0, 1, 2, 3, 4]);
    dying.ack([3, 1]).await;
    assert_eq!(counts(&feed, "d").await, [5, 0, 3]);
    drop(dying);
    assert_eq!(counts(&feed, "d").await, [8, 0, 0]);
    assert_eq!(other.take(5).await, [0, 2, 4, 5, 6]);
}

#[tokio::test]
async fn a_lapsed_lease_can_be_settled_until_another_worker_takes_it() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..3).await;
    let mut brief = durable("d");
    brief.lease = Duration::from_millis(50);
    let mut slow = Worker::of(&feed, brief).await;
    let mut other = Worker::of(&feed, durable("d")).await;
    assert_eq!(slow.take(3).await, [0, 1, 2]);
    assert_eq!(other.wait(1).await, [0]);

    let failures = slow
        .0
        .settler
        .settle(&Settlement::Ack, &receipts([2, 0, 1]))
        .await
        .unwrap();
    assert_eq!(remedies(&failures), [(1, Remedy::Skip)]);
    assert_eq!(counts(&feed, "d").await, [0, 0, 1]);
}

#[tokio::test]
async fn a_delayed_unit_waits_and_outlives_its_worker() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..3).await;
    let mut first = Worker::of(&feed, durable("d")).await;
    first.take(3).await;
    first.settle(Settlement::GiveBack(Duration::MAX), [0]).await;
    first
        .settle(Settlement::GiveBack(Duration::from_millis(50)), [1])
        .await;
    first
        .settle(Settlement::Terminate("no good".into()), [2])
        .await;
    drop(first);
    assert_eq!(Worker::of(&feed, durable("d")).await.wait(3).await, [1]);
    assert_eq!(counts(&feed, "d").await, [1, 1, 0]);
}

#[tokio::test]
async fn a_receive_that_is_dropped_again_and_again_loses_nothing() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    let mut worker = Worker::of(&feed, durable("d")).await;
    let mut offsets = Vec::new();
    let reading = async {
        while offsets.len() < 200 {
            if let Some(received) = worker.0.reader.receive(credit(3)).now_or_never() {
                offsets.extend(
                    received
                        .unwrap()
                        .deliveries
                        .iter()
                        .map(|delivery| delivery.receipt.number),
                );
            }
            tokio::task::yield_now().await;
        }
    };
    let publishing = async {
        for first in (0..200).step_by(20) {
            publish(&feed, first..first + 20).await;
        }
    };
    within("every unit", async { tokio::join!(reading, publishing) }).await;
    assert_eq!(offsets, Vec::from_iter(0..200));
}

#[tokio::test(start_paused = true)]
async fn a_publish_in_the_same_process_wakes_a_reader_with_no_time_passing() {
    let scratch = Scratch::new();
    let mut worker = Worker::of(&scratch.feed, durable("d")).await;
    assert!(worker.take(1).await.is_empty());
    let (start, other) = (tokio::time::Instant::now(), scratch.reopened());
    let (offsets, ()) = tokio::join!(worker.wait(1), publish(&other, 0..1));
    assert_eq!((offsets, start.elapsed()), (vec![0], Duration::ZERO));
}

#[tokio::test]
async fn credit_in_bytes_is_kept_but_one_unit_may_exceed_it() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish_units(
        &feed,
        &[400, 400, 400, 100_000, 1].map(|size| Unit::new(vec![0; size])),
    )
    .await;
    let mut worker = Worker::of(&feed, durable("d")).await;
    for (bytes, expected) in [(0, 0), (1000, 2), (1000, 1), (1000, 1), (1000, 1)] {
        let received = worker
            .0
            .reader
            .try_receive(Credit { units: 10, bytes })
            .await
            .unwrap();
        assert_eq!(received.deliveries.len(), expected);
    }
}

#[tokio::test]
async fn overlapping_publishes_are_stored_in_the_order_made() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    let publisher = feed.publisher().await.unwrap();
    let units: Vec<_> = (0..20).map(|number| [Unit::new(vec![number])]).collect();
    join_all(units.iter().map(|unit| publisher.publish(unit))).await;
    let stored: Vec<_> = peek(&feed, None)
        .await
        .iter()
        .map(|unit| unit.body[0])
        .collect();
    assert_eq!(stored, Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_closed_subscription_frees_its_units_and_settles_no_more() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..2).await;
    let mut worker = Worker::of(&feed, durable("d")).await;
    worker.take(2).await;
    worker.0.settler.close().await.unwrap();
    let late = worker
        .0
        .settler
        .settle(&Settlement::Ack, &receipts([0]))
        .await;
    assert_eq!(late.unwrap_err().remedy(), Remedy::Reopen);
    assert_eq!(counts(&feed, "d").await, [2, 0, 0]);
}

#[tokio::test]
async fn a_durable_moves_to_any_place_once_no_worker_holds_it() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..5).await;
    publish(&feed, 5..9).await;
    let later = peek(&feed, None).await[5].timestamp.unwrap();
    let worker = Worker::of(&feed, durable("d")).await;
    for refusal in [
        feed.seek(&durable("d"), Start::Next).await,
        feed.forget(&durable("d")).await,
    ] {
        assert!(
            refusal
                .unwrap_err()
                .to_string()
                .contains("a worker holds the durable `d`")
        );
    }
    drop(worker);
    let places = [
        (Start::Next, 9),
        (Start::Offset(3), 3),
        (Start::Time(later), 5),
        (Start::Time(jiff::Timestamp::MAX), 9),
        (Start::Time(jiff::Timestamp::MIN), 0),
        (Start::First, 0),
    ];
    for (place, offset) in places {
        feed.seek(&durable("d"), place).await.unwrap();
        assert_eq!(
            Worker::of(&feed, durable("d")).await.take(20).await,
            Vec::from_iter(offset..9)
        );
    }
    let beyond = feed.seek(&durable("d"), Start::Offset(10)).await;
    assert!(beyond.unwrap_err().to_string().contains("past the end"));
}

#[tokio::test]
async fn a_unit_whose_lease_lapsed_is_not_given_again_to_the_worker_that_holds_it() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..6).await;
    let mut lapsing = durable("d");
    lapsing.lease = Duration::from_nanos(1);
    let mut slow = Worker::of(&feed, lapsing).await;
    assert_eq!(slow.take(3).await, [0, 1, 2]);
    assert_eq!(slow.take(4).await, [3]);

    // Nor after another worker has had it in between.
    let mut other = Worker::of(&feed, durable("d")).await;
    assert_eq!(other.take(2).await, [0, 1]);
    drop(other);
    slow.settle(Settlement::GiveBack(Duration::ZERO), [2]).await;
    assert_eq!(slow.take(9).await, [2, 4, 5]);
    slow.ack(0..6).await;
    assert_eq!(counts(&feed, "d").await, [0, 0, 0]);
}
