//! What needs a broker with settings of its own. Starting one is slow, so the checks share it.

use std::path::Path;

use feedmill::feed::{AmqpQueue, AmqpStream, Marker, Remedy, Subscribe};
use feedmill::{Feed, Tls, Unit};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::fixture::*;
use super::jobs::job;
use crate::support::{Broker, PrivateBroker, eventually, free_port, refusals, remedies};

on_both_versions!(tls_the_brokers_limits_and_a_restart_lose_nothing);

async fn tls_the_brokers_limits_and_a_restart_lose_nothing(broker: Broker) {
    let folder = tempfile::tempdir().unwrap();
    write_certificates(folder.path());
    write_users(folder.path());
    let (port, path) = (free_port(), folder.path().display());
    // RabbitMQ 3.10 does not have the setting.
    let consumer_max = match broker {
        Broker::RabbitMq4 => "consumer_max_per_channel = 4",
        _ => "",
    };
    let config = format!(
        "listeners.ssl.1 = 127.0.0.1:{port}
         ssl_options.cacertfile = {path}/ca.pem
         ssl_options.certfile = {path}/server.pem
         ssl_options.keyfile = {path}/server.key
         ssl_options.verify = verify_peer
         ssl_options.fail_if_no_peer_cert = true
         load_definitions = {path}/users.json
         max_message_size = 100000
         consumer_timeout = 3000
         {consumer_max}"
    );
    let config: Vec<_> = config.lines().map(str::trim).collect();
    let server = PrivateBroker::start(broker, &config.join("\n")).await;
    tls_needs_the_private_ca_and_a_client_certificate(&server, port, folder.path()).await;
    the_documented_permissions_are_enough(&server).await;
    a_unit_over_the_size_limit_is_skipped_alone(&server).await;
    the_consumer_timeout_is_named_on_a_queue_and_harmless_on_a_stream(&server).await;
    the_window_widens_with_at_most_four_consumers(&server).await;
    an_alarm_is_named_in_the_log_and_in_errors(&server, broker).await;
    super::super_stream::on_own_broker(&server).await;
    a_restart_keeps_the_checkpoint_and_gives_no_verdict(&server).await;
}

fn write_certificates(folder: &Path) {
    let write = |name: String, pem: String| std::fs::write(folder.join(name), pem).unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    write("ca.pem".into(), ca.pem());
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        write(
            format!("{name}.pem"),
            params.signed_by(&key, &ca).unwrap().pem(),
        );
        write(format!("{name}.key"), key.serialize_pem());
    }
}

/// `worker` has the permissions that docs/rabbitmq.md gives, and `sharer` those for a super stream.
fn write_users(folder: &Path) {
    let user = |name| json!({ "name": name, "password": name, "tags": "" });
    let grant = |user, configure, write, read| json!({ "user": user, "vhost": "/", "configure": configure, "write": write, "read": read });
    let definitions = json!({
        "vhosts": [{ "name": "/" }],
        "users": [user("guest"), user("worker"), user("sharer")],
        "permissions": [
            grant("guest", ".*", ".*", ".*"),
            grant("worker", r"^amqp-\w+\.feedmill\.", r"^amq\.default$", r"^amqp-\w+($|\.feedmill\.)"),
            grant("sharer", r"^super-\w+(-\d+)?\.feedmill\.", r"^(amq\.default$|super-\w+\.feedmill\.)", r"^super-\w+(-\d+)?($|\.feedmill\.)"),
        ],
    });
    std::fs::write(folder.join("users.json"), definitions.to_string()).unwrap();
}

async fn the_documented_permissions_are_enough(server: &PrivateBroker) {
    let url = server.url().replace("guest", "worker");
    let (stream, queue) = (
        declared(server, "stream").await,
        declared(server, "quorum").await,
    );
    let feeds: [&dyn Feed; 2] = [
        &AmqpStream::new("orders", stream.options(&url)),
        &AmqpQueue::new("orders", queue.options(&url)),
    ];
    for feed in feeds {
        let publisher = feed.publisher().await.unwrap();
        assert_eq!(publisher.publish(&[Unit::new("7")]).await.unwrap(), []);
        feed.set_marker(Some(&Marker::new("r1"))).await.unwrap();
        assert!(feed.marker().await.unwrap().is_some());
        let mut subscription = subscribe(feed).await;
        let taken = take(&mut subscription, 1).await;
        ack(&subscription, &taken).await;
        subscription.settler.close().await.unwrap();
        await_depth(feed, 0, 0).await;
    }
}

async fn declared(server: &PrivateBroker, kind: &str) -> Scratch {
    let scratch = Scratch::at(server.url()).await;
    scratch.declare(kind, table([])).await;
    scratch
}

async fn tls_needs_the_private_ca_and_a_client_certificate(
    server: &PrivateBroker,
    port: u16,
    folder: &Path,
) {
    let scratch = declared(server, "classic").await;
    let feed = |tls: &Tls| {
        let mut options = scratch.options(&format!("amqps://guest:guest@127.0.0.1:{port}/%2f"));
        options.connection.tls = Some(tls.clone());
        AmqpQueue::new("orders", options)
    };
    let mut tls = Tls::default();
    let untrusted = feed(&tls).check().await.unwrap_err();
    assert!(
        untrusted.is_fatal() && untrusted.to_string().contains("certificate"),
        "{untrusted}"
    );
    tls.ca = Some(folder.join("ca.pem"));
    feed(&tls).check().await.unwrap_err();
    (tls.cert, tls.key) = (
        Some(folder.join("client.pem")),
        Some(folder.join("client.key")),
    );
    let feed = feed(&tls);
    assert_eq!(
        feed.publisher()
            .await
            .unwrap()
            .publish(&[Unit::new("7")])
            .await
            .unwrap(),
        []
    );
    super::raw::publish(&scratch, &super::raw::binary_correlation_id(), b"8").await;
    assert_eq!(numbers(&take(&mut subscribe(&feed).await, 2).await), [7, 8]);
}

async fn a_unit_over_the_size_limit_is_skipped_alone(server: &PrivateBroker) {
    let scratch = declared(server, "stream").await;
    let feed = scratch.stream();
    let units = [10, 100_001, 100_000, 400_000, 20].map(|size| Unit::new(vec![0; size]));
    let failures = refusals(&feed, &units).await;
    assert_eq!(remedies(&failures), [(1, Remedy::Skip), (3, Remedy::Skip)]);
    assert_eq!(
        peek(&feed, None)
            .await
            .iter()
            .map(Unit::size)
            .collect::<Vec<_>>(),
        [10, 100_000, 20]
    );
}

async fn the_consumer_timeout_is_named_on_a_queue_and_harmless_on_a_stream(server: &PrivateBroker) {
    let (stream, queue) = (
        declared(server, "stream").await,
        declared(server, "quorum").await,
    );
    stream.fill(0..3000).await;
    let mut paused = subscribe(&stream.stream()).await;
    take(&mut paused, 100).await;

    // Two timeouts in a row on the queue outlast the one on the stream.
    queue.fill(0..1).await;
    for _ in 0..2 {
        let error = failure(&mut subscribe(&queue.queue()).await, credit(0)).await;
        assert_eq!(error.remedy(), Remedy::Reopen);
        assert!(error.to_string().contains("consumer_timeout"), "{error}");
    }
    assert_eq!(
        numbers(&take(&mut paused, 2900).await),
        (100..3000).collect::<Vec<_>>()
    );
}

async fn the_window_widens_with_at_most_four_consumers(server: &PrivateBroker) {
    // A queue's own timeout overrides the broker's short one, which widening might outlast.
    let scratch = Scratch::at(server.url()).await;
    scratch
        .declare("classic", table([("x-consumer-timeout", 600_000.into())]))
        .await;
    scratch.fill(0..300).await;
    let mut request = Subscribe::new(durable());
    request.prefetch = 2;
    let mut subscription = subscribe_with(&scratch.queue(), &request).await;
    let taken = take(&mut subscription, 300).await;
    assert_eq!(numbers(&taken), (0..300).collect::<Vec<_>>());
    subscription.reader.stop().await.unwrap();
    ack(&subscription, &taken).await;
    await_depth(&scratch.queue(), 0, 0).await;
}

async fn an_alarm_is_named_in_the_log_and_in_errors(server: &PrivateBroker, shared: Broker) {
    let source = Scratch::new(shared, "classic").await;
    source.fill(0..3).await;
    let (dead, target) = (
        declared(server, "classic").await,
        declared(server, "classic").await,
    );
    let (published, sealed) = (target.queue(), target.queue());
    let publisher = published.publisher().await.unwrap();
    server.ctl(&["set_vm_memory_high_watermark", "0"]).await;

    let project = super::jobs::quick_job(&source, &dead, "exit 65", "batch.size = 1");
    let mut worker = project.spawn(&super::jobs::RUN);
    assert_eq!(worker.event("broker_alarm").await["alarm"], "low on memory");
    // The message that makes the broker block a connection may still be stored.
    let (units, marker) = ([Unit::new("1")], Marker::new("r1"));
    let errors = tokio::join!(
        eventually("a failed publish", async || publisher
            .publish(&units)
            .await
            .err()),
        eventually("a failed seal", async || sealed
            .set_marker(Some(&marker))
            .await
            .err()),
    );
    for error in <[_; 2]>::from(errors) {
        assert!(
            !error.is_fatal() && error.to_string().contains("low on memory"),
            "{error}"
        );
    }

    server.ctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    let run = worker.wait().await.exited(3);
    for event in ["broker_alarm", "broker_alarm_cleared"] {
        assert_eq!(run.events(event).len(), 1, "{}", run.stderr);
    }
    await_depth(&source.queue(), 0, 0).await;
}

async fn a_restart_keeps_the_checkpoint_and_gives_no_verdict(server: &PrivateBroker) {
    let (stream, queue) = (
        declared(server, "stream").await,
        declared(server, "quorum").await,
    );
    stream.fill(0..100).await;
    queue.fill(0..100).await;
    let mut subscription = subscribe(&stream.stream()).await;
    let taken = take(&mut subscription, 60).await;
    ack(&subscription, &taken).await;
    subscription.settler.close().await.unwrap();

    let dead = declared(server, "classic").await;
    let keys = "end = { when = 'empty', unreachable_after = '10m' }";
    let project = job(&queue, &dead, "cat >>handled", keys);
    let mut watcher = project.spawn(&["wait", "work"]);
    watcher.event("job_waiting").await;

    server.configure("");
    server.restart().await;
    let stream = &stream.stream();
    let exact = eventually("the stream's count", async || {
        let depth = stream.depth(&durable()).await;
        let depth = depth.inspect_err(|error| assert!(!error.is_fatal(), "{error}"));
        depth.ok().map(|depth| depth.visible)
    })
    .await;
    await_depth(&queue.queue(), 100, 0).await;
    assert!(watcher.is_running(), "a full queue had a verdict");
    project.run(&["run"]).await.exited(0);
    watcher.wait().await.exited(0);
    assert_eq!(project.lines("handled").len(), 100);
    assert_eq!(exact, 40);
    assert_eq!(numbers(&take(&mut subscribe(stream).await, 1).await), [60]);
}
