//! A count of a queue that cannot be a false zero.
//!
//! A quorum queue whose leader is gone, or is slow to answer, counts no message and
//! no consumer. So this count is taken with a consumer of our own, which it must show.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicCancelOptions, BasicConsumeOptions};
use lapin::types::{FieldTable, ShortString};

use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::Channel;

/// A fleet's workers end together, and may count each other's consumers.
const TRIES: u64 = 4;
const STAGGER_MILLIS: u64 = 200;

/// Fails unless the queue's leader says that it has no message and no other consumer.
pub(super) async fn confirm_empty(broker: &Broker) -> Result<()> {
    // Consuming from a queue with no leader can end the connection, so it is not the shared one.
    let link = broker.connect().await?;
    let Some(queue) = broker.find(&link).await? else {
        return Ok(());
    };
    let channel = link.channel().await?;
    channel.prefetch(1).await?;
    for tried in 1..=TRIES {
        match count(&channel, queue.name()).await? {
            (0, 1) => return channel.finish().await,
            (0, 0) => return Err(Fault::passing("the queue's leader does not answer")),
            (0, _) => {
                let pause = fastrand::u64(..tried * STAGGER_MILLIS);
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            _ => break,
        }
    }
    channel.finish().await?;
    Err(Fault::passing(
        "the queue counted as empty, but has messages or consumers",
    ))
}

/// The messages and the consumers, with our own consumer and what it was given.
async fn count(channel: &Channel, queue: &ShortString) -> Result<(u32, u32)> {
    let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
    let mut consumer = channel
        .basic_consume(queue.clone(), "".into(), options, arguments)
        .await?;
    let counts = channel.inspect(queue).await?;
    channel
        .basic_cancel(consumer.tag(), BasicCancelOptions::default())
        .await?;
    let given = consumer.next().now_or_never().flatten().transpose()?;
    let messages = counts.message_count().max(given.is_some().into());
    Ok((messages, counts.consumer_count()))
}
