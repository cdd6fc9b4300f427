//! Retention on a local feed: what goes, who hears of it, and the space that comes back.

use feedmill::feed::{Marker, Shortfall, Start};
use feedmill::retention::{Counted, Not, Permanent, Statistics, Timed};

use super::*;

fn disk_use(scratch: &Scratch) -> u64 {
    let files = std::fs::read_dir(scratch.database().parent().unwrap()).unwrap();
    files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum()
}

#[tokio::test]
async fn a_million_units_through_unconsumed_leave_a_few_megabytes() {
    let scratch = Scratch::new();
    let units = vec![Unit::new(vec![7; 256]); 20_000];
    for _ in 0..50 {
        publish_units(&scratch.feed, &units).await;
    }
    assert!(disk_use(&scratch) > 256_000_000);
    let mut worker = Worker::of(&scratch.feed, durable("d")).await;
    for first in (0..1_000_000).step_by(5000) {
        assert_eq!(worker.take(5000).await.len(), 5000);
        worker.ack(first..first + 5000).await;
        if first % 300_000 == 0 {
            scratch.feed.trim().await.unwrap();
        }
    }
    scratch.feed.trim().await.unwrap();
    assert!(
        disk_use(&scratch) < 4_000_000,
        "{} bytes",
        disk_use(&scratch)
    );
}

#[tokio::test]
async fn a_log_that_stays_large_gives_space_back_too() {
    let scratch = Scratch::keeping(Counted(20));
    for number in 0..50 {
        publish_units(&scratch.feed, &[Unit::new(vec![number; 1 << 20])]).await;
    }
    crate::support::eventually("the file to shrink", async || {
        scratch.feed.trim().await.unwrap();
        (disk_use(&scratch) < 45 << 20).then_some(())
    })
    .await;
    let kept: Vec<_> = peek(&scratch.feed, None)
        .await
        .iter()
        .map(|unit| unit.body[0])
        .collect();
    assert_eq!(kept, Vec::from_iter(30..50));
}

#[tokio::test]
async fn offsets_go_on_after_everything_is_trimmed() {
    let scratch = Scratch::keeping(Not(Permanent));
    publish(&scratch.feed, 0..5).await;
    scratch.feed.trim().await.unwrap();
    scratch.feed.close().await;
    publish(&scratch.reopened(), 5..6).await;
    let ids: Vec<_> = peek(&scratch.feed, None)
        .await
        .into_iter()
        .map(|unit| unit.id.unwrap().to_string())
        .collect();
    assert!(matches!(&ids[..], [id] if id.ends_with(":5")), "{ids:?}");
}

#[tokio::test]
async fn a_configured_durable_pins_the_log_before_it_has_ever_run() {
    let scratch = Scratch::with(|options| options.durables = vec![durable("late")]);
    publish(&scratch.feed, 0..3).await;
    let mut worker = Worker::of(&scratch.feed, durable("early")).await;
    worker.take(2).await;
    worker.ack(0..2).await;
    scratch.feed.trim().await.unwrap();
    let unconfigured = scratch.reopened();
    unconfigured.trim().await.unwrap();
    assert_eq!(retained(&unconfigured).await, [0, 1, 2]);

    unconfigured.forget(&durable("late")).await.unwrap();
    unconfigured.trim().await.unwrap();
    assert_eq!(retained(&unconfigured).await, [2]);
}

#[tokio::test]
async fn counts_and_ages_are_exact_to_the_entry() {
    let counted = Scratch::keeping(Counted(1500));
    let (young, old) = (
        Scratch::keeping(Timed(AGES)),
        Scratch::keeping(Timed(Duration::ZERO)),
    );
    for (scratch, first) in [(counted, 3500), (young, 0), (old, 5000)] {
        publish(&scratch.feed, 0..5000).await;
        scratch.feed.trim().await.unwrap();
        assert_eq!(retained(&scratch.feed).await, Vec::from_iter(first..5000));
    }
}

#[tokio::test]
async fn entries_dropped_unsettled_are_reported_once_and_fail_the_audit_until_a_seek() {
    let Scratch { feed, dir: _dir } = Scratch::keeping(Counted(2));
    let mut run = Marker::new("run");
    run.started = Some(jiff::Timestamp::now());
    publish(&feed, 0..10).await;
    let mut worker = Worker::of(&feed, durable("d")).await;
    worker.take(4).await;
    worker.ack([0, 2]).await;
    assert_eq!(feed.audit(&durable("d"), None).await, Ok(None));
    feed.trim().await.unwrap();

    for (dropped, offset) in [(Some(1..=7), 8), (None, 9)] {
        let received = worker.0.reader.try_receive(credit(1)).await.unwrap();
        assert_eq!(
            (received.dropped, received.deliveries[0].unit.offset),
            (dropped, Some(offset))
        );
    }
    for marker in [None, Some(&run)] {
        let audit = feed.audit(&durable("d"), marker).await.unwrap();
        assert!(
            matches!(&audit, Some(Shortfall::Dropped(why)) if why.contains("6 entries")),
            "{audit:?}"
        );
    }
    run.started = Some(jiff::Timestamp::now());
    assert_eq!(feed.audit(&durable("d"), Some(&run)).await, Ok(None));

    drop(worker);
    feed.seek(&durable("d"), Start::First).await.unwrap();
    assert_eq!(feed.audit(&durable("d"), None).await, Ok(None));
}

#[tokio::test]
async fn a_purge_counts_what_was_waiting_and_is_no_loss() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    publish(&feed, 0..10).await;
    let mut worker = Worker::of(&feed, durable("d")).await;
    worker.take(5).await;
    worker.ack(0..3).await;
    assert_eq!(feed.purge(&[durable("d")]).await, Ok(Some(7)));
    worker.ack([3]).await;
    assert_eq!(counts(&feed, "d").await, [0, 0, 0]);
    assert_eq!(feed.audit(&durable("d"), None).await, Ok(None));
    publish(&feed, 10..11).await;
    assert_eq!(worker.take(5).await, [10]);
}

#[tokio::test]
async fn a_policy_that_panics_drops_nothing_and_leaves_the_feed_working() {
    struct Broken;
    impl Policy for Broken {
        type State = ();
        fn initial(&self) {}
        fn retain(&self, (): (), statistics: &Statistics<'_>) -> ((), bool) {
            assert_eq!(statistics.last_offset, 0, "a bug in the policy");
            ((), false)
        }
    }
    let Scratch { feed, dir: _dir } = Scratch::keeping(Broken);
    publish(&feed, 0..2).await;
    assert!(feed.trim().await.unwrap_err().is_fatal());
    publish(&feed, 2..3).await;
    assert_eq!(retained(&feed).await, [0, 1, 2]);
}
