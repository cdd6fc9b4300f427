//! One queue or log of a test's own, on any kind of broker.

use std::sync::Arc;

use feedmill::feed::{
    AmqpOptions, AmqpQueue, AmqpStream, Connection, JetStream, JetStreamOptions, LocalFeed,
    LocalOptions, Sqs, SqsOptions,
};
use feedmill::memory::MemoryStream;
use feedmill::{Feed, Unit};
use tempfile::TempDir;

use super::strict::Strict;
use super::{Broker, client, unique, within};

/// Every kind of feed that behaves in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The embedded log.
    Local,
    /// The stream in this process.
    Memory,
    /// A RabbitMQ stream.
    Stream(Broker),
    /// A RabbitMQ quorum queue.
    Quorum(Broker),
    /// A RabbitMQ classic queue.
    Classic(Broker),
    /// A JetStream stream on NATS 2.9.
    JetStream,
    /// A JetStream stream on NATS 2.15.
    CurrentJetStream,
    /// A standard SQS queue.
    Sqs,
    /// An SQS FIFO queue.
    Fifo,
}

impl Kind {
    fn broker(self) -> Option<Broker> {
        match self {
            Self::Local | Self::Memory => None,
            Self::Stream(broker) | Self::Quorum(broker) | Self::Classic(broker) => Some(broker),
            Self::JetStream => Some(Broker::Nats),
            Self::CurrentJetStream => Some(Broker::NatsCurrent),
            Self::Sqs | Self::Fifo => Some(Broker::Sqs),
        }
    }
}

/// A queue or log on a shared broker. Dropping it deletes it.
pub struct Site {
    /// What it is.
    pub kind: Kind,
    /// Its name in the broker, and as a feed.
    pub name: String,
    /// The broker's URL, which is empty if there is none.
    pub url: String,
    /// The `state_dir` of a local feed.
    pub state: TempDir,
    memory: MemoryStream,
    strict: Option<Strict>,
}

impl Site {
    /// One that the broker's own client has made.
    pub async fn new(kind: Kind) -> Self {
        let site = Self::missing(kind);
        if kind.broker().is_some() {
            within("the feed to be made", client::create(&site)).await;
        }
        site
    }

    /// One that its broker does not have yet.
    pub fn missing(kind: Kind) -> Self {
        let name = unique("units") + if kind == Kind::Fifo { ".fifo" } else { "" };
        Self {
            kind,
            url: kind.broker().map(Broker::url).unwrap_or_default(),
            state: TempDir::with_prefix("state-").unwrap(),
            memory: MemoryStream::named(&name),
            strict: None,
            name,
        }
    }

    /// On SQS, makes the test fail if any later call breaks one of AWS's limits.
    /// The proxy that checks them runs on the test's runtime.
    pub fn strict(mut self) -> Self {
        if self.kind.broker() == Some(Broker::Sqs) {
            self.url = self.strict.insert(Strict::start()).url();
        }
        self
    }

    /// A feed on it that shares nothing with any other, as in another process.
    pub fn feed(&self) -> Arc<dyn Feed> {
        self.open(false)
    }

    /// Like [`feed`](Self::feed), with `create = true`.
    pub fn creating_feed(&self) -> Arc<dyn Feed> {
        self.open(true)
    }

    fn open(&self, create: bool) -> Arc<dyn Feed> {
        let name = self.name.as_str();
        let connection = Connection::new(self.url.as_str());
        match self.kind {
            Kind::Local => Arc::new(LocalFeed::new(name, LocalOptions::new(self.state.path()))),
            Kind::Memory => Arc::new(self.memory.clone()),
            Kind::Stream(_) | Kind::Quorum(_) | Kind::Classic(_) => {
                let mut options = AmqpOptions::new(connection, name);
                options.create = create;
                match self.kind {
                    Kind::Stream(_) => Arc::new(AmqpStream::new(name, options)),
                    _ => Arc::new(AmqpQueue::new(name, options)),
                }
            }
            Kind::JetStream | Kind::CurrentJetStream => {
                let mut options = JetStreamOptions::new(connection, name);
                options.create = create;
                Arc::new(JetStream::new(name, options))
            }
            Kind::Sqs | Kind::Fifo => {
                let mut options = SqsOptions::new(name);
                options.endpoint = Some(self.url.clone());
                options.create = create;
                Arc::new(Sqs::new(name, options))
            }
        }
    }

    /// Its table in `feedmill.toml`, with its broker at `url`.
    pub fn toml(&self, url: &str) -> String {
        let name = &self.name;
        let keys = match self.kind {
            Kind::Local => "kind = 'local'".to_owned(),
            Kind::Memory => panic!("a memory stream cannot be configured"),
            Kind::Stream(_) => format!("kind = 'amqp-stream'\nurl = '{url}'\nstream = '{name}'"),
            Kind::Quorum(_) | Kind::Classic(_) => {
                format!("kind = 'amqp-queue'\nurl = '{url}'\nqueue = '{name}'")
            }
            Kind::JetStream | Kind::CurrentJetStream => {
                format!("kind = 'jetstream'\nurl = '{url}'\nstream = '{name}'")
            }
            Kind::Sqs | Kind::Fifo => format!("kind = 'sqs'\nendpoint = '{url}'\nqueue = '{name}'"),
        };
        format!("[feeds.'{name}']\n{keys}\n")
    }

    /// Publishes these bodies with the broker's own client, where there is one.
    /// On a FIFO queue each is a group of its own.
    pub async fn produce(&self, bodies: &[String]) {
        if self.kind.broker().is_some() {
            return within("the publishes", client::publish(self, bodies)).await;
        }
        let units: Vec<_> = bodies.iter().cloned().map(Unit::new).collect();
        let publisher = self.feed().publisher().await.unwrap();
        assert_eq!(publisher.publish(&units).await.unwrap(), []);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.kind.broker().is_none() {
            return;
        }
        if self.strict.is_some() {
            self.url = Broker::Sqs.url();
        }
        // The test's runtime cannot be blocked on from inside itself.
        let delete = || {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(within("the feed to be deleted", client::delete(self)));
        };
        let deleted = std::thread::scope(|scope| scope.spawn(delete).join().is_ok());
        assert!(
            deleted || std::thread::panicking(),
            "`{}` is left behind",
            self.name
        );
    }
}

/// `count` bodies: `unit-0000`, `unit-0001` and so on, which sort in that order.
pub fn bodies(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("unit-{n:04}")).collect()
}
