//! Taking units: waiting, credit, cancellation and sharing.

use std::time::Duration;

use feedmill::feed::{Credit, Subscribe};
use tokio::time::timeout;

use super::rig::{PLENTY, Rig, in_order, sorted};
use crate::support::{Kind, bodies, within};

pub async fn a_waiting_receive_gets_what_is_published_later(kind: Kind) {
    let rig = Rig::new(kind).await;
    let mut worker = rig.worker().await;
    let nothing = within("an answer", worker.reader.try_receive(PLENTY)).await;
    assert!(nothing.unwrap().deliveries.is_empty());
    tokio::join!(worker.expect(&["later"]), rig.publish_bodies(&["later"]));
}

pub async fn a_receive_keeps_to_its_credit(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(20);
    rig.publish_bodies(&bodies).await;
    let mut worker = rig.worker().await;
    let nothing = worker.reader.try_receive(Credit::default()).await;
    assert!(nothing.unwrap().deliveries.is_empty());

    let mut all = Vec::new();
    while all.len() < bodies.len() {
        let credit = Credit { units: 3, ..PLENTY };
        let taken = within("units", worker.reader.receive(credit))
            .await
            .unwrap()
            .deliveries;
        assert!((1..=3).contains(&taken.len()), "{} units came", taken.len());
        worker.ack(&taken).await;
        all.extend(taken);
    }
    assert_eq!(sorted(&all), bodies);
}

pub async fn one_unit_may_exceed_the_byte_credit(kind: Kind) {
    let rig = Rig::new(kind).await;
    rig.publish_bodies(&["more-than-one-byte"]).await;
    let mut worker = rig.worker().await;
    let received = within(
        "the unit",
        worker.reader.receive(Credit { bytes: 1, ..PLENTY }),
    )
    .await;
    assert_eq!(
        sorted(&received.unwrap().deliveries),
        ["more-than-one-byte"]
    );
}

pub async fn dropping_a_receive_loses_and_repeats_nothing(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(60);
    let mut worker = rig.worker().await;
    let publish = async {
        for some in bodies.chunks(6) {
            rig.publish_bodies(some).await;
        }
    };
    let mut all = Vec::new();
    let receive = async {
        let mut random = fastrand::Rng::with_seed(1);
        while all.len() < bodies.len() {
            let credit = Credit {
                units: random.usize(..12),
                ..PLENTY
            };
            let patience = Duration::from_millis(random.u64(..3));
            if let Ok(received) = timeout(patience, worker.reader.receive(credit)).await {
                all.extend(received.unwrap().deliveries);
            }
        }
    };
    tokio::join!(publish, within("every unit", receive));
    assert_eq!(sorted(&all), bodies);
    rig.expect_nothing_for(&mut worker).await;
}

pub async fn two_workers_share_the_units_or_one_stands_by(kind: Kind) {
    let rig = Rig::new(kind).await;
    rig.publish_bodies(&["first"]).await;
    let mut one = rig.worker().await;
    let held = one.expect(&["first"]).await;
    match rig.subscribe(&Subscribe::new(rig.durable.clone())).await {
        Some(mut other) => {
            one.stop().await;
            rig.expect_nothing_for(&mut other).await;
            one.ack(&held).await;
        }
        None => {
            one.leave(&held).await;
            rig.worker().await.expect(&["first"]).await;
        }
    }
}

pub async fn one_worker_gets_the_units_in_order_while_it_holds_more_and_more(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(900);
    rig.publish_bodies(&bodies).await;
    let mut worker = rig.worker().await;
    let mut all = Vec::new();
    while all.len() < bodies.len() {
        // As under `order_by`, some units finish while others wait behind their keys.
        let taken = worker.take(1).await;
        worker.ack(&taken[..taken.len() / 2]).await;
        all.extend(in_order(&taken));
    }
    let early = all.iter().zip(&bodies).find(|(came, due)| came != due);
    assert_eq!(early, None, "one came in the place of the other");
}
