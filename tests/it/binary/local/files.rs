//! What is on disk: where it goes, its format, and what damage to it does.

use std::fs;

use feedmill::feed::{Marker, Remedy, Shortfall, Start};
use feedmill::{FeedError, HeaderValue, Headers};

use super::*;
use crate::support::{refusals, remedies};

fn alter(scratch: &Scratch, sql: &str) {
    fs::create_dir_all(scratch.database().parent().unwrap()).unwrap();
    rusqlite::Connection::open(scratch.database())
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

#[track_caller]
fn assert_fatal<T>(result: Result<T, FeedError>, words: &str) {
    let error = result.err().expect("an error");
    let text = error.to_string();
    assert!(
        error.is_fatal() && text.contains(words) && text.contains("log.feed"),
        "{error:?}"
    );
}

fn unit_with_every_type() -> Unit {
    let mut unit = Unit::new(&b"\xff\0"[..]).with_key("k");
    unit.headers = Headers::from_iter([
        ("a", HeaderValue::Null),
        ("a", "é".into()),
        ("b", HeaderValue::Bytes(vec![0xff])),
        ("c", true.into()),
        ("d", HeaderValue::Int(-2)),
        ("e", HeaderValue::Float(1.5)),
        (
            "f",
            HeaderValue::Decimal {
                scale: 2,
                value: 314,
            },
        ),
        ("g", HeaderValue::Time(u64::MAX)),
        (
            "h",
            HeaderValue::List(vec![HeaderValue::Table(Headers::from_iter([("i", false)]))]),
        ),
    ]);
    unit
}

fn content(unit: &Unit) -> (&[u8], Option<&str>, &Headers) {
    (&unit.body, unit.key.as_deref(), &unit.headers)
}

#[tokio::test]
async fn a_version_1_database_with_losses_and_every_header_type_opens() {
    let scratch = Scratch::new();
    alter(
        &scratch,
        include_str!("../../../fixtures/v1/local-losses.sql"),
    );
    let feed = &scratch.feed;
    let mut marker = Marker::new("nightly");
    marker.started = Some("2026-01-05T09:00:00Z".parse().unwrap());
    assert_eq!(feed.marker().await, Ok(Some(marker)));
    assert!(matches!(
        feed.audit(&durable("d"), None).await,
        Ok(Some(Shortfall::Dropped(_)))
    ));

    let received = Worker::of(feed, durable("d"))
        .await
        .0
        .reader
        .try_receive(credit(9))
        .await
        .unwrap();
    assert_eq!(received.dropped, Some(38..=40));
    let units: Vec<_> = received
        .deliveries
        .into_iter()
        .map(|delivery| delivery.unit)
        .collect();
    let expected = [Unit::new("held"), unit_with_every_type()];
    assert!(units.iter().map(content).eq(expected.iter().map(content)));
    assert_eq!([units[0].offset, units[1].offset], [Some(41), Some(43)]);
    assert_eq!(units[0].timestamp, "2026-01-05T10:00:00Z".parse().ok());
    publish(feed, 44..45).await;
    assert_eq!(retained(feed).await, [41, 42, 43, 44]);
}

#[tokio::test]
async fn a_unit_that_cannot_be_stored_is_refused_alone() {
    let Scratch { feed, dir: _dir } = Scratch::new();
    let nested = (0..200).fold(HeaderValue::Null, |inner, _| HeaderValue::List(vec![inner]));
    let units = [
        unit_with_every_type(),
        Unit::new(vec![0; (128 << 20) + 1]),
        Unit::new("").with_header("deep", nested),
        Unit::new("").with_key(""),
    ];
    let failures = refusals(&feed, &units).await;
    assert_eq!(remedies(&failures), [(1, Remedy::Skip), (2, Remedy::Skip)]);
    assert!(
        peek(&feed, None)
            .await
            .iter()
            .map(content)
            .eq([&units[0], &units[3]].map(content))
    );
}

#[tokio::test]
async fn nothing_is_created_until_something_is_written() {
    let dir = TempDir::new().unwrap();
    let feed = LocalFeed::new("log", LocalOptions::new(dir.path().join("deep/state")));
    feed.check().await.unwrap();
    feed.set_marker(None).await.unwrap();
    feed.trim().await.unwrap();
    feed.forget(&durable("d")).await.unwrap();
    publish(&feed, 0..0).await;
    assert_eq!(feed.purge(&[]).await, Ok(Some(0)));
    assert_eq!(counts(&feed, "d").await, [0, 0, 0]);
    assert!(retained(&feed).await.is_empty());
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    publish(&feed, 0..1).await;
    assert!(dir.path().join("deep/state/log.feed/log.sqlite").exists());
}

#[tokio::test]
async fn every_name_has_a_folder_of_its_own_inside_the_state_directory() {
    let dir = TempDir::new().unwrap();
    let (state, absolute) = (dir.path().join("state"), dir.path().join("elsewhere"));
    let names = [
        "",
        ".",
        "..",
        "../up",
        "a/b",
        "a%2Fb",
        "nul\0",
        absolute.to_str().unwrap(),
    ];
    for name in names {
        let feed = LocalFeed::new(name, LocalOptions::new(&state));
        publish(&feed, 0..1).await;
        assert_eq!(retained(&feed).await, [0]);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    assert_eq!(fs::read_dir(state).unwrap().count(), names.len());
}

#[tokio::test]
async fn many_may_create_one_feed_at_once() {
    let scratch = Scratch::new();
    let feeds: Vec<_> = (0..8).map(|_| scratch.reopened()).collect();
    futures_util::future::join_all(feeds.iter().map(|feed| publish(feed, 0..1))).await;
    assert_eq!(retained(&scratch.feed).await, Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let scratch = Scratch::new();
    publish(&scratch.reopened(), 0..1).await;
    alter(&scratch, "PRAGMA user_version = 2");
    assert_fatal(scratch.feed.check().await, "format version 2");
}

#[tokio::test]
async fn a_damaged_file_is_an_error_and_never_an_empty_feed() {
    let scratch = Scratch::new();
    publish(&scratch.feed, 0..5000).await;
    scratch.feed.close().await;
    let whole = fs::read(scratch.database()).unwrap();
    for damaged in [
        &[][..],
        b"not a database, but long enough to have a header",
        &whole[..whole.len() / 2],
    ] {
        fs::write(scratch.database(), damaged).unwrap();
        assert_fatal(scratch.feed.depth(&durable("d")).await, "is damaged");
        assert_fatal(
            scratch.feed.subscribe(&Subscribe::new(durable("d"))).await,
            "is damaged",
        );
        scratch.feed.close().await;
    }
}

#[tokio::test]
async fn a_state_directory_that_is_a_file_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_fatal(
        LocalFeed::new("log", LocalOptions::new(file.path()))
            .check()
            .await,
        "state_dir",
    );
}

#[tokio::test]
async fn damaged_entries_are_never_delivered_and_a_seek_gets_past_them() {
    let scratch = Scratch::new();
    for first in [0, 2, 4] {
        publish(&scratch.feed, first..first + 2).await;
    }
    alter(
        &scratch,
        "UPDATE chunks SET data = unhex(replace(hex(data), '33', '39')) WHERE start = 2",
    );
    let mut worker = Worker::of(&scratch.feed, durable("d")).await;
    assert_eq!(worker.take(9).await, [0, 1]);
    assert_fatal(
        worker.0.reader.try_receive(credit(9)).await,
        "entries 2 to 3",
    );
    drop(worker);
    scratch
        .feed
        .seek(&durable("d"), Start::Offset(4))
        .await
        .unwrap();
    assert_eq!(
        Worker::of(&scratch.feed, durable("d")).await.take(9).await,
        [4, 5]
    );
}
