//! A feed's way to its broker: which connection serves which call, and the feed's own queue.
//!
//! Counts and probes share one connection among all feeds with the same login.
//! A feed gets one of its own when it first publishes, because an alarm or a slow queue
//! blocks a connection that publishes. A subscription has its own, because a lock belongs
//! to a connection, and closing it is the sure way to give its units back.
//! The partitions of a super stream use the connections of the whole feed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::runtime;

use super::alarm::Alarm;
use super::fault::{Cause, DEADLINE, Fault, Result, within};
use super::link::Link;
use super::mutex::lock;
use super::node::Node;
use super::options::AmqpOptions;
use crate::feed::partitions::MOST_PARTITIONS;
use crate::feed::{FeedError, Remedy};

/// Each takes a channel for its end and one for each durable, and RabbitMQ allows 2,047.
const WATCHED_ON_ONE_LINK: u32 = 256;

type Slot = tokio::sync::Mutex<Option<Arc<Link>>>;

/// A connection runs on the runtime that opened it, so only that runtime may share it.
type SharingKey = (runtime::Id, Vec<Node>);

static SHARED: Mutex<Vec<(SharingKey, Weak<Slot>)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Queue,
    Stream,
}

pub(super) struct Broker {
    pub feed: Arc<str>,
    pub kind: Kind,
    pub options: AmqpOptions,
    /// This process has published here, so the queue is known not to be unused.
    pub has_published: AtomicBool,
    alarm: Arc<Alarm>,
    /// Moves on with each failed connect, so that a node that hangs is not always tried first.
    first_node: AtomicUsize,
    reads: Mutex<Option<Arc<Slot>>>,
    writes: Slot,
    watches: [Slot; MOST_PARTITIONS.div_ceil(WATCHED_ON_ONE_LINK) as usize],
    /// For a partition, its number and the super stream's broker.
    part_of: Option<(u32, Arc<Self>)>,
}

impl Broker {
    pub fn new(feed: String, kind: Kind, options: AmqpOptions) -> Arc<Self> {
        Arc::new(Self::unshared(feed, kind, options))
    }

    fn unshared(feed: String, kind: Kind, options: AmqpOptions) -> Self {
        let feed: Arc<str> = feed.into();
        Self {
            alarm: Arc::new(Alarm::new(Arc::clone(&feed))),
            feed,
            kind,
            options,
            has_published: AtomicBool::new(false),
            first_node: AtomicUsize::new(0),
            reads: Mutex::default(),
            writes: Slot::default(),
            watches: Default::default(),
            part_of: None,
        }
    }

    /// The broker of one partition. Its name tells its errors, ids and files from the others'.
    pub fn for_partition(self: &Arc<Self>, number: u32) -> Arc<Self> {
        let mut options = self.options.clone();
        options.queue = format!("{}-{number}", options.queue);
        Arc::new(Self {
            alarm: Arc::clone(&self.alarm),
            part_of: Some((number, Arc::clone(self))),
            ..Self::unshared(format!("{}-{number}", self.feed), self.kind, options)
        })
    }

    /// Which partition of a super stream this is, if any.
    pub fn partition(&self) -> Option<u32> {
        self.part_of.as_ref().map(|(number, _)| *number)
    }

    /// The broker that has the connections.
    fn whole(&self) -> &Self {
        self.part_of.as_ref().map_or(self, |(_, whole)| whole)
    }

    /// Runs one call of the feed, under its deadline.
    pub async fn call<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> std::result::Result<T, FeedError> {
        within(DEADLINE, work)
            .await
            .map_err(|fault| self.error(Remedy::Retry, fault))
    }

    /// The error of a subscription or publisher that is gone.
    pub fn lost(&self, fault: Fault) -> FeedError {
        self.error(Remedy::Reopen, fault)
    }

    fn error(&self, remedy: Remedy, mut fault: Fault) -> FeedError {
        if fault.cause == Cause::TimedOut
            && let Some(alarm) = self.alarm.describe()
        {
            fault = fault.during(alarm);
        }
        let remedy = if fault.is_fatal() {
            Remedy::GiveUp
        } else {
            remedy
        };
        FeedError::new(remedy, &self.feed, fault.message)
    }

    /// A new connection, to the first node that takes it.
    pub async fn connect(&self) -> Result<Arc<Link>> {
        self.whole().connect_with_heartbeat(u16::MAX).await
    }

    /// A new connection that the broker ends after two to three times `seconds` of silence, or sooner.
    pub async fn connect_with_heartbeat(&self, seconds: u16) -> Result<Arc<Link>> {
        let nodes = Node::all(&self.options.connection).await?;
        let first = self.first_node.load(Ordering::Relaxed) % nodes.len();
        let mut faults = Vec::new();
        for index in (first..nodes.len()).chain(0..first) {
            let node = nodes[index].clone().with_heartbeat(seconds);
            match node.connect(&self.feed, &self.alarm).await {
                Ok(link) => return Ok(link),
                Err(fault) => faults.push(fault),
            }
            self.first_node.store(index + 1, Ordering::Relaxed);
        }
        let cause = if faults.iter().all(Fault::is_fatal) {
            Cause::Fatal
        } else {
            Cause::Passing
        };
        let messages: Vec<_> = faults.into_iter().map(|fault| fault.message).collect();
        Err(Fault::new(cause, messages.join("; ")))
    }

    /// The connection for calls that neither publish nor hold anything.
    pub async fn reads(&self) -> Result<Arc<Link>> {
        let known = lock(&self.whole().reads).clone();
        if let Some(slot) = known
            && let Some(link) = slot.lock().await.as_ref().filter(|link| link.is_alive())
        {
            return Ok(Arc::clone(link));
        }
        let slot = shared_slot((
            runtime::Handle::current().id(),
            Node::all(&self.options.connection).await?,
        ));
        *lock(&self.whole().reads) = Some(Arc::clone(&slot));
        self.link_in(&slot).await
    }

    pub async fn writes(&self) -> Result<Arc<Link>> {
        self.link_in(&self.whole().writes).await
    }

    /// The connection for the consumers that stay at the ends of streams. A plain stream has only one.
    pub async fn watches(&self) -> Result<Arc<Link>> {
        let Some(partition) = self.partition() else {
            return self.reads().await;
        };
        let index = partition / WATCHED_ON_ONE_LINK;
        self.link_in(&self.whole().watches[index as usize]).await
    }

    /// The connection in `slot`, or a new one if that has died.
    async fn link_in(&self, slot: &Slot) -> Result<Arc<Link>> {
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|link| link.is_alive()) {
            Some(link) => Ok(Arc::clone(link)),
            None => Ok(Arc::clone(slot.insert(self.connect().await?))),
        }
    }

    pub async fn close(&self) {
        let unshared = lock(&self.reads).take().and_then(Arc::into_inner);
        let own = self.watches.iter().chain([&self.writes]);
        let mut links: Vec<_> = own.filter_map(|it| it.try_lock().ok()?.take()).collect();
        links.extend(unshared.and_then(Slot::into_inner));
        for link in links {
            link.close().await;
        }
    }

    /// The name of the feed's queue or stream.
    pub fn queue(&self) -> Result<ShortString> {
        // To the broker, an empty name means the queue that the channel declared last.
        if self.options.queue.is_empty() {
            return Err(Fault::fatal("the name of its queue or stream is empty"));
        }
        short_name(self.options.queue.clone())
    }

    /// The name of something that feedmill keeps beside the queue.
    pub fn beside(&self, what: &str) -> Result<ShortString> {
        short_name(format!("{}.feedmill.{what}", self.queue()?))
    }

    /// Looks for the feed's queue. `None`: it is missing, and would be created.
    pub async fn find(&self, link: &Arc<Link>) -> Result<Option<lapin::Queue>> {
        let queue = self.queue()?;
        match link.inspect(&queue).await {
            Err(fault) if fault.cause == Cause::Missing && self.options.create => Ok(None),
            Err(fault) if fault.cause == Cause::Missing => Err(Fault::fatal(format!(
                "the {} `{queue}` does not exist; check its name, or set `create = true`",
                if self.kind == Kind::Stream {
                    "stream"
                } else {
                    "queue"
                },
            ))),
            found => found.map(Some),
        }
    }

    /// Makes sure that the feed's queue exists, and creates it if that is allowed.
    pub async fn ensure(&self, link: &Arc<Link>) -> Result<()> {
        if self.find(link).await?.is_some() {
            return Ok(());
        }
        if self.part_of.is_some() {
            let name = &self.whole().options.queue;
            return Err(Fault::fatal(format!(
                "the super stream `{name}` has no such partition yet; publishing to it creates it"
            )));
        }
        let mut arguments = FieldTable::default();
        let kind = if self.kind == Kind::Stream {
            "stream"
        } else {
            "quorum"
        };
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
        // To RabbitMQ 3 the same argument means that the first requeue drops a message.
        if self.kind == Kind::Queue && link.version().0 >= 4 {
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(-1));
        }
        create(link, &self.queue()?, arguments).await
    }
}

pub(super) async fn create(
    link: &Arc<Link>,
    name: &ShortString,
    arguments: FieldTable,
) -> Result<()> {
    let channel = link.channel().await?;
    let durable = QueueDeclareOptions {
        durable: true,
        ..QueueDeclareOptions::default()
    };
    channel
        .queue_declare(name.clone(), durable, arguments)
        .await?;
    channel.finish().await
}

fn short_name(name: String) -> Result<ShortString> {
    if name.contains('\0') {
        return Err(Fault::fatal(format!("the name {name:?} holds a NUL")));
    }
    ShortString::try_new(name.as_str()).map_err(|_| {
        Fault::fatal(format!(
            "the name `{name}` is over AMQP's limit of 255 bytes"
        ))
    })
}

fn shared_slot(key: SharingKey) -> Arc<Slot> {
    let mut shared = lock(&SHARED);
    shared.retain(|(_, slot)| slot.strong_count() > 0);
    let found = shared
        .iter()
        .find(|(other, _)| *other == key)
        .and_then(|(_, slot)| slot.upgrade());
    found.unwrap_or_else(|| {
        let slot = Arc::default();
        shared.push((key, Arc::downgrade(&slot)));
        slot
    })
}
