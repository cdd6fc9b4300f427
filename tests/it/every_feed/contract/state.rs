//! What a job and an operator read and change: the depth, the marker and the waiting units.

use std::slice;

use feedmill::feed::Marker;
use feedmill::{Depth, Unit};

use super::rig::{Rig, text};
use crate::support::{Kind, bodies};

pub async fn the_depth_is_empty_only_once_every_unit_is_settled(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(5);
    rig.publish_bodies(&bodies).await;
    rig.expect_depth("five units waiting", |depth| {
        depth.visible == 5 && depth.total() == 5
    })
    .await;

    let mut worker = rig.worker().await;
    let held = worker.expect(&bodies).await;
    assert!(!rig.depth().await.is_empty(), "five units are held");
    worker.ack(&held[1..]).await;
    assert!(!rig.depth().await.is_empty(), "the oldest unit is held");

    worker.ack(&held[..1]).await;
    worker.leave(&[]).await;
    rig.expect_depth("an empty feed", Depth::is_empty).await;
    assert_eq!(rig.feed.audit(&rig.durable, None).await, Ok(None));
}

pub async fn the_marker_is_shared_and_is_no_unit(kind: Kind) {
    let rig = Rig::new(kind).await;
    let producer = rig.site.feed();
    assert_eq!(rig.feed.marker().await, Ok(None));

    let mut dated = Marker::new("2026-01-05 eu/7");
    dated.started = Some("2026-01-05T10:00:00Z".parse().unwrap());
    let mut sealed = dated.clone();
    sealed.sealed = Some("2026-01-05T10:20:00.5Z".parse().unwrap());
    let plain = Marker::new("monday");
    for marker in [None, Some(plain), Some(sealed), Some(dated), None] {
        producer.set_marker(marker.as_ref()).await.unwrap();
        assert_eq!(rig.feed.marker().await, Ok(marker));
    }
    rig.expect_nothing_for(&mut rig.worker().await).await;
}

pub async fn a_peek_shows_units_and_settles_none(kind: Kind) {
    let rig = Rig::new(kind).await;
    let bodies = bodies(15);
    rig.publish_bodies(&bodies).await;
    assert_eq!(peek(&rig, 2).await.len(), 2);

    let mut shown = peek(&rig, usize::MAX).await;
    if !rig.feed.terms().log {
        shown.sort();
    }
    assert_eq!(shown, bodies);
    rig.worker().await.expect(&bodies).await;
}

pub async fn a_purge_discards_what_waits_and_nothing_later(kind: Kind) {
    let rig = Rig::new(kind).await;
    rig.publish_bodies(&bodies(5)).await;
    let purged = rig.feed.purge(slice::from_ref(&rig.durable)).await.unwrap();
    assert!(matches!(purged, None | Some(5)), "{purged:?}");
    rig.expect_depth("an empty feed", Depth::is_empty).await;
    rig.expect_nothing_for(&mut rig.worker().await).await;
}

pub async fn peek(rig: &Rig, most: usize) -> Vec<String> {
    let mut shown = Vec::new();
    let mut visit = |unit: Unit| {
        shown.push(text(&unit));
        shown.len() < most
    };
    rig.feed.peek(Some(&rig.durable), &mut visit).await.unwrap();
    shown
}
