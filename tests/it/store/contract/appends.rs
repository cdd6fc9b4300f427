//! Appends, tombstones and the screen.

use std::sync::Arc;
use std::time::Duration;

use feedmill::store::*;

use crate::store::client::*;

async fn an_empty_store_answers_every_read(store: Arc<dyn Store>) {
    let client = Client::new(&store);
    store.check().await.unwrap();
    let reply = client.screen(&["a", "b"], &[1, 2]).await;
    assert_eq!((reply.lanes, reply.tombstones), (vec![None, None], vec![]));
    assert_eq!((reply.counts, reply.next_due), (Counts::default(), None));
    assert_eq!(client.counts().await, Counts::default());
    assert_eq!(
        (client.keys().await, client.units(None).await),
        (vec![], vec![])
    );
    store.sweep(&client.scope, Sweep::Below(9)).await.unwrap();
    assert_eq!(store.make_due(&client.scope, None).await, Ok(0));
    assert_eq!(store.remove(&client.scope, Removal::All).await, Ok(0));
}

async fn a_key_has_one_lane_and_a_unit_with_none_has_its_own(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let first = [
        append("a", [1, 2]),
        alone(3),
        append("a", [4]),
        append("", [5]),
    ];
    assert_eq!(client.park(first).await, [Appended::Stored; 4]);
    let reply = client
        .change(|it| it.appends = vec![append("a", [6]), alone(7)])
        .await;
    let counts = Counts {
        units: 7,
        bytes: 7 * UNIT_BYTES,
        keys: 2,
        has_tombstones: true,
    };
    assert_eq!((reply.counts, client.counts().await), (counts, counts));

    let mut claimed = client.claim(Which::Due).await;
    claimed.sort_by_key(|it| offsets(&it.head));
    assert_eq!(
        heads(&claimed),
        [vec![1, 2, 4, 6], vec![3], vec![5], vec![7]]
    );
    let keys: Vec<_> = claimed.iter().map(|it| it.key.clone()).collect();
    assert_eq!(keys, [Some(key("a")), None, Some(key("")), None]);
    let places = places(0, &claimed[0].head);
    assert!(places[0].position > 0 && places.is_sorted_by(|a, b| a < b));
}

async fn a_lane_that_is_there_keeps_its_wait(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    client
        .park([waiting(wait(Why::Retry, HOUR), append("a", [1]))])
        .await;
    client.park([append("a", [2])]).await;
    assert!(client.claim(Which::Due).await.is_empty());
    assert_eq!(client.keys().await[0].wait.why, Why::Retry);
}

async fn a_unit_is_parked_once_even_after_it_is_done(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let done = client.park_leased(append("a", [1, 2])).await;
    client.change(|it| it.done = done).await;
    assert_eq!(
        client.park([append("a", [1, 2]), alone(1)]).await,
        [Appended::Stored; 2]
    );
    assert_eq!(client.screen(&["a"], &[]).await.lanes, [None]);
    assert!(client.keys().await.is_empty());

    let mut other_print = append("a", [2]);
    other_print.units[0].0.print = 7;
    client
        .park([append("a", [1, 3]), append("a", [3, 4]), other_print])
        .await;
    assert_eq!(client.listed(None).await, [3, 4, 2]);
}

async fn an_append_that_needs_the_lease_adds_all_or_nothing(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    other.park_leased(append("theirs", [1])).await;
    other.park([append("free", [2])]).await;
    let own = client.park_leased(append("own", [3])).await;
    let refused = [
        append("theirs", [10]),
        append("free", [11]),
        append("own", [12, 3]),
        append("new", [13, 1]),
    ];
    assert_eq!(
        client.park(refused.map(leased)).await,
        [Appended::Refused; 4]
    );
    assert_eq!(client.counts().await.units, 3);
    let tombstones = client.screen(&[], &[10, 11, 12, 13]).await.tombstones;
    assert!(tombstones.iter().all(|it| it.number < 10));

    let more = client.park_leased(append("own", [12, 13])).await;
    let fetched = client.fetch(own[0].lane).await.unwrap();
    assert_eq!(places(own[0].lane, &fetched), [own, more].concat());
    // Without that need, anyone may add to any lane.
    client.park([append("theirs", [10])]).await;
    assert_eq!(client.listed(Some("theirs")).await, [1, 10]);
}

async fn a_refused_append_does_not_hide_its_units_from_the_next(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let appends = [append("a", [1]), leased(append("a", [2])), append("a", [2])];
    let expected = [Appended::Stored, Appended::Refused, Appended::Stored];
    assert_eq!(client.park(appends).await, expected);
    assert_eq!(client.listed(None).await, [1, 2]);
}

async fn the_screen_gives_the_end_of_each_lane(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let end = |place: Place| {
        let (lane, last) = (place.lane, place.position);
        Some(LaneEnd { lane, last })
    };
    let a = end(client.park_leased(append("a", 0..200)).await[199]);
    let b = end(client.park_leased(append("b", [200])).await[0]);
    client.park([append("c", [201]), alone(202)]).await;
    // With fewer keys than are parked, and with more.
    assert_eq!(client.screen(&["x", "b"], &[]).await.lanes, [None, b]);
    let many = client.screen(&["b", "", "x", "y", "a"], &[]).await;
    assert_eq!(many.lanes, [b, None, None, None, a]);
}

async fn the_screen_sees_the_changes_of_its_own_call(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let mut request = client.request(|it| it.appends = vec![append("a", [5])]);
    request.screen.keys = vec![key("a")];
    request.screen.numbers = vec![5];
    let reply = client.send(request).await.unwrap();
    assert!(reply.lanes[0].is_some());
    assert_eq!(reply.tombstones, [origin(5)]);
}

async fn the_screen_finds_tombstones_near_and_far(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let far = [1 << 40, (1 << 63) - 1];
    client
        .park([append("a", (0..6000).step_by(3).chain(far))])
        .await;
    client.park([append("a", [4000, 1])]).await;
    let numbers = [0, 1, 2, 1023, 1026, 1026, 4000, 5997, 9000, far[0], far[1]];
    let found = client.screen(&[], &numbers).await.tombstones;
    for number in [0, 1, 1023, 1026, 4000, 5997, far[0], far[1]] {
        assert!(found.contains(&origin(number)), "{number}");
    }
    assert!(!found.contains(&origin(2)));
    assert!(client.screen(&[], &[1 << 20]).await.tombstones.is_empty());
}

async fn a_sweep_removes_only_tombstones_that_are_not_needed(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    client.park([append("a", [1, 2])]).await;
    client.park([append("a", [9_999, 10_000])]).await;
    let scope = client.scope.clone();
    store.sweep(&scope, Sweep::OlderThan(HOUR)).await.unwrap();
    assert!(
        client
            .screen(&[], &[1])
            .await
            .tombstones
            .contains(&origin(1))
    );
    store.sweep(&scope, Sweep::Below(10_000)).await.unwrap();
    let left = client.screen(&[], &[1, 10_000]).await.tombstones;
    assert!(!left.contains(&origin(1)) && left.contains(&origin(10_000)));
    store.sweep(&scope, Sweep::Below(10_001)).await.unwrap();
    assert!(!client.counts().await.has_tombstones);

    client.park([append("a", [1])]).await;
    crate::support::eventually("the sweep by age", async || {
        let all = Sweep::OlderThan(Duration::ZERO);
        store.sweep(&scope, all).await.unwrap();
        (!client.counts().await.has_tombstones).then_some(())
    })
    .await;
    assert_eq!(client.listed(None).await, [1, 2, 9_999, 10_000, 1]);
}

async fn a_sweep_of_one_partition_leaves_the_others(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let (from, next) = (1 << 48, 2 << 48);
    let numbers = [5, from + 5, from + 9000, next + 5];
    client.park([append("a", numbers)]).await;
    let below = from + 9000;
    let settled = Sweep::Between { from, below };
    store.sweep(&client.scope, settled).await.unwrap();
    let mut left = client.screen(&[], &numbers).await.tombstones;
    left.sort_unstable();
    assert_eq!(left, [5, below, next + 5].map(origin));
}

async fn scopes_share_nothing(store: Arc<dyn Store>) {
    let mut clients = [(); 3].map(|()| Client::new(&store));
    clients[1].scope.feed = "other".into();
    clients[2].scope.durable = String::new();
    for client in &mut clients {
        client.worker = 7;
        client.park_leased(append("a", [1, 2])).await;
    }
    assert_eq!(store.remove(&clients[0].scope, Removal::All).await, Ok(2));
    for client in &clients[1..] {
        assert_eq!(client.listed(None).await, [1, 2]);
        assert!(
            client
                .screen(&[], &[1])
                .await
                .tombstones
                .contains(&origin(1))
        );
    }
}

on_stores!(
    an_empty_store_answers_every_read,
    a_key_has_one_lane_and_a_unit_with_none_has_its_own,
    a_lane_that_is_there_keeps_its_wait,
    a_unit_is_parked_once_even_after_it_is_done,
    an_append_that_needs_the_lease_adds_all_or_nothing,
    a_refused_append_does_not_hide_its_units_from_the_next,
    the_screen_gives_the_end_of_each_lane,
    the_screen_sees_the_changes_of_its_own_call,
    the_screen_finds_tombstones_near_and_far,
    a_sweep_removes_only_tombstones_that_are_not_needed,
    a_sweep_of_one_partition_leaves_the_others,
    scopes_share_nothing,
);
