//! For logs: a subscription that asks for its units in the order of their offsets.

use std::time::Duration;

use feedmill::feed::{Settlement, Subscribe};

use super::rig::{Rig, Worker, in_order};
use crate::support::{Kind, bodies, eventually};

async fn ordered_worker(rig: &Rig) -> Worker {
    let mut request = Subscribe::new(rig.durable.clone());
    request.in_order = true;
    eventually("a subscription", async || rig.subscribe(&request).await).await
}

pub async fn what_a_dead_worker_left_comes_first_and_in_order(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(450);
    rig.publish_bodies(&bodies[..300]).await;
    let mut dead = ordered_worker(&rig).await;
    let held = dead.take(300).await;
    dead.ack(&held[..10]).await;
    dead.ack(&held[20..30]).await;
    eventually("the settlements to be stored", async || {
        (rig.depth().await.total() == 280).then_some(())
    })
    .await;
    drop(dead);
    rig.publish_bodies(&bodies[300..]).await;

    // Its successor dies too, with whatever it has got by then.
    let mut successor = ordered_worker(&rig).await;
    assert_eq!(in_order(&successor.take(1).await)[0], bodies[10]);
    drop(successor);

    let expected = [&bodies[10..20], &bodies[30..]].concat();
    let mut worker = ordered_worker(&rig).await;
    assert_eq!(in_order(&worker.take(expected.len()).await), expected);
    rig.expect_nothing_for(&mut worker).await;
}

pub async fn what_was_given_back_in_any_order_comes_first_and_in_order(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(8);
    rig.publish_bodies(&bodies[..6]).await;
    let mut earlier = rig.worker().await;
    let mut held = earlier.expect(&bodies[..6]).await;
    earlier.stop().await;
    held.reverse();
    let delay = earlier.limits.max_delay.unwrap_or_default();
    let later = Settlement::GiveBack(delay.min(Duration::from_secs(600)));
    earlier.settle(later, &held[4..]).await;
    earlier
        .settle(Settlement::GiveBack(Duration::ZERO), &held[..4])
        .await;
    earlier.close().await;

    rig.publish_bodies(&bodies[6..]).await;
    assert_eq!(in_order(&ordered_worker(&rig).await.take(8).await), bodies);
}
