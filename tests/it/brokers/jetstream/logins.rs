//! Passwords, tokens, creds files, permissions and TLS, on servers of their own.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use feedmill::feed::{JetStream, JetStreamOptions, Marker};
use feedmill::{Feed, FeedError, Secret, Tls, Unit};
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa};
use serde_json::{Value, json};

use super::SERVER;
use super::fixture::*;
use crate::support::{PrivateBroker, Process, Project};

fn creating(url: &str) -> JetStreamOptions {
    let mut options = options(url, "orders");
    options.create = true;
    options
}

async fn publish(options: &JetStreamOptions) -> Result<(), FeedError> {
    let publisher = JetStream::new("orders", options.clone())
        .publisher()
        .await?;
    assert_eq!(publisher.publish(&[Unit::new("unit")]).await?, []);
    Ok(())
}

fn with_login(url: &str, login: &str) -> String {
    url.replace("://", &format!("://{login}@"))
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_takes_a_password_from_the_url_or_the_settings() {
    let config = "authorization { user: worker, password: 'p@ss/w:rd' }";
    let broker = PrivateBroker::start(SERVER, config).await;
    let right = creating(&with_login(&broker.url(), "worker:p%40ss%2Fw%3Ard"));
    assert_eq!(publish(&right).await, Ok(()));

    let mut wrong = creating(&with_login(&broker.url(), "worker:hunter2"));
    let refused = publish(&wrong).await;
    assert!(!format!("{refused:?}").contains("hunter2"));
    assert_fatal(refused, "refused the login");
    wrong.connection.password = Some("p@ss/w:rd".into());
    assert_eq!(publish(&wrong).await, Ok(()));
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_gets_a_token_that_is_read_again_at_a_reconnect() {
    let broker = PrivateBroker::start(SERVER, "authorization { token: first }").await;
    assert_fatal(publish(&creating(&broker.url())).await, "refused the login");
    assert_eq!(
        publish(&creating(&with_login(&broker.url(), "first"))).await,
        Ok(())
    );

    let token = Arc::new(Mutex::new("first".to_owned()));
    let (mut options, current) = (creating(&broker.url()), Arc::clone(&token));
    options.token = Some(Secret::rotating(move || {
        Ok(current.lock().unwrap().clone())
    }));
    let mut worker = work(&JetStream::new("orders", options)).await;
    *token.lock().unwrap() = "second".into();
    broker.configure("authorization { token: second }");
    broker.restart().await;
    assert_eq!(handle(&mut worker, 1).await, ["unit"]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_lets_a_worker_with_the_documented_permissions_finish_a_job() {
    let config = r#"authorization { users: [
        { user: admin, password: a }
        { user: worker, password: w, permissions: { subscribe: "_INBOX.>", publish: [
            "$JS.API.STREAM.INFO.orders", "$JS.API.STREAM.MSG.GET.orders",
            "$JS.API.CONSUMER.INFO.orders.work", "$JS.API.CONSUMER.CREATE.orders.work",
            "$JS.API.CONSUMER.MSG.NEXT.orders.work", "$JS.ACK.>",
            "$JS.API.STREAM.MSG.GET.KV_feedmill"
        ] } }
    ] }"#;
    let broker = PrivateBroker::start(SERVER, config).await;
    let admin = creating(&with_login(&broker.url(), "admin:a"));
    publish(&admin).await.unwrap();
    let url = with_login(&broker.url(), "worker:w");
    let (worker, marker) = (JetStream::new("orders", creating(&url)), Marker::new("run"));
    assert_eq!(worker.marker().await, Ok(None), "there is no bucket yet");
    assert_fatal(
        worker.set_marker(Some(&marker)).await,
        "may not publish to `$KV.feedmill.marker.orders`",
    );
    assert_fatal(
        publish(&creating(&url)).await,
        "may not publish to `orders`",
    );

    JetStream::new("orders", admin)
        .set_marker(Some(&marker))
        .await
        .unwrap();
    let project = Project::new(&job(&format!("url = '{url}'")));
    project.run(&["run", "--until", "sealed"]).await.exited(0);
    assert_eq!(project.lines("out"), ["unit"]);
}

fn job(connection: &str) -> String {
    format!(
        "[feeds.orders]\nkind = 'jetstream'\nstream = 'orders'\n{connection}\n[pipelines.work]\n\
         feed = 'orders'\ndead_letters = 'discard'\nhandler = {{ kind = 'file', path = 'out' }}"
    )
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims =
        json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = issuer.sign(signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

fn creds(account: &KeyPair) -> String {
    let user = KeyPair::new_user();
    let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
    format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        jwt(account, &user, claims),
        user.seed().unwrap()
    )
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_takes_a_creds_file_of_an_account_with_limits() {
    let operator = KeyPair::new_operator();
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({
        "subs": -1, "conn": -1, "data": -1, "payload": -1,
        "disk_storage": -1, "streams": -1, "consumer": -1, "max_ack_pending": 50,
    });
    let config = format!(
        "operator: \"{}\"\nsystem_account: {system_key}\nresolver: MEMORY\n\
         resolver_preload {{\n{system_key}: \"{}\"\n{}: \"{}\"\n}}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(
            &operator,
            &account,
            json!({"type": "account", "limits": limits})
        ),
        system_key = system.public_key(),
    );
    let broker = PrivateBroker::start(SERVER, &config).await;
    let (folder, mut options) = (Project::empty(), creating(&broker.url()));
    options.creds = Some(folder.write("worker.creds", "nonsense"));
    assert_fatal(publish(&options).await, "worker.creds");
    folder.write("worker.creds", creds(&account));
    assert_eq!(publish(&options).await, Ok(()));
    let mut worker = work(&JetStream::new("orders", options)).await;
    assert_eq!(handle(&mut worker, 1).await, ["unit"]);
}

/// Writes `<name>-ca.pem`, and the certificate `<name>.pem` with its key `<name>.key`.
fn certify(folder: &Project, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, name);
    let key = || rcgen::KeyPair::generate().unwrap();
    let (authority, key) = (
        CertifiedIssuer::self_signed(authority, key()).unwrap(),
        key(),
    );
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    folder.write(&format!("{name}-ca.pem"), authority.pem());
    folder.write(
        &format!("{name}.pem"),
        leaf.signed_by(&key, &authority).unwrap().pem(),
    );
    folder.write(&format!("{name}.key"), key.serialize_pem());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_speaks_tls_with_a_private_ca_and_a_client_certificate() {
    let folder = Project::empty();
    certify(&folder, "server");
    certify(&folder, "client");
    let config = format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true, timeout: 60 }}",
        folder.path("server.pem"),
        folder.path("server.key"),
        folder.path("client-ca.pem"),
    );
    let broker = PrivateBroker::start(SERVER, &config).await;
    let url = broker.url().replace("nats://", "tls://");
    let (mut options, mut tls) = (creating(&url), Tls::default());
    tls.ca = Some(folder.path("client-ca.pem"));
    options.connection.tls = Some(tls.clone());
    assert_fatal(publish(&options).await, "certificate");

    tls.ca = Some(folder.path("server-ca.pem"));
    options.connection.tls = Some(tls.clone());
    assert!(
        publish(&options).await.is_err(),
        "the server wants a certificate"
    );
    (tls.cert, tls.key) = (
        Some(folder.path("client.pem")),
        Some(folder.path("client.key")),
    );
    options.connection.tls = Some(tls);
    assert_eq!(publish(&options).await, Ok(()));

    let files = "tls = { ca = 'server-ca.pem', cert = 'client.pem', key = 'client.key' }";
    folder.write("feedmill.toml", job(&format!("url = '{url}'\n{files}")));
    let mut rootless = folder.command(&["run", "--until", "empty"]);
    rootless.envs([("SSL_CERT_FILE", "missing"), ("SSL_CERT_DIR", "missing")]);
    Process::spawn(&mut rootless).wait().await.exited(0);
    assert_eq!(folder.lines("out"), ["unit"]);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_tls_url_never_falls_back_to_plain_text() {
    let folder = Project::empty();
    certify(&folder, "server");
    let mut tls = Tls::default();
    tls.ca = Some(folder.path("server-ca.pem"));
    let mut options = options(&SERVER.url().replace("nats://", "tls://"), "orders");
    options.connection.tls = Some(tls);
    assert_fatal(publish(&options).await, "does not offer");
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn no_part_of_a_login_is_shown_whatever_is_wrong_with_the_url() {
    let address = SERVER.url().replace("nats://", "");
    for (url, words) in [
        ("nats://me:hunter2@HOST,nats://me:hunter2@HOST", "as a list"),
        ("nats://me:hunter2@HOST;nats://me:hunter2@HOST", "as a list"),
        ("nats://HOST/, nats://hunter2@HOST", "as a list"),
        ("nats://hunter2@HOST,HOST", "as a list"),
        ("nats://HOST/hunter2@HOST", "percent-encode"),
        ("nats://HOST#hunter2@HOST", "percent-encode"),
    ] {
        let url = url.replace("HOST", &address);
        let checked = JetStream::new("orders", options(&url, "orders"))
            .check()
            .await;
        assert!(!format!("{checked:?}").contains("hunter2"), "{checked:?}");
        assert_fatal(checked, words);
        let project = Project::new(&format!(
            "[feeds.orders]\nkind = 'jetstream'\nstream = 'orders'\nurl = '{url}'"
        ));
        let check = project.run(&["check", "--connect"]).await;
        assert_ne!(check.code, Some(0));
        assert!(!(check.stdout + &check.stderr).contains("hunter2"), "{url}");
    }
}
