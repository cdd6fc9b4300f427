//! A stream's durables: checkpoints, the active worker, and the operator's commands.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{AmqpStream, Checkpoint, Marker, Settlement, Start, Subscribe};
use jiff::{SignedDuration, Timestamp};

use super::fixture::*;
use crate::support::{Broker, Proxy};

on_both_versions!(
    a_clean_stop_repeats_nothing_that_was_settled,
    a_standby_takes_over_at_the_last_checkpoint,
    a_checkpoint_of_an_earlier_epoch_moves_nothing,
    a_local_checkpoint_resumes_and_a_damaged_one_is_named,
    the_incarnation_outlasts_a_crash_but_not_the_checkpoint,
    seek_moves_a_durable_that_nobody_holds,
    purge_passes_what_waits_and_forget_starts_over,
    another_producer_can_write_and_remove_the_marker,
);

async fn a_clean_stop_repeats_nothing_that_was_settled(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..3000).await;
    let mut subscription = subscribe(&scratch.stream()).await;
    let taken = take(&mut subscription, 2995).await;
    subscription.reader.stop().await.unwrap();
    settle(
        &subscription,
        Settlement::GiveBack(Duration::ZERO),
        &taken[..2],
    )
    .await;
    settle(
        &subscription,
        Settlement::Terminate("bad".into()),
        &taken[2..5],
    )
    .await;
    ack(&subscription, &taken[5..]).await;
    subscription.settler.close().await.unwrap();

    let (feed, left) = (scratch.stream(), [0, 1, 2995, 2996, 2997, 2998, 2999]);
    let depth = feed.depth(&durable()).await.unwrap();
    assert_eq!(
        (depth.visible, depth.in_flight, depth.position),
        (7, 0, Some(0))
    );
    assert_eq!(
        peek(&feed, Some(&durable()))
            .await
            .iter()
            .map(number)
            .collect::<Vec<_>>(),
        left
    );
    assert_eq!(peek(&feed, None).await.len(), 3000);
    let mut subscription = feed
        .subscribe(&Subscribe::new(durable()))
        .await
        .unwrap()
        .expect("the lock is free");
    assert_eq!(numbers(&take(&mut subscription, 7).await), left);
}

async fn a_standby_takes_over_at_the_last_checkpoint(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..100).await;
    let proxy = Proxy::to(&scratch.url);
    let (first, standby) = (
        AmqpStream::new("orders", scratch.options(&proxy.url())),
        scratch.stream(),
    );
    let mut active = subscribe(&first).await;
    let taken = take(&mut active, 60).await;
    ack(&active, &taken[..50]).await;
    assert!(
        standby
            .subscribe(&Subscribe::new(durable()))
            .await
            .unwrap()
            .is_none()
    );
    await_depth(&standby, 40, 10).await;

    proxy.refuse();
    let mut successor = subscribe(&standby).await;
    let rest = take(&mut successor, 50).await;
    assert_eq!(numbers(&rest), (50..100).collect::<Vec<_>>());
    ack(&successor, &rest).await;
    successor.settler.close().await.unwrap();

    // What the first worker remembers is now older than the checkpoint.
    proxy.restore();
    scratch.fill(100..101).await;
    assert_eq!(numbers(&take(&mut subscribe(&first).await, 1).await), [100]);
}

async fn a_checkpoint_of_an_earlier_epoch_moves_nothing(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..10).await;
    let feed = scratch.stream();
    feed.seek(&durable(), Start::First).await.unwrap();
    feed.seek(&durable(), Start::Offset(3)).await.unwrap();
    let companion = format!("{}.feedmill.checkpoint.{DURABLE}", scratch.name);
    let stale = br#"{"version":1,"claim":1,"epoch":0,"place":{"next":9,"open":[]}}"#;
    scratch
        .send("", &companion, stale, Default::default())
        .await;
    assert_eq!(feed.depth(&durable()).await.unwrap().visible, 7);
    let mut subscription = subscribe(&feed).await;
    assert_eq!(numbers(&take(&mut subscription, 1).await), [3]);
    subscription.settler.close().await.unwrap();

    scratch
        .send("", &companion, br#"{"version":2}"#, Default::default())
        .await;
    let error = refusal(&feed, durable()).await;
    assert!(
        error.contains(&companion) && error.contains("version 2"),
        "{error}"
    );
}

async fn a_local_checkpoint_resumes_and_a_damaged_one_is_named(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..10).await;
    let folder = tempfile::tempdir().unwrap();
    let mut request = Subscribe::new(durable());
    request.durable.checkpoint = Checkpoint::Local(folder.path().join("state"));
    for expected in [[0, 1], [2, 3]] {
        let mut subscription = subscribe_with(&scratch.stream(), &request).await;
        let taken = take(&mut subscription, 2).await;
        assert_eq!(numbers(&taken), expected);
        ack(&subscription, &taken).await;
        subscription.settler.close().await.unwrap();
    }
    let file = folder.path().join("state/orders.worker.checkpoint");
    let whole = std::fs::read(&file).unwrap();
    for length in [whole.len() - 1, 0] {
        std::fs::write(&file, &whole[..length]).unwrap();
        let error = refusal(&scratch.stream(), request.durable.clone()).await;
        assert!(error.contains(file.to_str().unwrap()), "{error}");
    }
}

async fn the_incarnation_outlasts_a_crash_but_not_the_checkpoint(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    let proxy = Proxy::to(&scratch.url);
    let first = subscribe(&AmqpStream::new("orders", scratch.options(&proxy.url()))).await;
    proxy.refuse();
    let feed = scratch.stream();
    let second = subscribe(&feed).await;
    assert_eq!(second.limits.incarnation, first.limits.incarnation);

    second.settler.close().await.unwrap();
    feed.forget(&durable()).await.unwrap();
    let third = subscribe(&feed).await;
    assert_ne!(third.limits.incarnation, first.limits.incarnation);
}

async fn seek_moves_a_durable_that_nobody_holds(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..10).await;
    let feed = scratch.stream();
    let hour = SignedDuration::from_hours(1);
    for (to, waiting) in [
        (Start::Next, 0),
        (Start::Time(Timestamp::now() - hour), 10),
        (Start::Time(Timestamp::now() + hour), 0),
        (Start::Offset(4), 6),
    ] {
        feed.seek(&durable(), to).await.unwrap();
        assert_eq!(
            feed.depth(&durable()).await.unwrap().visible,
            waiting,
            "{to:?}"
        );
    }
    let error = feed.seek(&durable(), Start::Offset(11)).await.unwrap_err();
    assert!(
        error.to_string().contains("past the stream's end"),
        "{error}"
    );

    let _held = subscribe(&feed).await;
    for refused in [
        feed.seek(&durable(), Start::First).await,
        feed.forget(&durable()).await,
    ] {
        assert!(refused.unwrap_err().to_string().contains("a worker holds"));
    }
}

async fn purge_passes_what_waits_and_forget_starts_over(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..10).await;
    let feed = scratch.stream();
    assert_eq!(feed.purge(&[durable()]).await.unwrap(), Some(10));
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
    feed.forget(&durable()).await.unwrap();
    assert_eq!(feed.depth(&durable()).await.unwrap().visible, 10);
}

async fn another_producer_can_write_and_remove_the_marker(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let feed = scratch.queue();
    feed.set_marker(None).await.unwrap();
    assert_eq!(feed.marker().await.unwrap(), None);
    let mut marker = Marker::new("ours");
    marker.started = Some("2026-01-05T10:00:00Z".parse().unwrap());
    feed.set_marker(Some(&marker)).await.unwrap();
    assert_eq!(feed.marker().await.unwrap(), Some(marker));

    let companion = format!("{}.feedmill.marker", scratch.name);
    for (json, expected) in [
        (r#"{"run":"theirs"}"#, Some(Marker::new("theirs"))),
        (r#"{"run":null}"#, None),
    ] {
        scratch
            .send("", &companion, json.as_bytes(), Default::default())
            .await;
        assert_eq!(feed.marker().await.unwrap(), expected);
    }
    scratch
        .send("", &companion, b"done", Default::default())
        .await;
    assert!(
        feed.marker()
            .await
            .unwrap_err()
            .to_string()
            .contains(&companion)
    );
    feed.set_marker(None).await.unwrap();
    assert_eq!(feed.marker().await.unwrap(), None);
}
