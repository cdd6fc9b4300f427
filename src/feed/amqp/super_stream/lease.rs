//! A worker's own lease: an empty queue that the broker deletes unless it is declared again in time.
//!
//! A declare is no publish, so a memory or disk alarm does not hold it up.

use std::sync::Arc;
use std::time::Duration;

use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::{Instant, timeout_at};

use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::{Channel, Link};

pub(super) struct Lease {
    channel: Channel,
    queue: ShortString,
    length: Duration,
}

impl Lease {
    /// `link` must be the connection of the worker's locks, so that a renewal proves that it has them.
    pub async fn open(link: &Arc<Link>, queue: ShortString, millis: u32) -> Result<Self> {
        let mut arguments = FieldTable::default();
        arguments.insert(
            "x-queue-type".into(),
            AMQPValue::LongString("classic".into()),
        );
        arguments.insert("x-expires".into(), AMQPValue::LongLongInt(millis.into()));
        // RabbitMQ 4 is removing queues that are neither durable nor exclusive.
        let durable = QueueDeclareOptions {
            durable: true,
            ..QueueDeclareOptions::default()
        };
        let channel = link.channel().await?;
        channel
            .queue_declare(queue.clone(), durable, arguments)
            .await?;
        Ok(Self {
            channel,
            queue,
            length: Duration::from_millis(millis.into()),
        })
    }

    /// Starts the lease again, and returns the time at which a third of it will be left.
    pub async fn renew(&self) -> Result<Instant> {
        let valid_until = Instant::now() + self.length * 2 / 3;
        let why = match timeout_at(valid_until, self.channel.inspect(&self.queue)).await {
            Ok(Ok(_)) => return Ok(valid_until),
            Ok(Err(fault)) => fault.message,
            Err(_) => "RabbitMQ did not answer in time".into(),
        };
        Err(Fault::passing(format!("cannot renew the lease: {why}")))
    }

    pub async fn end(&self) -> Result<()> {
        let (queue, options) = (self.queue.clone(), QueueDeleteOptions::default());
        self.channel.queue_delete(queue, options).await?;
        Ok(())
    }
}
