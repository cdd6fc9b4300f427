//! Entries of stream-protocol producers that the broker does not deliver over AMQP 0-9-1.

use std::sync::{Arc, Mutex};

use feedmill::feed::{AmqpStream, Gaps, Start};
use feedmill::pipeline::Until;
use feedmill::{CancellationToken, Feed, Outcome, Pipeline, Report, Unit, handler};

use super::producer::{Producer, gzip_batch, not_amqp, plain};
use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, eventually, within};

on_both_versions!(
    an_entry_that_is_not_amqp_fails_at_its_offset_until_a_seek,
    an_unreadable_last_entry_fails_a_rerun_at_its_offset_too,
);

async fn holding(broker: Broker, entries: &[Vec<u8>]) -> Scratch {
    let scratch = Scratch::new(broker, "stream").await;
    Producer::to(broker, &scratch.name)
        .await
        .publish(entries)
        .await;
    scratch
}

fn feed(scratch: &Scratch, gaps: Gaps) -> AmqpStream {
    let mut options = scratch.options(&scratch.url);
    options.gaps = gaps;
    AmqpStream::new("orders", options)
}

/// Runs a job as a new process would, and returns the units that it handled.
async fn job(scratch: &Scratch, gaps: Gaps) -> (Report, Vec<u64>) {
    let handled = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&handled);
    let note = handler::each(move |unit: Unit| {
        seen.lock().unwrap().push(number(&unit));
        async {}
    });
    let job = Pipeline::new(DURABLE, Arc::new(feed(scratch, gaps)), note).until(Until::Empty);
    let report = within("a verdict", job.run(CancellationToken::new())).await;
    let handled = handled.lock().unwrap().clone();
    (report, handled)
}

async fn completes(scratch: &Scratch, gaps: Gaps, units: &[u64], skipped: u64) {
    let (report, handled) = job(scratch, gaps).await;
    assert_eq!(
        (report.outcome, &handled[..], report.skipped),
        (Outcome::Completed, units, skipped),
        "{report:?}"
    );
}

/// Returns the units that it handled first.
async fn fails(scratch: &Scratch, gaps: Gaps, words: &str) -> Vec<u64> {
    let (report, handled) = job(scratch, gaps).await;
    assert_eq!(report.outcome, Outcome::Failed, "{report:?}");
    assert!(report.error.as_ref().unwrap().contains(words), "{report:?}");
    handled
}

async fn fails_twice_after(scratch: &Scratch, gaps: Gaps, units: &[u64], words: &str) {
    assert_eq!(fails(scratch, gaps, words).await, units);
    assert_eq!(fails(scratch, gaps, words).await, [0; 0]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_counts_a_compressed_batch_as_skipped_unless_it_is_ignored() {
    for (gaps, skipped) in [(Gaps::Warn, 1000), (Gaps::Ignore, 0)] {
        let scratch = holding(Broker::RabbitMq4, &[plain(1), gzip_batch(1000), plain(2)]).await;
        completes(&scratch, gaps, &[1, 2], skipped).await;
        completes(&scratch, gaps, &[], 0).await;
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_has_its_position_on_the_held_unit_behind_a_gap() {
    let scratch = holding(Broker::RabbitMq4, &[plain(1), gzip_batch(10), plain(2)]).await;
    let feed = scratch.stream();
    assert_eq!(feed.span().await, Ok(Some(0..=11)));
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 2).await;
    ack(&subscription, &taken[..1]).await;
    eventually("the position to pass the gap", async || {
        (feed.depth(&durable()).await.unwrap().position == Some(11)).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_fails_every_run_at_a_gap_until_a_seek() {
    let scratch = holding(Broker::RabbitMq4, &[plain(1), gzip_batch(1000), plain(2)]).await;
    fails_twice_after(&scratch, Gaps::Fail, &[1], "offsets 1 to 1000").await;
    scratch
        .stream()
        .seek(&durable(), Start::Offset(1001))
        .await
        .unwrap();
    completes(&scratch, Gaps::Fail, &[2], 0).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_reports_a_gap_at_the_checkpoint_and_none_below_it_again() {
    let scratch = holding(Broker::RabbitMq4, &[plain(1), gzip_batch(10), plain(2)]).await;
    let mut subscription = subscribe(&scratch.stream()).await;
    let taken = take(&mut subscription, 2).await;
    ack(&subscription, &taken[1..]).await;
    subscription.settler.close().await.unwrap();
    let mut producer = Producer::to(Broker::RabbitMq4, &scratch.name).await;
    producer.publish(&[gzip_batch(500), plain(3)]).await;
    completes(&scratch, Gaps::Warn, &[1, 3], 500).await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_finds_a_gap_at_the_start() {
    let entries = [gzip_batch(1000), plain(1)];
    let from_first = async {
        let scratch = holding(Broker::RabbitMq4, &entries).await;
        fails_twice_after(&scratch, Gaps::Fail, &[], "offsets 0 to 999").await;
        completes(&scratch, Gaps::Warn, &[1], 1000).await;
    };
    // This one is not to be taken for a loss to retention.
    let from_offset_0 = async {
        let scratch = holding(Broker::RabbitMq4, &entries).await;
        scratch
            .stream()
            .seek(&durable(), Start::Offset(0))
            .await
            .unwrap();
        completes(&scratch, Gaps::Warn, &[1], 1000).await;
    };
    tokio::join!(from_first, from_offset_0);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_finds_a_gap_at_the_end() {
    let entries = [plain(1), plain(2), gzip_batch(1000)];
    let failing = async {
        let scratch = holding(Broker::RabbitMq4, &entries).await;
        fails_twice_after(&scratch, Gaps::Fail, &[1, 2], "offsets 2 to 1001").await;
    };
    let warning = async {
        let scratch = holding(Broker::RabbitMq4, &entries).await;
        completes(&scratch, Gaps::Warn, &[1, 2], 1000).await;
    };
    let daemon = async {
        let scratch = holding(Broker::RabbitMq4, &[gzip_batch(1000)]).await;
        let mut subscription = subscribe(&scratch.stream()).await;
        let received = within("the gap", subscription.reader.receive(credit(1))).await;
        assert_eq!(received.unwrap().skipped, [0..=999]);
    };
    tokio::join!(failing, warning, daemon);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq4_takes_no_trimmed_stream_for_one_with_gaps() {
    let scratch = super::with_small_segments(Broker::RabbitMq4, 100_000).await;
    super::publish_segments(&scratch, 20).await;
    let feed = feed(&scratch, Gaps::Fail);
    let retained = eventually("retention", async || {
        Some(peek(&feed, None).await.len()).filter(|&units| units <= 5)
    })
    .await;
    let job = Pipeline::new(DURABLE, Arc::new(feed), handler::each(async |_: Unit| ()));
    let report = within(
        "a verdict",
        job.until(Until::Empty).run(CancellationToken::new()),
    )
    .await;
    assert_eq!(
        (report.outcome, report.handled),
        (Outcome::Completed, retained as u64),
        "{report:?}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn rabbitmq3_fails_at_the_offset_of_a_compressed_batch_until_a_seek() {
    let entries = [plain(1), plain(2), gzip_batch(1000), plain(3)];
    let scratch = holding(Broker::RabbitMq3, &entries).await;
    fails_at_offset_2(&scratch).await;
    scratch
        .stream()
        .seek(&durable(), Start::Offset(1002))
        .await
        .unwrap();
    completes(&scratch, Gaps::Warn, &[3], 0).await;
}

/// The first crash costs the connection, so a unit before it may run twice.
async fn fails_at_offset_2(scratch: &Scratch) {
    let mut handled = fails(scratch, Gaps::Warn, "after offset 2;").await;
    handled.sort();
    handled.dedup();
    assert_eq!(handled, [1, 2]);
    assert_eq!(fails(scratch, Gaps::Warn, "after offset 2;").await, [0; 0]);
}

async fn an_entry_that_is_not_amqp_fails_at_its_offset_until_a_seek(broker: Broker) {
    let scratch = holding(broker, &[plain(1), plain(2), not_amqp(), plain(3)]).await;
    fails_at_offset_2(&scratch).await;
    scratch
        .stream()
        .seek(&durable(), Start::Offset(3))
        .await
        .unwrap();
    completes(&scratch, Gaps::Warn, &[3], 0).await;
}

async fn an_unreadable_last_entry_fails_a_rerun_at_its_offset_too(broker: Broker) {
    fails_at_offset_2(&holding(broker, &[plain(1), plain(2), not_amqp()]).await).await;
}
