//! Claims, fetches and their budget.

use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::Credit;
use feedmill::store::*;

use crate::store::client::*;

async fn a_claim_takes_the_lanes_that_were_due_first(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let due_in = |hours, append| waiting(wait(Why::Turn, HOUR * hours), append);
    client
        .park([
            due_in(3, alone(3)),
            due_in(1, alone(1)),
            due_in(2, alone(2)),
            alone(0),
        ])
        .await;
    assert_eq!(heads(&client.claim(Which::Due).await), [[0]]);
    let two = Claim {
        which: Which::Selected(None),
        lanes: 2,
        units: 0,
    };
    let reply = client.change(|it| it.claim = Some(two)).await;
    assert_eq!(heads(&reply.claimed), [[1], [2]]);
    assert_near(reply.next_due.unwrap(), 3 * HOUR);
}

async fn a_lane_that_must_be_tried_first_returns_one_unit(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let whys = [
        Why::Turn,
        Why::Retry,
        Why::Unavailable,
        Why::Failing,
        Why::Operator,
    ];
    for why in whys {
        let units = append(&format!("{why:?}"), [new_offset(), new_offset()]);
        client
            .park([waiting(wait(why, Duration::ZERO), units)])
            .await;
    }
    let claimed = client.claim(Which::Due).await;
    for (why, units) in whys.into_iter().zip([2, 1, 1, 1, 2]) {
        let head = &claimed.iter().find(|it| it.wait.why == why).unwrap().head;
        assert_eq!(
            (head.units.len(), head.last),
            (units, head.units[0].0 + 1),
            "{why:?}"
        );
    }
    client.change(|it| it.leaves = true).await;
    let selected = client.claim(Which::Selected(None)).await;
    assert_eq!(heads(&selected).concat().len(), 10);
}

async fn a_selection_is_a_key_and_all_that_waits_for_it(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    other.park_leased(waiting(paused("a"), alone(9))).await;
    let appends = [
        waiting(paused("a"), append("a", [1])),
        waiting(paused("a"), append("b", [2])),
        waiting(paused("a"), alone(3)),
        waiting(paused("x"), append("c", [4])),
        alone(5),
    ];
    client.park(appends).await;
    let mut listed = client.listed(Some("a")).await;
    listed.sort();
    assert_eq!(listed, [1, 2, 3, 9]);
    let mut claimed = heads(&client.claim(Which::Selected(Some(key("a")))).await);
    claimed.sort();
    assert_eq!(claimed, [[1], [2], [3]]);
    assert_eq!(
        heads(&client.claim(Which::Selected(Some(key("c")))).await),
        [[4]]
    );
}

async fn a_fetch_gives_the_units_after_a_position(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let at = client.park_leased(append("a", 0..600)).await;
    client.change(|it| it.done = at[100..500].to_vec()).await;
    let (lane, last) = (at[0].lane, at[599].position);
    let from = |after: usize, units| Fetch {
        lane,
        after: at[after].position,
        units,
    };
    let fetches = vec![
        from(97, 150),
        fetch(lane + 99),
        from(599, 9),
        from(0, 0),
        from(3, 2),
    ];
    let fetched = client.change(|it| it.fetches = fetches).await.fetched;
    let found: Vec<_> = fetched.iter().map(|it| it.as_ref().map(offsets)).collect();
    let across_the_gap = (98..100).chain(500..600).collect();
    assert_eq!(
        found,
        [
            Some(across_the_gap),
            None,
            Some(vec![]),
            Some(vec![]),
            Some(vec![4, 5])
        ]
    );
    assert!(fetched.iter().flatten().all(|it| it.last == last));
}

async fn fetches_and_then_the_claim_share_the_budget(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let a = client.park_leased(append("a", 0..3)).await[0].lane;
    let b = client.park_leased(append("b", 3..6)).await[0].lane;
    client.park([append("c", 6..9)]).await;
    client
        .park([waiting(wait(Why::Turn, HOUR), append("d", 9..12))])
        .await;
    let mut spend = async |units, bytes| {
        let reply = client.change(|it| {
            it.budget = Credit { units, bytes };
            (it.fetches, it.claim) = (vec![fetch(a), fetch(b)], claim(Which::Selected(None)));
        });
        let reply = reply.await;
        let fetched = reply
            .fetched
            .iter()
            .map(|it| it.as_ref().unwrap().units.len());
        (fetched.collect::<Vec<_>>(), heads(&reply.claimed))
    };
    assert_eq!(spend(0, PLENTY.bytes).await, (vec![0, 0], vec![]));
    assert_eq!(spend(4, PLENTY.bytes).await, (vec![3, 1], vec![]));
    assert_eq!(spend(99, 1).await, (vec![1, 0], vec![]));
    assert_eq!(
        spend(99, 6 * UNIT_BYTES as usize).await,
        (vec![3, 3], vec![])
    );
    assert_eq!(spend(8, PLENTY.bytes).await, (vec![3, 3], vec![vec![6, 7]]));
    // A lane that the budget did not reach is still free.
    assert_eq!(spend(99, PLENTY.bytes).await.1, [[9, 10, 11]]);
}

async fn thousands_of_lanes_are_claimed_and_released_at_once(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    client.park((0..2500).map(alone).collect::<Vec<_>>()).await;
    let claimed = client.claim(Which::Due).await;
    let mut found = heads(&claimed).concat();
    found.sort();
    assert_eq!(found, (0..2500).collect::<Vec<_>>());
    let (done, released) = claimed.split_at(1000);
    let reply = client.change(|it| {
        it.done = done
            .iter()
            .flat_map(|it| places(it.lane, &it.head))
            .collect();
        it.releases = released.iter().map(|it| (it.lane, paused("a"))).collect();
    });
    assert_near(reply.await.next_due.unwrap(), HOUR);
    assert_eq!(client.listed(Some("a")).await.len(), 1500);
}

on_stores!(
    a_claim_takes_the_lanes_that_were_due_first,
    a_lane_that_must_be_tried_first_returns_one_unit,
    a_selection_is_a_key_and_all_that_waits_for_it,
    a_fetch_gives_the_units_after_a_position,
    fetches_and_then_the_claim_share_the_budget,
    thousands_of_lanes_are_claimed_and_released_at_once,
);
