//! A cluster of three nodes that loses one.

use std::time::Duration;

use feedmill::feed::{JetStream, Marker};
use feedmill::{Feed, Unit};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::SERVER;
use super::fixture::{ask, connect, options};
use crate::support::{PrivateBroker, Project, bodies, eventually, free_port};

/// Holds its fourth batch until the test lets it go.
const HANDLER: &str = r#"
cat >>out
if [ "$(wc -l <out)" -gt 300 ] && [ ! -e go ]; then
    touch held
    while [ ! -e go ]; do sleep 0.1; done
fi
"#;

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
    // A cluster without a leader answers with silence.
    let api = async |verb: &str, body: Value| {
        let answer = ask(&client, format!("$JS.API.{verb}"), body);
        let answer = timeout(Duration::from_secs(3), answer).await.ok()??;
        answer["error"].is_null().then_some(answer)
    };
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
