//! Ending a lease, and what the next worker then finds.

use std::time::Duration;

use feedmill::feed::{Delivery, Remedy, Settlement};

use super::rig::Rig;
use crate::support::Kind;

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
    next.expect(&["b-given-back"]).await;
    rig.expect_nothing_for(&mut next).await;
}

pub async fn a_dropped_subscription_frees_its_units_under_the_same_ids(kind: Kind) {
    let mut rig = Rig::new(kind).await;
    rig.durable.lease = Duration::from_secs(2);
    let bodies = ["a", "b"];
    rig.publish_bodies(&bodies).await;
    let first = rig.worker().await.expect(&bodies).await;
    let again = rig.worker().await.expect(&bodies).await;

    let ids = |all: &[Delivery]| all.iter().map(|d| d.unit.id.clone()).collect::<Vec<_>>();
    assert_eq!(ids(&first), ids(&again));
    match &ids(&first)[..] {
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
