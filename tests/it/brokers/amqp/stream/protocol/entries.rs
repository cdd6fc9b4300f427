//! Batches, entries that cannot be read, retention, and a stream that goes away.

use std::sync::{Arc, Mutex};

use feedmill::feed::{Gaps, Remedy, Start};
use feedmill::pipeline::Until;
use feedmill::{CancellationToken, Feed, Outcome, Pipeline, Report, Unit, handler};
use lapin::types::AMQPValue;

use super::super::producer::{Producer, batch, gzip_batch, not_amqp, plain};
use super::super::{publish_segments, with_small_segments};
use super::{feed, holding, options};
use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, eventually, within};

on_both_versions!(
    an_entry_that_cannot_be_decoded_is_refused_alone,
    a_job_reads_batches_and_fails_by_name_at_those_it_cannot,
    only_retention_counts_as_a_loss,
    a_deleted_stream_ends_the_subscription_and_a_new_one_is_refused,
);

const NONE: u8 = 0;
const GZIP: u8 = 1;
const LZ4: u8 = 3;
const ZSTD: u8 = 4;

fn zstd_batch(count: u16, stated_size: usize, messages: &[u8]) -> Vec<u8> {
    let packed = zstd::encode_all(messages, 1).unwrap();
    batch(ZSTD, count, stated_size, &packed)
}

async fn an_entry_that_cannot_be_decoded_is_refused_alone(broker: Broker) {
    let mixed = [plain(2), not_amqp(), plain(4)].concat();
    let entries = [
        plain(0),
        not_amqp(),
        batch(NONE, 3, mixed.len(), &mixed),
        batch(GZIP, 5, 100, b"no gzip"),
    ];
    let scratch = holding(broker, &entries).await;
    let feed = feed(&scratch, broker);
    assert_eq!(feed.span().await.unwrap(), Some(0..=9));
    assert_eq!(peek(&feed, None).await.len(), 6);
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 6).await;
    let seen = taken.iter().map(|it| {
        let body = str::from_utf8(&it.unit.body).unwrap();
        (it.unit.offset.unwrap(), body, it.refused.is_some())
    });
    let expected = [
        (0, "0", false),
        (1, "just text", true),
        (2, "2", false),
        (3, "just text", true),
        (4, "4", false),
        (9, "no gzip", true),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    ack(&subscription, &taken).await;
    subscription.settler.close().await.unwrap();
    await_depth(&super::feed(&scratch, broker), 0, 0).await;
}

/// Runs a job as a new process would, and returns the units that it handled.
async fn job(scratch: &Scratch, broker: Broker) -> (Report, Vec<u64>) {
    let handled = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&handled);
    let note = handler::each(move |unit: Unit| {
        seen.lock().unwrap().push(number(&unit));
        async {}
    });
    let mut options = options(scratch, broker.stream_port());
    options.gaps = Gaps::Fail;
    let feed = Arc::new(feedmill::feed::AmqpStream::new("orders", options));
    let job = Pipeline::new(DURABLE, feed, note).until(Until::Empty);
    let report = within("a verdict", job.run(CancellationToken::new())).await;
    let mut handled = handled.lock().unwrap().clone();
    handled.sort_unstable();
    (report, handled)
}

async fn a_job_reads_batches_and_fails_by_name_at_those_it_cannot(broker: Broker) {
    let three = [plain(1), plain(2), plain(3)].concat();
    let entries = [
        gzip_batch(2),
        batch(LZ4, 3, three.len(), b"lz4"),
        zstd_batch(3, 65 << 20, &three),
        zstd_batch(3, 100, &vec![0; 65 << 20]),
        zstd_batch(3, three.len(), &three),
    ];
    let scratch = holding(broker, &entries).await;
    let too_large = "unpacks to more than the limit of 64 MiB";
    for (units, first, why) in [
        (&[7, 7][..], 2, "is compressed with lz4"),
        (&[], 5, too_large),
        (&[], 8, too_large),
    ] {
        let (report, handled) = job(&scratch, broker).await;
        assert_eq!((report.outcome, &handled[..]), (Outcome::Failed, units));
        let words = format!("offsets {first} to {} {why}", first + 2);
        assert!(
            report.error.as_ref().unwrap().contains(&words),
            "{report:?}"
        );
        // The last seek is into the middle of the next batch.
        let next = Start::Offset(if first == 8 { 12 } else { first + 3 });
        let feed = feed(&scratch, broker);
        eventually("a seek", async || feed.seek(&durable(), next).await.ok()).await;
    }
    for units in [&[2, 3][..], &[]] {
        let (report, handled) = job(&scratch, broker).await;
        let ending = (report.outcome, &handled[..], report.skipped);
        assert_eq!(ending, (Outcome::Completed, units, 0), "{report:?}");
    }
}

async fn only_retention_counts_as_a_loss(broker: Broker) {
    let scratch = with_small_segments(broker, 100_000).await;
    let feed = feed(&scratch, broker);
    publish_segments(&scratch, 1).await;
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 1).await;
    ack(&subscription, &taken).await;
    subscription.settler.close().await.unwrap();
    publish_segments(&scratch, 20).await;
    let audit = async || feed.audit(&durable(), None).await.ok()?;
    eventually("the audit to see the loss", audit).await;
    let mut subscription = subscribe(&feed).await;
    let received = within("units", subscription.reader.receive(credit(1))).await;
    let received = received.unwrap();
    let lost = received.dropped.expect("a loss");
    let oldest = match received.deliveries.first() {
        Some(first) => first.unit.offset,
        None => take(&mut subscription, 1).await[0].unit.offset,
    };
    assert_eq!((*lost.start(), Some(lost.end() + 1)), (1, oldest));

    // Each message begins a segment, and stored offsets lie between them.
    let scratch = Scratch::at(broker.url()).await;
    let segments = [("x-stream-max-segment-size-bytes", AMQPValue::LongInt(50))];
    scratch.declare("stream", table(segments)).await;
    let mut producer = Producer::to(broker, &scratch.name).await;
    for number in 0..5 {
        producer.store_offset(&scratch.name, number).await;
        producer.publish(&[plain(number)]).await;
    }
    let feed = super::feed(&scratch, broker);
    feed.seek(&durable(), Start::Offset(0)).await.unwrap();
    let taken = take(&mut subscribe(&feed).await, 5).await;
    assert_eq!(numbers(&taken), [0, 1, 2, 3, 4]);
    assert!(taken[4].unit.offset > Some(4));
}

async fn a_deleted_stream_ends_the_subscription_and_a_new_one_is_refused(broker: Broker) {
    let scratch = holding(broker, &[gzip_batch(3)]).await;
    let feed = feed(&scratch, broker);
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 3).await;
    ack(&subscription, &taken).await;
    scratch.delete().await;
    let error = failure(&mut subscription, credit(0)).await;
    assert_eq!(error.remedy(), Remedy::Reopen, "{error}");
    assert!(refusal(&feed, durable()).await.contains("does not exist"));
    scratch.declare("stream", table([])).await;
    scratch.fill(0..5).await;
    let error = refusal(&feed, durable()).await;
    assert!(error.contains("offset 2 has changed"), "{error}");
}
