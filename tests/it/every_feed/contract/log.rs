//! For logs: durables, their starts, and moving them.

use std::time::Duration;

use feedmill::feed::{Depth, Durable, Settlement, Start};

use super::rig::{Rig, Worker, in_order};
use super::state::peek;
use crate::support::{Kind, bodies, eventually};

pub async fn each_durable_reads_every_entry_in_order(kind: Kind) {
    let rig = Rig::new(kind).await;
    let other = Durable::new("other");
    let workers = [rig.worker().await, rig.worker_for(&other).await];
    let bodies = bodies(150);
    rig.publish_bodies(&bodies).await;
    for mut worker in workers {
        let taken = worker.take(bodies.len()).await;
        assert_eq!(in_order(&taken), bodies);
        assert!(taken.is_sorted_by(|a, b| a.unit.offset.unwrap() < b.unit.offset.unwrap()));
        worker.ack(&taken).await;
        worker.leave(&[]).await;
    }
}

pub async fn the_start_applies_only_to_a_new_durable(kind: Kind) {
    let mut rig = Rig::new(kind).await;
    rig.publish_bodies(&["history"]).await;
    // Reading the depth must not make the durable, which would then start at the first entry.
    rig.expect_depth("one unit", |depth| depth.total() == 1)
        .await;
    rig.durable.start = Start::Next;
    rig.worker().await.leave(&[]).await;

    rig.publish_bodies(&["meanwhile"]).await;
    assert_eq!(peek(&rig, usize::MAX).await, ["meanwhile"]);
    let mut worker = rig.worker().await;
    let held = worker.expect(&["meanwhile"]).await;
    worker.leave(&held).await;

    let forgotten = async || rig.feed.forget(&rig.durable).await.ok();
    eventually("the durable to be free", forgotten).await;
    rig.durable.start = Start::First;
    rig.worker().await.expect(&["history", "meanwhile"]).await;
}

pub async fn the_position_passes_only_what_a_crash_cannot_bring_back(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(4);
    rig.publish_bodies(&bodies).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&bodies).await;
    worker.ack(&held[..2]).await;
    worker.ack(&held[3..]).await;

    let unsettled = held[2].unit.offset;
    eventually("the position to reach the unsettled unit", async || {
        let own = worker.depth(&rig.durable).await.position;
        // The rig's feed knows only what a successor would.
        let stored = rig.depth().await.position;
        assert!(own <= stored && stored <= unsettled, "{own:?}, {stored:?}");
        (own == unsettled).then_some(())
    })
    .await;

    worker.ack(&held[2..3]).await;
    let drained = async || Some(worker.depth(&rig.durable).await).filter(Depth::is_empty);
    let position = eventually("an empty depth", drained).await.position;
    assert!(position > held[3].unit.offset, "{position:?}");
    assert_eq!(rig.depth().await.position, position);
}

pub async fn the_span_runs_from_the_oldest_entry_to_the_newest(kind: Kind) {
    let rig = Rig::new(kind).await;
    assert_eq!(rig.feed.span().await, Ok(None));
    let bodies = bodies(5);
    rig.publish_bodies(&bodies[..2]).await;
    rig.publish_bodies(&bodies[2..]).await;
    let span = rig.feed.span().await.unwrap().unwrap();
    let held = rig.worker().await.expect(&bodies).await;
    assert_eq!(Some(*span.start()), held[0].unit.offset);
    assert_eq!(Some(*span.end()), held[4].unit.offset);
}

async fn expect_position(rig: &Rig, worker: &Worker, unsettled: Option<u64>) {
    eventually("the position to reach the unsettled unit", async || {
        let position = worker.depth(&rig.durable).await.position;
        assert!(position <= unsettled, "{position:?} passed {unsettled:?}");
        (position == unsettled).then_some(())
    })
    .await;
}

/// A caught-up job ends on this. Some of its units have come twice, and none is settled in order.
pub async fn the_position_passes_what_is_settled_while_later_units_are_held(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(7);
    rig.publish_bodies(&bodies[..4]).await;
    let mut earlier = rig.worker().await;
    let held = earlier.expect(&bodies[..4]).await;
    earlier
        .settle(Settlement::Terminate("dead".into()), &held[1..2])
        .await;
    earlier.leave(&[&held[2..], &held[..1]].concat()).await;

    rig.publish_bodies(&bodies[4..]).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&[&bodies[..1], &bodies[2..]].concat()).await;
    worker.ack(&held[3..4]).await;
    worker.ack(&held[1..3]).await;
    expect_position(&rig, &worker, held[0].unit.offset).await;
    worker.ack(&held[..1]).await;
    expect_position(&rig, &worker, held[4].unit.offset).await;
}

pub async fn a_new_durable_stands_at_its_first_unit_while_that_is_held(kind: Kind) {
    let mut rig = Rig::new(kind).await;
    rig.publish_bodies(&bodies(3)).await;
    rig.durable.start = Start::Next;
    let mut worker = rig.worker().await;
    rig.publish_bodies(&["later"]).await;
    let held = worker.expect(&["later"]).await;
    expect_position(&rig, &worker, held[0].unit.offset).await;
}

pub async fn a_seek_moves_a_durable_unless_a_worker_holds_it(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(4);
    rig.publish_bodies(&bodies).await;
    let mut worker = rig.worker().await;
    let held = worker.expect(&bodies).await;
    assert!(rig.feed.seek(&rig.durable, Start::Next).await.is_err());
    worker.ack(&held).await;
    worker.leave(&[]).await;

    let third = Start::Offset(held[2].unit.offset.unwrap());
    let long_ago = Start::Time("2001-01-01T00:00:00Z".parse().unwrap());
    for (to, from) in [
        (third, 2),
        (long_ago, 0),
        (Start::Ago(Duration::from_secs(7200)), 0),
        (Start::First, 0),
        (Start::Next, 4),
    ] {
        let moved = async || rig.feed.seek(&rig.durable, to).await.ok();
        eventually("the durable to be free", moved).await;
        let mut worker = rig.worker().await;
        let held = worker.expect(&bodies[from..]).await;
        worker.leave(&held).await;
    }
    rig.expect_nothing_for(&mut rig.worker().await).await;
}
