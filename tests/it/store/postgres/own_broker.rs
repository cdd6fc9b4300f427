//! A server of the test's own, to kill or to give a certificate.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use feedmill::Tls;
use feedmill::store::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{connect, open};
use crate::store::client::*;
use crate::support::{Broker, PrivateBroker, eventually};

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn commits_and_leases_outlive_a_kill_whatever_the_server_is_set_to() {
    let careless = "synchronous_commit = off\nwal_writer_delay = 10s";
    let server = PrivateBroker::start(Broker::Postgres, careless).await;
    let mut client = Client::new(&open(PostgresOptions::new(server.url())));
    client.change(|_| ()).await;
    let lane = client.park_leased(append("a", [1, 2])).await[0].lane;
    server.kill().await;
    assert_error(
        &client.try_change(|_| ()).await.unwrap_err(),
        false,
        "is down",
    );
    server.restart().await;
    assert_eq!(offsets(&client.fetch(lane).await.unwrap()), [1, 2]);
}

/// Writes two authorities, a certificate for 127.0.0.1 and one for the user, as the server's own files.
fn write_certificates(data: &Path) {
    let write = |name: &str, pem: String| {
        let path = data.join(name);
        fs::write(&path, pem).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(path, Some(data.metadata().unwrap().uid()), None).unwrap();
    };
    let [ca, _] = ["ca", "other-ca"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write(&format!("{name}.crt"), issuer.pem());
        issuer
    });
    for (file, name) in [("server", "127.0.0.1"), ("client", "feedmill")] {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        write(
            &format!("{file}.crt"),
            params.signed_by(&key, &ca).unwrap().pem(),
        );
        write(&format!("{file}.key"), key.serialize_pem());
    }
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn each_sslmode_checks_what_it_does_in_libpq() {
    let server = PrivateBroker::start(Broker::Postgres, "ssl_ca_file = 'ca.crt'").await;
    let url = server.url();
    let admin = connect(&url).await;
    let data = admin.query_one("SHOW data_directory", &[]).await.unwrap();
    let data = PathBuf::from(data.get::<_, &str>(0));
    let tls = |ca: &str| {
        let mut tls = Tls::default();
        tls.ca = Some(data.join(ca));
        Some(tls)
    };
    let check = async |url: &str, query: &str, tls| {
        let mut options = PostgresOptions::new(format!("{url}?{query}"));
        options.tls = tls;
        open(options).check().await
    };
    let refused = async |url: &str, query: &str, tls, words: &str| {
        assert_error(&check(url, query, tls).await.unwrap_err(), true, words);
    };
    let accept_only = async |rule: &str| {
        fs::write(
            data.join("pg_hba.conf"),
            format!("hostssl all all 127.0.0.1/32 {rule}\n"),
        )
        .unwrap();
        admin
            .batch_execute("ALTER SYSTEM SET ssl = on")
            .await
            .unwrap();
        admin
            .batch_execute("SELECT pg_reload_conf()")
            .await
            .unwrap();
    };
    write_certificates(&data);
    refused(&url, "sslmode=require", None, "does not support TLS").await;
    refused(&url, "", tls("ca.crt"), "does not support TLS").await;

    accept_only("scram-sha-256").await;
    eventually("TLS", async || {
        check(&url, "sslmode=require", None).await.ok()
    })
    .await;
    check(&url, "", None).await.unwrap();
    check(&url, "channel_binding=require", tls("ca.crt"))
        .await
        .unwrap();
    let in_url = format!(
        "sslmode=verify-full&sslrootcert={}",
        data.join("ca.crt").display()
    );
    check(&url, &in_url, None).await.unwrap();
    refused(&url, "sslmode=disable", None, "refused the login").await;
    refused(&url, "sslmode=disable", tls("ca.crt"), "remove one").await;
    refused(&url, "", tls("missing.crt"), "missing.crt").await;
    for mode in ["", "sslmode=require", "sslmode=verify-ca"] {
        refused(&url, mode, tls("other-ca.crt"), "invalid peer certificate").await;
    }
    let other_name = url.replace("127.0.0.1", "localhost");
    check(&other_name, "sslmode=verify-ca", tls("ca.crt"))
        .await
        .unwrap();
    refused(&other_name, "", tls("ca.crt"), "not valid for name").await;

    accept_only("cert").await;
    let error = eventually("the new rule", async || check(&url, "", None).await.err()).await;
    assert_error(&error, true, "client certificate");
    let mut mutual = tls("ca.crt").unwrap();
    (mutual.cert, mutual.key) = (Some(data.join("client.crt")), Some(data.join("client.key")));
    check(&url, "", Some(mutual)).await.unwrap();
}
