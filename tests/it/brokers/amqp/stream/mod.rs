//! Reading a stream: resuming, the tail, retention and a recreated stream.

mod gaps;
mod memory;
mod own_broker;
mod producer;
mod protocol;
mod stored;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use feedmill::feed::{
    AmqpStream, Checkpoint, Marker, Remedy, Settlement, Shortfall, Start, Subscribe,
};
use feedmill::{Feed, Unit};
use lapin::types::AMQPValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::fixture::*;
use super::relay::relay;
use crate::support::{Broker, Project, Proxy, eventually, within};

on_both_versions!(
    a_cut_repeats_only_what_was_not_settled,
    next_is_pinned_before_the_first_delivery,
    next_on_an_empty_stream_misses_nothing,
    next_misses_nothing_when_the_last_chunk_is_not_delivered,
    the_tail_is_exact_after_every_publish,
    an_empty_stream_counts_its_first_entry_at_once,
    a_stream_that_is_short_of_its_marker_is_not_drained,
    segment_gaps_are_not_reported_as_loss,
    entries_lost_to_retention_are_reported,
    a_recreated_stream_is_refused_until_a_seek,
    a_deleted_stream_ends_the_subscription,
    a_cancelled_consumer_is_replaced_and_repeats_nothing,
    a_checkpoint_that_retention_erased_is_refused_until_a_seek,
    a_queue_is_refused_as_a_stream_and_keeps_its_messages,
);

/// The class and method of `basic.consume-ok`.
const CONSUME_OK: &[u8] = &[0, 60, 0, 21];

/// Publishes the numbers below `count` in bulk, which on a busy machine is far quicker than `fill`.
async fn fill_in_bulk(scratch: &Scratch, count: u64) {
    let units: Vec<_> = (0..count).map(|n| Unit::new(n.to_string())).collect();
    let publisher = scratch.stream().publisher().await.unwrap();
    assert_eq!(publisher.publish(&units).await.unwrap(), []);
}

/// A pipeline `worker` on the stream, with these further keys.
fn project(scratch: &Scratch, keys: &str) -> Project {
    let Scratch { url, name, .. } = scratch;
    Project::new(&format!(
        "[feeds.orders]
        kind = 'amqp-stream'
        url = '{url}'
        stream = '{name}'
        [pipelines.worker]
        feed = 'orders'
        dead_letters = 'discard'
        {keys}"
    ))
}

async fn a_cut_repeats_only_what_was_not_settled(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..500).await;
    let proxy = Proxy::to(&scratch.url);
    let feed = AmqpStream::new("orders", scratch.options(&proxy.url()));
    let mut old = subscribe(&feed).await;
    let taken = take(&mut old, 400).await;
    assert_eq!(taken[7].unit.id.as_ref().unwrap().to_string(), "orders:7");
    ack(&old, &taken[..10]).await;
    ack(&old, &taken[20..]).await;
    proxy.cut();
    assert_eq!(failure(&mut old, credit(0)).await.remedy(), Remedy::Reopen);

    let mut new = subscribe(&feed).await;
    let again = take(&mut new, 110).await;
    assert_eq!(
        numbers(&again),
        (10..20).chain(400..500).collect::<Vec<_>>()
    );
    let late = old
        .settler
        .settle(&Settlement::Ack, &[taken[10].receipt.clone()])
        .await;
    assert_eq!(late.unwrap_err().remedy(), Remedy::Reopen);
    ack(&new, &again[10..]).await;
    let depth = feed.depth(&durable()).await.unwrap();
    assert_eq!(
        (depth.visible, depth.in_flight, depth.position),
        (0, 10, Some(10))
    );
}

fn from(start: Start) -> Subscribe {
    let mut request = Subscribe::new(durable());
    request.durable.start = start;
    request
}

async fn next_is_pinned_before_the_first_delivery(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..50).await;
    let proxy = Proxy::to(&scratch.url);
    let crashed = AmqpStream::new("orders", scratch.options(&proxy.url()));
    let _lost = subscribe_with(&crashed, &from(Start::Next)).await;
    proxy.refuse();
    scratch.fill(50..250).await;
    let mut subscription = subscribe_with(&scratch.stream(), &from(Start::Next)).await;
    assert_eq!(
        numbers(&take(&mut subscription, 200).await),
        (50..250).collect::<Vec<_>>()
    );
}

async fn next_on_an_empty_stream_misses_nothing(broker: Broker) {
    publish_while_next_is_resolved(broker, false).await;
}

/// On an empty stream the broker turns "last" into "next", and then looks at the log
/// again. A consumer at "last" never gets a chunk that is written between the two looks.
async fn next_misses_nothing_when_the_last_chunk_is_not_delivered(broker: Broker) {
    publish_while_next_is_resolved(broker, true).await;
}

async fn publish_while_next_is_resolved(broker: Broker, last_stays_silent: bool) {
    let scratch = Scratch::new(broker, "stream").await;
    let consuming = CancellationToken::new();
    let tell = consuming.clone();
    let consumers = Arc::new(AtomicUsize::new(0));
    // With a local checkpoint, the consumers are on the lock, at "next", and at "last".
    let watch = move |frame: &mut [u8]| {
        if frame[7..].starts_with(CONSUME_OK) {
            match consumers.fetch_add(1, Ordering::Relaxed) {
                1 => tell.cancel(),
                // Under another tag it gets nothing.
                2 if last_stays_silent => frame[12] = b'x',
                _ => {}
            }
        }
    };
    let feed = AmqpStream::new("orders", scratch.options(&relay(&scratch.url, watch).await));
    let (folder, mut request) = (tempfile::tempdir().unwrap(), from(Start::Next));
    request.durable.checkpoint = Checkpoint::Local(folder.path().into());
    let publish_meanwhile = async {
        within("the feed to look at the stream", consuming.cancelled()).await;
        scratch.fill(0..20).await;
    };
    let (mut subscription, ()) = tokio::join!(subscribe_with(&feed, &request), publish_meanwhile);
    assert_eq!(
        numbers(&take(&mut subscription, 20).await),
        (0..20).collect::<Vec<_>>()
    );
}

/// Holds the broker to sending a whole chunk before its next reply, which it does not promise.
async fn the_tail_is_exact_after_every_publish(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    let feed = scratch.stream();
    let publisher = feed.publisher().await.unwrap();
    let mut total = 0;
    for count in [1, 700, 2, 3000, 1, 40] {
        assert_eq!(
            publisher
                .publish(&vec![Unit::new("x"); count])
                .await
                .unwrap(),
            []
        );
        total += count as u64;
        assert_eq!(feed.depth(&durable()).await.unwrap().visible, total);
    }
}

async fn an_empty_stream_counts_its_first_entry_at_once(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    let feed = scratch.stream();
    feed.set_marker(Some(&Marker::new("nothing")))
        .await
        .unwrap();
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
    assert!(scratch.stream().depth(&durable()).await.unwrap().is_empty());
    scratch.fill(0..1).await;
    assert_eq!(feed.depth(&durable()).await.unwrap().visible, 1);
}

/// This is how a node looks whose replica is behind the producer's.
async fn a_stream_that_is_short_of_its_marker_is_not_drained(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..3).await;
    let feed = scratch.stream();
    feed.set_marker(Some(&Marker::new("r1"))).await.unwrap();
    let companion = format!("{}.feedmill.marker", scratch.name);
    let marker = br#"{"run":"r1","tail":5}"#;
    scratch
        .send("", &companion, marker, Default::default())
        .await;
    let mut subscription = subscribe(&feed).await;
    for (count, missing) in [(3, 2), (2, 0)] {
        let taken = take(&mut subscription, count).await;
        ack(&subscription, &taken).await;
        feed.marker().await.unwrap();
        let depth = feed.depth(&durable()).await.unwrap();
        assert_eq!(
            (depth.total(), depth.note.is_some()),
            (missing, missing > 0)
        );
        scratch.fill(3..3 + missing).await;
    }
}

/// Each of these units fills a segment by itself.
async fn publish_segments(scratch: &Scratch, count: usize) {
    for _ in 0..count {
        scratch
            .send("", &scratch.name, &[b'x'; 20_000], Default::default())
            .await;
    }
}

async fn with_small_segments(broker: Broker, max_bytes: i32) -> Scratch {
    let scratch = Scratch::at(broker.url()).await;
    let limits = table([
        (
            "x-stream-max-segment-size-bytes",
            AMQPValue::LongInt(10_000),
        ),
        ("x-max-length-bytes", AMQPValue::LongInt(max_bytes)),
    ]);
    scratch.declare("stream", limits).await;
    scratch
}

async fn segment_gaps_are_not_reported_as_loss(broker: Broker) {
    let scratch = with_small_segments(broker, 100_000).await;
    let feed = scratch.stream();
    let mut subscription = subscribe(&feed).await;
    let mut offsets = Vec::new();
    for _ in 0..12 {
        publish_segments(&scratch, 1).await;
        let taken = take(&mut subscription, 1).await;
        ack(&subscription, &taken).await;
        offsets.extend(taken[0].unit.offset);
        assert!(feed.depth(&durable()).await.unwrap().is_empty());
    }
    // Telling a gap from the loss of one entry rests on this.
    assert!(
        offsets.windows(2).all(|pair| pair[1] - pair[0] == 2),
        "{offsets:?}"
    );
    assert_eq!(feed.audit(&durable(), None).await.unwrap(), None);
}

async fn entries_lost_to_retention_are_reported(broker: Broker) {
    let scratch = with_small_segments(broker, 100_000).await;
    let feed = scratch.stream();
    publish_segments(&scratch, 1).await;
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 1).await;
    ack(&subscription, &taken).await;
    subscription.settler.close().await.unwrap();

    publish_segments(&scratch, 20).await;
    eventually("the audit to see the loss", async || {
        feed.audit(&durable(), None).await.unwrap()
    })
    .await;
    let mut subscription = subscribe(&feed).await;
    let received = within("units", subscription.reader.receive(credit(100)))
        .await
        .unwrap();
    let oldest = received.deliveries[0].unit.offset.unwrap();
    assert_eq!(received.dropped, Some(1..=oldest - 1));
    ack(&subscription, &received.deliveries).await;
    subscription.settler.close().await.unwrap();
    assert!(matches!(
        feed.audit(&durable(), None).await,
        Ok(Some(Shortfall::Dropped(_)))
    ));

    // Another process holds the loss against the same run, and not against a later job.
    let mut run = Marker::new("r1");
    run.started = Some(jiff::Timestamp::UNIX_EPOCH);
    assert!(
        scratch
            .stream()
            .audit(&durable(), Some(&run))
            .await
            .unwrap()
            .is_some()
    );
    assert_eq!(
        scratch.stream().audit(&durable(), None).await.unwrap(),
        None
    );
}

async fn a_recreated_stream_is_refused_until_a_seek(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..30).await;
    let feed = scratch.stream();
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 30).await;
    ack(&subscription, &taken).await;
    subscription.settler.close().await.unwrap();

    scratch.delete().await;
    scratch.declare("stream", table([])).await;
    scratch.fill(100..110).await;
    assert!(
        refusal(&feed, durable())
            .await
            .contains("it ends at offset 10")
    );
    scratch.fill(110..150).await;
    assert!(
        refusal(&feed, durable())
            .await
            .contains("offset 29 has changed")
    );
    assert!(
        scratch
            .stream()
            .depth(&durable())
            .await
            .unwrap_err()
            .is_fatal()
    );

    feed.seek(&durable(), Start::First).await.unwrap();
    let mut anew = subscribe(&feed).await;
    assert_eq!(numbers(&take(&mut anew, 1).await), [100]);
    assert_ne!(anew.limits.incarnation, subscription.limits.incarnation);
}

async fn a_deleted_stream_ends_the_subscription(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    let feed = scratch.stream();
    let mut subscription = subscribe(&feed).await;
    scratch.delete().await;
    assert_eq!(
        failure(&mut subscription, credit(1)).await.remedy(),
        Remedy::Reopen
    );
    assert!(refusal(&feed, durable()).await.contains("does not exist"));
}

/// Relays to the broker at `url`, and tells the client of a `basic.cancel` after this many deliveries.
async fn cancelling_relay(url: &str, deliveries: usize) -> String {
    const DELIVER: &[u8] = &[0, 60, 0, 60];
    let mut url = url::Url::parse(url).unwrap();
    let server = url.socket_addrs(|| None).unwrap()[0];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port()))
        .unwrap();
    let pass_on = async move |client: TcpStream| -> std::io::Result<()> {
        let (mut from_client, mut to_client) = client.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(server).await?.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
        let (mut seen, mut cancelled) = (0, None);
        loop {
            let mut frame = vec![0; 7];
            from_server.read_exact(&mut frame).await?;
            frame.resize(
                8 + u32::from_be_bytes(frame[3..7].try_into().unwrap()) as usize,
                0,
            );
            from_server.read_exact(&mut frame[7..]).await?;
            let (channel, is_method) = ([frame[1], frame[2]], frame[0] == 1);
            let is_delivery = is_method && frame[7..].starts_with(DELIVER);
            seen += usize::from(is_delivery);
            if is_delivery && seen == deliveries {
                let tag = &frame[11..=11 + usize::from(frame[11])];
                let cancel = [&[0, 60, 0, 30], tag, &[1]].concat();
                let length = (cancel.len() as u32).to_be_bytes();
                to_client
                    .write_all(&[&frame[..3], &length, &cancel, &[0xce]].concat())
                    .await?;
                cancelled = Some(channel);
            }
            // A cancelled consumer gets nothing more.
            if cancelled == Some(channel) && (is_delivery || !is_method) {
                continue;
            }
            cancelled.take_if(|cancelled| *cancelled == channel);
            to_client.write_all(&frame).await?;
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move { pass_on(client).await });
        }
    });
    url.into()
}

/// RabbitMQ 4.3 cancels a consumer at `consumer_timeout`, where earlier versions close its channel.
async fn a_cancelled_consumer_is_replaced_and_repeats_nothing(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    fill_in_bulk(&scratch, 3000).await;
    let url = cancelling_relay(&scratch.url, 2000).await;
    let mut subscription = subscribe(&AmqpStream::new("orders", scratch.options(&url))).await;
    let taken = take(&mut subscription, 3000).await;
    assert_eq!(numbers(&taken), (0..3000).collect::<Vec<_>>());
    ack(&subscription, &taken).await;
}

async fn a_checkpoint_that_retention_erased_is_refused_until_a_seek(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..10).await;
    let mut companion = Scratch::at(broker.url()).await;
    companion.name = format!("{}.feedmill.checkpoint.{DURABLE}", scratch.name);
    let limits = table([
        (
            "x-stream-max-segment-size-bytes",
            AMQPValue::LongInt(10_000),
        ),
        ("x-max-length-bytes", AMQPValue::LongInt(10_000)),
    ]);
    companion.declare("stream", limits).await;
    let feed = scratch.stream();
    feed.seek(&durable(), Start::Offset(4)).await.unwrap();
    // Claims that fill a segment each push the checkpoint out, as time would under `max-age`.
    let claim = format!(r#"{{"version":1,"claim":1{}}}"#, " ".repeat(20_000));
    eventually("the checkpoint to be erased", async || {
        companion
            .send("", &companion.name, claim.as_bytes(), Default::default())
            .await;
        companion
            .send("", &companion.name, br#"{"claim":2}"#, Default::default())
            .await;
        feed.depth(&durable())
            .await
            .err()
            .filter(|error| error.is_fatal())
    })
    .await;
    let error = refusal(&feed, from(Start::Next).durable).await;
    assert!(
        error.contains(&companion.name) && error.contains("`max-age`"),
        "{error}"
    );

    feed.seek(&durable(), Start::Offset(4)).await.unwrap();
    assert_eq!(numbers(&take(&mut subscribe(&feed).await, 1).await), [4]);
}

async fn a_queue_is_refused_as_a_stream_and_keeps_its_messages(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    scratch.fill(0..3).await;
    let error = match scratch.stream().subscribe(&Subscribe::new(durable())).await {
        Ok(subscription) => failure(&mut subscription.unwrap(), credit(3)).await,
        Err(error) => error,
    };
    assert!(error.is_fatal(), "{error}");
    await_depth(&scratch.queue(), 3, 0).await;
}
