//! Connections that are shared, cut and silent.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{JetStream, Remedy, Settlement};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::fixture::*;
use crate::support::{Proxy, closed_port, eventually, within};

fn behind(stream: &Stream, proxy: &Proxy) -> JetStream {
    JetStream::new("orders", options(&proxy.url(), stream.name()))
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn feeds_with_one_login_share_one_connection() {
    let stream = Stream::new().await;
    let proxy = Proxy::to(&stream.site.url);
    let feeds: Vec<_> = (0..20).map(|_| behind(&stream, &proxy)).collect();
    let mut workers = join_all(feeds.iter().map(work)).await;
    feeds[0].close().await;
    stream.fill(1).await;
    assert_eq!(handle(&mut workers[1], 1).await, ["1"]);
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_dead_node_in_the_list_is_passed_over() {
    let stream = Stream::new().await;
    let mut options = stream.options();
    let dead = format!("nats://127.0.0.1:{}", closed_port());
    options.connection.urls.insert(0, dead.into());
    assert_eq!(JetStream::new("orders", options).check().await, Ok(()));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn receipts_outlast_a_lost_connection() {
    let stream = Stream::new().await;
    stream.fill(2).await;
    let proxy = Proxy::to(&stream.site.url);
    let mut worker = work(&behind(&stream, &proxy)).await;
    let held = take(&mut worker, 1).await;
    let receipts = [held[0].receipt.clone()];

    proxy.refuse();
    let lost = within("the loss", worker.reader.receive(Default::default())).await;
    assert_eq!(lost.unwrap_err().remedy(), Remedy::Retry);
    let unsent = worker.settler.settle(&Settlement::Ack, &receipts).await;
    assert_eq!(unsent.unwrap_err().remedy(), Remedy::Retry);

    proxy.restore();
    settle(&worker, Settlement::Ack, &held).await;
    assert_eq!(handle(&mut worker, 1).await, ["2"]);
    assert!(
        stream
            .feed()
            .depth(&durable("work"))
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_receipt_never_settles_a_unit_of_a_consumer_made_anew() {
    let stream = Stream::new().await;
    stream.fill(1).await;
    let proxy = Proxy::to(&stream.site.url);
    let mut old = work(&behind(&stream, &proxy)).await;
    let receipts = [take(&mut old, 1).await[0].receipt.clone()];

    proxy.refuse();
    // Consumers that were made within a second of each other pass for one.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    stream.api("CONSUMER.DELETE", ".work", Value::Null).await;
    stream
        .add_consumer("work", json!({"ack_wait": 600 * SECOND}))
        .await;
    let mut new = work(&stream.feed()).await;
    take(&mut new, 1).await;
    proxy.restore();
    let error = eventually("an answer", async || {
        let settled = old.settler.settle(&Settlement::Ack, &receipts).await;
        Some(settled.unwrap_err()).filter(|error| error.remedy() != Remedy::Retry)
    });
    assert_eq!(error.await.remedy(), Remedy::Reopen);
    assert_eq!(stream.consumer("work").await["num_ack_pending"], 1);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_silent_connection_is_given_up_within_45_seconds() {
    let stream = Stream::new().await;
    let proxy = Proxy::to(&stream.site.url);
    let mut worker = work(&behind(&stream, &proxy)).await;
    proxy.strand();

    // With no credit, only the connection's own pings can tell.
    tokio::time::pause();
    let since = Instant::now();
    let lost = timeout(
        Duration::from_secs(45),
        worker.reader.receive(Default::default()),
    )
    .await;
    tokio::time::resume();
    assert_eq!(lost.unwrap().unwrap_err().remedy(), Remedy::Retry);
    assert!(since.elapsed() > Duration::from_secs(10));

    stream.fill(1).await;
    assert_eq!(handle(&mut worker, 1).await, ["1"]);
}
