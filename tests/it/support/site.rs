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
use super::{Broker, PrivateBroker, Proxy, client, unique, within};

/// Every kind of feed that behaves in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The embedded log.
    Local,
    /// The stream in this process.
    Memory,
    /// A RabbitMQ stream.
    Stream(Broker),
    /// A RabbitMQ stream that is read with `stream_port`.
    NativeStream(Broker),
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
    /// Whether it is a RabbitMQ stream, by whichever protocol it is read.
    pub fn is_rabbitmq_stream(self) -> bool {
        matches!(self, Self::Stream(_) | Self::NativeStream(_))
    }

    fn broker(self) -> Option<Broker> {
        match self {
            Self::Local | Self::Memory => None,
            Self::Stream(broker)
            | Self::NativeStream(broker)
            | Self::Quorum(broker)
            | Self::Classic(broker) => Some(broker),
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
    /// The broker's port for the stream protocol, if that is how it is read.
    pub stream_port: Option<u16>,
    /// How many partitions it has, if any.
    pub partitions: Option<u32>,
    /// The `state_dir` of a local feed.
    pub state: TempDir,
    memory: MemoryStream,
    strict: Option<Strict>,
}

impl Site {
    /// One that the broker's own client has made.
    pub async fn new(kind: Kind) -> Self {
        Self::missing(kind).created().await
    }

    /// A super stream, or a JetStream stream on the subjects `NAME.*`, that the broker's own client has made.
    pub async fn partitioned(kind: Kind, count: u32) -> Self {
        Self::missing(kind).with_partitions(count).created().await
    }

    /// One that its broker does not have yet.
    pub fn missing(kind: Kind) -> Self {
        let name = unique("units") + if kind == Kind::Fifo { ".fifo" } else { "" };
        Self {
            kind,
            url: kind.broker().map(Broker::url).unwrap_or_default(),
            stream_port: match kind {
                Kind::NativeStream(broker) => Some(broker.stream_port()),
                _ => None,
            },
            partitions: None,
            state: TempDir::with_prefix("state-").unwrap(),
            memory: MemoryStream::named(&name),
            strict: None,
            name,
        }
    }

    /// Gives a missing site so many partitions.
    pub fn with_partitions(mut self, count: u32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// Moves a missing site to a server that outlives it.
    pub fn on(mut self, server: &PrivateBroker) -> Self {
        self.url = server.url();
        self.stream_port = self.stream_port.map(|_| server.stream_port());
        self
    }

    /// Has the broker's own client make a missing site.
    pub async fn created(self) -> Self {
        if self.kind.broker().is_some() {
            within("the feed to be made", client::create(&self)).await;
        }
        self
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
        self.open(&self.url, self.stream_port, false)
    }

    /// Like [`feed`](Self::feed), with `create = true`.
    pub fn creating_feed(&self) -> Arc<dyn Feed> {
        self.open(&self.url, self.stream_port, true)
    }

    /// A proxy to each port of its broker that it uses.
    pub fn proxy(&self) -> Proxy {
        Proxy::with_stream_port(&self.url, self.stream_port)
    }

    /// Like [`feed`](Self::feed), through its [`proxy`](Self::proxy).
    pub fn feed_behind(&self, proxy: &Proxy) -> Arc<dyn Feed> {
        self.open(&proxy.url(), self.stream_port_of(proxy), false)
    }

    fn stream_port_of(&self, proxy: &Proxy) -> Option<u16> {
        let port = |_| proxy.stream_port().expect("a proxy from `Site::proxy`");
        self.stream_port.map(port)
    }

    fn open(&self, url: &str, stream_port: Option<u16>, create: bool) -> Arc<dyn Feed> {
        let name = self.name.as_str();
        let connection = Connection::new(url);
        match self.kind {
            Kind::Local => Arc::new(LocalFeed::new(name, LocalOptions::new(self.state.path()))),
            Kind::Memory => Arc::new(self.memory.clone()),
            Kind::Stream(_) | Kind::NativeStream(_) | Kind::Quorum(_) | Kind::Classic(_) => {
                let mut options = AmqpOptions::new(connection, name);
                options.create = create;
                (options.partitions, options.stream_port) = (self.partitions, stream_port);
                if self.kind.is_rabbitmq_stream() {
                    Arc::new(AmqpStream::new(name, options))
                } else {
                    Arc::new(AmqpQueue::new(name, options))
                }
            }
            Kind::JetStream | Kind::CurrentJetStream => {
                let mut options = JetStreamOptions::new(connection, name);
                (options.create, options.partitions) = (create, self.partitions);
                Arc::new(JetStream::new(name, options))
            }
            Kind::Sqs | Kind::Fifo => {
                let mut options = SqsOptions::new(name);
                options.endpoint = Some(url.to_owned());
                options.create = create;
                Arc::new(Sqs::new(name, options))
            }
        }
    }

    /// Its table in `feedmill.toml`, with its broker at `url`.
    pub fn toml(&self, url: &str) -> String {
        self.table(url, self.stream_port)
    }

    /// Its table in `feedmill.toml`, through its [`proxy`](Self::proxy).
    pub fn toml_behind(&self, proxy: &Proxy) -> String {
        self.table(&proxy.url(), self.stream_port_of(proxy))
    }

    fn table(&self, url: &str, stream_port: Option<u16>) -> String {
        let name = &self.name;
        let mut keys = match self.kind {
            Kind::Local => "kind = 'local'".to_owned(),
            Kind::Memory => panic!("a memory stream cannot be configured"),
            Kind::Stream(_) | Kind::NativeStream(_) => {
                format!("kind = 'amqp-stream'\nurl = '{url}'\nstream = '{name}'")
            }
            Kind::Quorum(_) | Kind::Classic(_) => {
                format!("kind = 'amqp-queue'\nurl = '{url}'\nqueue = '{name}'")
            }
            Kind::JetStream | Kind::CurrentJetStream => {
                format!("kind = 'jetstream'\nurl = '{url}'\nstream = '{name}'")
            }
            Kind::Sqs | Kind::Fifo => format!("kind = 'sqs'\nendpoint = '{url}'\nqueue = '{name}'"),
        };
        keys.extend(
            self.partitions
                .map(|count| format!("\npartitions = {count}")),
        );
        keys.extend(stream_port.map(|port| format!("\nstream_port = {port}")));
        format!("[feeds.'{name}']\n{keys}\n")
    }

    /// Publishes these bodies with the broker's own client, where there is one.
    /// On a FIFO queue each is a group of its own. Partitions get one each in turn.
    pub async fn produce(&self, bodies: &[String]) {
        if self.kind.broker().is_some() {
            let turns = (0..self.partitions.unwrap_or(1)).cycle();
            return self.produce_to(turns.zip(bodies.iter().cloned())).await;
        }
        let units: Vec<_> = bodies.iter().cloned().map(Unit::new).collect();
        let publisher = self.feed().publisher().await.unwrap();
        assert_eq!(publisher.publish(&units).await.unwrap(), []);
    }

    /// Publishes each body to the partition that comes with it, with the broker's own client.
    pub async fn produce_to(&self, bodies: impl IntoIterator<Item = (u32, String)>) {
        let addressed = |(partition, body)| (client::address(self, partition), body);
        let messages: Vec<_> = bodies.into_iter().map(addressed).collect();
        within("the publishes", client::publish(self, &messages)).await;
    }

    /// Where the broker's own tools put this key: by murmur3 on RabbitMQ, and by FNV-1a on NATS.
    pub fn partition_of(&self, key: &str) -> u32 {
        let hash = if self.kind.is_rabbitmq_stream() {
            murmur3::murmur3_32(&mut key.as_bytes(), 104_729).unwrap()
        } else {
            let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
            key.bytes().fold(0x811c_9dc5, step)
        };
        hash % self.partitions.unwrap_or(1)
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
