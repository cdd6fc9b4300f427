//! Checkpoints as version 1 wrote them, after a run over the units 0 to 9 that left 3, 4 and 7 unsettled.

use feedmill::Feed;
use feedmill::feed::{Checkpoint, Subscribe};

use crate::brokers::amqp::fixture::*;
use crate::support::Broker;

on_both_versions!(
    the_checkpoint_records_of_version_1_resume,
    the_checkpoint_file_of_version_1_resumes,
);

const RECORDS: &str = include_str!("../../../../fixtures/v1/stream-checkpoint-records.jsonl");
const FILE: &str = include_str!("../../../../fixtures/v1/orders.worker.checkpoint");

/// The checkpoint tells another stream from its own, and resumes on its own.
async fn resumes(scratch: &Scratch, request: &Subscribe) {
    scratch.fill(100..112).await;
    let error = refusal(&scratch.stream(), request.durable.clone()).await;
    assert!(error.contains("offset 9 has changed"), "{error}");

    scratch.delete().await;
    scratch.declare("stream", table([])).await;
    scratch.fill(0..12).await;
    let feed = scratch.stream();
    let depth = feed.depth(&request.durable).await.unwrap();
    assert_eq!((depth.visible, depth.position), (5, Some(3)));
    let mut subscription = subscribe_with(&feed, request).await;
    let taken = take(&mut subscription, 5).await;
    assert_eq!(numbers(&taken), [3, 4, 7, 10, 11]);

    // It had no incarnation, and keeps the one that it has got.
    subscription.settler.close().await.unwrap();
    let next = subscribe_with(&scratch.stream(), request).await;
    assert_ne!(next.limits.incarnation, 0);
    assert_eq!(next.limits.incarnation, subscription.limits.incarnation);
}

async fn the_checkpoint_records_of_version_1_resume(broker: Broker) {
    let scratch = Scratch::new(broker, "stream").await;
    let mut companion = Scratch::at(broker.url()).await;
    companion.name = format!("{}.feedmill.checkpoint.{DURABLE}", scratch.name);
    companion.declare("stream", table([])).await;
    for record in RECORDS.lines() {
        companion
            .send("", &companion.name, record.as_bytes(), Default::default())
            .await;
    }
    resumes(&scratch, &Subscribe::new(durable())).await;
}

async fn the_checkpoint_file_of_version_1_resumes(broker: Broker) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("orders.worker.checkpoint"), FILE).unwrap();
    let mut request = Subscribe::new(durable());
    request.durable.checkpoint = Checkpoint::Local(folder.path().into());
    resumes(&Scratch::new(broker, "stream").await, &request).await;
}
