//! The SQS feed against moto, through a proxy with AWS's limits and faults.

mod binary;
mod credentials;
mod jobs;
mod properties;
mod publishing;
mod queues;
mod reading;
mod settling;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use feedmill::feed::{
    Credit, Delivery, Durable, Receipt, Sqs, SqsOptions, Subscribe, Subscription,
};
use feedmill::{Feed, Unit};
use serde_json::{Value, json};

use crate::support::strict::{self, Strict, moto};
use crate::support::{sqs_endpoint, unique, within};

const PLENTY: Credit = Credit {
    units: 200,
    bytes: 64 << 20,
};

/// A queue of one test's own, behind a proxy of its own. Dropping it deletes it.
struct Queue {
    name: String,
    url: String,
    proxy: Strict,
    feed: Arc<Sqs>,
}

impl Queue {
    async fn standard() -> Self {
        Self::with(unique("sqs"), json!({})).await
    }

    async fn fifo() -> Self {
        Self::with(unique("sqs") + ".fifo", json!({"FifoQueue": "true"})).await
    }

    async fn with(name: String, attributes: Value) -> Self {
        let created = moto::call(
            "CreateQueue",
            &json!({"QueueName": name, "Attributes": attributes}),
        )
        .await;
        let proxy = Strict::start();
        Self {
            url: created.body["QueueUrl"].as_str().unwrap().to_owned(),
            feed: Arc::new(Sqs::new("orders", options(&name, &proxy.url()))),
            name,
            proxy,
        }
    }

    /// Calls moto as another client would, past the proxy.
    async fn direct(&self, action: &str, mut request: Value) -> Value {
        request["QueueUrl"] = json!(self.url);
        let reply = moto::call(action, &request).await;
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.body
    }

    async fn attribute(&self, name: &str) -> String {
        let all = self
            .direct(strict::ATTRIBUTES, json!({"AttributeNames": ["All"]}))
            .await;
        all["Attributes"][name].as_str().unwrap().to_owned()
    }

    /// The true counts of visible and hidden messages.
    async fn counts(&self) -> (u64, u64) {
        let feed = Sqs::new("direct", options(&self.name, &sqs_endpoint()));
        let depth = feed.depth(&durable()).await.unwrap();
        (depth.visible, depth.in_flight)
    }

    fn is_long_polled(&self) -> bool {
        let polls = self.proxy.calls(strict::RECEIVE);
        polls
            .last()
            .is_some_and(|call| call["WaitTimeSeconds"] == 20)
    }

    async fn publish(&self, units: &[Unit]) {
        let publisher = self.feed.publisher().await.unwrap();
        assert_eq!(publisher.publish(units).await.unwrap(), []);
    }

    async fn subscribe(&self) -> Subscription {
        self.feed
            .subscribe(&Subscribe::new(durable()))
            .await
            .unwrap()
            .unwrap()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let request = json!({"QueueUrl": self.url});
        let delete = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime
                .unwrap()
                .block_on(moto::call("DeleteQueue", &request));
        };
        let _ = std::thread::spawn(delete).join();
    }
}

fn options(queue: &str, endpoint: &str) -> SqsOptions {
    let mut options = SqsOptions::new(queue);
    options.endpoint = Some(endpoint.to_owned());
    options.region = Some("us-east-1".into());
    options.access_key = Some(("testing".into(), "testing".into()));
    options
}

/// Its lease outlasts any test, so a unit that goes astray stays missing.
fn durable() -> Durable {
    let mut durable = Durable::new("work");
    durable.lease = Duration::from_secs(600);
    durable
}

/// Units whose bodies count from 0.
fn numbered(count: usize) -> Vec<Unit> {
    (0..count).map(|n| Unit::new(n.to_string())).collect()
}

fn number(unit: &Unit) -> usize {
    str::from_utf8(&unit.body).unwrap().parse().unwrap()
}

async fn take(subscription: &mut Subscription, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let received = within("more units", subscription.reader.receive(PLENTY)).await;
        taken.extend(received.unwrap().deliveries);
    }
    assert_eq!(taken.len(), count);
    taken
}

fn receipts(deliveries: &[Delivery]) -> Vec<Receipt> {
    deliveries
        .iter()
        .map(|delivery| delivery.receipt.clone())
        .collect()
}

fn entries(calls: &[Value]) -> Vec<&Value> {
    calls
        .iter()
        .flat_map(|call| call["Entries"].as_array().unwrap())
        .collect()
}
