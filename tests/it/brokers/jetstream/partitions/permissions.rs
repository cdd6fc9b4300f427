//! A worker with no more permissions than the manual lists, across a crash of its server.

use feedmill::feed::{JetStream, Settlement};
use serde_json::json;

use super::super::SERVER;
use super::super::fixture::*;
use super::worker::*;
use crate::support::{PrivateBroker, eventually};

const WORKER: &str = r#"
    "$JS.API.STREAM.INFO.S", "$JS.API.STREAM.MSG.GET.S", "$JS.ACK.>",
    "$JS.API.CONSUMER.NAMES.S", "$JS.API.CONSUMER.INFO.S.*", "$JS.API.CONSUMER.CREATE.S.*",
    "$JS.API.CONSUMER.DELETE.S.*", "$JS.API.CONSUMER.MSG.NEXT.S.*",
    "$KV.feedmill-partitions.S.work.>", "$JS.API.STREAM.CREATE.KV_feedmill-partitions",
    "$JS.API.STREAM.INFO.KV_feedmill-partitions", "$JS.API.STREAM.MSG.GET.KV_feedmill-partitions",
    "$JS.API.STREAM.MSG.DELETE.KV_feedmill-partitions""#;

#[tokio::test]
#[ignore = "needs brokers: use tests/run"]
async fn own_broker_lets_a_worker_with_the_listed_permissions_work_across_a_restart() {
    let config = format!(
        r#"authorization {{ users: [
            {{ user: admin, password: a }}
            {{ user: worker, password: a, permissions: {{ subscribe: "_INBOX.>", publish: [{WORKER}, "_INBOX.feedmill.S.work.*"] }} }}
            {{ user: mute, password: a, permissions: {{ subscribe: "_INBOX.>", publish: [{WORKER}] }} }}
        ] }}
        no_auth_user: admin"#,
    );
    let broker = PrivateBroker::start(SERVER, &config).await;
    let client = connect(&broker.url()).await;
    let stream = json!({"name": "S", "subjects": ["S.*"]});
    ask(&client, "$JS.API.STREAM.CREATE.S".into(), stream)
        .await
        .unwrap();
    client.request("S.1", "before".into()).await.unwrap();
    let feed = |login: &str| {
        let mut options = options(&broker.url().replace("://", &format!("://{login}:a@")), "S");
        options.partitions = Some(2);
        JetStream::new("orders", options)
    };
    let worker_feed = feed("worker");
    let worker = Worker::join(&worker_feed, "a").await;
    let mut owned = worker.own(1).await;
    let held = take(&mut owned, 1).await;

    settle(&owned, Settlement::Ack, &held).await;
    broker.restart().await;
    let client = connect(&broker.url()).await;
    let publish = async || client.request("S.1", "after".into()).await.ok();
    eventually("the stream", publish).await;
    // The server may have forgotten the delivery or its ack, but this process has not.
    drop((owned, worker));
    let rejoin = async || {
        Worker::join_as(&worker_feed, "a", durable("work"))
            .await
            .ok()
    };
    let worker = eventually("a join", rejoin).await;
    let mut owned = worker.own(1).await;
    assert_eq!(handle(&mut owned, 1).await, ["after"]);
    owned.settler.close().await.unwrap();
    worker.member.leave().await.unwrap();
    assert_eq!(
        standing(&worker_feed, &durable("work")).await,
        [(3, 0), (3, 0)]
    );

    let mute = Worker::join(&feed("mute"), "b").await;
    let refusal = eventually("a refusal", async || mute.member.roster().await.err()).await;
    assert_fatal(
        Err::<(), _>(refusal),
        "may not publish to `_INBOX.feedmill.S.work.workers`",
    );
}
