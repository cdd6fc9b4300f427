//! Finding and creating a queue, its marker and its audit. And that the proxy is strict.

use feedmill::Feed;
use feedmill::feed::{Marker, Remedy, Shortfall, Sqs};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::strict::{ANY, DELETE, Fault, RECEIVE, SEND, THROTTLE, When, moto};
use super::{Queue, durable, numbered, options};
use crate::support::{Project, Signal, closed_port, unique};

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_queue_url_is_enough_to_reach_a_server_that_is_not_aws() {
    let queue = Queue::fifo().await;
    queue.publish(&numbered(2)).await;
    let mut by_url = options(&queue.url, "");
    by_url.endpoint = None;
    assert!(queue.url.starts_with("http://127.0.0.1:"));
    let feed = Sqs::new("orders", by_url);
    assert!(feed.terms().locks_keys);
    assert_eq!(feed.depth(&durable()).await.unwrap().visible, 2);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn only_a_write_creates_a_queue_and_then_its_loss_is_fatal() {
    let queue = Queue::fifo().await;
    queue.direct("DeleteQueue", json!({})).await;
    let mut options = options(&queue.name, &queue.proxy.url());
    options.create = true;
    let feed = Sqs::new("orders", options);
    assert!(feed.depth(&durable()).await.unwrap().is_empty());
    assert_eq!(feed.marker().await, Ok(None));
    assert!(queue.proxy.calls("CreateQueue").is_empty());

    feed.publisher().await.unwrap();
    assert_eq!(queue.attribute("FifoQueue").await, "true");
    assert_eq!(queue.attribute("MessageRetentionPeriod").await, "1209600");
    queue.direct("DeleteQueue", json!({})).await;
    assert!(feed.depth(&durable()).await.unwrap_err().is_fatal());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn refused_credentials_are_fatal_and_an_outage_is_not() {
    let queue = Queue::standard().await;
    for (fault, remedy, cause) in [
        (
            Fault::Refuse(403, "InvalidClientTokenId"),
            Remedy::GiveUp,
            "credentials were refused",
        ),
        (
            Fault::Refuse(400, "AccessDeniedException"),
            Remedy::GiveUp,
            "sqs:GetQueueUrl",
        ),
        (
            Fault::Refuse(400, "RequestTimeout"),
            Remedy::Retry,
            "RequestTimeout",
        ),
        (
            Fault::Refuse(503, "ServiceUnavailable"),
            Remedy::Retry,
            "ServiceUnavailable",
        ),
    ] {
        queue.proxy.inject(ANY, fault, When::Next(1));
        let error = queue.feed.check().await.unwrap_err();
        assert!(
            error.remedy() == remedy && error.to_string().contains(cause),
            "{error:?}"
        );
    }
    let down = Sqs::new(
        "orders",
        options("orders", &format!("http://127.0.0.1:{}", closed_port())),
    );
    let error = down.check().await.unwrap_err();
    assert!(
        error.remedy() == Remedy::Retry && error.to_string().contains("refused"),
        "{error:?}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_marker_fits_a_tag_and_rides_out_throttling() {
    let queue = Queue::standard().await;
    let mut marker = Marker::new("nächtlich #42, 100%");
    marker.started = Some(Timestamp::now());
    for action in ["TagQueue", "ListQueueTags"] {
        queue.proxy.inject(action, THROTTLE, When::Next(2));
    }
    queue.feed.set_marker(Some(&marker)).await.unwrap();
    assert_eq!(queue.feed.marker().await, Ok(Some(marker)));

    let error = queue
        .feed
        .set_marker(Some(&Marker::new("r".repeat(250))))
        .await
        .unwrap_err();
    assert!(
        error.is_fatal() && error.to_string().contains("too long"),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn another_producer_seals_a_queue_with_a_plain_tag() {
    let queue = Queue::standard().await;
    queue
        .direct(
            "TagQueue",
            json!({"Tags": {"feedmill-marker": "nightly-42", "team": "data"}}),
        )
        .await;
    assert_eq!(
        queue.feed.marker().await,
        Ok(Some(Marker::new("nightly-42")))
    );
    queue.feed.set_marker(None).await.unwrap();
    assert_eq!(
        queue.direct("ListQueueTags", json!({})).await["Tags"],
        json!({"team": "data"})
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_audit_finds_units_that_the_queues_own_policy_set_aside() {
    let target = Queue::standard().await;
    let policy =
        json!({"deadLetterTargetArn": target.attribute("QueueArn").await, "maxReceiveCount": 1});
    let queue = Queue::with(unique("sqs"), json!({"RedrivePolicy": policy.to_string()})).await;
    assert_eq!(queue.feed.audit(&durable(), None).await, Ok(None));

    queue.publish(&numbered(1)).await;
    for _ in 0..2 {
        queue.feed.peek(None, &mut |_| false).await.unwrap();
    }
    assert_eq!(queue.counts().await, (0, 0));
    let audit = queue.feed.audit(&durable(), None).await.unwrap();
    assert!(
        matches!(&audit, Some(Shortfall::SetAside(why)) if why.contains(&target.name)),
        "{audit:?}"
    );
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_audit_doubts_a_run_that_is_older_than_the_retention_period() {
    let queue = Queue::with(unique("sqs"), json!({"MessageRetentionPeriod": "3600"})).await;
    let audit = async |minutes| {
        let mut marker = Marker::new("r");
        marker.started = Some(Timestamp::now() - SignedDuration::from_mins(minutes));
        queue.feed.audit(&durable(), Some(&marker)).await.unwrap()
    };
    assert_eq!((audit(-5).await, audit(50).await), (None, None));
    assert!(matches!(audit(61).await, Some(Shortfall::SetAside(why)) if why.contains("expired")));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn the_proxy_refuses_what_aws_refuses_and_moto_takes() {
    let queue = Queue::standard().await;
    let send = |body: &str| json!({"Entries": [{"Id": "0", "MessageBody": body}]});
    let named = |names: Vec<String>| {
        let value = json!({"DataType": "String", "StringValue": "v"});
        let mut request = send("x");
        request["Entries"][0]["MessageAttributes"] = names
            .into_iter()
            .map(|name| (name, value.clone()))
            .collect();
        request
    };
    let deletes = |ids: Vec<u8>| {
        let entry = |id: &u8| json!({"Id": id.to_string(), "ReceiptHandle": "h"});
        json!({"Entries": ids.iter().map(entry).collect::<Vec<_>>()})
    };
    for (action, mut request) in [
        (SEND, send("")),
        (SEND, send("\0")),
        (SEND, named((0..11).map(|n| format!("h{n}")).collect())),
        (SEND, named(vec!["a..b".into()])),
        (DELETE, deletes((0..11).collect())),
        (DELETE, deletes(vec![1, 1])),
        (RECEIVE, json!({"VisibilityTimeout": 43_201})),
        ("TagQueue", json!({"Tags": {"a": "100%"}})),
    ] {
        request["QueueUrl"] = json!(queue.url);
        let reply = moto::call_at(&queue.proxy.url(), action, &request).await;
        assert_eq!(
            (reply.status, queue.proxy.take_violations().len()),
            (400, 1),
            "{request}"
        );
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_queue_whose_messages_expire_during_their_delay_is_refused() {
    let settings = json!({"DelaySeconds": "120", "MessageRetentionPeriod": "60"});
    let queue = Queue::with(unique("sqs"), settings).await;
    let request = feedmill::feed::Subscribe::new(durable());
    for error in [
        queue.feed.check().await.err(),
        queue.feed.publisher().await.err(),
        queue.feed.subscribe(&request).await.err(),
    ] {
        let error = error.unwrap();
        assert!(
            error.is_fatal() && error.to_string().contains("MessageRetentionPeriod (60)"),
            "{error}"
        );
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_redrive_policy_that_a_restart_would_trigger_is_warned_of() {
    let target = Queue::standard().await;
    let policy =
        json!({"deadLetterTargetArn": target.attribute("QueueArn").await, "maxReceiveCount": 2});
    let queue = Queue::with(unique("sqs"), json!({"RedrivePolicy": policy.to_string()})).await;
    let project = Project::new(&format!(
        "[feeds.orders]\nkind = 'sqs'\nqueue = '{}'\nendpoint = '{}'
        [pipelines.load]
        feed = 'orders'
        dead_letters = 'discard'
        handler = {{ kind = 'file', path = 'handled' }}",
        queue.name,
        queue.proxy.url()
    ));
    let mut worker = project.spawn(&["run"]);
    let line = worker.event("low_receive_count").await.to_string();
    assert!(line.contains("maxReceiveCount of 2"), "{line}");
    worker.stop(Signal::TERM).await.exited(0);
}
