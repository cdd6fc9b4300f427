//! `keep`, and the stream's own limits.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{JetStream, Marker, Settlement, Shortfall, Start};
use feedmill::retention::{Consumed, Counted, Keep, Policy, Timed};
use serde_json::json;

use super::fixture::*;
use crate::support::{Project, eventually};

fn keeping(stream: &Stream, policy: impl Policy, durables: &[&str]) -> JetStream {
    let mut options = stream.options();
    options.keep = Some(Keep::new(policy));
    options.durables = durables.iter().map(|name| durable(name)).collect();
    JetStream::new("orders", options)
}

async fn oldest_after_trim(stream: &Stream, feed: &JetStream) -> u64 {
    feed.trim().await.unwrap();
    stream.state().await["first_seq"].as_u64().unwrap()
}

#[track_caller]
fn assert_dropped(audit: Option<Shortfall>, words: &str) {
    assert!(matches!(audit, Some(Shortfall::Dropped(_))), "{audit:?}");
    assert_says(&audit, words);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn unconsumed_waits_for_every_consumer_and_for_each_held_unit() {
    let stream = Stream::new().await;
    stream.fill(10).await;
    stream.add_consumer("theirs", json!({})).await;
    let feed = keeping(&stream, Consumed, &["work", "weekly"]);
    let mut worker = work(&feed).await;
    handle(&mut worker, 6).await;
    let held = take(&mut worker, 1).await;
    handle(&mut worker, 2).await;
    assert_eq!(oldest_after_trim(&stream, &feed).await, 1);

    handle(&mut subscribe(&feed, &durable("theirs")).await.unwrap(), 4).await;
    assert_eq!(
        oldest_after_trim(&stream, &feed).await,
        1,
        "`weekly` has never run"
    );
    handle(&mut subscribe(&feed, &durable("weekly")).await.unwrap(), 10).await;
    assert_eq!(
        oldest_after_trim(&stream, &stream.feed()).await,
        1,
        "`keep` is not set"
    );
    assert_eq!(oldest_after_trim(&stream, &feed).await, 5);
    feed.forget(&durable("theirs")).await.unwrap();
    assert_eq!(oldest_after_trim(&stream, &feed).await, 7);

    let depth = feed.depth(&durable("work")).await.unwrap();
    assert_eq!(
        (depth.visible, depth.in_flight),
        (1, 1),
        "a trim moves no consumer"
    );
    settle(&worker, Settlement::Ack, &held).await;
    assert_eq!(handle(&mut worker, 1).await, ["10"]);
    assert_eq!(oldest_after_trim(&stream, &feed).await, 11);
    assert_eq!(feed.audit(&durable("work"), None).await, Ok(None));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_filtered_consumer_pins_only_from_its_own_next_entry() {
    let stream = Stream::wide().await;
    for suffix in [".us", ".us", ".eu", ".us"] {
        stream.send(suffix, "unit").await;
    }
    let filter = json!({"filter_subject": format!("{}.eu", stream.name())});
    stream.add_consumer("work", filter).await;
    let feed = keeping(&stream, Consumed, &[]);
    assert_eq!(oldest_after_trim(&stream, &feed).await, 3);
    handle(&mut work(&feed).await, 1).await;
    assert_eq!(oldest_after_trim(&stream, &feed).await, 5);
    assert_eq!(feed.audit(&durable("work"), None).await, Ok(None));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn newer_than_goes_by_the_time_that_the_server_stored() {
    let stream = Stream::new().await;
    stream.fill(3).await;
    let week = keeping(&stream, Timed(Duration::from_secs(7 * 86_400)), &[]);
    assert_eq!(oldest_after_trim(&stream, &week).await, 1);
    let moment = keeping(&stream, Timed(Duration::from_nanos(1)), &[]);
    assert_eq!(oldest_after_trim(&stream, &moment).await, 4);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn dropping_unsettled_entries_fails_jobs_until_a_seek_or_a_later_run() {
    let stream = Stream::new().await;
    stream.fill(10).await;
    let feed = keeping(&stream, Counted(3), &["work"]);
    assert_eq!(oldest_after_trim(&stream, &feed).await, 8);

    let (other, durable) = (stream.feed(), durable("work"));
    assert_eq!(handle(&mut work(&other).await, 3).await, ["8", "9", "10"]);
    assert_dropped(other.audit(&durable, None).await.unwrap(), "1 to 7");
    let mut later = Marker::new("later");
    later.started = Some(jiff::Timestamp::now());
    assert_eq!(other.audit(&durable, Some(&later)).await, Ok(None));
    other.seek(&durable, Start::Next).await.unwrap();
    assert_eq!(other.audit(&durable, None).await, Ok(None));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn entries_lost_to_the_streams_limits_are_reported_whether_or_not_a_worker_runs() {
    for is_running in [false, true] {
        let stream = Stream::with(json!({"max_msgs": 3})).await;
        let feed = stream.feed();
        let mut worker = work(&feed).await;
        stream.fill(10).await;
        if !is_running {
            worker = work(&feed).await;
        }
        let dropped = eventually("the loss", async || {
            worker.reader.receive(PLENTY).await.unwrap().dropped
        });
        assert_eq!(dropped.await, 1..=7);
        assert_dropped(feed.audit(&durable("work"), None).await.unwrap(), "1 to 7");
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn neither_old_history_nor_another_workers_units_are_a_loss() {
    let stream = Stream::with(json!({"max_msgs": 6})).await;
    stream.fill(10).await;
    let feed = keeping(&stream, Consumed, &[]);
    let (mut one, mut other) = (work(&feed).await, work(&feed).await);
    let held = take(&mut other, 4).await;
    settle(&other, Settlement::GiveBack(Duration::ZERO), &held[..1]).await;
    settle(&other, Settlement::Ack, &held[1..]).await;
    assert_eq!(handle(&mut one, 1).await, ["5"]);
    feed.trim().await.unwrap();
    assert_eq!(handle(&mut one, 2).await, ["9", "10"]);
    assert_eq!(one.reader.try_receive(PLENTY).await.unwrap().dropped, None);
    assert_eq!(feed.audit(&durable("work"), None).await, Ok(None));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_job_trims_by_the_keep_of_its_config() {
    let stream = Stream::new().await;
    stream.fill(20).await;
    let project = Project::new(&format!(
        "{}keep = {{ any = ['unconsumed', {{ last = 5 }}] }}\n[pipelines.work]\nfeed = '{}'\n\
         dead_letters = 'discard'\nhandler = {{ kind = 'file', path = 'out' }}",
        stream.site.toml(&stream.site.url),
        stream.name()
    ));
    project.run(&["run", "--until", "empty"]).await.exited(0);
    assert_eq!(project.lines("out").len(), 20);
    assert_eq!(stream.state().await["messages"], 5);
}
