//! RabbitMQ over AMQP 0-9-1: a queue feed, a stream feed, and the plumbing that they share.

mod alarm;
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
mod sizes;
mod stream;
mod stream_consumer;
mod wire;

pub use options::{AmqpOptions, Gaps};
pub use queue::AmqpQueue;
pub use stream::AmqpStream;
