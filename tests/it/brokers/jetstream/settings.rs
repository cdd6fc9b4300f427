//! Settings of streams and consumers under which units could vanish.

use std::time::Duration;

use feedmill::feed::{JetStream, Settlement, Shortfall};
use feedmill::retention::{Consumed, Keep};
use feedmill::{Feed, Unit};
use serde_json::{Value, json};

use super::SERVER;
use super::fixture::*;
use crate::support::{Broker, PrivateBroker, eventually};

async fn interest() -> Stream {
    Stream::with(json!({"retention": "interest"})).await
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn input_and_its_dead_letters_survive_interest_retention_with_no_durable_yet() {
    let (input, dead) = (interest().await, interest().await);
    let project = input.project(&format!(
        "dead_letters = '{}'\nbatch.size = 1\nretry.attempts = 1\n\
         handler = {{ kind = 'exec', format = 'lines', command = ['sh', '-c', 'grep -v bad >>out'] }}\n{}",
        dead.name(),
        dead.site.toml(&dead.site.url)
    ));
    project.write("input", "one\nbad\ntwo\n");
    project.run(&["check", "--connect"]).await.exited(0);
    assert_eq!(input.state().await["consumer_count"], 0);
    project.run(&["run", "--input", "input"]).await.exited(3);
    assert_eq!(project.lines("out"), ["one", "two"]);
    assert_eq!(dead.state().await["messages"], 1);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn publish_and_forward_refuse_an_interest_stream_that_nobody_reads() {
    let (input, output) = (Stream::new().await, interest().await);
    input.fill(2).await;
    let project = input.project(&format!(
        "dead_letters = 'discard'\nhandler = {{ kind = 'forward', to = '{}' }}\n{}",
        output.name(),
        output.site.toml(&output.site.url)
    ));
    for arguments in [
        &["check", "--connect"][..],
        &["publish", output.name()],
        &["run", "--until", "empty"],
    ] {
        let refused = project.run_with_input(arguments, "unit\n").await;
        assert_ne!(refused.code, Some(0), "{arguments:?}");
        assert_says(&refused.stderr, "`retention` interest");
    }

    output.add_consumer("theirs", json!({})).await;
    project.run(&["run", "--until", "empty"]).await.exited(0);
    assert_eq!(output.state().await["messages"], 2);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_interest_stream_needs_a_consumer_of_the_subject_at_every_publish() {
    let stream = Stream::create(SERVER.url(), ".>", json!({"retention": "interest"})).await;
    let subject = |last: &str| format!("{}.{last}", stream.name());
    let mut options = stream.options();
    options.subject = Some(subject("eu"));
    let feed = JetStream::new("orders", options);
    stream
        .add_consumer("us", json!({"filter_subject": subject("us")}))
        .await;
    assert_fatal(feed.publisher().await, "no consumer that takes");

    stream
        .add_consumer("all", json!({"filter_subject": subject("*")}))
        .await;
    let (publisher, units) = (feed.publisher().await.unwrap(), [Unit::new("unit")]);
    assert_eq!(publisher.publish(&units).await, Ok(vec![]));
    assert_eq!(stream.state().await["messages"], 1);

    stream.api("CONSUMER.DELETE", ".all", Value::Null).await;
    assert_fatal(publisher.publish(&units).await, "no consumer that takes");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_never_forgets_a_unit_past_max_deliver_or_the_durable_is_refused() {
    let broker = PrivateBroker::start(SERVER, "").await;
    for most in [1, 2] {
        let stream = Stream::create(broker.url(), "", json!({})).await;
        stream
            .add_consumer("work", json!({"max_deliver": most, "ack_wait": 2 * SECOND}))
            .await;
        stream.fill(3).await;
        let mut options = stream.options();
        (options.keep, options.durables) = (Some(Keep::new(Consumed)), vec![durable("work")]);
        let feed = JetStream::new("orders", options);
        if most == 1 && SERVER != Broker::Nats {
            assert_fatal(
                subscribe(&feed, &durable("work")).await,
                "`max_deliver` of 1",
            );
            let check = stream.project(TO_FILE).run(&["check", "--connect"]).await;
            assert_says(&check.exited(1).stderr, "`max_deliver` of 1");
            continue;
        }
        let mut worker = work(&feed).await;
        for _ in 0..most {
            let held = take(&mut worker, 1).await;
            settle(&worker, Settlement::GiveBack(Duration::ZERO), &held).await;
        }
        assert_eq!(handle(&mut worker, 1).await, ["2"]);
        // One unit out and one given up on look like one that is out for a second time.
        let held = take(&mut worker, 1).await;
        feed.trim().await.unwrap();
        assert_eq!(stream.state().await["first_seq"], 1);
        settle(&worker, Settlement::Ack, &held).await;
        drop(worker);

        // The server writes a consumer's state a moment after it confirms.
        tokio::time::sleep(Duration::from_secs(1)).await;
        broker.restart().await;
        let job = stream
            .project(TO_FILE)
            .run(&["run", "--until", "empty"])
            .await;
        assert_says(&job.exited(3).stderr, "`max_deliver`");
        let audit = eventually("an audit", async || {
            feed.audit(&durable("work"), None).await.ok()
        });
        assert!(matches!(audit.await, Some(Shortfall::SetAside(_))));
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_stream_that_cannot_store_or_confirm_is_refused_to_a_publisher_and_still_read() {
    for setting in ["no_ack", "sealed"] {
        let stream = Stream::new().await;
        stream.fill(1).await;
        stream.add_consumer("work", json!({})).await;
        let mut config = stream.api("STREAM.INFO", "", Value::Null).await["config"].take();
        config[setting] = json!(true);
        stream.api("STREAM.UPDATE", "", config).await;
        let feed = stream.feed();
        assert_fatal(feed.publisher().await, setting);
        assert_fatal(feed.check_use(&[], true).await, setting);
        assert_eq!(feed.check_use(&[durable("work")], false).await, Ok(()));
        assert_eq!(handle(&mut work(&feed).await, 1).await, ["1"]);
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn what_the_server_may_forget_is_warned_of_by_name_and_still_works() {
    let stream = Stream::with(
        json!({"storage": "memory", "max_msgs_per_subject": 9, "allow_rollup_hdrs": true}),
    )
    .await;
    let fragile = json!({"mem_storage": true, "inactive_threshold": 600 * SECOND});
    stream.add_consumer("work", fragile).await;
    stream.fill(1).await;
    let project = stream.project(TO_FILE);
    let check = project.run(&["check", "--connect"]).await.exited(0);
    let job = project.run(&["run", "--until", "empty"]).await.exited(0);
    let warned: Vec<_> = job
        .events("risky_setting")
        .iter()
        .map(|it| it["setting"].clone())
        .collect();
    let of_stream = ["storage", "max_msgs_per_subject", "allow_rollup_hdrs"];
    assert_eq!(warned[..3], of_stream);
    assert_eq!(warned[3..], ["inactive_threshold", "mem_storage"]);
    assert_says(&check.stderr, "`mem_storage`");
    assert_eq!(job.events("durable_created"), [Value::Null; 0]);
    assert_eq!(project.lines("out"), ["1"]);
}
