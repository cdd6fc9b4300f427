//! RabbitMQ over AMQP 0-9-1: a queue feed, a stream feed, and the plumbing that they share.

mod alarm;
mod amqp_stream;
mod broker;
mod buffer;
mod companion;
mod content;
mod fault;
mod link;
mod marker;
mod mutex;
mod node;
mod options;
mod protocol;
mod publisher;
mod queue;
mod router;
mod sizes;
mod stream;
mod stream_consumer;
mod super_stream;
mod wire;

pub use amqp_stream::AmqpStream;
pub use options::{AmqpOptions, Gaps};
pub use queue::AmqpQueue;
