//! Ending a lease, and what the next worker then finds.

use std::time::Duration;

use feedmill::feed::{Delivery, Remedy, Settlement};

use super::rig::Rig;
use crate::support::Kind;

/// A request that the first worker left open may use up a delivery in between.
fn expect_counted(kind: Kind, first: &Delivery, later: &Delivery) {
    let counts = (first.unit.deliveries, later.unit.deliveries);
    match kind {
        Kind::Local | Kind::Stream(_) | Kind::NativeStream(_) | Kind::Classic(_) => {
            assert_eq!(counts, (None, None))
        }
        _ => assert!(matches!(counts, (Some(1), Some(2..))), "{counts:?}"),
    }
}

pub async fn only_a_unit_given_back_comes_again(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = ["a-done", "b-given-back", "c-done", "d-terminated"];
    rig.publish_bodies(&bodies).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&bodies).await;
    worker.ack(&held[2..3]).await;
    worker
        .settle(
            Settlement::Terminate("no such\r\ncustomer".into()),
            &held[3..],
        )
        .await;
    worker.ack(&held[..1]).await;
    worker.leave(&held[1..2]).await;

    let mut next = rig.worker().await;
    let again = next.expect(&["b-given-back"]).await;
    expect_counted(kind, &held[1], &again[0]);
    rig.expect_nothing_for(&mut next).await;
}

pub async fn a_dropped_subscription_frees_its_units_under_the_same_ids(kind: Kind) {
    let mut rig = Rig::new(kind).await;
    rig.durable.lease = Duration::from_secs(2);
    let bodies = ["a", "b"];
    rig.publish_bodies(&bodies).await;
    let take_and_crash = async || {
        let mut worker = rig.worker().await;
        (worker.expect(&bodies).await, worker.limits.incarnation)
    };
    let (first, incarnation) = take_and_crash().await;
    let (again, next_incarnation) = take_and_crash().await;

    // By these a store knows the feed's copy of a unit that it has parked.
    assert_eq!(incarnation, next_incarnation);
    for (first, again) in first.iter().zip(&again) {
        expect_counted(kind, first, again);
        let (first, again) = (&first.unit, &again.unit);
        assert_eq!(
            (&first.id, first.offset, first.timestamp),
            (&again.id, again.offset, again.timestamp)
        );
        assert!(first.timestamp.is_some());
        assert_eq!(first.offset.is_some(), rig.feed.terms().log);
    }
    match [&first[0].unit.id, &first[1].unit.id] {
        [Some(a), Some(b)] => assert_ne!(a, b),
        // AMQP gives a queue's units no id but their producer's.
        _ => assert!(matches!(kind, Kind::Quorum(_) | Kind::Classic(_))),
    }
}

pub async fn settling_again_is_safe(kind: Kind) {
    let rig = Rig::new(kind).await;
    rig.publish_bodies(&["a", "b"]).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&["a", "b"]).await;
    worker.ack(&held[..1]).await;
    let receipts = [held[0].receipt.clone()];
    for (_, error) in worker
        .settler
        .settle(&Settlement::Ack, &receipts)
        .await
        .unwrap()
    {
        assert_eq!(error.remedy(), Remedy::Skip, "{error}");
    }
    rig.expect_nothing_for(&mut worker).await;
    worker.leave(&held[1..]).await;
    rig.worker().await.expect(&["b"]).await;
}
