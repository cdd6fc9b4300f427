//! A server that is out of reach, full or locked.

use feedmill::store::*;

use super::Schema;
use crate::store::client::*;
use crate::support::{Proxy, eventually, postgres_url};

/// Waits until a session waits for a lock that `holder` has.
async fn until_blocked_by(holder: &tokio_postgres::Client) {
    let waiting =
        "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    let probe = async || holder.query(waiting, &[]).await.unwrap().pop();
    eventually("a session that waits", probe).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_server_that_is_down_is_named_and_reached_again() {
    let proxy = Proxy::to(&postgres_url());
    let mut client = Client::new(&Schema::new().open_at(&proxy.url()));
    client.park([alone(1)]).await;
    proxy.refuse();
    let words = format!("PostgreSQL at 127.0.0.1:{} is down", proxy.port());
    for _ in ["the old connection", "a new one"] {
        assert_error(&client.try_change(|_| ()).await.unwrap_err(), false, &words);
    }
    proxy.restore();
    assert_eq!(client.listed(None).await, [1]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_call_on_a_silent_connection_ends_and_the_next_gets_through() {
    let proxy = Proxy::to(&postgres_url());
    let mut client = Client::new(&Schema::new().open_at(&proxy.url()));
    client.park([alone(1)]).await;
    proxy.strand();
    tokio::time::pause();
    assert_error(
        &client.try_change(|_| ()).await.unwrap_err(),
        false,
        "did not answer in 30s",
    );
    tokio::time::resume();
    assert_eq!(client.listed(None).await, [1]);
}

/// A trigger gives the error of a full disk, midway through the call.
#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_full_server_is_named_and_the_call_changes_nothing() {
    let schema = Schema::new();
    let mut client = Client::new(&schema.open());
    let done = client.park_leased(append("a", [1])).await;
    let fill = "
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN RAISE disk_full USING DETAIL = ''a body''; END';
        CREATE TRIGGER no_space BEFORE INSERT ON feedmill_tombstones EXECUTE FUNCTION no_space()";
    schema.run(fill).await;
    let change = |it: &mut Changes| (it.done, it.appends) = (done.clone(), vec![append("a", [2])]);
    let error = client.try_change(change).await.unwrap_err();
    assert_error(&error, false, "is full");
    assert!(!error.to_string().contains("a body"), "{error}");
    assert_eq!(client.listed(None).await, [1]);

    schema.run("DROP FUNCTION no_space CASCADE").await;
    client.change(change).await;
    assert_eq!(client.listed(None).await, [2]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_locked_scope_delays_no_read_and_no_other_pipeline() {
    let schema = Schema::new();
    let store = schema.open();
    let [mut blocked, reader, mut other] = [(); 3].map(|()| Client::new(&store));
    other.scope.feed = "other".into();
    blocked.park([alone(1)]).await;
    let holder = schema
        .run("BEGIN; SELECT FROM feedmill_scopes FOR UPDATE")
        .await;

    let impatient = format!("{}?options=-c%20lock_timeout%3D20", postgres_url());
    let error = Client::new(&schema.open_at(&impatient))
        .try_change(|_| ())
        .await;
    assert_error(&error.unwrap_err(), false, "is busy");

    tokio::select! {
        _ = blocked.park([alone(2)]) => panic!("the lock was ignored"),
        () = async {
            until_blocked_by(&holder).await;
            other.park([alone(1)]).await;
            assert_eq!(reader.screen(&[], &[1]).await.tombstones, [origin(1)]);
            store.sweep(&reader.scope, Sweep::Below(0)).await.unwrap();
        } => {}
    }
    // The call was dropped, so it does nothing once the lock is free.
    drop(holder);
    blocked.park([alone(3)]).await;
    assert_eq!(reader.listed(None).await, [1, 3]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_worker_that_freezes_in_a_transaction_loses_its_lock() {
    let schema = Schema::new();
    let mut other = Client::new(&schema.open());
    other.park([alone(1)]).await;
    let short = "options=-c%20idle_in_transaction_session_timeout%3D300";
    let mut frozen = Client::new(&schema.open_at(&format!("{}?{short}", postgres_url())));

    // It gets the lock when the holder lets go, and is not polled again until the end.
    let holder = schema
        .run("BEGIN; SELECT FROM feedmill_scopes FOR UPDATE")
        .await;
    let mut call = Box::pin(frozen.try_change(|it| it.appends = vec![alone(2)]));
    tokio::select! {
        _ = &mut call => panic!("the lock was ignored"),
        () = until_blocked_by(&holder) => {}
    }
    let locker = holder.query_one("SELECT xmax::text FROM feedmill_scopes", &[]);
    let first: String = locker.await.unwrap().get(0);
    holder.batch_execute("COMMIT").await.unwrap();
    let is_taken = "SELECT FROM feedmill_scopes WHERE xmax::text <> $1";
    let probe = async || holder.query(is_taken, &[&first]).await.unwrap().pop();
    eventually("the frozen worker to get the lock", probe).await;
    other.park([alone(3)]).await;
    assert!(!call.await.unwrap_err().is_fatal());
    assert_eq!(other.listed(None).await, [1, 3]);
}
