//! What a broker is sent as a login.

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};

use super::{BODY, SECRET, copying, discreet, run, spawn, with_login};
use crate::support::{Broker, PrivateBroker, Project, Signal, amqp_url, within};

/// A project for each way to give a password, with the other keys of its feed.
fn ways(keys: &str, url: &str) -> [Project; 4] {
    let apart =
        |password: &str| format!("url = '{url}'\nusername = 'worker'\npassword = {password}");
    let written = serde_json::to_string(&SECRET.replace("${", "$${")).unwrap();
    [
        format!("url = '{}'", with_login(url, "worker:${SECRET}")),
        format!("url = '{}'", with_login(url, "worker:${file:secret}")),
        apart("'${SECRET}'"),
        apart(&written),
    ]
    .map(|login| {
        let project = Project::new(&copying(&format!("{keys}\n{login}")));
        project.write("secret", format!("{SECRET}\n"));
        project.write("in.txt", BODY);
        project
    })
}

/// Relays one connection to `server`, and returns all that the client sent.
async fn overhear(listener: &TcpListener, server: &str) -> Vec<u8> {
    let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
    let (mut from_server, mut to_server) = TcpStream::connect(server).await.unwrap().into_split();
    tokio::spawn(async move { copy(&mut from_server, &mut to_client).await });
    let mut sent = Vec::new();
    while let Ok(length @ 1..) = from_client.read_buf(&mut sent).await {
        let _ = to_server.write_all(&sent[sent.len() - length..]).await;
    }
    sent
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn an_odd_password_reaches_rabbitmq_exactly_and_its_refusal_does_not_show_it() {
    let real = url::Url::parse(&amqp_url()).unwrap();
    let server = format!("{}:{}", real.host_str().unwrap(), real.port().unwrap());
    let mut attempts = Vec::new();
    for way in 0..4 {
        let (server, path) = (&server, real.path());
        attempts.push(async move {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("amqp://{}{path}", listener.local_addr().unwrap());
            let project = &ways("kind = 'amqp-queue'\nqueue = 'q'", &url)[way];
            let (finished, sent) = tokio::join!(
                run(project, &["check", "--connect"]),
                within("a login", overhear(&listener, server))
            );
            assert!(finished.exited(1).stderr.contains("feed `in`"));
            let plain = format!("\0worker\0{SECRET}");
            let field = [&(plain.len() as u32).to_be_bytes()[..], plain.as_bytes()].concat();
            assert!(memchr::memmem::find(&sent, &field).is_some(), "way {way}");
        });
    }
    // RabbitMQ takes seconds over each refusal.
    futures_util::future::join_all(attempts).await;
}

fn demanding(password: &str) -> String {
    let quoted = serde_json::to_string(password).unwrap();
    format!("authorization {{ user: worker, password: {quoted} }}")
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_nats_takes_an_odd_password_and_a_rotated_one_and_a_refusal_shows_neither() {
    let broker = PrivateBroker::start(Broker::Nats, &demanding(SECRET)).await;
    let keys = "kind = 'jetstream'\nstream = 's'\ncreate = true";
    let projects = ways(keys, &broker.url());
    for project in &projects {
        run(project, &["publish", "in", "in.txt"]).await.exited(0);
    }

    let [by_variable, by_file, ..] = &projects;
    let handled = || by_file.lines("out.txt").len();
    let mut worker = spawn(by_file, &["run"]);
    worker.until("the first units", || handled() >= 4).await;
    broker.kill().await;
    let rotated = format!("{SECRET}-new");
    by_file.write("secret", &rotated);
    broker.configure(&demanding(&rotated));
    broker.restart().await;
    by_file.write("in.txt", "after");
    run(by_file, &["publish", "in", "in.txt"]).await.exited(0);
    worker
        .until("the new login", || {
            by_file.read("out.txt").contains("after")
        })
        .await;
    discreet(worker.stop(Signal::TERM).await).exited(0);

    let refused = run(by_variable, &["run"]).await.exited(1);
    assert!(refused.stderr.contains("feed `in`"), "{}", refused.stderr);
}
