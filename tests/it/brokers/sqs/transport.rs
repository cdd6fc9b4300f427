//! The binary's way to SQS: TLS, a machine without CA certificates, and what it logs.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::Queue;
use crate::support::{Finished, Process, Project};

/// Puts TLS in front of `plain`. Returns its URL, and the certificate to trust.
#[allow(deprecated, reason = "it only lacks post-quantum key exchange")]
pub async fn behind_tls(plain: String) -> (String, String, AbortOnDropHandle<()>) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)
            .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut secure) = acceptor.accept(stream).await {
                let mut inner = TcpStream::connect(plain.trim_start_matches("http://"))
                    .await
                    .unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut secure, &mut inner).await
                });
            }
        }
    });
    (url, issued.cert.pem(), AbortOnDropHandle::new(server))
}

/// Publishes one unit, on a machine whose only CA certificates are `roots`.
async fn publish(
    queue: &Queue,
    endpoint: &str,
    roots: &str,
    environment: &[(&str, &str)],
) -> Finished {
    let config = format!(
        "[feeds.orders]\nkind = 'sqs'\nqueue = '{}'\nendpoint = '{endpoint}'\n",
        queue.name
    );
    let project = Project::new(&config);
    project.write("units", "a-private-body\n");
    let mut command = project.command(&["publish", "orders", "units"]);
    command
        .env("SSL_CERT_FILE", project.write("roots.pem", roots))
        .env_remove("SSL_CERT_DIR");
    Process::spawn(command.envs(environment.iter().copied()))
        .wait()
        .await
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn tls_works_with_a_trusted_certificate_and_is_refused_clearly_without() {
    let queue = Queue::standard().await;
    let (url, certificate, _server) = behind_tls(queue.proxy.url()).await;
    let refused = publish(&queue, &url, "", &[]).await.exited(1);
    assert!(
        refused.stderr.contains("SSL_CERT_FILE"),
        "{}",
        refused.stderr
    );
    publish(&queue, &url, &certificate, &[]).await.exited(0);
    assert_eq!(queue.counts().await, (1, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn plain_http_needs_no_ca_certificates() {
    let queue = Queue::standard().await;
    publish(&queue, &queue.proxy.url(), "", &[]).await.exited(0);
    assert_eq!(queue.counts().await, (1, 0));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn no_body_key_or_token_reaches_a_trace_log() {
    let queue = Queue::standard().await;
    let environment = [
        ("RUST_LOG", "trace"),
        ("AWS_SECRET_ACCESS_KEY", "a-private-key"),
        ("AWS_SESSION_TOKEN", "a-private-token"),
    ];
    let log = publish(&queue, &queue.proxy.url(), "", &environment)
        .await
        .exited(0)
        .stderr;
    assert!(!log.is_empty() && !log.contains("a-private"), "{log}");
}
