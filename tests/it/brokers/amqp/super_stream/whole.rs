//! The calls that cover all the partitions, and whole jobs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use feedmill::feed::{AmqpStream, Marker, Start};
use feedmill::pipeline::{OrderBy, Until};
use feedmill::{CancellationToken, Feed, FeedError, Outcome, Pipeline, Unit, handler};

use super::site::{LONG_LEASE, SuperSite, publish, request};
use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, eventually, within};

on_both_versions!(
    keys_are_routed_as_in_the_java_client_and_commands_cover_all_partitions,
    a_count_that_differs_is_an_error,
    two_workers_complete_a_job_in_order_and_repeat_nothing,
);

fn refused<T>(result: Result<T, FeedError>, words: &str) {
    let error = result.err().expect("a refusal");
    assert!(
        error.is_fatal() && error.to_string().contains(words),
        "{error}"
    );
}

async fn backlogs(feed: &dyn Feed) -> Vec<u64> {
    let depth = feed.depth(&durable()).await.unwrap();
    depth.partitions.iter().map(|it| it.total()).collect()
}

async fn keys_are_routed_as_in_the_java_client_and_commands_cover_all_partitions(broker: Broker) {
    let site = SuperSite::at(broker.url(), 4);
    let feed = site.feed();
    assert_eq!(backlogs(&*feed).await, [0; 4]);
    let keyed = |(body, key): (&'static str, &str)| Unit::new(body).with_key(key);
    let units = [("0", "key-0"), ("1", "hello"), ("2", "key-0")].map(keyed);
    publish(&*feed, &units).await;
    feed.set_marker(Some(&Marker::new("r1"))).await.unwrap();

    let found = peek(&*feed, None).await;
    let place = |unit: &Unit| {
        let (key, id) = (unit.key.as_ref().unwrap(), unit.id.as_ref().unwrap());
        format!("{} {key} {id} {:?}", number(unit), unit.partition)
    };
    assert_eq!(
        found.iter().map(place).collect::<Vec<_>>(),
        [
            "1 hello orders-1:0 Some(1)",
            "0 key-0 orders-2:0 Some(2)",
            "2 key-0 orders-2:1 Some(2)"
        ]
    );
    let other = site.feed();
    assert_eq!(other.marker().await.unwrap(), Some(Marker::new("r1")));
    assert_eq!(backlogs(&*other).await, [0, 1, 2, 0]);

    // What it remembers of the ends and the checkpoints must not hide a change.
    publish(&*feed, &["3", "4", "5", "6"].map(Unit::new)).await;
    let becomes = async |expected: [u64; 4]| {
        let is_so = async || (backlogs(&*other).await == expected).then_some(());
        eventually(&format!("backlogs of {expected:?}"), is_so).await;
    };
    becomes([1, 2, 3, 1]).await;
    assert_eq!(feed.purge(&[durable()]).await.unwrap(), Some(7));
    becomes([0; 4]).await;
    let third = feed.partition(2).unwrap();
    assert_eq!(third.span().await.unwrap(), Some(0..=2));
    third.seek(&durable(), Start::Offset(1)).await.unwrap();
    becomes([0, 0, 2, 0]).await;
    assert_eq!(peek(&*feed, Some(&durable())).await.len(), 2);
    feed.forget(&durable()).await.unwrap();
    eventually("a new durable", async || {
        (other.depth(&durable()).await.ok()?.total() == 7).then_some(())
    })
    .await;

    refused(
        feed.seek(&durable(), Start::Offset(1)).await,
        "its own offsets",
    );
    refused(feed.subscribe(&request("a", LONG_LEASE)).await, "pipeline");
    feed.set_marker(None).await.unwrap();
    assert_eq!(other.marker().await.unwrap(), None);
}

async fn a_count_that_differs_is_an_error(broker: Broker) {
    let mut site = SuperSite::at(broker.url(), 2);
    refused(site.feed_of(2).check().await, "create = true");
    refused(site.feed_of(0).check().await, "from 1 to 1024");
    site.feed().seek(&durable(), Start::First).await.unwrap();
    for wrong in [1, 3] {
        let (feed, words) = (site.feed_of(wrong), "has 2 partitions");
        refused(feed.partition(wrong - 1).unwrap().span().await, words);
        refused(feed.publisher().await, words);
        refused(feed.depth(&durable()).await, words);
        refused(feed.join(&request("a", LONG_LEASE)).await, words);
    }

    site.delete(false).await.unwrap();
    site.partitions = 3;
    let feed = site.feed();
    refused(feed.join(&request("a", LONG_LEASE)).await, "began with 2");
    feed.seek(&durable(), Start::First).await.unwrap();
    assert_eq!(backlogs(&*feed).await, [0; 3]);

    let plain = Scratch::new(broker, "stream").await;
    let mut options = plain.options(&plain.url);
    (options.partitions, options.create) = (Some(2), true);
    refused(
        AmqpStream::new("orders", options).publisher().await,
        "plain stream",
    );
}

async fn two_workers_complete_a_job_in_order_and_repeat_nothing(broker: Broker) {
    const UNITS: u64 = 600;
    let site = SuperSite::at(broker.url(), 4);
    let unit = |n: u64| Unit::new(n.to_string()).with_key(format!("key-{}", n % 20));
    let units: Vec<_> = (0..UNITS).map(unit).collect();
    let producer = site.feed();
    publish(&*producer, &units[..300]).await;

    let handled = Arc::new(Mutex::new(HashMap::<_, Vec<_>>::new()));
    let job = |name: &str, feed: Arc<AmqpStream>| {
        let handled = Arc::clone(&handled);
        let note = handler::each(move |unit: Unit| {
            let mut handled = handled.lock().unwrap();
            handled
                .entry(unit.key.clone())
                .or_default()
                .push(number(&unit));
            async {}
        });
        let pipeline = Pipeline::new(name, feed, note)
            .durable(request("", LONG_LEASE).durable)
            .order_by(OrderBy::Key)
            .until(Until::Sealed);
        within("a verdict", pipeline.run(CancellationToken::new()))
    };
    let produce = async {
        eventually("two owners", async || {
            let depth = producer.depth(&durable()).await.ok()?;
            let [even, odd] = [0, 1].map(|n| depth.partitions[n].owner.as_ref());
            (even? != odd?).then_some(())
        })
        .await;
        publish(&*producer, &units[300..]).await;
        producer.set_marker(Some(&Marker::new("r1"))).await.unwrap();
    };
    let native = site.native_feed(broker.stream_port());
    let (one, other, ()) = tokio::join!(job("one", site.feed()), job("other", native), produce);
    for report in [&one, &other] {
        assert_eq!(report.outcome, Outcome::Completed, "{report:?}");
    }
    assert_eq!(one.handled + other.handled, UNITS);
    for numbers in handled.lock().unwrap().values() {
        assert!(
            numbers.iter().copied().eq((numbers[0]..UNITS).step_by(20)),
            "{numbers:?}"
        );
    }
    assert_eq!(job("again", site.feed()).await.handled, 0);
}
