//! TLS across every client in the one binary, and on a machine with no CA certificates.

mod front;

use std::process::Command;

use crate::support::{Broker, Finished, Kind, Process, Project, Site, bodies, until};
use front::{Authority, endpoint};

const MUTUAL: &str = "tls = { ca = 'ca.pem', cert = 'client.pem', key = 'client.key' }\n";

/// The binary, on a machine whose only CA certificates are in the project's file `roots`.
fn trusting(project: &Project, roots: &str, arguments: &[&str]) -> Command {
    project.write("no-roots.pem", "");
    let mut command = project.command(arguments);
    command
        .env("SSL_CERT_FILE", project.path(roots))
        .env_remove("SSL_CERT_DIR");
    command
}

async fn without_roots(project: &Project, arguments: &[&str]) -> Finished {
    let mut command = trusting(project, "no-roots.pem", arguments);
    Process::spawn(&mut command).wait().await
}

async fn sites() -> [Site; 3] {
    [
        Site::new(Kind::Classic(Broker::RabbitMq3)).await,
        Site::new(Kind::JetStream).await,
        Site::new(Kind::Sqs).await,
    ]
}

/// How one server is reached.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Plain,
    SystemRoots,
    OwnCa,
}

/// Passes units from AMQP to NATS to SQS to an HTTP endpoint in one process, each in its own way.
async fn units_pass_through_every_client(ways: [Way; 4], roots: &str) {
    let project = Project::empty();
    let authority = Authority::new(&project);
    let reach = async |plain: &str, way: Way| match way {
        Way::Plain => (plain.to_owned(), ""),
        Way::SystemRoots => (authority.front(plain, false).await, ""),
        Way::OwnCa => (authority.front(plain, true).await, MUTUAL),
    };
    let (sites, (url, received)) = (sites().await, endpoint().await);
    let mut config = String::new();
    for (index, site) in sites.iter().enumerate() {
        let (address, tls) = reach(&site.url, ways[index]).await;
        let handler = match sites.get(index + 1) {
            Some(next) => format!("kind = 'forward'\nto = '{}'\n", next.name),
            None => {
                let (address, tls) = reach(&url, ways[3]).await;
                format!("kind = 'http'\nurl = '{address}'\n{tls}")
            }
        };
        config += &format!(
            "{}{tls}[pipelines.p{index}]\nfeed = '{}'\ndead_letters = 'discard'\n\
             [pipelines.p{index}.handler]\n{handler}",
            site.toml(&address),
            site.name
        );
    }
    project.write("feedmill.toml", config);
    sites[0].produce(&bodies(3)).await;

    let mut process = Process::spawn(&mut trusting(&project, roots, &["run"]));
    process.event("starting").await;
    until("three requests, or the end of the process", || {
        received.lock().unwrap().len() == 3 || !process.is_running()
    })
    .await;
    let mut received = received.lock().unwrap().clone();
    received.sort();
    assert_eq!(received, bodies(3));
    assert!(process.events("panic").is_empty());
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn one_process_speaks_tls_to_amqp_nats_sqs_and_a_handler() {
    units_pass_through_every_client([Way::SystemRoots; 4], "ca.pem").await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn plain_connections_need_no_ca_certificates() {
    units_pass_through_every_client([Way::Plain; 4], "no-roots.pem").await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn a_configured_ca_and_a_client_certificate_need_none_of_the_machines() {
    let ways = [Way::OwnCa, Way::OwnCa, Way::Plain, Way::OwnCa];
    units_pass_through_every_client(ways, "no-roots.pem").await;
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn other_tls_to_a_broker_fails_at_once_and_says_that_ca_certificates_are_missing() {
    let project = Project::empty();
    let authority = Authority::new(&project);
    for site in sites().await {
        let feed = site.toml(&authority.front(&site.url, false).await);
        let pipeline = format!(
            "[pipelines.p]\nfeed = '{}'\ndead_letters = 'discard'\n\
             handler = {{ kind = 'file', path = '-' }}",
            site.name
        );
        project.write("feedmill.toml", feed + &pipeline);
        let log = without_roots(&project, &["run"]).await.exited(1).stderr;
        assert!(
            log.contains("CA certificates") && log.contains(&site.name),
            "{log}"
        );
    }
}

#[tokio::test]
async fn an_https_handler_with_nothing_to_trust_is_refused_before_any_work() {
    let project = Project::new(&format!(
        "feeds.in.kind = 'local'\n[pipelines.p]\nfeed = 'in'\n\
         handler = {{ kind = 'http', url = 'https://127.0.0.1:{}' }}",
        crate::support::closed_port()
    ));
    let log = without_roots(&project, &["run"]).await.exited(2).stderr;
    assert!(log.contains("has no CA certificates"), "{log}");
}
