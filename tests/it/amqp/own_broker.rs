//! What needs a broker with settings of its own. Starting one is slow, so the checks share it.

use std::path::Path;

use feedmill::feed::{AmqpQueue, Remedy};
use feedmill::{Feed, Tls, Unit};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::fixture::*;
use crate::support::{Broker, PrivateBroker, eventually, free_port};

on_both_versions!(tls_the_brokers_limits_and_a_restart_lose_nothing);

async fn tls_the_brokers_limits_and_a_restart_lose_nothing(broker: Broker) {
    let folder = tempfile::tempdir().unwrap();
    write_certificates(folder.path());
    let (port, path) = (free_port(), folder.path().display());
    let config = format!(
        "listeners.ssl.1 = 127.0.0.1:{port}
         ssl_options.cacertfile = {path}/ca.pem
         ssl_options.certfile = {path}/server.pem
         ssl_options.keyfile = {path}/server.key
         ssl_options.verify = verify_peer
         ssl_options.fail_if_no_peer_cert = true
         max_message_size = 100000
         consumer_timeout = 1000
         channel_tick_interval = 500"
    );
    let config: Vec<_> = config.lines().map(str::trim).collect();
    let server = PrivateBroker::start(broker, &config.join("\n")).await;
    tls_needs_the_private_ca_and_a_client_certificate(&server, port, folder.path()).await;
    a_unit_over_the_size_limit_is_skipped_alone(&server).await;
    the_consumer_timeout_is_named_on_a_queue_and_harmless_on_a_stream(&server).await;
    a_restart_keeps_the_checkpoint_and_is_never_fatal(&server).await;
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
    assert_eq!(numbers(&take(&mut subscribe(&feed).await, 1).await), [7]);
}

async fn a_unit_over_the_size_limit_is_skipped_alone(server: &PrivateBroker) {
    let scratch = declared(server, "stream").await;
    let feed = scratch.stream();
    let units = [10, 100_001, 100_000, 400_000, 20].map(|size| Unit::new(vec![0; size]));
    let failures = feed
        .publisher()
        .await
        .unwrap()
        .publish(&units)
        .await
        .unwrap();
    let failures: Vec<_> = failures
        .iter()
        .map(|(index, error)| (*index, error.remedy()))
        .collect();
    assert_eq!(failures, [(1, Remedy::Skip), (3, Remedy::Skip)]);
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

async fn a_restart_keeps_the_checkpoint_and_is_never_fatal(server: &PrivateBroker) {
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

    server.restart().await;
    let count = async |feed: &dyn Feed| {
        let depth = feed.depth(&durable()).await;
        depth
            .inspect_err(|error| assert!(!error.is_fatal(), "{error}"))
            .ok()
            .map(|depth| depth.visible)
    };
    let (stream, queue) = (&stream.stream(), &queue.queue());
    let (exact, ()) = tokio::join!(
        eventually("the stream's count", async || count(stream).await),
        eventually("the queue's count", async || (count(queue).await
            == Some(100))
        .then_some(())),
    );
    assert_eq!(exact, 40);
    assert_eq!(numbers(&take(&mut subscribe(stream).await, 1).await), [60]);
}
