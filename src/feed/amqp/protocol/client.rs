//! One stream's way to the stream port: it finds a node that has a replica.
//!
//! The broker would name such nodes, but by addresses that a proxy may hide, and to which the user
//! never agreed to send the login. So only the configured hosts are tried, and each is simply asked.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::connection::Connection;
use super::decoder::Decoder;
use super::handshake;
use super::pool::Pool;
use super::subscription::{Subscription, Wanted};
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::mutex::lock;
use crate::feed::amqp::node::Node;
use crate::feed::amqp::stream_consumer::At;

/// A host without a replica may be a load balancer, so hosts are tried again this often in all.
const RECONNECTS: usize = 12;
/// This also gives the replica of a new stream time to start.
const BETWEEN_RECONNECTS: Duration = Duration::from_millis(50);
/// A chunk that is damaged this often in a row is damaged where it is stored.
const DAMAGED_READS: u32 = 3;

pub(in super::super) struct Client {
    broker: Arc<Broker>,
    port: u16,
    pool: Mutex<Option<Arc<Pool>>>,
    /// The connection that last had the stream. It is kept open for the next question.
    recent: Mutex<Option<Arc<Connection>>>,
    /// Moves on with each failed connect, so that a node that hangs is not always tried first.
    first_node: AtomicUsize,
    /// The offset of the chunk that was last found damaged, and how often it was.
    damage: Mutex<(u64, u32)>,
}

impl Client {
    /// `None` unless the feed has a `stream_port`.
    pub fn of(broker: &Arc<Broker>) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            port: broker.options.stream_port?,
            broker: Arc::clone(broker),
            pool: Mutex::default(),
            recent: Mutex::default(),
            first_node: AtomicUsize::new(0),
            damage: Mutex::default(),
        }))
    }

    pub(super) fn decoder(&self, lendable: usize) -> Decoder {
        Decoder::new(&self.broker.feed, &self.broker.options.queue, lendable)
    }

    /// Notes that the chunk at this offset was damaged, and says whether another try is pointless.
    pub(super) fn stays_damaged(&self, offset: u64) -> bool {
        let mut damage = lock(&self.damage);
        let earlier = if damage.0 == offset { damage.1 } else { 0 };
        *damage = (offset, earlier.saturating_add(1));
        damage.1 >= DAMAGED_READS
    }

    /// Lets go of its connection, which closes unless others use it.
    pub fn close(&self) {
        lock(&self.recent).take();
    }

    /// A subscription that gets no chunks. It shows that the stream can be read, and when that ends.
    pub async fn watch(&self) -> Result<Subscription> {
        self.subscribe(Wanted {
            at: At::Next,
            credit: 0,
            limit: 0,
            with_bookkeeping: false,
        })
        .await
    }

    pub(super) async fn subscribe(&self, wanted: Wanted) -> Result<Subscription> {
        let stream = self.broker.queue()?;
        let recent = lock(&self.recent).clone();
        if let Some(connection) = recent
            && let Ok(Some(found)) = Subscription::open(&connection, stream.as_str(), wanted).await
        {
            return Ok(found);
        }
        self.close();
        self.search(stream.as_str(), wanted).await
    }

    /// Tries the connections that are open, and then new ones.
    async fn search(&self, stream: &str, wanted: Wanted) -> Result<Subscription> {
        let nodes = Node::all(&self.broker.options.connection).await?;
        let pool = Pool::of(&nodes, self.port);
        *lock(&self.pool) = Some(Arc::clone(&pool));
        let mut untried: VecDeque<_> = (0..nodes.len()).collect();
        untried.rotate_left(self.first_node.load(Ordering::Relaxed) % nodes.len());
        let (mut tried, mut faults, mut reconnects) = (Vec::new(), Vec::new(), 0);
        while !untried.is_empty() {
            let (mut spare, mut node) = (pool.spare(&tried), None);
            if spare.is_none() {
                let _turn = pool.turn().await;
                spare = pool.spare(&tried);
                if spare.is_none()
                    && let Some(index) = untried.pop_front()
                {
                    let connected = self.connect(&nodes, index).await;
                    let connected = connected.inspect(|connection| pool.add(connection));
                    (spare, node) = (connected.map_err(|it| faults.push(it)).ok(), Some(index));
                }
            }
            let Some(connection) = spare else { continue };
            tried.push(Arc::downgrade(&connection));
            match Subscription::open(&connection, stream, wanted).await {
                Ok(Some(subscription)) => {
                    *lock(&self.recent) = Some(connection);
                    return Ok(subscription);
                }
                Ok(None) => {
                    drop(connection);
                    faults.push(no_replica(stream));
                    if let Some(index) = node.filter(|_| reconnects < RECONNECTS) {
                        reconnects += 1;
                        untried.push_back(index);
                        sleep(BETWEEN_RECONNECTS).await;
                    }
                }
                Err(fault) => faults.push(fault),
            }
        }
        Err(summary(&faults))
    }

    async fn connect(&self, nodes: &[Node], index: usize) -> Result<Arc<Connection>> {
        // It moves on first, since the caller's deadline may come before this one's.
        self.first_node.store(index + 1, Ordering::Relaxed);
        let opened = handshake::open(&nodes[index], self.port).await?;
        self.first_node.store(index, Ordering::Relaxed);
        Ok(Connection::start(opened))
    }
}

fn no_replica(stream: &str) -> Fault {
    Fault::passing(format!(
        "no node that answered on `stream_port` has a running replica of `{stream}`; \
         if this lasts, add a node that has one to `url`"
    ))
}

/// One fault for all the tries, which is fatal only if each of them was.
fn summary(faults: &[Fault]) -> Fault {
    let cause = if !faults.iter().all(Fault::is_fatal) {
        Cause::Passing
    } else if faults.iter().any(|fault| fault.cause == Cause::Missing) {
        Cause::Missing
    } else {
        Cause::Fatal
    };
    let mut messages: Vec<&str> = Vec::new();
    for fault in faults {
        if !messages.contains(&&*fault.message) {
            messages.push(&fault.message);
        }
    }
    Fault::new(cause, messages.join("; "))
}
