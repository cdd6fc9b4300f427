//! What goes into a store comes out as it was.

use std::sync::Arc;
use std::time::Duration;

use feedmill::store::*;

use crate::store::client::*;
use crate::store::version_1::full_unit;
use crate::support::eventually;

async fn a_unit_comes_back_whole(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let mut units = append("a", 0..3);
    units.units[0].1 = full_unit();
    units.units[1].1.unit = feedmill::Unit::default();
    units.units[2].1.unit.body = vec![7; 3 << 20].into();
    let sent: Vec<_> = units.units.iter().map(|(_, it)| it.clone()).collect();
    client.park([units]).await;
    let bytes: usize = sent.iter().map(|it| it.unit.size()).sum();
    assert_eq!(client.counts().await.bytes, bytes as u64);

    let claimed = client.claim(Which::Due).await.remove(0).head.units;
    for found in [
        claimed.into_iter().map(|(_, it)| it).collect(),
        client.units(None).await,
    ] {
        assert_eq!(found.len(), sent.len());
        for (found, sent) in found.iter().zip(&sent) {
            assert_eq!((&found.unit, &found.history), (&sent.unit, &sent.history));
            assert_near(found.waited, sent.waited);
        }
    }
}

async fn keys_may_be_long_and_hold_any_bytes(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let long: Vec<u8> = (0..100_000).map(|_| fastrand::u8(..)).collect();
    let keys = [
        vec![],
        vec![0],
        vec![0, 0, 255],
        vec![1; 32],
        [&long[..], b"a"].concat(),
        [&long[..], b"b"].concat(),
    ];
    let keys = keys.map(Key::from);
    for (offset, key) in (0..).zip(&keys) {
        let mut units = waiting(paused(""), append("", [offset]));
        (units.key, units.wait.paused_key) = (Some(key.clone()), Some(key.clone()));
        client.park([units]).await;
    }
    for (offset, key) in (0..).zip(&keys) {
        let mut request = client.request(|it| it.claim = claim(Which::Selected(Some(key.clone()))));
        request.screen.keys = vec![key.clone()];
        let reply = client.send(request).await.unwrap();
        let lane = &reply.claimed[0];
        assert_eq!(heads(&reply.claimed), [[offset]]);
        assert!(lane.key.as_ref() == Some(key) && lane.wait.paused_key == lane.key);
        assert_eq!(reply.lanes[0].unwrap().lane, lane.lane);
    }
}

async fn a_wait_comes_back_with_the_time_that_is_left(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let given = Wait {
        why: Why::Failing,
        due: HOUR,
        not_before: 2 * HOUR,
        reason: "a NUL \0, a quote ' and ü".into(),
        paused_key: Some(key("b")),
        probes: u32::MAX,
        paused_for: 3 * HOUR,
    };
    client
        .park([waiting(given.clone(), append("a", [1]))])
        .await;
    for _ in ["as appended", "as released"] {
        let lane = client.claim(Which::Selected(None)).await.remove(0);
        let Wait {
            due,
            not_before,
            paused_for,
            ..
        } = lane.wait;
        assert_eq!(
            lane.wait,
            Wait {
                due,
                not_before,
                paused_for,
                ..given.clone()
            }
        );
        assert_near(due, HOUR);
        assert_near(not_before, 2 * HOUR);
        assert_near(paused_for, 3 * HOUR);
        client
            .change(|it| it.releases = vec![(lane.lane, given.clone())])
            .await;
    }
    client
        .park([waiting(wait(Why::Retry, 1_000_000 * HOUR), alone(2))])
        .await;
    assert!(client.claim(Which::Due).await.is_empty());
}

async fn time_passes_in_the_store(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let soon = Duration::from_millis(50);
    let given = Wait {
        paused_key: Some(key("a")),
        ..wait(Why::Unavailable, soon)
    };
    client.park([waiting(given, append("a", [1]))]).await;
    let lane = eventually("the lane", async || client.claim(Which::Due).await.pop()).await;
    assert_eq!(
        (lane.wait.due, lane.wait.not_before),
        (Duration::ZERO, Duration::ZERO)
    );
    assert!(lane.wait.paused_for >= soon && lane.head.units[0].1.waited >= soon);
}

async fn a_closed_store_opens_again(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let place = client.park_leased(append("a", [1])).await[0];
    store.close().await;
    store.check().await.unwrap();
    assert_eq!(offsets(&client.fetch(place.lane).await.unwrap()), [1]);
}

on_stores!(
    a_unit_comes_back_whole,
    keys_may_be_long_and_hold_any_bytes,
    a_wait_comes_back_with_the_time_that_is_left,
    time_passes_in_the_store,
    a_closed_store_opens_again,
);
