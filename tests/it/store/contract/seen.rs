//! The values that `dedupe` has seen.

use std::sync::Arc;
use std::time::Duration;

use feedmill::store::*;

use crate::store::client::*;
use crate::support::eventually;

async fn a_value_is_seen_once_it_has_succeeded_and_only_in_its_scope(store: Arc<dyn Store>) {
    let (client, mut other) = (Client::new(&store), Client::new(&store));
    other.scope.durable = "other".into();
    assert_eq!(client.seen([], [1, 2], HOUR).await, [false; 2]);
    let seen = client.seen([1, 3, 1], [2, 1, 1, 3], HOUR).await;
    assert_eq!(seen, [false, true, true, true]);
    assert_eq!(client.seen([], [3, 2], HOUR).await, [true, false]);
    assert_eq!(other.seen([2], [1], HOUR).await, [false]);
    assert_eq!(client.seen([], [2], Duration::MAX).await, [false]);
    assert_eq!(client.counts().await, Counts::default());
}

async fn a_window_begins_at_the_last_success(store: Arc<dyn Store>) {
    let client = Client::new(&store);
    client.seen([1, 2], [], HOUR).await;
    // The store's clock is the real one, so try until a window falls between the two successes.
    let short = Duration::from_millis(100);
    eventually("only the value that succeeded again is seen", async || {
        client.seen([2], [], HOUR).await;
        (client.seen([], [1, 2], short).await == [false, true]).then_some(())
    })
    .await;
    assert_eq!(client.seen([], [1], HOUR).await, [true]);
}

async fn recording_removes_what_has_expired(store: Arc<dyn Store>) {
    let client = Client::new(&store);
    client.seen(0..100, [], HOUR).await;
    client.seen(100..200, [], Duration::ZERO).await;
    assert_eq!(client.seen([], 0..100, HOUR).await, [false; 100]);
}

async fn only_clearing_forgets_values(store: Arc<dyn Store>) {
    let (mut client, mut other) = (Client::new(&store), Client::new(&store));
    other.scope.feed = "other".into();
    store.clear_seen(&client.scope).await.unwrap();
    client.seen([1], [], HOUR).await;
    other.seen([1], [], HOUR).await;
    client.park([alone(1)]).await;
    store.remove(&client.scope, Removal::All).await.unwrap();
    assert_eq!(client.seen([], [1], HOUR).await, [true]);

    client.park([alone(2)]).await;
    store.clear_seen(&client.scope).await.unwrap();
    assert_eq!(client.seen([2], [1, 2], HOUR).await, [false, true]);
    assert_eq!(other.seen([], [1], HOUR).await, [true]);
    assert_eq!(client.counts().await.units, 1);
}

on_stores!(
    a_value_is_seen_once_it_has_succeeded_and_only_in_its_scope,
    a_window_begins_at_the_last_success,
    recording_removes_what_has_expired,
    only_clearing_forgets_values,
);
