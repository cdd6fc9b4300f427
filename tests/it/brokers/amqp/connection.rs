//! Reaching the broker: logins, lists of nodes, and links that fail.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use feedmill::feed::{AmqpOptions, AmqpQueue, AmqpStream, Connection, Remedy};
use feedmill::{Feed, Secret};
use futures_util::future::try_join_all;

use super::fixture::*;
use super::relay::relay;
use crate::support::{Broker, Project, Proxy, closed_port};

on_both_versions!(
    a_missing_virtual_host_is_named,
    a_refused_login_is_fatal_and_the_secret_is_read_again,
    the_next_url_is_tried_when_a_node_is_down,
    idle_feeds_on_one_broker_share_one_connection,
    a_silent_link_is_given_up_and_its_lock_freed,
    a_password_with_an_unescaped_slash_is_not_shown,
    a_consumer_timeout_that_comes_as_a_cancel_is_named,
    a_refused_look_at_a_queue_names_the_permission,
);

fn unreachable() -> String {
    format!("amqp://worker:hunter2@127.0.0.1:{}/%2f", closed_port())
}

#[tokio::test]
async fn a_broker_that_is_down_is_retried_and_named_without_its_password() {
    let feed = AmqpQueue::new(
        "orders",
        AmqpOptions::new(Connection::new(unreachable()), "q"),
    );
    let error = feed.check().await.unwrap_err();
    assert_eq!(error.remedy(), Remedy::Retry);
    let text = error.to_string();
    assert!(
        text.contains("127.0.0.1") && !text.contains("hunter2"),
        "{text}"
    );
}

#[tokio::test]
async fn a_malformed_url_is_fatal_and_not_quoted() {
    let connection = Connection::new("amqp://worker:hunter2@127.0.0.1:port/");
    let error = AmqpQueue::new("orders", AmqpOptions::new(connection, "q"))
        .check()
        .await
        .unwrap_err();
    assert!(
        error.is_fatal() && !error.to_string().contains("hunter2"),
        "{error}"
    );
}

async fn a_missing_virtual_host_is_named(broker: Broker) {
    let connection = Connection::new(broker.url().replace("%2f", "nowhere"));
    let error = AmqpQueue::new("orders", AmqpOptions::new(connection, "q"))
        .check()
        .await
        .unwrap_err();
    assert!(
        error.is_fatal() && error.to_string().contains("nowhere"),
        "{error}"
    );
}

async fn a_refused_login_is_fatal_and_the_secret_is_read_again(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let password = Arc::new(Mutex::new("hunter2".to_owned()));
    let mut options = scratch.options(&scratch.url);
    let current = Arc::clone(&password);
    options.connection.password = Some(Secret::rotating(move || {
        Ok(current.lock().unwrap().clone())
    }));
    let feed = AmqpQueue::new("orders", options);
    let error = feed.check().await.unwrap_err();
    assert!(
        error.is_fatal() && !error.to_string().contains("hunter2"),
        "{error}"
    );
    *password.lock().unwrap() = url::Url::parse(&scratch.url)
        .unwrap()
        .password()
        .unwrap()
        .to_owned();
    feed.check().await.unwrap();
}

async fn the_next_url_is_tried_when_a_node_is_down(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let mut options = scratch.options(&unreachable());
    options.connection.urls.push(scratch.url.as_str().into());
    AmqpQueue::new("orders", options).check().await.unwrap();
}

async fn idle_feeds_on_one_broker_share_one_connection(broker: Broker) {
    let scratch = Scratch::new(broker, "classic").await;
    let (proxy, durable) = (Proxy::to(&scratch.url), durable());
    let feeds: Vec<_> = (0..20)
        .map(|_| AmqpQueue::new("orders", scratch.options(&proxy.url())))
        .collect();
    try_join_all(feeds.iter().map(|feed| feed.depth(&durable)))
        .await
        .unwrap();
    let _idle = try_join_all(feeds.iter().map(|feed| feed.publisher()))
        .await
        .unwrap();
    feeds[0].close().await;
    feeds[1].depth(&durable).await.unwrap();
    assert_eq!(proxy.connections(), 1);
}

async fn a_silent_link_is_given_up_and_its_lock_freed(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    scratch.fill(0..2).await;
    let proxy = Proxy::to(&scratch.url);
    let feed = AmqpStream::new(
        "orders",
        scratch.options(&format!("{}?heartbeat=2", proxy.url())),
    );
    let mut subscription = subscribe(&feed).await;
    let taken = take(&mut subscription, 2).await;
    proxy.strand();
    ack(&subscription, &taken[..1]).await;
    assert_eq!(
        failure(&mut subscription, credit(1)).await.remedy(),
        Remedy::Reopen
    );
    assert_eq!(numbers(&take(&mut subscribe(&feed).await, 1).await), [1]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_silent_link_is_given_up_within_45_seconds_by_default() {
    let scratch = Scratch::new(Broker::RabbitMq3, "classic").await;
    let proxy = Proxy::to(&scratch.url);
    let mut subscription =
        subscribe(&AmqpQueue::new("orders", scratch.options(&proxy.url()))).await;
    proxy.strand();
    let silenced = Instant::now();
    let error = failure(&mut subscription, credit(1)).await;
    assert_eq!(error.remedy(), Remedy::Reopen);
    assert!(silenced.elapsed() < Duration::from_secs(45));
}

#[tokio::test]
async fn joined_urls_are_refused_for_a_list_and_not_shown() {
    for separator in [";", ",", ", ", " "] {
        let joined = [unreachable(), unreachable()].join(separator);
        let options = AmqpOptions::new(Connection::new(joined), "q");
        let error = AmqpQueue::new("orders", options).check().await.unwrap_err();
        let text = error.to_string();
        assert!(
            error.is_fatal() && text.contains("as a list") && !text.contains("hunter2"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn check_refuses_joined_urls_without_connecting() {
    let url = [unreachable(), unreachable()].join(";");
    let project = Project::new(&format!(
        "[feeds.q]\nkind = 'amqp-queue'\nqueue = 'q'\nurl = '{url}'"
    ));
    let run = project.run(&["check"]).await.exited(2);
    assert!(
        run.stderr.contains("as a list") && !run.stderr.contains("hunter2"),
        "{}",
        run.stderr
    );
}

/// The parser takes the user for the host, and the end of the password for the virtual host.
async fn a_password_with_an_unescaped_slash_is_not_shown(broker: Broker) {
    let port = url::Url::parse(&broker.url()).unwrap().port().unwrap();
    let connection = Connection::new(format!("amqp://127.0.0.1:{port}/hunter2@127.0.0.1"));
    let feed = AmqpQueue::new("orders", AmqpOptions::new(connection, "q"));
    let text = feed.check().await.unwrap_err().to_string();
    assert!(
        text.contains("%2F") && !text.contains("hunter2") && !text.contains(&port.to_string()),
        "{text}"
    );
}

/// No RabbitMQ 4.3 runs here, so the relay claims that version. Deleting the queue sends the cancel.
async fn a_consumer_timeout_that_comes_as_a_cancel_is_named(broker: Broker) {
    let scratch = Scratch::new(broker, "quorum").await;
    scratch.fill(0..1).await;
    let claim_4_3 = |frame: &mut [u8]| {
        if let Some(at) = memchr::memmem::find(frame, b"\x07versionS") {
            frame[at + 13..][..4].copy_from_slice(b"4.3.");
        }
    };
    let feed = AmqpQueue::new(
        "orders",
        scratch.options(&relay(&scratch.url, claim_4_3).await),
    );
    let mut subscription = subscribe(&feed).await;
    take(&mut subscription, 1).await;
    scratch.delete().await;
    let error = failure(&mut subscription, credit(0)).await;
    let text = error.to_string();
    assert_eq!(error.remedy(), Remedy::Reopen);
    assert!(
        text.contains("`consumer_timeout`") && !text.contains("deleted"),
        "{text}"
    );
}

/// The relay turns the 404 of a passive declare into the 403 of RabbitMQ 4.2.6.
async fn a_refused_look_at_a_queue_names_the_permission(broker: Broker) {
    let scratch = Scratch::at(broker.url()).await;
    let refuse = |frame: &mut [u8]| {
        if frame[7..].starts_with(&[0, 20, 0, 40]) {
            frame[11..13].copy_from_slice(&403u16.to_be_bytes());
        }
    };
    let feed = AmqpQueue::new(
        "orders",
        scratch.options(&relay(&scratch.url, refuse).await),
    );
    let error = feed.check().await.unwrap_err();
    assert!(
        error.is_fatal() && error.to_string().contains("`configure` on RabbitMQ 4.2.6"),
        "{error}"
    );
}
