//! Whole pipelines on partitions, and the warning of an ordered one that has none.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use feedmill::pipeline::{OrderBy, Until};
use feedmill::{CancellationToken, Feed, Outcome, Pipeline, Unit, handler};
use serde_json::json;

use super::super::fixture::*;
use super::worker::*;
use crate::support::{Signal, eventually, until, within};

type Seen = Arc<Mutex<BTreeMap<Arc<str>, Vec<u64>>>>;

fn pipeline(stream: &Stream, seen: &Seen) -> Pipeline {
    let seen = Arc::clone(seen);
    let handler = handler::each(move |unit: Unit| {
        let mut seen = seen.lock().unwrap();
        seen.entry(unit.key.unwrap())
            .or_default()
            .extend(unit.offset);
        async {}
    });
    Pipeline::new("work", Arc::new(parts(stream, 4)), handler)
        .durable(durable("work"))
        .order_by(OrderBy::Key)
        .concurrency(4)
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_join_and_a_leave_repeat_nothing_and_keep_each_key_in_order() {
    let (stream, seen) = (numbered(json!({})).await, Seen::default());
    let feed = parts(&stream, 4);
    let publisher = feed.publisher().await.unwrap();
    let units: Vec<_> = (0..400)
        .map(|it| Unit::new("").with_key(format!("k{}", it % 20)))
        .collect();
    let publish = async || assert_eq!(publisher.publish(&units).await, Ok(vec![]));
    let handled = || seen.lock().unwrap().values().map(Vec::len).sum::<usize>();
    let (stop_first, stop_second) = (CancellationToken::new(), CancellationToken::new());

    let first = tokio::spawn(pipeline(&stream, &seen).run(stop_first.clone()));
    publish().await;
    let second = tokio::spawn(pipeline(&stream, &seen).run(stop_second.clone()));
    publish().await;
    eventually("an even share", async || {
        let partitions = feed.depth(&durable("work")).await.ok()?.partitions;
        let owners: Vec<_> = partitions
            .into_iter()
            .map(|it| it.owner)
            .collect::<Option<_>>()?;
        (owners[0] != owners[1] && owners[..2] == owners[2..]).then_some(())
    })
    .await;
    publish().await;
    stop_first.cancel();
    publish().await;
    until("the second worker to handle the rest", || handled() >= 1600).await;
    stop_second.cancel();
    for worker in [first, second] {
        assert_eq!(
            within("a stop", worker).await.unwrap().outcome,
            Outcome::Stopped
        );
    }

    publish().await;
    let job = pipeline(&stream, &seen)
        .until(Until::Empty)
        .run(CancellationToken::new());
    let report = within("the job", job).await;
    assert_eq!(
        (report.outcome, report.handled, handled()),
        (Outcome::Completed, 400, 2000)
    );
    assert!(
        seen.lock()
            .unwrap()
            .values()
            .all(|it| it.is_sorted_by(|a, b| a < b))
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn two_ordered_workers_without_partitions_each_warn_once() {
    let stream = Stream::new().await;
    let project = stream.project(&format!("order_by = 'key'\n{TO_FILE}"));
    let mut first = project.spawn(&["run"]);
    stream.send("", "unit").await;
    first.until("a unit", || project.path("out").exists()).await;
    assert_eq!(first.events("second_worker").len(), 0);
    let mut second = project.spawn(&["run"]);
    assert_says(&second.event("second_worker").await, "partitions");
    first.event("second_worker").await;
    let mut third = project.spawn(&["run"]);
    third.event("second_worker").await;
    for worker in [first, second, third] {
        assert_eq!(
            worker
                .stop(Signal::TERM)
                .await
                .events("second_worker")
                .len(),
            1
        );
    }
}
