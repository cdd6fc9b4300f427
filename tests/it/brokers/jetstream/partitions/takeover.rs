//! Partitions changing hands, and workers coming and going.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{Connection, JetStream, Remedy, Settlement};
use serde_json::{Value, json};

use super::super::content::send_raw;
use super::super::fixture::*;
use super::worker::*;
use crate::support::{Proxy, eventually};

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_clean_handover_repeats_nothing_that_was_settled_behind_a_waiting_unit() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 1, 0, 0, 1, 0, 0, 0]).await;
    let (feed, other) = (parts(&stream, 2), parts(&stream, 2));
    let (b, a) = (
        Worker::join(&feed, "b").await,
        Worker::join(&other, "a").await,
    );
    assert_eq!((a.rank_among(2).await, b.rank_among(2).await), (0, 1));

    let mut first = b.own(0).await;
    assert!(a.try_take(0).await.is_none());
    let taken = take(&mut first, 6).await;
    assert_eq!(offsets(&taken), [1, 3, 4, 6, 7, 8]);
    settle(&first, Settlement::GiveBack(Duration::ZERO), &taken[1..2]).await;
    for index in [0, 2, 3, 5] {
        settle(&first, Settlement::Ack, &taken[index..=index]).await;
    }
    reach(&other, &[(3, 2), (2, 2)]).await;
    let depth = other.depth(&durable("work")).await.unwrap();
    let owners: Vec<_> = depth
        .partitions
        .iter()
        .map(|it| it.owner.as_deref())
        .collect();
    assert_eq!((owners, depth.position), (vec![Some("b"), None], Some(2)));
    let waiting = peeked(&other, Some(&durable("work"))).await;
    let places: Vec<_> = waiting
        .iter()
        .map(|it| (it.partition.unwrap(), it.offset.unwrap()))
        .collect();
    assert_eq!(places, [(1, 2), (0, 3), (1, 5), (0, 7)]);

    first.settler.close().await.unwrap();
    b.member.leave().await.unwrap();
    assert_eq!(a.rank_among(1).await, 0);
    send_to(&stream, &[0]).await;
    let mut second = a.try_take(0).await.expect("it is free");
    let taken = take(&mut second, 3).await;
    assert_eq!(offsets(&taken), [3, 7, 9]);
    settle(&second, Settlement::Ack, &taken).await;
    reach(&other, &[(10, 0), (2, 2)]).await;
    assert_eq!(consumer_names(&stream).await.len(), 2);
    assert_eq!(keys(&stream).await.len(), 2, "one worker and one partition");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_dead_workers_partition_moves_after_its_own_lease_and_its_late_ack_changes_nothing() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 0, 0]).await;
    let (feed, other) = (parts(&stream, 2), parts(&stream, 2));
    let mut brief = durable("work");
    brief.lease = Duration::from_secs(3);
    // A machine that stalls may cost it even this lease before it has the units.
    let (mut stale, taken) = eventually("the first owner", async || {
        let dead = Worker::join_as(&feed, "dead", brief.clone()).await.unwrap();
        let mut stale = dead.member.take(0, &dead.request).await.ok()??;
        let taken = take(&mut stale, 3).await;
        Some((stale, taken))
    })
    .await;

    let heir = Worker::join(&other, "heir").await;
    heir.rank_among(1).await;
    let mut live = heir.try_take(0).await.expect("it is free");
    let receipts: Vec<_> = taken.iter().map(|it| it.receipt.clone()).collect();
    stale.settler.settle(&Settlement::Ack, &receipts).await.ok();
    assert_eq!(
        stale.settler.close().await.unwrap_err().remedy(),
        Remedy::Reopen
    );
    stale.reader.stop().await.unwrap();

    assert_eq!(standing(&other, &durable("work")).await, [(1, 3), (4, 0)]);
    assert_eq!(offsets(&take(&mut live, 3).await), [1, 2, 3]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_worker_that_joins_again_knows_what_it_settled_and_frees_what_it_had() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 0, 0, 0]).await;
    let proxy = Proxy::to(&stream.site.url);
    let mut options = in_parts(&stream, 2);
    options.connection = Connection::new(proxy.url());
    let feed = JetStream::new("orders", options);
    let worker = Worker::join(&feed, "a").await;
    let (mut first, unused) = (worker.own(0).await, worker.own(1).await);
    let taken = take(&mut first, 4).await;
    proxy.refuse();
    proxy.cut();
    settle(
        &first,
        Settlement::Ack,
        &[taken[0].clone(), taken[2].clone()],
    )
    .await;
    drop((worker, first, unused));
    proxy.restore();

    let rejoin = async || Worker::join_as(&feed, "a", durable("work")).await.ok();
    let worker = eventually("a join", rejoin).await;
    assert_eq!(offsets(&take(&mut worker.own(0).await, 2).await), [2, 4]);
    let other = Worker::join(&parts(&stream, 2), "b").await;
    assert!(other.try_take(1).await.is_some());
    // The subscription was dropped and never closed, while its worker lives on.
    other.own(0).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn units_stay_in_order_across_lost_deliveries_and_a_message_that_cannot_be_parsed() {
    let stream = numbered(json!({})).await;
    let proxy = Proxy::to(&stream.site.url);
    let mut options = in_parts(&stream, 2);
    options.connection = Connection::new(proxy.url());
    let feed = JetStream::new("orders", options);
    let worker = Worker::join(&feed, "a").await;
    let mut owned = worker.own(0).await;
    send_to(&stream, &[0]).await;
    let mut taken = take(&mut owned, 1).await;

    proxy.silence();
    send_to(&stream, &[0, 1, 0]).await;
    proxy.cut();
    proxy.restore();
    taken.extend(take(&mut owned, 2).await);
    send_raw(&stream, b".0", b"a: \xff", "odd").await;
    send_to(&stream, &[0]).await;
    taken.extend(take(&mut owned, 2).await);

    assert_eq!(offsets(&taken), [1, 2, 4, 5, 6]);
    let refused: Vec<_> = taken.iter().map(|it| it.refused.is_some()).collect();
    assert_eq!(refused, [false, false, false, true, false]);
    settle(&owned, Settlement::Ack, &taken).await;
    reach(&parts(&stream, 2), &[(7, 0), (3, 1)]).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_takeover_that_died_before_it_removed_the_old_consumer_loses_nothing() {
    let stream = numbered(json!({})).await;
    send_to(&stream, &[0, 0, 0]).await;
    let feed = parts(&stream, 2);
    let worker = Worker::join(&feed, "a").await;
    let old = consumer_names(&stream).await.remove(0);
    let config: Value = stream.consumer(&old).await["config"].take();
    let mut owned = worker.own(0).await;
    handle(&mut owned, 1).await;
    owned.settler.close().await.unwrap();
    stream.add_consumer(&old, config).await;

    assert_eq!(standing(&feed, &durable("work")).await, [(2, 2), (4, 0)]);
    assert_eq!(offsets(&take(&mut worker.own(0).await, 2).await), [2, 3]);
    assert!(!consumer_names(&stream).await.contains(&old));
}
