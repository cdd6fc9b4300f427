//! The config's partitions against the server's: hashing, subjects and counts.

use feedmill::feed::{JetStream, JetStreamOptions};
use feedmill::{Feed, Unit};
use serde_json::{Value, json};

use super::super::SERVER;
use super::super::fixture::*;
use super::worker::*;
use crate::support::{Broker, PrivateBroker};

fn with_subject(mut options: JetStreamOptions, subject: String) -> JetStream {
    options.subject = Some(subject);
    JetStream::new("orders", options)
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_partitions_a_stream_itself_and_the_publisher_agrees_with_it() {
    // 2.9 has no transforms in a stream, only mappings in its config.
    let dest = "{{partition(5,1)}}.{{wildcard(1)}}";
    let mapping = format!("mappings {{ \"in.*\": \"OUT.{dest}\" }}");
    let has_transforms = SERVER == Broker::NatsCurrent;
    let broker = PrivateBroker::start(SERVER, if has_transforms { "" } else { &mapping }).await;
    let mut config = json!({"name": "OUT", "subjects": ["OUT.*.*"]});
    if has_transforms {
        config["subjects"] = json!(["in.*", "OUT.*.*"]);
        config["subject_transform"] = json!({"src": "in.*", "dest": format!("OUT.{dest}")});
    }
    let client = connect(&broker.url()).await;
    let created = ask(&client, "$JS.API.STREAM.CREATE.OUT".into(), config).await;
    assert_eq!(created.unwrap()["error"], Value::Null);
    let feed = |count, subject: &str| {
        let mut options = options(&broker.url(), "OUT");
        options.partitions = Some(count);
        with_subject(options, subject.into())
    };
    if has_transforms {
        assert_fatal(
            feed(6, "OUT.{partition}.*").check().await,
            "transform that makes 5",
        );
    }

    let keys: Vec<_> = (0..40).map(|number| format!("é{number}")).collect();
    for key in &keys {
        client
            .request(format!("in.{key}"), "".into())
            .await
            .unwrap();
    }
    let units: Vec<_> = keys
        .iter()
        .map(|key| Unit::new("").with_key(&**key))
        .collect();
    let publisher = feed(5, "OUT.{partition}.ours").publisher().await.unwrap();
    assert_eq!(publisher.publish(&units).await, Ok(vec![]));

    let reader = feed(5, "OUT.{partition}.*");
    let all = peeked(&reader, None).await;
    let (theirs, ours) = all.split_at(keys.len());
    assert_eq!(ours.len(), keys.len());
    for ((theirs, ours), key) in theirs.iter().zip(ours).zip(&keys) {
        assert_eq!(
            (ours.partition, ours.key.as_deref()),
            (theirs.partition, Some(&**key))
        );
    }
    let second = all.iter().filter(|it| it.partition == Some(2));
    let second: Vec<_> = second.filter_map(|it| it.offset).collect();
    let span = reader.partition(2).unwrap().span().await;
    assert_eq!(span, Ok(Some(second[0]..=second[second.len() - 1])));
    let worker = Worker::join(&reader, "a").await;
    assert_eq!(
        offsets(&take(&mut worker.own(2).await, second.len()).await),
        second
    );

    assert_fatal(reader.publisher().await, "has a wildcard");
    let fewer = feed(4, "OUT.{partition}.*");
    assert_fatal(
        Worker::join_as(&fewer, "a", durable("other")).await,
        "partitions",
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_created_stream_spreads_units_with_no_key_and_refuses_another_count() {
    let stream = Stream::new().await;
    stream.api("STREAM.DELETE", "", Value::Null).await;
    let mut options = in_parts(&stream, 3);
    options.create = true;
    let feed = JetStream::new("orders", options);
    let publisher = feed.publisher().await.unwrap();
    assert_eq!(
        publisher.publish(&vec![Unit::new("unit"); 6]).await,
        Ok(vec![])
    );

    let counts = standing(&feed, &durable("work")).await;
    assert!(
        counts.iter().all(|(_, backlog)| *backlog == 2),
        "{counts:?}"
    );
    assert!(peeked(&feed, None).await.iter().all(|it| it.key.is_none()));
    assert_eq!(consumer_names(&stream).await, [""; 0]);
    for count in [2, 4] {
        assert_fatal(
            parts(&stream, count).publisher().await,
            "has subjects for 3",
        );
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn entries_that_no_partition_would_read_are_an_error() {
    let (stream, work) = (Stream::wide().await, durable("work"));
    let feed = parts(&stream, 2);
    drop(Worker::join(&feed, "a").await);
    assert_eq!(feed.audit(&work, None).await, Ok(None));
    for (suffix, words) in [
        (".2", "reads only 0 to 1"),
        (".1.key", "end `subject` with"),
    ] {
        stream.send(suffix, "unit").await;
        assert_fatal(feed.depth(&work).await, words);
        assert_fatal(feed.audit(&work, None).await, words);
        assert_fatal(Worker::join_as(&feed, "a", work.clone()).await, words);
        assert_eq!(feed.purge(&[]).await, Ok(Some(1)));
    }
    assert_eq!(feed.check().await, Ok(()));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn settings_that_cannot_have_partitions_are_refused() {
    let stream = numbered(json!({"retention": "workqueue"})).await;
    let (feed, mut work) = (parts(&stream, 2), durable("work"));
    assert_fatal(Worker::join_as(&feed, "a", work.clone()).await, "workqueue");
    assert_fatal(subscribe(&feed, &work).await, "through a pipeline");
    work.subjects = vec!["orders.eu".into()];
    assert_fatal(feed.check_use(&[work], false).await, "has `subjects`");
    for (subject, words) in [
        ("orders", "must hold"),
        ("orders.p{partition}", "must hold"),
        ("{partition}.>.x", "not a subject"),
        ("elsewhere.{partition}", "none of the subjects"),
    ] {
        let feed = with_subject(in_parts(&stream, 2), subject.into());
        assert_fatal(feed.check().await, words);
    }
    assert_fatal(parts(&stream, 0).check().await, "from 1 to");
}
