//! An end marker that is kept in a file.

use std::fs;
use std::sync::Arc;

use feedmill::feed::{FileMarked, Marker};

use super::*;

fn marked() -> (FileMarked, PathBuf, Scratch) {
    let scratch = Scratch::new();
    let path = scratch.dir.path().join("done.json");
    (
        FileMarked::new(Arc::new(scratch.reopened()), &path),
        path,
        scratch,
    )
}

fn nightly() -> Marker {
    let mut marker = Marker::new("nightly");
    marker.started = Some("2026-01-05T10:00:00Z".parse().unwrap());
    marker
}

#[tokio::test]
async fn only_the_marker_goes_to_the_file() {
    let (feed, path, inner) = marked();
    assert_eq!(feed.marker().await, Ok(None));
    publish(&feed, 0..2).await;
    feed.set_marker(Some(&nightly())).await.unwrap();
    assert_eq!(feed.marker().await, Ok(Some(nightly())));
    let mut sealed = nightly();
    sealed.sealed = Some("2026-01-05T10:20:00Z".parse().unwrap());
    feed.set_marker(Some(&sealed)).await.unwrap();
    assert_eq!(feed.marker().await, Ok(Some(sealed)));
    assert_eq!(feed.span().await, Ok(Some(0..=1)));
    assert_eq!(inner.feed.marker().await, Ok(None));
    assert_eq!(retained(&inner.feed).await, [0, 1]);
    for _ in 0..2 {
        feed.set_marker(None).await.unwrap();
        assert!(!path.exists());
    }
}

#[tokio::test]
async fn version_1_and_a_bare_run_are_read() {
    let (feed, path, _scratch) = marked();
    let samples = [
        (
            r#"{"version":1,"run":"nightly","started":"2026-01-05T10:00:00Z"}"#,
            nightly(),
        ),
        ("\u{feff}{\"run\": \"7\"}\r\n", Marker::new("7")),
    ];
    for (text, marker) in samples {
        fs::write(&path, text).unwrap();
        assert_eq!(feed.marker().await, Ok(Some(marker)));
    }
}

#[tokio::test]
async fn a_bad_file_is_a_fatal_error_that_names_it() {
    let (feed, path, _scratch) = marked();
    let samples = [
        ("", "empty"),
        (r#"{"run":"nigh"#, "cut off"),
        (r#"{"version":2,"run":{}}"#, "format version 2"),
        (r#"{"version":"2","run":"a"}"#, "not a JSON object"),
        (r#"[1,"a",null]"#, "not a JSON object"),
        ("{}", "`run`"),
    ];
    for (text, cause) in samples {
        fs::write(&path, text).unwrap();
        let error = feed.marker().await.unwrap_err();
        let text = error.to_string();
        assert!(
            error.is_fatal() && text.contains(cause) && text.contains("done.json"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_mangled_file_is_never_taken_for_no_marker() {
    let (feed, path, _scratch) = marked();
    feed.set_marker(Some(&nightly())).await.unwrap();
    let whole = fs::read(&path).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for length in 0..whole.trim_ascii().len() {
        fs::write(&path, &whole[..length]).unwrap();
        assert!(feed.marker().await.unwrap_err().is_fatal());
        for _ in 0..4 {
            let mut mangled = whole.clone();
            mangled[length] = random.u8(..);
            fs::write(&path, mangled).unwrap();
            assert!(
                feed.marker()
                    .await
                    .map_or_else(|error| error.is_fatal(), |marker| marker.is_some())
            );
        }
    }
}
