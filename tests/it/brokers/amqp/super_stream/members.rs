//! Joining, handing a partition over, and losing one.

use std::time::{Duration, Instant};

use feedmill::Feed;
use feedmill::feed::Start;
use futures_util::future::join_all;
use lapin::BasicProperties;

use super::site::{LONG_LEASE, SuperSite, Worker};
use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, Proxy, eventually, within};

on_both_versions!(
    a_handover_repeats_nothing_and_a_late_checkpoint_changes_nothing,
    a_lost_partition_is_taken_only_after_its_owner_is_past_its_time,
    connections_do_not_grow_with_the_partitions,
);

const SHORT_LEASE: Duration = Duration::from_secs(3);

async fn a_handover_repeats_nothing_and_a_late_checkpoint_changes_nothing(broker: Broker) {
    let site = SuperSite::at(broker.url(), 2);
    site.fill(0..6).await;
    let a = Worker::join(&*site.feed(), "a", LONG_LEASE).await;
    a.sees(1, 0).await;
    let b = Worker::join(&*site.native_feed(broker.stream_port()), "b", LONG_LEASE).await;
    tokio::join!(a.sees(2, 0), b.sees(2, 1));

    let mut first = a.take(1).await;
    let units = take(&mut first, 5).await;
    ack(&first, &[&units[..1], &units[2..4]].concat()).await;
    assert!(b.try_take(1).await.is_none());
    let observer = site.feed();
    eventually("the owner and its progress", async || {
        let depth = observer.depth(&durable()).await.ok()?;
        let [free, held] = &depth.partitions[..] else {
            panic!("{depth:?}")
        };
        assert_eq!(
            (&free.owner, free.visible, free.position),
            (&None, 6, Some(0))
        );
        let found = (
            held.owner.as_deref(),
            held.position,
            held.in_flight,
            depth.total(),
        );
        (found == (Some("a"), Some(1), 2, 9)).then_some(())
    })
    .await;
    let refusal = observer.seek(&durable(), Start::First).await.unwrap_err();
    assert!(refusal.to_string().contains("a worker holds"), "{refusal}");

    drop(first.reader);
    first.settler.close().await.unwrap();
    let mut second = b.take(1).await;
    let units = take(&mut second, 3).await;
    assert_eq!(numbers(&units), [1, 4, 5]);
    ack(&second, &units[..1]).await;
    second.settler.close().await.unwrap();

    // The first claim had offset 0.
    let late = br#"{"version":1,"claim":1,"epoch":0,"place":{"next":6,"open":[]}}"#;
    let checkpoints = format!("{}-1.feedmill.checkpoint.{DURABLE}", site.name);
    let bare = Scratch::at(broker.url()).await;
    bare.send("", &checkpoints, late, BasicProperties::default())
        .await;
    assert_eq!(
        observer.depth(&durable()).await.unwrap().partitions[1].visible,
        2
    );
    b.member.leave().await.unwrap();
    a.sees(1, 0).await;
    let mut third = a.take(1).await;
    assert_eq!(numbers(&take(&mut third, 2).await), [4, 5]);
    third.settler.close().await.unwrap();
    a.member.leave().await.unwrap();
}

/// A cut frees the locks at once, and a silence only when the broker misses heartbeats.
async fn a_lost_partition_is_taken_only_after_its_owner_is_past_its_time(broker: Broker) {
    let lose = async |fault: fn(&Proxy)| {
        let site = SuperSite::at(broker.url(), 1);
        site.fill(0..2).await;
        let b = Worker::join(&*site.feed(), "b", LONG_LEASE).await;
        let proxy = Proxy::to(&site.url);
        let feed = site.feed_at(&proxy.url());
        // A stall of the machine may cost so short a lease before the fault does.
        let (a, _held, mut valid_until) = eventually("a unit in the first worker", async || {
            let a = Worker::join(&*feed, "a", SHORT_LEASE).await;
            let valid_until = a.member.roster().await.ok()?.valid_until;
            let mut held = a.try_take(0).await?;
            held.reader.receive(credit(1)).await.ok()?;
            Some((a, held, valid_until))
        })
        .await;
        fault(&proxy);
        let ousted = within("the membership's end", async {
            while let Ok(roster) = a.member.roster().await {
                valid_until = roster.valid_until;
            }
        });
        let taken = async { (b.take(0).await, Instant::now()) };
        let ((), (mut taken, taken_at)) = tokio::join!(ousted, taken);
        assert!(taken_at >= valid_until + SHORT_LEASE / 3);
        assert_eq!(numbers(&take(&mut taken, 2).await), [0, 1]);
        b.sees(1, 0).await;
        taken.settler.close().await.unwrap();
        b.member.leave().await.unwrap();
    };
    tokio::join!(lose(Proxy::refuse), lose(Proxy::silence));
}

async fn connections_do_not_grow_with_the_partitions(broker: Broker) {
    let site = SuperSite::at(broker.url(), 16);
    site.fill(0..1).await;
    let proxy = Proxy::to(&site.url);
    let feed = site.feed_at(&proxy.url());
    let worker = Worker::join(&*feed, "a", LONG_LEASE).await;
    let mut held = join_all((0..16).map(|partition| worker.take(partition))).await;
    for subscription in &mut held {
        let units = take(subscription, 1).await;
        ack(subscription, &units).await;
    }
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
    assert!(proxy.connections() < 8, "{}", proxy.connections());

    // With nothing in a handler, dropping them frees the partitions without a wait for the lease.
    drop(held);
    let next = Worker::join(&*site.feed(), "b", LONG_LEASE).await;
    next.take(7).await.settler.close().await.unwrap();
    for worker in [worker, next] {
        worker.member.leave().await.unwrap();
    }
}
