//! Removing and updating units.

use std::sync::Arc;

use feedmill::store::*;

use crate::store::client::*;

async fn units_are_done_in_any_order(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let all = client.park_leased(append("a", 0..500)).await;
    let lane = all[0].lane;
    let mut left: Vec<u64> = (0..500).collect();
    let rounds: [Vec<u64>; 4] = [
        (0..130).rev().collect(),
        (200..400).chain([499, 498, 150, 150, 0]).collect(),
        (130..498).step_by(2).collect(),
        (131..190).collect(),
    ];
    for round in rounds {
        let done = round.iter().map(|index| all[*index as usize]).collect();
        let counts = client.change(|it| it.done = done).await.counts;
        left.retain(|offset| !round.contains(offset));
        let fetched = client.fetch(lane).await.unwrap();
        assert_eq!(offsets(&fetched), left);
        assert_eq!(fetched.last, all[left[left.len() - 1] as usize].position);
        let units = left.len() as u64;
        assert_eq!((counts.units, counts.bytes), (units, units * UNIT_BYTES));
    }
}

async fn no_lane_number_or_position_is_used_again(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let first = client.park_leased(append("a", [1, 2])).await;
    client.change(|it| it.done = vec![first[1]]).await;
    let second = client.park_leased(append("a", [3])).await;
    assert!(second[0].position > first[1].position);

    let reply = client
        .change(|it| it.done = vec![first[0], second[0]])
        .await;
    assert_eq!((reply.counts.keys, reply.next_due), (0, None));
    assert!(client.fetch(first[0].lane).await.is_none());
    let third = client.park_leased(append("a", [4])).await;
    store.remove(&client.scope, Removal::All).await.unwrap();
    let fourth = client.park_leased(append("a", [5])).await;
    let [a, b, c] = [first, third, fourth].map(|places| places[0].lane);
    assert!(a != b && b != c && a != c);
}

async fn a_lane_lives_on_if_the_call_that_empties_it_adds_to_it(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let done = client.park_leased(append("a", [1])).await;
    let lane = done[0].lane;
    let reply = client.change(|it| {
        (it.done, it.appends) = (done, vec![append("a", [2])]);
        it.fetches = vec![fetch(lane)];
    });
    assert_eq!(offsets(reply.await.fetched[0].as_ref().unwrap()), [2]);
}

async fn a_release_of_an_emptied_lane_leaves_nothing(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let done = client.park_leased(append("a", [1])).await;
    let releases = vec![(done[0].lane, Wait::default())];
    let reply = client
        .change(|it| (it.done, it.releases) = (done, releases))
        .await;
    assert_eq!((reply.counts.keys, reply.next_due), (0, None));
}

async fn an_update_moves_a_unit_and_keeps_its_time(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let mut old = append("a", 0..100);
    for (_, unit) in &mut old.units {
        unit.waited = HOUR;
    }
    let at = client.park_leased(old).await;
    let updates = vec![
        update(at[90], 1, Move::Back),
        update(at[0], 2, Move::Stay),
        update(at[1], 3, Move::Back),
        update(at[2], 4, Move::Alone(wait(Why::Retry, HOUR))),
        update(at[3], 5, Move::Back),
    ];
    let reply = client.change(|it| {
        (it.done, it.updates) = (vec![at[3]], updates);
        it.appends = vec![append("a", [100])];
    });
    let counts = reply.await.counts;
    assert_eq!(
        (counts.units, counts.bytes, counts.keys),
        (100, 100 * UNIT_BYTES, 1)
    );

    let fetched = client.fetch(at[0].lane).await.unwrap();
    let order = [0]
        .into_iter()
        .chain(4..90)
        .chain(91..100)
        .chain([90, 1, 100]);
    assert_eq!(offsets(&fetched), order.collect::<Vec<_>>());
    let alone = client.claim(Which::Selected(None)).await.remove(0);
    assert_eq!((alone.key, alone.wait.why), (None, Why::Retry));
    let (kept, moved) = (&fetched.units, &alone.head.units[0]);
    for ((_, unit), attempts) in [(&kept[0], 2), (&kept[96], 1), (&kept[97], 3), (moved, 4)] {
        assert_eq!(unit.history, history(attempts));
        assert_near(unit.waited, HOUR);
    }
    assert!(kept[96].0 > at[99].position);
}

async fn a_lane_goes_when_its_last_unit_moves_away(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let at = client.park_leased(append("a", [1])).await;
    let updates = vec![update(at[0], 1, Move::Alone(Wait::default()))];
    let reply = client
        .change(|it| (it.updates, it.claim) = (updates, claim(Which::Due)))
        .await;
    assert_eq!(
        (reply.counts.keys, heads(&reply.claimed)),
        (0, vec![vec![1]])
    );
    assert_ne!(reply.claimed[0].lane, at[0].lane);
}

async fn a_call_that_is_made_again_does_no_more(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let at = client.park_leased(append("a", 0..4)).await;
    for _ in 0..2 {
        let request = client.request(|it| {
            it.done = vec![at[0]];
            it.updates = vec![
                update(at[1], 1, Move::Back),
                update(at[2], 1, Move::Alone(paused("b"))),
            ];
            it.appends = vec![append("a", [4])];
        });
        store.exchange(&client.scope, request).await.unwrap();
    }
    assert_eq!(client.listed(Some("a")).await, [3, 1, 4]);
    assert_eq!(client.counts().await.units, 4);
}

on_stores!(
    units_are_done_in_any_order,
    no_lane_number_or_position_is_used_again,
    a_lane_lives_on_if_the_call_that_empties_it_adds_to_it,
    a_release_of_an_emptied_lane_leaves_nothing,
    an_update_moves_a_unit_and_keeps_its_time,
    a_lane_goes_when_its_last_unit_moves_away,
    a_call_that_is_made_again_does_no_more,
);
