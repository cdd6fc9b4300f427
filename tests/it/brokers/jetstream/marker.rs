//! The end marker, as other producers see it.

use async_nats::jetstream::{self, kv};
use feedmill::Feed;
use feedmill::feed::Marker;
use serde_json::{Value, json};

use super::fixture::*;

/// Seals the stream, and returns the bucket and the marker's key.
async fn sealed(stream: &Stream) -> (kv::Store, String) {
    let marker = Marker::new("first");
    stream.feed().set_marker(Some(&marker)).await.unwrap();
    let context = jetstream::new(stream.client.clone());
    let bucket = context.get_key_value("feedmill").await.unwrap();
    (bucket, format!("marker.{}", stream.name()))
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn any_key_value_client_can_read_write_and_remove_the_marker() {
    let stream = Stream::new().await;
    stream.fill(2).await;
    let (feed, (bucket, key)) = (stream.feed(), sealed(&stream).await);
    let written = bucket.get(key.clone()).await.unwrap().unwrap();
    assert_eq!(written, r#"{"version":1,"run":"first","last_sequence":2}"#);

    bucket.delete(&key).await.unwrap();
    assert_eq!(feed.marker().await, Ok(None));
    bucket
        .put(&key, r#"{"run":"theirs"}"#.into())
        .await
        .unwrap();
    assert_eq!(feed.marker().await, Ok(Some(Marker::new("theirs"))));
    bucket.purge(&key).await.unwrap();
    assert_eq!(feed.marker().await, Ok(None));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_marker_that_cannot_be_read_is_an_error_until_it_is_removed() {
    let stream = Stream::new().await;
    let (feed, (bucket, key)) = (stream.feed(), sealed(&stream).await);
    for (value, words) in [
        (r#"{"version":2,"run":{}}"#, "version 2"),
        (r#"{"rnu":"a"}"#, "`run`"),
        ("", key.as_str()),
    ] {
        bucket.put(&key, value.to_owned().into()).await.unwrap();
        assert_fatal(feed.marker().await, words);
    }
    feed.set_marker(None).await.unwrap();
    assert_eq!(feed.marker().await, Ok(None));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_stream_made_anew_does_not_inherit_the_marker() {
    let stream = Stream::new().await;
    stream.fill(2).await;
    sealed(&stream).await;
    stream.api("STREAM.DELETE", "", Value::Null).await;
    stream
        .api("STREAM.CREATE", "", json!({"name": stream.name()}))
        .await;
    assert_eq!(stream.feed().marker().await, Ok(None));
}
