//! Whose a lane is: leases, serials and lost replies.

use std::sync::Arc;
use std::time::Duration;

use feedmill::store::*;

use crate::store::client::*;

async fn a_worker_cannot_touch_a_lane_that_is_not_its_own(store: Arc<dyn Store>) {
    let (mut owner, mut other) = (Client::new(&store), Client::new(&store));
    let theirs = owner.park_leased(append("theirs", [1, 2])).await;
    let free = owner.park_leased(append("free", [3, 4])).await;
    owner
        .change(|it| it.releases = vec![(free[0].lane, paused("x"))])
        .await;
    for at in [&theirs, &free] {
        let reply = other.change(|it| {
            (it.done, it.updates) = (
                vec![at[0]],
                vec![update(at[1], 9, Move::Alone(paused("y")))],
            );
            it.releases = vec![(at[0].lane, Wait::default())];
            (it.fetches, it.claim) = (vec![fetch(at[0].lane)], claim(Which::Due));
        });
        let reply = reply.await;
        assert!(reply.fetched[0].is_none() && reply.claimed.is_empty());
    }
    assert_eq!(offsets(&owner.fetch(theirs[0].lane).await.unwrap()), [1, 2]);
    assert_eq!(owner.listed(Some("free")).await, [3, 4]);
}

async fn a_lease_that_has_run_out_holds_until_another_worker_changes(store: Arc<dyn Store>) {
    let (mut slow, mut other) = (Client::new(&store), Client::new(&store));
    slow.lease = Duration::ZERO;
    let a = slow.park_leased(append("a", [1])).await[0];
    let b = slow.park_leased(alone(2)).await[0];
    other.screen(&["a"], &[1]).await;
    assert!(slow.fetch(a.lane).await.is_some());

    assert_eq!(other.change(|_| ()).await.next_due, Some(Duration::ZERO));
    assert!(slow.fetch(a.lane).await.is_none() && slow.fetch(b.lane).await.is_none());
    assert_eq!(other.claim(Which::Due).await.len(), 2);
}

async fn any_change_renews_the_lease_of_all_lanes(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    client.lease = Duration::ZERO;
    client.park_leased(append("a", [1])).await;
    client.lease = HOUR;
    client.change(|_| ()).await;
    assert!(other.claim(Which::Selected(None)).await.is_empty());
}

async fn a_late_call_fails_and_changes_nothing(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    let late = client.request(|it| it.appends = vec![append("late", [1])]);
    let held = client.park_leased(append("a", [2])).await[0];
    let repeated = client.request(|_| ());
    client.send(repeated.clone()).await.unwrap();
    for request in [late.clone(), repeated] {
        let error = store.exchange(&client.scope, request).await.unwrap_err();
        assert!(!error.is_fatal(), "{error}");
    }
    assert!(client.fetch(held.lane).await.is_some());

    // Nor is the serial forgotten when the worker has gone.
    client
        .change(|it| (it.leaves, it.lease) = (true, Duration::ZERO))
        .await;
    other.change(|_| ()).await;
    store.exchange(&client.scope, late).await.unwrap_err();
    assert_eq!(client.listed(None).await, [2]);
}

async fn lanes_leased_in_a_lost_reply_are_freed(store: Arc<dyn Store>) {
    let mut client = Client::new(&store);
    let kept = client.park_leased(append("kept", [1])).await[0];
    client.park([append("claimed", [2])]).await;
    let lost = client.request(|it| {
        it.appends = vec![leased(append("new", [3])), leased(append("kept", [4]))];
        it.claim = claim(Which::Due);
    });
    store.exchange(&client.scope, lost).await.unwrap();

    let mut again = heads(&client.claim(Which::Due).await);
    again.sort();
    assert_eq!(again, [[2], [3]]);
    assert_eq!(offsets(&client.fetch(kept.lane).await.unwrap()), [1, 4]);
    assert!(client.claim(Which::Due).await.is_empty());
}

async fn leaving_frees_every_lane_with_the_wait_that_it_had(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    client
        .park_leased(waiting(paused("a"), append("a", [1])))
        .await;
    client.park_leased(append("b", [2])).await;
    let theirs = other.park_leased(append("c", [3])).await[0];
    client.change(|it| it.leaves = true).await;
    assert_eq!(heads(&other.claim(Which::Due).await), [[2]]);
    let rest = other.claim(Which::Selected(None)).await;
    assert_eq!((rest.len(), rest[0].wait.why), (1, Why::Unavailable));
    assert!(other.fetch(theirs.lane).await.is_some());
}

async fn a_wake_ends_the_wait_of_free_and_leased_lanes(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    other
        .park_leased(waiting(paused("down"), append("leased", [1])))
        .await;
    let released = client.park_leased(alone(2)).await[0];
    client
        .park([waiting(paused("else"), append("down", [3]))])
        .await;
    client
        .change(|it| {
            it.releases = vec![(released.lane, paused("down"))];
            it.wakes = vec![key("down"), key("down")];
        })
        .await;
    assert_eq!(heads(&client.claim(Which::Due).await), [[2]]);
    other.change(|it| it.leaves = true).await;
    let woken = client.claim(Which::Due).await;
    assert_eq!(
        (heads(&woken), &woken[0].wait),
        (vec![vec![1]], &Wait::default())
    );
}

async fn next_due_is_when_a_claim_may_find_a_lane(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    other.change(|_| ()).await;
    let own = client.park_leased(append("own", [1])).await[0];
    assert_eq!(client.change(|_| ()).await.next_due, None);

    client
        .park([waiting(wait(Why::Retry, 3 * HOUR), alone(2))])
        .await;
    assert_near(client.change(|_| ()).await.next_due.unwrap(), 3 * HOUR);
    other.lease = 2 * HOUR;
    other.park_leased(append("theirs", [3])).await;
    assert_near(client.change(|_| ()).await.next_due.unwrap(), 2 * HOUR);

    client
        .change(|it| it.releases = vec![(own.lane, wait(Why::Retry, 5 * HOUR))])
        .await;
    assert_near(client.screen(&[], &[]).await.next_due.unwrap(), 2 * HOUR);
    client.park([alone(4)]).await;
    assert_eq!(client.screen(&[], &[]).await.next_due, Some(Duration::ZERO));
}

on_stores!(
    a_worker_cannot_touch_a_lane_that_is_not_its_own,
    a_lease_that_has_run_out_holds_until_another_worker_changes,
    any_change_renews_the_lease_of_all_lanes,
    a_late_call_fails_and_changes_nothing,
    lanes_leased_in_a_lost_reply_are_freed,
    leaving_frees_every_lane_with_the_wait_that_it_had,
    a_wake_ends_the_wait_of_free_and_leased_lanes,
    next_due_is_when_a_claim_may_find_a_lane,
);
