//! The lock on a durable: an exclusive queue, which the broker frees when its connection ends.
//!
//! RabbitMQ 4 keeps the exclusive queues of a dead node until the node is back, and does not
//! answer for them. So the lock has several names, and is held while a live queue has any.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::Consumer;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{FieldTable, ShortString};
use tokio::time::timeout;

use crate::feed::Durable;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::companion;
use crate::feed::amqp::fault::{Cause, Fault, Result};
use crate::feed::amqp::link::{Channel, Link};

/// Enough for two dead nodes, after which a cluster of five has no majority to spare.
const NAMES: [&str; 3] = ["lock", "lock2", "lock3"];
/// A queue that does not answer for this long is on a dead node.
const DEAD_AFTER: Duration = Duration::from_secs(10);
/// How long the second look, for a worker that came at the same moment, waits on such a queue.
const SECOND_LOOK: Duration = Duration::from_secs(2);
const RELEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    Held,
    Dead,
}

fn names(broker: &Broker, durable: &Durable) -> Result<Vec<ShortString>> {
    let name = |lock: &&str| broker.beside(&format!("{lock}.{}", durable.name));
    NAMES.iter().map(name).collect()
}

async fn state(link: &Arc<Link>, name: &ShortString, patience: Duration) -> Result<State> {
    // The question runs to its end, since its channel cannot close while it is unanswered.
    let (link, name) = (Arc::clone(link), name.clone());
    let asking = tokio::spawn(async move { companion::exists(&link, &name).await });
    let Ok(answer) = timeout(patience, asking).await else {
        return Ok(State::Dead);
    };
    match answer.map_err(Fault::passing)? {
        Ok(false) => Ok(State::Free),
        Err(fault) if fault.cause != Cause::Locked => Err(fault),
        _ => Ok(State::Held),
    }
}

async fn states(link: &Arc<Link>, names: &[ShortString], patience: Duration) -> Result<Vec<State>> {
    let mut asking = Vec::new();
    for name in names {
        asking.push(state(link, name, patience));
    }
    try_join_all(asking).await
}

/// The index of the name to take, or `None` if the lock is held. It costs a standby no connection.
///
/// With `is_hasty` the other names are left to the second look. A worker takes many partitions at
/// once, and their leases cover a holder that is too slow for that look.
async fn free_name(
    broker: &Broker,
    names: &[ShortString],
    is_hasty: bool,
) -> Result<Option<usize>> {
    let link = broker.reads().await?;
    // The broker logs each refusal, so the usual name is tried alone.
    let mut found = states(&link, &names[..1], DEAD_AFTER).await?;
    if found[0] == State::Dead || (found[0] == State::Free && !is_hasty) {
        found.extend(states(&link, &names[1..], DEAD_AFTER).await?);
    }
    if found.contains(&State::Held) {
        return Ok(None);
    }
    match found.iter().position(|&state| state == State::Free) {
        None => Err(Fault::passing(
            "the durable's locks are on nodes that do not answer",
        )),
        free => Ok(free),
    }
}

/// Whether some worker is active.
pub(super) async fn is_held(broker: &Broker, durable: &Durable) -> Result<bool> {
    let names = names(broker, durable)?;
    Ok(free_name(broker, &names, false).await?.is_none())
}

/// A lock that this process holds.
pub(super) struct DurableLock {
    channel: Channel,
    queue: ShortString,
    /// Keeps a policy's `expires` from deleting the queue, and ends if anything else does.
    consumer: Consumer,
    /// Its connection has the locks of other partitions too.
    is_shared: bool,
}

impl DurableLock {
    /// Takes the lock on `shared`, or else on a new connection. `None`: another worker has it.
    pub async fn take(
        broker: &Broker,
        durable: &Durable,
        shared: Option<&Arc<Link>>,
    ) -> Result<Option<Self>> {
        let mut others = names(broker, durable)?;
        let Some(free) = free_name(broker, &others, shared.is_some()).await? else {
            return Ok(None);
        };
        let queue = others.remove(free);
        let declared = match shared {
            // It runs to its end, since a queue that never had a consumer would last as long as the connection.
            Some(link) => tokio::spawn(Self::declare(Arc::clone(link), queue, true))
                .await
                .map_err(Fault::passing)?,
            None => Self::declare(broker.connect().await?, queue, false).await,
        };
        let lock = match declared {
            Err(fault) if fault.cause == Cause::Locked => return Ok(None),
            declared => declared?,
        };
        let found = states(&broker.reads().await?, &others, SECOND_LOOK).await?;
        Ok((!found.contains(&State::Held)).then_some(lock))
    }

    /// On a shared connection the queue goes with its consumer, and a second consumer is refused.
    async fn declare(link: Arc<Link>, queue: ShortString, is_shared: bool) -> Result<Self> {
        let channel = link.channel().await?;
        let exclusive = QueueDeclareOptions {
            exclusive: true,
            auto_delete: is_shared,
            ..QueueDeclareOptions::default()
        };
        channel
            .queue_declare(queue.clone(), exclusive, FieldTable::default())
            .await?;
        let no_ack = BasicConsumeOptions {
            no_ack: true,
            exclusive: is_shared,
            ..BasicConsumeOptions::default()
        };
        let consumed = channel
            .basic_consume(queue.clone(), "".into(), no_ack, FieldTable::default())
            .await;
        let consumer = consumed.map_err(|error| match Fault::from(error) {
            fault if fault.cause == Cause::Missing => Fault::passing(fault.message),
            fault => fault,
        })?;
        Ok(Self {
            channel,
            queue,
            consumer,
            is_shared,
        })
    }

    /// A channel on the lock's connection.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub fn queue(&self) -> &ShortString {
        &self.queue
    }

    /// Waits until the lock is no longer held, and says why. Cancel-safe.
    pub async fn lost(&mut self) -> Fault {
        loop {
            match self.consumer.next().await {
                Some(Ok(_)) => {}
                Some(Err(error)) => return error.into(),
                None if self.channel.is_open() => {
                    return Fault::passing(format!("the lock `{}` is gone", self.queue));
                }
                None => return Fault::passing("the connection was lost"),
            }
        }
    }

    /// Frees the lock before it returns, which closing the connection does only soon after.
    pub async fn release(self) {
        let delete = self
            .channel
            .queue_delete(self.queue.clone(), QueueDeleteOptions::default());
        _ = timeout(RELEASE, delete).await;
        if self.is_shared {
            _ = timeout(RELEASE, self.channel.finish()).await;
        } else {
            self.channel.link.close().await;
        }
    }
}
