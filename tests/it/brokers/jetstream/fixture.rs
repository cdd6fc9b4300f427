//! A stream of a test's own, with a client that knows nothing of feedmill beside it.

use std::fmt::Debug;
use std::time::Duration;

use async_nats::{Client, ConnectOptions};
use feedmill::feed::{
    Connection, Credit, Delivery, Durable, JetStream, JetStreamOptions, Settlement, Subscribe,
    Subscription,
};
use feedmill::{Feed, FeedError};
use serde_json::{Value, json};

use super::{KIND, SERVER};
use crate::support::{PATIENCE, Project, Site, within};

pub const PLENTY: Credit = Credit {
    units: 200,
    bytes: 64 << 20,
};

pub const SECOND: u64 = 1_000_000_000;

/// The keys of a pipeline that writes each body to `out`.
pub const TO_FILE: &str = "dead_letters = 'discard'\nhandler = { kind = 'file', path = 'out' }\n";

pub struct Stream {
    pub site: Site,
    pub client: Client,
}

impl Stream {
    pub async fn new() -> Self {
        Self::with(json!({})).await
    }

    /// A stream whose one subject is its name.
    pub async fn with(config: Value) -> Self {
        Self::create(SERVER.url(), "", config).await
    }

    /// A stream that takes every subject under its name.
    pub async fn wide() -> Self {
        Self::create(SERVER.url(), ".>", json!({})).await
    }

    /// A stream on the server at `url`, whose subject is its name and then `suffix`.
    pub async fn create(url: String, suffix: &str, mut config: Value) -> Self {
        let mut site = Site::missing(KIND);
        site.url = url;
        config["name"] = json!(site.name);
        config["subjects"] = json!([format!("{}{suffix}", site.name)]);
        let client = connect(&site.url).await;
        let stream = Self { site, client };
        stream.api("STREAM.CREATE", "", config).await;
        stream
    }

    pub fn name(&self) -> &str {
        &self.site.name
    }

    pub fn options(&self) -> JetStreamOptions {
        options(&self.site.url, self.name())
    }

    pub fn feed(&self) -> JetStream {
        JetStream::new("orders", self.options())
    }

    /// A project whose pipeline `work` reads it, with these further keys.
    pub fn project(&self, keys: &str) -> Project {
        let (feed, name) = (self.site.toml(&self.site.url), self.name());
        Project::new(&format!("{feed}[pipelines.work]\nfeed = '{name}'\n{keys}"))
    }

    /// Asks `$JS.API.<verb>.<stream><suffix>`, which must succeed.
    pub async fn api(&self, verb: &str, suffix: &str, body: Value) -> Value {
        let subject = format!("$JS.API.{verb}.{}{suffix}", self.name());
        let answer = ask(&self.client, subject, body).await.unwrap();
        assert_eq!(answer["error"], Value::Null);
        answer
    }

    pub async fn add_consumer(&self, name: &str, mut config: Value) {
        config["durable_name"] = json!(name);
        if config["ack_policy"].is_null() {
            config["ack_policy"] = json!("explicit");
        }
        let request = json!({"stream_name": self.name(), "config": config});
        self.api("CONSUMER.CREATE", &format!(".{name}"), request)
            .await;
    }

    pub async fn consumer(&self, name: &str) -> Value {
        self.api("CONSUMER.INFO", &format!(".{name}"), Value::Null)
            .await
    }

    pub async fn state(&self) -> Value {
        self.api("STREAM.INFO", "", Value::Null).await["state"].take()
    }

    pub async fn send(&self, suffix: &str, body: &str) {
        let subject = format!("{}{suffix}", self.name());
        let sent = self.client.request(subject, body.to_owned().into());
        sent.await.unwrap();
    }

    /// Publishes the bodies `1` to `count`.
    pub async fn fill(&self, count: usize) {
        for number in 1..=count {
            self.send("", &number.to_string()).await;
        }
    }
}

pub async fn connect(url: &str) -> Client {
    let options = ConnectOptions::new()
        .connection_timeout(PATIENCE)
        .request_timeout(Some(PATIENCE));
    options.connect(url).await.unwrap()
}

pub async fn ask(client: &Client, subject: String, body: Value) -> Option<Value> {
    let body = match body {
        Value::Null => String::new(),
        body => body.to_string(),
    };
    let answer = client.request(subject, body.into()).await.ok()?;
    serde_json::from_slice(&answer.payload).ok()
}

pub fn options(url: &str, stream: &str) -> JetStreamOptions {
    JetStreamOptions::new(Connection::new(url), stream)
}

/// Its lease outlasts any test.
pub fn durable(name: &str) -> Durable {
    let mut durable = Durable::new(name);
    durable.lease = Duration::from_secs(600);
    durable
}

pub async fn subscribe(feed: &JetStream, durable: &Durable) -> Result<Subscription, FeedError> {
    let subscription = feed.subscribe(&Subscribe::new(durable.clone())).await?;
    Ok(subscription.expect("JetStream has no standby"))
}

/// Subscribes as the durable `work`.
pub async fn work(feed: &JetStream) -> Subscription {
    subscribe(feed, &durable("work")).await.unwrap()
}

/// Receives exactly `count` units, through errors that are worth another try.
pub async fn take(worker: &mut Subscription, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    within("the units", async {
        while taken.len() < count {
            let units = count - taken.len();
            match worker.reader.receive(Credit { units, ..PLENTY }).await {
                Ok(received) => taken.extend(received.deliveries),
                Err(error) => assert_eq!(error.remedy(), feedmill::feed::Remedy::Retry, "{error}"),
            }
        }
    })
    .await;
    taken
}

pub async fn settle(worker: &Subscription, how: Settlement, deliveries: &[Delivery]) {
    let receipts: Vec<_> = deliveries.iter().map(|d| d.receipt.clone()).collect();
    assert_eq!(worker.settler.settle(&how, &receipts).await, Ok(vec![]));
}

/// Receives and acknowledges `count` units, and returns their bodies.
pub async fn handle(worker: &mut Subscription, count: usize) -> Vec<String> {
    let taken = take(worker, count).await;
    settle(worker, Settlement::Ack, &taken).await;
    let text = |d: &Delivery| String::from_utf8_lossy(&d.unit.body).into_owned();
    taken.iter().map(text).collect()
}

pub fn offsets(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().filter_map(|d| d.unit.offset).collect()
}

#[track_caller]
pub fn assert_fatal<T>(result: Result<T, FeedError>, words: &str) {
    let error = result.err().expect("the call fails");
    assert!(error.is_fatal(), "{error:?}");
    assert_says(&error.to_string(), words);
}

#[track_caller]
pub fn assert_says(what: &impl Debug, words: &str) {
    let text = format!("{what:?}");
    assert!(text.contains(words), "{text} does not say {words:?}");
}
