//! Which key signs a request, and for which region. STS and sign-in are stand-ins on loopback.

use std::convert::Infallible;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use feedmill::Feed;
use feedmill::feed::Sqs;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::transport::behind_tls;
use super::{Queue, numbered, options};
use crate::support::{Finished, Process, Project, Signal};

const ROLE: &str = "[default]\nrole_arn = arn:aws:iam::123456789012:role/worker\nsource_profile = base\n\
                    [profile base]\naws_access_key_id = BASE\naws_secret_access_key = secret\n";
const SESSION: &str = "arn:aws:iam::123456789012:user/dev";

/// A server that gives every request the same answer.
async fn answering(status: u16, body: String) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let body = Bytes::from(body);
    let server = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let body = body.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let response = Response::builder()
                    .status(status)
                    .body(Full::new(body.clone()));
                async {
                    let _ = request.collect().await;
                    Ok::<_, Infallible>(response.unwrap())
                }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    (url, AbortOnDropHandle::new(server))
}

fn project(queue: &Queue) -> Project {
    Project::new(&format!(
        "[feeds.orders]\nkind = 'sqs'\nqueue = '{}'\nendpoint = '{}'
        [pipelines.load]
        feed = 'orders'
        dead_letters = 'discard'
        handler = {{ kind = 'file', path = 'handled' }}",
        queue.name,
        queue.proxy.url()
    ))
}

/// The binary, with no keys but those in the project's `credentials` and `config`.
fn with_profile(project: &Project, arguments: &[&str]) -> Command {
    let mut command = project.command(arguments);
    command
        .env_remove("AWS_ACCESS_KEY_ID")
        .env_remove("AWS_SECRET_ACCESS_KEY")
        .env("AWS_SHARED_CREDENTIALS_FILE", project.path("credentials"))
        .env("AWS_CONFIG_FILE", project.path("config"))
        .env("AWS_LOGIN_CACHE_DIRECTORY", project.path("login"));
    command
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn keys_that_are_rotated_in_the_credentials_file_are_picked_up() {
    let queue = Queue::standard().await;
    let project = project(&queue);
    let write_key = |key: &str| {
        let profile =
            format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = secret\n");
        project.write("credentials", profile);
    };
    let handles_one_more = async |worker: &mut Process| {
        let before = project.lines("handled").len();
        queue.publish(&numbered(1)).await;
        let is_handled = || project.lines("handled").len() > before;
        worker.until("a unit", is_handled).await;
    };
    write_key("FIRST");
    let mut worker = Process::spawn(&mut with_profile(&project, &["run"]));
    handles_one_more(&mut worker).await;

    // A session that expires before its successor is written is waited out.
    queue.proxy.revoke("FIRST", "ExpiredToken");
    handles_one_more(&mut worker).await;
    worker.event("feed_unreachable").await;
    write_key("SECOND");
    worker
        .until("the second key", || {
            queue.proxy.last_signature().0 == "SECOND"
        })
        .await;

    write_key("THIRD");
    queue.proxy.revoke("SECOND", "InvalidClientTokenId");
    handles_one_more(&mut worker).await;
    worker
        .until("the third key", || {
            queue.proxy.last_signature().0 == "THIRD"
        })
        .await;
    worker.stop(Signal::TERM).await.exited(0);
    assert_eq!(queue.counts().await, (0, 0));
}

async fn run_with_sts(status: u16, code: &str) -> (Process, impl Sized) {
    let queue = Queue::standard().await;
    let project = project(&queue);
    project.write("config", ROLE);
    let error = format!(
        "<ErrorResponse><Error><Code>{code}</Code><Message>no</Message></Error></ErrorResponse>"
    );
    let (sts, server) = answering(status, error).await;
    let worker = Process::spawn(with_profile(&project, &["run"]).env("AWS_ENDPOINT_URL_STS", sts));
    (worker, (queue, project, server))
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_refused_role_is_fatal_and_an_outage_of_sts_is_not() {
    for code in ["AccessDenied", "InvalidClientTokenId"] {
        let (worker, _kept) = run_with_sts(403, code).await;
        let log = worker.wait().await.exited(1).stderr;
        assert!(log.contains(code), "{log}");
    }
    let (mut worker, _kept) = run_with_sts(503, "ServiceUnavailable").await;
    worker.event("feed_unreachable").await;
    worker.stop(Signal::TERM).await.exited(0);
}

/// Leaves what `aws login` does, with credentials that have expired.
fn log_in(project: &Project) {
    // SEC 1's encoding of a P-256 private key.
    let key = [&[0x30, 0x25, 2, 1, 1, 4, 0x20][..], &[1; 32]].concat();
    let key = BASE64_STANDARD.encode(key);
    let token = json!({
        "accessToken": {
            "accessKeyId": "STALE",
            "secretAccessKey": "secret",
            "sessionToken": "token",
            "accountId": "123456789012",
            "expiresAt": "2020-01-01T00:00:00Z",
        },
        "tokenType": "aws_sigv4",
        "refreshToken": "refresh",
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": format!("-----BEGIN EC PRIVATE KEY-----\n{key}\n-----END EC PRIVATE KEY-----\n"),
    });
    let name: String = Sha256::digest(SESSION)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    project.write(&format!("login/{name}.json"), token.to_string());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_aws_login_profile_is_refreshed_over_tls() {
    let queue = Queue::standard().await;
    let project = project(&queue);
    project.write("config", format!("[default]\nlogin_session = {SESSION}\n"));
    let refreshed = json!({
        "accessToken": {"accessKeyId": "FRESH", "secretAccessKey": "secret", "sessionToken": "token"},
        "tokenType": "aws_sigv4",
        "expiresIn": 900,
        "refreshToken": "next",
    });
    let (plain, _server) = answering(200, refreshed.to_string()).await;
    let (sign_in, certificate, _front) = behind_tls(plain).await;
    let check = async || -> Finished {
        let mut command = with_profile(&project, &["check", "--connect"]);
        command
            .env("AWS_ENDPOINT_URL_SIGNIN", &sign_in)
            .env("SSL_CERT_FILE", project.write("roots.pem", &certificate));
        Process::spawn(&mut command).wait().await
    };
    let log = check().await.exited(1).stderr;
    assert!(log.contains("or log in"), "{log}");
    log_in(&project);
    check().await.exited(0);
    assert_eq!(queue.proxy.last_signature().0, "FRESH");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_request_is_signed_for_the_region_in_the_queues_url() {
    let queue = Queue::standard().await;
    // With `endpoint` set, the URL's host is never looked up.
    for (host, region) in [
        ("sqs-fips.us-east-2.amazonaws.com", "us-east-2"),
        ("vpce-0a1-b2.sqs.eu-west-2.vpce.amazonaws.com", "eu-west-2"),
        ("sqs.eu-west-1.api.aws", "eu-west-1"),
        ("sqs.us-iso-east-1.c2s.ic.gov", "us-iso-east-1"),
    ] {
        let url = format!("https://{host}/123456789012/{}", queue.name);
        let mut options = options(&url, &queue.proxy.url());
        options.region = None;
        Sqs::new("orders", options).check().await.unwrap();
        assert_eq!(queue.proxy.last_signature().1, region);
    }
}
