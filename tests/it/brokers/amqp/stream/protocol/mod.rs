//! Reading over RabbitMQ's stream protocol.

mod content;
mod entries;
mod faults;
mod memory;
mod relay;

use feedmill::feed::{AmqpOptions, AmqpStream};

use super::producer::Producer;
use crate::brokers::amqp::fixture::*;
use crate::support::{Broker, Project};

fn options(scratch: &Scratch, port: u16) -> AmqpOptions {
    let mut options = scratch.options(&scratch.url);
    options.stream_port = Some(port);
    options
}

fn feed_at(scratch: &Scratch, port: u16) -> AmqpStream {
    AmqpStream::new("orders", options(scratch, port))
}

fn feed(scratch: &Scratch, broker: Broker) -> AmqpStream {
    feed_at(scratch, broker.stream_port())
}

/// A stream in which each of these entries is a chunk.
async fn holding(broker: Broker, entries: &[Vec<u8>]) -> Scratch {
    let scratch = Scratch::new(broker, "stream").await;
    let mut producer = Producer::to(broker, &scratch.name).await;
    producer.publish(entries).await;
    scratch
}

/// A pipeline `worker` on the stream, with these further keys.
fn project(scratch: &Scratch, port: u16, keys: &str) -> Project {
    let Scratch { url, name, .. } = scratch;
    Project::new(&format!(
        "[feeds.orders]
        kind = 'amqp-stream'
        url = '{url}'
        stream = '{name}'
        stream_port = {port}
        [pipelines.worker]
        feed = 'orders'
        dead_letters = 'discard'
        {keys}"
    ))
}
