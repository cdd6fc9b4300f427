//! The `http` handler's connections: kept, lost, refused and encrypted.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use super::ONE_TRY;
use super::server::{Response, Server, message, status};
use crate::binary::handlers::job::{Job, PERSISTENT, assert_says, pauses};
use crate::support::{Signal, bodies, free_port};

#[tokio::test]
async fn connections_are_kept_alive_one_for_each_slot_at_most() {
    let server = Server::new(|it| {
        let code = if it.number == 5 { 500 } else { 200 };
        Response::Send(message(code, "", "a body that must be read"))
    })
    .await;
    let job = server.job("", "concurrency = 3");
    job.publish(bodies(60)).await;
    job.ends(0).await;
    let requests = server.requests();
    assert_eq!(requests.len(), 61);
    assert!(requests.iter().all(|request| request.connection < 3));
}

#[tokio::test]
async fn a_server_that_closes_each_connection_without_notice_costs_no_attempt() {
    let server = Server::new(|_| Response::Close(message(200, "", ""))).await;
    let job = server.job("", ONE_TRY);
    job.publish(bodies(30)).await;
    job.ends(0).await;
    assert_eq!(server.requests().len(), 30);
}

#[tokio::test]
async fn a_response_that_never_comes_whole_is_no_success() {
    let server = Server::new(|request| match request.text() {
        "silent" => Response::Close(String::new()),
        "cut" => Response::Close(message(200, "", "0123456789").replace("56789", "")),
        "endless" => Response::Send(message(200, "", &"{".repeat(17 << 20))),
        _ => status(200),
    })
    .await;
    let job = server.job("", ONE_TRY);
    job.publish(["silent", "cut", "endless", "good"]).await;
    job.ends(3).await;
    job.assert_dead(&[
        ("silent", "did not answer"),
        ("cut", "broke off"),
        ("endless", "16 MiB"),
    ])
    .await;
}

#[tokio::test]
async fn a_request_that_hangs_times_out_and_its_connection_is_not_used_again() {
    let server = Server::new(|it| match it.number {
        0 => Response::Hang,
        _ => status(200),
    })
    .await;
    let job = server.job(", timeout = '500ms'", PERSISTENT);
    job.publish(["a"]).await;
    let run = job.ends(0).await;
    assert_says(&run.events("batch_failed")[0]["reason"], "timed out");
    let requests = server.requests();
    assert_ne!(requests[0].connection, requests[1].connection);
}

#[tokio::test]
async fn an_endpoint_that_is_down_is_unavailable_until_it_is_up() {
    let port = free_port();
    let job = Job::new(
        &format!("kind = 'http', url = 'http://127.0.0.1:{port}'"),
        "retry = { attempts = 1, backoff = '10ms' }",
    );
    job.publish(["a", "b"]).await;
    let mut run = job.start();
    pauses(&mut run, "cannot connect").await;
    let server = Server::on(port, None, |_| status(200)).await;
    run.wait().await.exited(0);
    assert_eq!(server.requests().len(), 2);
}

/// A new authority's certificate, and a listener whose own it has signed for `name`.
fn private_ca(name: &str) -> (String, TlsAcceptor) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new([name.to_owned()]).unwrap();
    let chain = vec![params.signed_by(&key, &ca).unwrap().der().clone()];
    #[allow(deprecated, reason = "it only lacks post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (ca.pem(), Arc::new(config.unwrap()).into())
}

async fn https(ca: &str, tls: TlsAcceptor) -> (Server, Job) {
    let server = Server::on(0, Some(tls), |_| status(200)).await;
    let url = format!("https://127.0.0.1:{}", server.port);
    let handler = format!("kind = 'http', url = '{url}', tls = {{ ca = 'ca.pem' }}");
    let job = Job::new(&handler, "");
    job.write("ca.pem", ca);
    job.publish(["a", "b"]).await;
    (server, job)
}

#[tokio::test]
async fn https_trusts_a_private_ca_and_keeps_its_connection() {
    let (ca, tls) = private_ca("127.0.0.1");
    let (server, job) = https(&ca, tls).await;
    job.ends(0).await;
    let connections = server.requests().into_iter().map(|it| it.connection);
    assert_eq!(Vec::from_iter(connections), [0, 0]);
}

#[tokio::test]
async fn a_certificate_from_another_ca_or_for_another_name_gets_no_unit() {
    let wrong_ca = (private_ca("127.0.0.1").0, private_ca("127.0.0.1").1);
    for (ca, tls) in [wrong_ca, private_ca("other.invalid")] {
        let (server, job) = https(&ca, tls).await;
        let mut run = job.start();
        pauses(&mut run, "certificate").await;
        run.stop(Signal::TERM).await.exited(4);
        assert_eq!((server.requests().len(), job.left().await), (0, 2));
    }
}
