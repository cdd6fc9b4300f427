//! Listing, making due and removing.

use std::sync::Arc;
use std::time::Duration;

use feedmill::store::*;
use jiff::Timestamp;

use crate::store::client::*;

async fn keys_are_listed_fullest_first(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let tried = |attempts, mut append: Append| {
        append.units[0].1.history = history(attempts);
        append
    };
    client.park_leased(tried(1, append("small", [0]))).await;
    let appends = [
        tried(2, waiting(paused("large"), append("large", 1..5))),
        tried(3, waiting(wait(Why::Failing, 2 * HOUR), alone(5))),
        tried(4, waiting(wait(Why::Retry, HOUR), alone(6))),
    ];
    client.park(appends).await;
    let keys = client.keys().await;
    let row = |it: &KeySummary| {
        (
            it.key.clone(),
            it.units,
            it.attempts,
            it.wait.why,
            it.is_leased,
        )
    };
    let expected = [
        (Some(key("large")), 4, 2, Why::Unavailable, false),
        (None, 2, 4, Why::Retry, false),
        (Some(key("small")), 1, 1, Why::Turn, true),
    ];
    assert_eq!(keys.iter().map(row).collect::<Vec<_>>(), expected);
    for limit in 0..3 {
        let first = store.keys(&client.scope, limit).await.unwrap();
        assert_eq!(first.iter().map(row).collect::<Vec<_>>(), expected[..limit]);
    }
}

async fn units_are_listed_in_order_until_the_visitor_has_enough(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    client
        .park([append("a", 0..5000), append("b", 5000..5010)])
        .await;
    let (a, b): (Vec<u64>, Vec<u64>) = client.listed(None).await.iter().partition(|it| **it < 5000);
    assert_eq!((a, b), ((0..5000).collect(), (5000..5010).collect()));

    let mut seen = 0;
    let mut visit = |_| {
        seen += 1;
        seen < 3
    };
    store.units(&client.scope, None, &mut visit).await.unwrap();
    assert_eq!(seen, 3);
}

async fn an_operator_makes_a_selection_due(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let appends = [
        waiting(wait(Why::Retry, HOUR), append("a", [1, 2])),
        waiting(paused("a"), alone(3)),
        waiting(paused("b"), append("b", [4])),
    ];
    client.park(appends).await;
    assert_eq!(store.make_due(&client.scope, Some(&key("x"))).await, Ok(0));
    assert_eq!(store.make_due(&client.scope, Some(&key("a"))).await, Ok(3));
    let mut claimed = client.claim(Which::Due).await;
    claimed.sort_by_key(|it| offsets(&it.head));
    assert_eq!(heads(&claimed), [vec![1, 2], vec![3]]);
    for Claimed { wait, .. } in &claimed {
        assert_eq!((wait.why, wait.not_before), (Why::Operator, Duration::ZERO));
    }
    assert_eq!(claimed[1].wait.paused_key, Some(key("a")));
    assert_eq!(store.make_due(&client.scope, None).await, Ok(4));
    assert_eq!(heads(&client.claim(Which::Due).await), [[4]]);
}

async fn all_is_removed_leased_or_not(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let held = client.park_leased(append("a", [1, 2])).await;
    client.park([alone(3)]).await;
    assert_eq!(store.remove(&client.scope, Removal::Nothing).await, Ok(0));
    let reply = client.screen(&[], &[1, 2, 3]).await;
    assert!(reply.tombstones.is_empty() && !reply.counts.has_tombstones);

    client.park([alone(4)]).await;
    assert_eq!(store.remove(&client.scope, Removal::All).await, Ok(4));
    assert!(client.fetch(held[0].lane).await.is_none());
    let reply = client.change(|it| it.done = held).await;
    assert_eq!((reply.counts, reply.next_due), (Counts::default(), None));
}

async fn a_removal_from_an_offset_spares_what_the_log_will_not_bring(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let published = |second, mut append: Append| {
        for (_, parked) in &mut append.units {
            parked.unit.timestamp = Timestamp::from_second(second).ok();
        }
        append
    };
    let mut no_offset = published(20, alone(9000));
    no_offset.units[0].1.unit.offset = None;
    client
        .park([
            published(9, append("a", [8000])),
            published(10, append("b", [7000])),
            no_offset,
        ])
        .await;
    client
        .park([published(20, append("a", 0..5000)), alone(6000)])
        .await;
    let from = |offset, since| store.remove(&client.scope, Removal::From { offset, since });

    assert_eq!(from(2, Timestamp::from_second(10).ok()).await, Ok(5000));
    assert_eq!(client.listed(Some("a")).await, [8000, 0, 1]);
    let counts = Counts {
        units: 4,
        bytes: 4 * UNIT_BYTES,
        keys: 1,
        has_tombstones: false,
    };
    assert_eq!(client.counts().await, counts);
    assert_eq!(from(1, None).await, Ok(2));
    assert_eq!(client.listed(Some("a")).await, [0]);
}

async fn a_removal_by_partition_treats_each_by_itself(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let mut spread = append("a", 0..8);
    let partitions = [Some(0), Some(1), Some(2), None].into_iter().cycle();
    for ((_, parked), partition) in spread.units.iter_mut().zip(partitions) {
        parked.unit.partition = partition;
    }
    client.park([spread]).await;
    let (offset, since) = (2, None);
    let each = [(0, Removal::All), (1, Removal::From { offset, since })];
    let removal = Removal::ByPartition(each.into());
    assert_eq!(store.remove(&client.scope, removal).await, Ok(3));
    assert_eq!(client.listed(Some("a")).await, [1, 2, 3, 6, 7]);
}

on_stores!(
    a_removal_by_partition_treats_each_by_itself,
    keys_are_listed_fullest_first,
    units_are_listed_in_order_until_the_visitor_has_enough,
    an_operator_makes_a_selection_due,
    all_is_removed_leased_or_not,
    a_removal_from_an_offset_spares_what_the_log_will_not_bring,
);
