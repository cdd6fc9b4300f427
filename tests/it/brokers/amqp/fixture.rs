//! A scratch queue or stream, with a bare client beside the feed under test.

use std::ops::Range;

use feedmill::feed::{
    AmqpOptions, AmqpQueue, AmqpStream, Connection, Credit, Delivery, Durable, Settlement,
    Subscribe, Subscription,
};
use feedmill::{Feed, FeedError, Unit};
use futures_util::future::try_join_all;
use lapin::options::{ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel};

use crate::support::{Broker, eventually, unique, within};

pub const DURABLE: &str = "worker";

pub struct Scratch {
    pub url: String,
    pub name: String,
    pub channel: Channel,
}

async fn channel(url: &str) -> lapin::Result<Channel> {
    let channel = lapin::Connection::connect(url, Default::default())
        .await?
        .create_channel()
        .await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    Ok(channel)
}

pub fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

impl Scratch {
    /// A name with nothing behind it yet.
    pub async fn at(url: String) -> Self {
        Self {
            channel: channel(&url).await.unwrap(),
            name: unique("amqp"),
            url,
        }
    }

    /// `kind` is `classic`, `quorum` or `stream`.
    pub async fn new(broker: Broker, kind: &str) -> Self {
        let scratch = Self::at(broker.url()).await;
        scratch.declare(kind, table([])).await;
        scratch
    }

    pub async fn declare(&self, kind: &str, mut arguments: FieldTable) {
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
        let durable = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        self.channel
            .queue_declare(self.name.as_str().into(), durable, arguments)
            .await
            .unwrap();
    }

    pub async fn delete(&self) {
        self.channel
            .queue_delete(self.name.as_str().into(), Default::default())
            .await
            .unwrap();
    }

    pub fn options(&self, url: &str) -> AmqpOptions {
        AmqpOptions::new(Connection::new(url), &self.name)
    }

    pub fn queue(&self) -> AmqpQueue {
        AmqpQueue::new("orders", self.options(&self.url))
    }

    pub fn stream(&self) -> AmqpStream {
        AmqpStream::new("orders", self.options(&self.url))
    }

    pub async fn send(&self, exchange: &str, key: &str, body: &[u8], properties: BasicProperties) {
        let sent = self.channel.basic_publish(
            exchange.into(),
            key.into(),
            Default::default(),
            body,
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    /// Publishes each number as a body, with many in flight so that a stream gets large chunks.
    pub async fn fill(&self, numbers: Range<u64>) {
        let mut confirms = Vec::new();
        for body in numbers.map(|number| number.to_string()) {
            let (queue, persistent) = (
                self.name.as_str().into(),
                BasicProperties::default().with_delivery_mode(2),
            );
            let sent = self.channel.basic_publish(
                "".into(),
                queue,
                Default::default(),
                body.as_bytes(),
                persistent,
            );
            confirms.push(sent.await.unwrap());
        }
        assert!(
            try_join_all(confirms)
                .await
                .unwrap()
                .iter()
                .all(|confirm| confirm.is_ack())
        );
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let clean = async {
            let channel = channel(&self.url).await?;
            for suffix in ["", ".feedmill.marker", ".feedmill.checkpoint.worker"] {
                channel
                    .queue_delete(format!("{}{suffix}", self.name).into(), Default::default())
                    .await?;
            }
            lapin::Result::Ok(())
        };
        // A runtime cannot block on another, so the second one gets a thread.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                    .unwrap();
                _ = runtime.block_on(within("the clean-up", clean));
            });
        });
    }
}

pub fn durable() -> Durable {
    Durable::new(DURABLE)
}

pub fn credit(units: usize) -> Credit {
    Credit {
        units,
        bytes: 64 << 20,
    }
}

pub async fn subscribe(feed: &dyn Feed) -> Subscription {
    subscribe_with(feed, &Subscribe::new(durable())).await
}

/// Subscribes as a pipeline does: again after a standby or a passing error.
pub async fn subscribe_with(feed: &dyn Feed, request: &Subscribe) -> Subscription {
    eventually("a subscription", async || {
        match feed.subscribe(request).await {
            Err(error) if error.is_fatal() => panic!("{error}"),
            other => other.ok().flatten(),
        }
    })
    .await
}

/// The error with which subscribing is refused for good.
pub async fn refusal(feed: &dyn Feed, durable: Durable) -> String {
    let request = Subscribe::new(durable);
    let error = eventually("a refusal", async || match feed.subscribe(&request).await {
        Ok(subscription) => subscription.map(|_| panic!("it subscribed")),
        Err(error) => Some(error),
    })
    .await;
    assert!(error.is_fatal(), "{error}");
    error.to_string()
}

/// Takes at least `count` units. A stream gives exactly that many.
pub async fn take(subscription: &mut Subscription, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let received = within(
            "units",
            subscription.reader.receive(credit(count - taken.len())),
        )
        .await
        .unwrap();
        assert_eq!(received.dropped, None);
        taken.extend(received.deliveries);
    }
    taken
}

/// Waits until the reader fails.
pub async fn failure(subscription: &mut Subscription, credit: Credit) -> FeedError {
    eventually("the reader to fail", async || {
        subscription.reader.receive(credit).await.err()
    })
    .await
}

pub async fn settle(subscription: &Subscription, how: Settlement, deliveries: &[Delivery]) {
    let receipts: Vec<_> = deliveries
        .iter()
        .map(|delivery| delivery.receipt.clone())
        .collect();
    assert_eq!(
        subscription.settler.settle(&how, &receipts).await.unwrap(),
        []
    );
}

pub async fn ack(subscription: &Subscription, deliveries: &[Delivery]) {
    settle(subscription, Settlement::Ack, deliveries).await;
}

pub fn number(unit: &Unit) -> u64 {
    str::from_utf8(&unit.body).unwrap().parse().unwrap()
}

pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries
        .iter()
        .map(|delivery| number(&delivery.unit))
        .collect()
}

pub async fn peek(feed: &dyn Feed, durable: Option<&Durable>) -> Vec<Unit> {
    let mut units = Vec::new();
    let mut keep = |unit| {
        units.push(unit);
        true
    };
    feed.peek(durable, &mut keep).await.unwrap();
    units
}

/// Waits for these counts of visible and in-flight units.
pub async fn await_depth(feed: &dyn Feed, visible: u64, in_flight: u64) {
    eventually(
        &format!("{visible} visible and {in_flight} in flight"),
        async || {
            let depth = feed.depth(&durable()).await.ok()?;
            ((depth.visible, depth.in_flight) == (visible, in_flight)).then_some(())
        },
    )
    .await;
}
