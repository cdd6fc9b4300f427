//! Settings that NATS 2.9 does not have.

use feedmill::feed::{JetStream, Remedy, Settlement};
use feedmill::retention::{Consumed, Keep};
use feedmill::{Feed, Unit};
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{eventually, within};

const END: &str = "2200-01-01T00:00:00Z";

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn priority_groups_are_refused_at_start_and_by_check() {
    let stream = Stream::new().await;
    let groups = json!({"priority_groups": ["a"], "priority_policy": "overflow"});
    stream.add_consumer("work", groups).await;
    let project = stream.project(TO_FILE);
    for arguments in [&["check", "--connect"][..], &["run", "--until", "empty"]] {
        assert_says(
            &project.run(arguments).await.exited(1).stderr,
            "`priority_groups`",
        );
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_pause_is_an_error_with_its_end_for_as_long_as_it_lasts() {
    let stream = Stream::new().await;
    let mut running = work(&stream.feed()).await;
    stream
        .api("CONSUMER.PAUSE", ".work", json!({"pause_until": END}))
        .await;
    stream.fill(1).await;
    // A paused consumer holds a pull as an idle one does. The first to end shows the pause.
    assert!(
        running
            .reader
            .try_receive(PLENTY)
            .await
            .unwrap()
            .deliveries
            .is_empty()
    );
    let mut starting = work(&stream.feed()).await;
    for worker in [&mut running, &mut starting] {
        for credit in [PLENTY, Default::default(), PLENTY] {
            let error = within("the pause", worker.reader.receive(credit))
                .await
                .unwrap_err();
            assert_eq!(error.remedy(), Remedy::Retry);
            assert_says(&error, &format!("is paused until {END}"));
        }
    }
    drop(starting);

    stream.api("CONSUMER.PAUSE", ".work", Value::Null).await;
    assert_eq!(handle(&mut running, 1).await, ["1"]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_job_on_a_paused_consumer_fails_with_the_reason() {
    let stream = Stream::new().await;
    stream
        .add_consumer("work", json!({"pause_until": END}))
        .await;
    stream.fill(1).await;
    let project = stream.project(&format!("{TO_FILE}end.unreachable_after = '1s'"));
    let job = project.run(&["run", "--until", "empty"]).await.exited(1);
    assert_says(&job.stderr, &format!("is paused until {END}"));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_durable_that_will_expire_is_warned_of_and_each_new_one_is_logged() {
    let limits = json!({"consumer_limits": {"inactive_threshold": 3 * SECOND}});
    let stream = Stream::with(limits).await;
    stream.fill(1).await;
    let project = stream.project(TO_FILE);
    let check = project.run(&["check", "--connect"]).await.exited(0);
    assert_says(&check.stderr, "`consumer_limits.inactive_threshold`");
    let mut filtered = durable("other");
    filtered.subjects = vec![stream.name().into()];
    assert_eq!(stream.feed().depth(&filtered).await.unwrap().total(), 1);

    for _ in 0..2 {
        eventually("no durable", async || {
            (stream.state().await["consumer_count"] == 0).then_some(())
        })
        .await;
        let job = project.run(&["run", "--until", "empty"]).await.exited(0);
        assert_eq!(job.events("durable_created")[0]["durable"], "work");
        assert_says(
            &job.events("risky_setting"),
            "consumer_limits.inactive_threshold",
        );
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_delete_marker_is_no_unit_but_a_unit_may_look_like_one() {
    let markers = json!({"allow_msg_ttl": true, "subject_delete_marker_ttl": 600 * SECOND, "max_age": 3 * SECOND});
    let stream = Stream::with(markers).await;
    stream.fill(1).await;
    eventually("the marker", async || {
        (stream.state().await["last_seq"] == 2).then_some(())
    })
    .await;
    let mut config = stream.api("STREAM.INFO", "", Value::Null).await["config"].take();
    config["max_age"] = json!(0);
    stream.api("STREAM.UPDATE", "", config).await;
    let (feed, alike) = (
        stream.feed(),
        Unit::new("").with_header("Nats-Marker-Reason", "MaxAge"),
    );
    assert_eq!(
        feed.publisher().await.unwrap().publish(&[alike]).await,
        Ok(vec![])
    );
    assert_eq!(stream.state().await["messages"], 2);

    let mut shown = Vec::new();
    let mut visit = |unit: Unit| {
        shown.extend(unit.offset);
        true
    };
    feed.peek(None, &mut visit).await.unwrap();
    assert_eq!(shown, [3]);
    let project = stream.project(TO_FILE);
    project.run(&["run", "--until", "empty"]).await.exited(0);
    assert_eq!(project.read("out"), "\n");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn counters_refuse_a_publisher_and_async_persistence_is_warned_of() {
    let counters = Stream::with(json!({"allow_msg_counter": true})).await;
    assert_fatal(counters.feed().publisher().await, "`allow_msg_counter`");

    let stream = Stream::with(json!({"persist_mode": "async"})).await;
    let project = stream.project(TO_FILE);
    let publish = project
        .run_with_input(&["publish", stream.name()], "unit\n")
        .await;
    assert_says(&publish.exited(0).stderr, "`persist_mode`");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn interest_behind_a_subject_transform_counts_only_consumers_without_a_filter() {
    let transform = json!({"src": ">", "dest": "renamed.>"});
    let stream =
        Stream::with(json!({"retention": "interest", "subject_transform": transform})).await;
    stream
        .add_consumer("blind", json!({"filter_subject": stream.name()}))
        .await;
    assert_fatal(stream.feed().publisher().await, "`subject_transform`");
    stream.add_consumer("all", json!({})).await;
    let publisher = stream.feed().publisher().await.unwrap();
    assert_eq!(publisher.publish(&[Unit::new("unit")]).await, Ok(vec![]));
    assert_eq!(stream.state().await["messages"], 1);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_stream_that_denies_deletes_is_still_trimmed_while_units_are_out() {
    let stream = Stream::with(json!({"deny_delete": true})).await;
    stream.fill(5).await;
    let mut worker = work(&stream.feed()).await;
    let held = take(&mut worker, 5).await;
    settle(&worker, Settlement::Ack, &held[..3]).await;
    let mut options = stream.options();
    options.keep = Some(Keep::new(Consumed));
    JetStream::new("orders", options).trim().await.unwrap();
    assert_eq!(stream.state().await["first_seq"], 4);
}
