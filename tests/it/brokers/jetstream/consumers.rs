//! Consumers that others made, changed or deleted, and what a reader asks of one.

use std::time::Duration;

use feedmill::Feed;
use feedmill::feed::{Credit, JetStream, Remedy, Settlement, Shortfall, Start};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::{Signal, bodies, eventually, within};

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_consumer_that_could_lose_units_or_never_work_is_refused_with_the_reason() {
    let stream = Stream::new().await;
    for (name, config, reason) in [
        ("all", json!({"ack_policy": "all"}), "ack policy `all`"),
        ("none", json!({"ack_policy": "none"}), "ack policy `none`"),
        (
            "push",
            json!({"deliver_subject": "pushed"}),
            "push consumer",
        ),
        ("narrow", json!({"max_waiting": 1}), "`max_waiting` of 1"),
        ("bare", json!({"headers_only": true}), "headers only"),
    ] {
        stream.add_consumer(name, config).await;
        assert_fatal(subscribe(&stream.feed(), &durable(name)).await, reason);
        assert_fatal(stream.feed().depth(&durable(name)).await, reason);
        assert_fatal(
            stream.feed().check_use(&[durable(name)], false).await,
            reason,
        );
    }
    assert_fatal(
        subscribe(&stream.feed(), &durable("a b")).await,
        "cannot name",
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_existing_consumer_keeps_its_settings_also_through_a_seek() {
    let stream = Stream::new().await;
    let config = json!({
        "backoff": [90 * SECOND, 70 * SECOND], "max_deliver": 9, "max_ack_pending": 7,
    });
    stream.add_consumer("work", config).await;
    let before = stream.consumer("work").await["config"].take();
    let feed = stream.feed();
    let limits = work(&feed).await.limits;
    assert_eq!(limits.lease, Some(Duration::from_secs(70)));
    assert_eq!((limits.max_out, limits.max_delay), (Some(7), None));

    feed.seek(&durable("work"), Start::First).await.unwrap();
    assert_eq!(stream.consumer("work").await["config"], before);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn pulls_keep_within_a_consumers_limits_and_a_large_unit_still_comes() {
    let stream = Stream::new().await;
    let limits = json!({"max_batch": 3, "max_bytes": 1000, "max_expires": SECOND});
    stream.add_consumer("work", limits).await;
    let mut bodies = bodies(20);
    bodies[7] = "x".repeat(5000);
    for body in &bodies {
        stream.send("", body).await;
    }
    assert_eq!(handle(&mut work(&stream.feed()).await, 20).await, bodies);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn large_units_after_small_ones_keep_to_the_byte_credit() {
    let stream = Stream::new().await;
    stream.fill(1).await;
    let mut worker = work(&stream.feed()).await;
    handle(&mut worker, 1).await;
    for _ in 0..30 {
        stream.send("", &"x".repeat(500_000)).await;
    }
    let credit = Credit {
        bytes: 2 << 20,
        ..PLENTY
    };
    let mut taken = within("units", worker.reader.receive(credit))
        .await
        .unwrap()
        .deliveries;
    taken.extend(worker.reader.stop().await.unwrap().deliveries);
    assert!((1..=5).contains(&taken.len()), "{} units came", taken.len());
    assert_eq!(
        stream.consumer("work").await["num_ack_pending"],
        taken.len()
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_stop_under_load_leaves_no_unit_hidden() {
    let stream = Stream::new().await;
    let mut worker = work(&stream.feed()).await;
    let flood = async {
        loop {
            stream.send("", "unit").await;
        }
    };
    let read = async {
        let mut count = 0;
        while count < 500 {
            count += worker
                .reader
                .receive(PLENTY)
                .await
                .unwrap()
                .deliveries
                .len();
        }
        count + worker.reader.stop().await.unwrap().deliveries.len()
    };
    let count = tokio::select! {
        count = within("the units", read) => count,
        () = flood => unreachable!(),
    };
    assert_eq!(stream.consumer("work").await["num_ack_pending"], count);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_backlog_takes_one_pull_for_each_half_of_the_credit_at_most() {
    let stream = Stream::new().await;
    let units = vec![feedmill::Unit::new("unit"); 5000];
    let feed = stream.feed();
    let publisher = feed.publisher().await.unwrap();
    assert_eq!(publisher.publish(&units).await, Ok(vec![]));
    let next = format!("$JS.API.CONSUMER.MSG.NEXT.{}.work", stream.name());
    let mut pulls = stream.client.subscribe(next.clone()).await.unwrap();
    stream.state().await;

    let (mut worker, mut count) = (work(&feed).await, 0);
    while count < units.len() {
        let credit = Credit {
            units: 1000,
            ..PLENTY
        };
        let received = within("units", worker.reader.receive(credit)).await;
        count += received.unwrap().deliveries.len();
    }
    stream.state().await;
    pulls.unsubscribe().await.unwrap();
    let sizes = pulls.map(|pull| serde_json::from_slice::<Value>(&pull.payload).unwrap());
    let sizes: Vec<_> = sizes
        .map(|pull| pull["batch"].as_u64().unwrap())
        .collect()
        .await;
    assert!(
        !sizes.is_empty() && sizes.iter().all(|size| (500..=1000).contains(size)),
        "{sizes:?}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn units_waiting_out_a_delay_do_not_block_fresh_ones() {
    let stream = Stream::new().await;
    stream.fill(1101).await;
    let mut worker = work(&stream.feed()).await;
    let held = take(&mut worker, 1100).await;
    settle(
        &worker,
        Settlement::GiveBack(Duration::from_secs(600)),
        &held,
    )
    .await;
    assert_eq!(handle(&mut worker, 1).await, ["1101"]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_look_at_max_ack_pending_returns_with_nothing() {
    let stream = Stream::new().await;
    let config = json!({"max_ack_pending": 1, "ack_wait": 600 * SECOND});
    stream.add_consumer("work", config).await;
    stream.fill(2).await;
    let mut worker = work(&stream.feed()).await;
    take(&mut worker, 1).await;
    let nothing = worker.reader.try_receive(PLENTY).await.unwrap();
    assert!(nothing.deliveries.is_empty());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_unit_past_max_deliver_stalls_the_job() {
    let stream = Stream::new().await;
    stream.add_consumer("work", json!({"max_deliver": 2})).await;
    stream.fill(1).await;
    let (feed, durable) = (stream.feed(), durable("work"));
    let mut worker = work(&feed).await;
    for _ in 0..2 {
        let held = take(&mut worker, 1).await;
        settle(&worker, Settlement::GiveBack(Duration::ZERO), &held).await;
    }
    stream.send("", "later").await;
    assert_eq!(handle(&mut worker, 1).await, ["later"]);
    eventually("an empty feed", async || {
        worker.reader.try_receive(PLENTY).await.unwrap();
        feed.depth(&durable).await.unwrap().is_empty().then_some(())
    })
    .await;
    let audit = feed.audit(&durable, None).await.unwrap();
    assert!(matches!(audit, Some(Shortfall::SetAside(_))), "{audit:?}");
    assert_says(&audit, "`max_deliver` of 2");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_deleted_consumer_or_stream_is_fatal_and_is_named() {
    for (verb, suffix, words) in [
        ("CONSUMER.DELETE", ".work", "the consumer `work`"),
        ("STREAM.DELETE", "", "the stream `units-"),
    ] {
        let stream = Stream::new().await;
        let mut worker = work(&stream.feed()).await;
        stream.api(verb, suffix, Value::Null).await;
        let error = eventually("a fatal error", async || {
            let error = worker.reader.receive(PLENTY).await.err();
            error.filter(|error| error.is_fatal())
        });
        assert_fatal::<()>(Err(error.await), words);
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_filter_decides_what_is_counted_shown_and_delivered() {
    let stream = Stream::wide().await;
    for (suffix, body) in [
        (".us.a", "1"),
        (".eu.a", "2"),
        (".us.b", "3"),
        (".eu.b", "4"),
        (".us.c", "5"),
    ] {
        stream.send(suffix, body).await;
    }
    let (feed, mut europe) = (stream.feed(), durable("work"));
    europe.subjects = vec![format!("{}.eu.>", stream.name())];
    assert_eq!(feed.depth(&europe).await.unwrap().total(), 2);
    let mut shown = Vec::new();
    let mut visit = |unit: feedmill::Unit| {
        shown.push(unit.offset.unwrap());
        true
    };
    feed.peek(Some(&europe), &mut visit).await.unwrap();
    assert_eq!(shown, [2, 4]);
    assert_eq!(stream.state().await["consumer_count"], 0);

    let mut worker = subscribe(&feed, &europe).await.unwrap();
    assert_eq!(handle(&mut worker, 2).await, ["2", "4"]);
    assert!(feed.depth(&europe).await.unwrap().is_empty());
    assert_eq!(feed.audit(&europe, None).await, Ok(None));

    europe.subjects = vec![format!("{}.us.>", stream.name())];
    assert_fatal(subscribe(&feed, &europe).await, "has the filter");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_work_queue_is_drained_but_never_moved() {
    let stream = Stream::with(json!({"retention": "workqueue"})).await;
    stream.fill(3).await;
    let feed: JetStream = stream.feed();
    assert_eq!(handle(&mut work(&feed).await, 3).await, ["1", "2", "3"]);
    assert!(feed.depth(&durable("work")).await.unwrap().is_empty());
    assert_eq!(feed.audit(&durable("work"), None).await, Ok(None));
    assert_fatal(
        feed.seek(&durable("work"), Start::Next).await,
        "`limits` retention",
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn large_units_given_back_come_again_at_once_and_nothing_else_does() {
    let stream = Stream::new().await;
    for _ in 0..12 {
        stream.send("", &"x".repeat(1_000_000)).await;
    }
    let mut first = work(&stream.feed()).await;
    let held = take(&mut first, 12).await;
    first.reader.stop().await.unwrap();
    settle(&first, Settlement::GiveBack(Duration::ZERO), &held[..11]).await;

    let again = take(&mut work(&stream.feed()).await, 11).await;
    assert_eq!(offsets(&again), Vec::from_iter(1..=11));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_reader_whose_pulls_are_refused_recovers_only_once_one_is_held() {
    let stream = Stream::new().await;
    stream.add_consumer("work", json!({"max_waiting": 2})).await;
    let next = format!("$JS.API.CONSUMER.MSG.NEXT.{}.work", stream.name());
    let inbox = stream.client.new_inbox();
    let mut others = stream.client.subscribe(inbox.clone()).await.unwrap();
    for _ in 0..2 {
        let pull = json!({"batch": 1, "expires": 600 * SECOND}).to_string();
        let sent = stream
            .client
            .publish_with_reply(next.clone(), inbox.clone(), pull.into());
        sent.await.unwrap();
    }
    eventually("the other pulls", async || {
        (stream.consumer("work").await["num_waiting"] == 2).then_some(())
    })
    .await;

    let mut worker = work(&stream.feed()).await;
    for _ in 0..3 {
        let error = within("a refusal", worker.reader.receive(PLENTY))
            .await
            .unwrap_err();
        assert_eq!(error.remedy(), Remedy::Retry);
        assert_says(&error, "`max_waiting`");
        // A pipeline goes on listening, with no credit, while it backs off.
        let listening = worker.reader.receive(Credit::default());
        assert!(
            tokio::time::timeout(Duration::from_millis(100), listening)
                .await
                .is_err()
        );
    }
    others.unsubscribe().await.unwrap();
    let recovered = eventually("a pull that is held", async || {
        // Reading the consumer clears the pulls that nobody listens for.
        stream.consumer("work").await;
        worker.reader.receive(PLENTY).await.ok()
    });
    assert!(recovered.await.deliveries.is_empty());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_worker_takes_no_more_large_units_than_hold_allows() {
    let stream = Stream::new().await;
    for _ in 0..30 {
        stream.send("", &"x".repeat(1_000_000)).await;
    }
    // With this limit a pull cannot be bounded by bytes, but only by its count.
    stream
        .add_consumer("work", json!({"max_bytes": 500_000}))
        .await;
    let project = stream.project(
        "dead_letters = 'discard'\nhold.bytes = '4MiB'\nbatch = { size = 30, bytes = '1MiB' }\n\
         handler = { kind = 'exec', format = 'lines', command = ['sh', '-c', 'touch busy; while [ ! -e go ]; do sleep 0.1; done'] }",
    );
    let mut worker = project.spawn(&["run"]);
    worker
        .until("a batch", || project.path("busy").exists())
        .await;
    let out = stream.consumer("work").await["num_ack_pending"].as_u64();
    project.write("go", "");
    worker.stop(Signal::TERM).await.exited(0);
    assert!((1..=5).contains(&out.unwrap()), "{out:?} units were out");
}
