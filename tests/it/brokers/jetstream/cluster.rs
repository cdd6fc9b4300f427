//! A cluster of three nodes that loses one, or changes a leader.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::{Client, HeaderMap};
use feedmill::feed::{JetStream, Marker, Settlement};
use feedmill::{Feed, Unit};
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::SERVER;
use super::fixture::*;
use crate::support::{PrivateBroker, Project, bodies, eventually, free_port, within};

/// Holds its fourth batch until the test lets it go.
const HANDLER: &str = r#"
cat >>out
if [ "$(wc -l <out)" -gt 300 ] && [ ! -e go ]; then
    touch held
    while [ ! -e go ]; do sleep 0.1; done
fi
"#;

/// A cluster without a leader answers with silence.
async fn try_api(client: &Client, verb: &str, body: Value) -> Option<Value> {
    let answer = ask(client, format!("$JS.API.{verb}"), body);
    let answer = timeout(Duration::from_secs(3), answer).await.ok()??;
    answer["error"].is_null().then_some(answer)
}

async fn api(client: &Client, verb: &str, body: Value) -> Value {
    eventually(verb, async || try_api(client, verb, body.clone()).await).await
}

/// Publishes the entries with these sequences. Their ids keep a second try from adding one.
async fn publish(client: &Client, sequences: RangeInclusive<u64>) {
    let mut context = async_nats::jetstream::new(client.clone());
    context.set_timeout(Duration::from_secs(3));
    for sequence in sequences {
        let stored = eventually("a publish", async || {
            let mut headers = HeaderMap::new();
            headers.insert("Nats-Msg-Id", sequence.to_string());
            let sent = context.publish_with_headers("orders", headers, "unit".into());
            sent.await.ok()?.await.ok()
        });
        assert_eq!(stored.await.sequence, sequence);
    }
}

/// Makes another node the leader of the consumer `work`.
async fn change_leader(client: &Client) {
    let leader = async || {
        let info = api(client, "CONSUMER.INFO.orders.work", Value::Null).await;
        info["cluster"]["leader"].as_str().map(str::to_owned)
    };
    let old = eventually("a leader", &leader).await;
    eventually("another leader", async || {
        if leader().await? != old {
            return Some(());
        }
        try_api(client, "CONSUMER.LEADER.STEPDOWN.orders.work", Value::Null).await;
        None
    })
    .await;
}

async fn start_cluster() -> Vec<PrivateBroker> {
    let ports = [free_port(), free_port(), free_port()];
    let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
    let configs = [0, 1, 2].map(|node| {
        format!(
            "server_name: node{node}\ncluster {{ name: three, listen: \"127.0.0.1:{}\", routes: {routes:?} }}",
            ports[node]
        )
    });
    join_all(
        configs
            .iter()
            .map(|config| PrivateBroker::start(SERVER, config)),
    )
    .await
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_cluster_loses_its_leader_in_mid_job_and_no_unit() {
    let nodes = start_cluster().await;
    let client = connect(&nodes[0].url()).await;
    let api = async |verb: &str, body: Value| try_api(&client, verb, body).await;
    let config = json!({"name": "orders", "num_replicas": 3});
    eventually("the stream", async || {
        api("STREAM.CREATE.orders", config.clone()).await
    })
    .await;

    let bodies = bodies(2000);
    let units: Vec<_> = bodies.iter().cloned().map(Unit::new).collect();
    let feed = JetStream::new("orders", options(&nodes[0].url(), "orders"));
    eventually("the publishes", async || {
        let failures = feed.publisher().await.ok()?.publish(&units).await.ok()?;
        failures.is_empty().then_some(())
    })
    .await;
    let marker = Marker::new("run");
    eventually("the seal", async || {
        feed.set_marker(Some(&marker)).await.ok()
    })
    .await;

    let consumer = json!({"stream_name": "orders", "config": {
        "durable_name": "work", "ack_policy": "explicit", "ack_wait": 5_000_000_000_u64,
    }});
    let leader = eventually("a leader", async || {
        let info = api("CONSUMER.CREATE.orders.work", consumer.clone()).await?;
        info["cluster"]["leader"]
            .as_str()?
            .strip_prefix("node")?
            .parse::<usize>()
            .ok()
    })
    .await;
    // The worker is connected to the node that dies.
    let urls = [0, 1, 2].map(|step| nodes[(leader + step) % 3].url());
    let project = Project::new(&format!(
        "[feeds.orders]\nkind = 'jetstream'\nurl = {urls:?}\nstream = 'orders'\n\
         [pipelines.work]\nfeed = 'orders'\ndead_letters = 'discard'\n\
         handler = {{ kind = 'exec', format = 'lines', command = ['sh', 'handler.sh'] }}"
    ));
    project.write("handler.sh", HANDLER);
    let mut worker = project.spawn(&["run", "--until", "sealed"]);
    worker
        .until("a batch in mid-job", || project.path("held").exists())
        .await;
    nodes[leader].kill().await;
    project.write("go", "");
    worker.wait().await.exited(0);

    let mut handled = project.lines("out");
    handled.sort();
    handled.dedup();
    assert_eq!(handled, bodies);
}

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_cluster_changes_its_leader_and_repeats_no_held_unit_nor_takes_a_purge_for_a_loss()
 {
    let nodes = start_cluster().await;
    let client = connect(&nodes[0].url()).await;
    api(
        &client,
        "STREAM.CREATE.orders",
        json!({"name": "orders", "num_replicas": 3}),
    )
    .await;
    let consumer = json!({"stream_name": "orders", "config": {
        "durable_name": "work", "ack_policy": "explicit", "ack_wait": 2 * SECOND,
    }});
    api(&client, "CONSUMER.CREATE.orders.work", consumer).await;
    let feed = JetStream::new("orders", options(&nodes[0].url(), "orders"));
    publish(&client, 1..=25).await;
    // A new leader counts each lease from the publish.
    tokio::time::sleep(Duration::from_secs(2)).await;

    let work = durable("work");
    let mut worker = eventually("a subscription", async || {
        subscribe(&feed, &work).await.ok()
    })
    .await;
    let mut held = take(&mut worker, 25).await;
    change_leader(&client).await;
    eventually("the redeliveries", async || {
        let again = worker.reader.try_receive(PLENTY).await.ok()?;
        assert_eq!(offsets(&again.deliveries), [0; 0]);
        let info = api(&client, "CONSUMER.INFO.orders.work", Value::Null).await;
        (info["num_redelivered"] == 25).then_some(())
    })
    .await;
    // A pull from above may still be open, and would bring whatever is published.
    publish(&client, 26..=30).await;
    held.extend(take(&mut worker, 5).await);
    held.sort_by_key(|delivery| delivery.unit.offset);
    assert_eq!(offsets(&held), Vec::from_iter(1..=30));
    worker.reader.stop().await.unwrap();
    let receipts: Vec<_> = held.into_iter().map(|it| it.receipt).collect();
    eventually("the acknowledgements", async || {
        let failures = worker.settler.settle(&Settlement::Ack, &receipts).await;
        failures.ok()?.is_empty().then_some(())
    })
    .await;
    drop(worker);
    publish(&client, 31..=50).await;

    // This listener makes the first write of the purge's record meet silence, as an election does.
    let mut listener = client.subscribe("$KV.feedmill.>").await.unwrap();
    listener.unsubscribe_after(1).await.unwrap();
    api(&client, "STREAM.INFO.orders", Value::Null).await;
    eventually("the purge", async || feed.purge(&[]).await.ok()).await;
    within("the unanswered write", listener.next())
        .await
        .unwrap();
    let stream = api(&client, "STREAM.INFO.orders", Value::Null).await;
    assert_eq!(stream["state"]["first_seq"], 51);
    change_leader(&client).await;
    let project = Project::new(&format!(
        "[feeds.orders]\nkind = 'jetstream'\nurl = '{}'\nstream = 'orders'\n\
         [pipelines.work]\nfeed = 'orders'\n{TO_FILE}",
        nodes[0].url()
    ));
    project.run(&["run", "--until", "empty"]).await.exited(0);
}
