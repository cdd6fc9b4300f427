//! The cursors of `feedmill::memory`, under paused time.

use std::time::Duration;

use feedmill::memory::{Cursor, MemoryStream};
use tokio::time::{Instant, sleep, timeout};

const WAIT: Duration = Duration::from_secs(30);

fn one_entry() -> (MemoryStream, Cursor, Cursor) {
    let stream = MemoryStream::new();
    stream.publish("entry");
    let (one, other) = (stream.cursor("work", WAIT), stream.cursor("work", WAIT));
    (stream, one, other)
}

/// The next delivery's count and how many seconds it took, unless none comes in a day.
async fn next(cursor: &mut Cursor) -> Option<(u32, u64)> {
    let since = Instant::now();
    let next = timeout(Duration::from_secs(86_400), cursor.next())
        .await
        .ok()?;
    Some((next.unwrap().unwrap().deliveries, since.elapsed().as_secs()))
}

#[tokio::test(start_paused = true)]
async fn a_delivery_is_withheld_for_its_ack_wait_but_not_from_another_durable() {
    let (stream, mut one, mut other) = one_entry();
    assert_eq!(next(&mut one).await, Some((1, 0)));
    assert_eq!(next(&mut stream.cursor("audit", WAIT)).await, Some((1, 0)));
    assert_eq!(next(&mut other).await, Some((2, 30)));
    other.ack().await.unwrap();
    assert_eq!(next(&mut one).await, None);
    assert_eq!(stream.acknowledged("work"), 1);
}

#[tokio::test(start_paused = true)]
async fn in_progress_starts_the_wait_again_and_settles_nothing() {
    let (_stream, mut one, mut other) = one_entry();
    next(&mut one).await;
    sleep(Duration::from_secs(20)).await;
    one.in_progress().await.unwrap();
    assert_eq!(next(&mut other).await, Some((2, 30)));
}

#[tokio::test(start_paused = true)]
async fn a_nak_is_due_after_its_delay_even_beyond_the_ack_wait() {
    let (_stream, mut one, mut other) = one_entry();
    next(&mut one).await;
    one.nak(Duration::from_secs(100)).await.unwrap();
    assert!(one.ack().await.is_err(), "nothing is current");
    drop(one);
    assert_eq!(next(&mut other).await, Some((2, 100)));
}

#[tokio::test(start_paused = true)]
async fn a_terminated_entry_never_comes_again_and_is_not_done() {
    let (stream, mut one, mut other) = one_entry();
    next(&mut one).await;
    one.term(Some("no such customer")).await.unwrap();
    assert_eq!(next(&mut other).await, None);
    assert_eq!(stream.acknowledged("work"), 0);
    let ended = stream.terminations("work").remove(0);
    assert_eq!(
        (ended.offset, ended.reason.as_deref()),
        (1, Some("no such customer"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_dropped_cursor_gives_back_at_once_but_only_what_is_still_its_own() {
    let (stream, mut one, mut other) = one_entry();
    next(&mut one).await;
    drop(one);
    assert_eq!(next(&mut other).await, Some((2, 0)));

    let mut third = stream.cursor("work", WAIT);
    assert_eq!(next(&mut third).await, Some((3, 30)));
    drop(other);
    assert_eq!(next(&mut stream.cursor("work", WAIT)).await, Some((4, 30)));
}

#[tokio::test(start_paused = true)]
async fn closing_the_stream_ends_a_waiting_cursor() {
    let stream = MemoryStream::new();
    let mut cursor = stream.cursor("work", WAIT);
    let close = async {
        sleep(WAIT).await;
        stream.close();
    };
    assert_eq!(tokio::join!(cursor.next(), close).0, Ok(None));
}
