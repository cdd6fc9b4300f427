//! RabbitMQ's streams and classic queues.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection};

use crate::{Broker, Each, Result};

const PREFETCH: u16 = 1000;
/// One acknowledgement covers this share of the prefetch, so that the broker never runs out of credit.
const ACKS_PER_WINDOW: u16 = 4;

pub struct Amqp {
    _connection: Connection,
    channel: Channel,
    is_stream: bool,
}

impl Amqp {
    pub async fn connect(url: &str, is_stream: bool) -> Result<Self> {
        let connection = Connection::connect(url, Default::default()).await?;
        Ok(Self {
            channel: connection.create_channel().await?,
            _connection: connection,
            is_stream,
        })
    }

    fn on_stream(&self, key: &str, value: &str) -> FieldTable {
        let mut table = FieldTable::default();
        if self.is_stream {
            table.insert(key.into(), AMQPValue::LongString(value.into()));
        }
        table
    }

    /// Returns how many messages are ready.
    async fn declare(&self, name: &str) -> Result<u32> {
        let options = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let arguments = self.on_stream("x-queue-type", "stream");
        let declare = self.channel.queue_declare(name.into(), options, arguments);
        Ok(declare.await?.message_count())
    }
}

#[async_trait(?Send)]
impl Broker for Amqp {
    async fn create(&self, name: &str) -> Result {
        self.declare(name).await.map(drop)
    }

    async fn delete(&self, name: &str) -> Result {
        let delete = self.channel.queue_delete(name.into(), Default::default());
        delete.await?;
        Ok(())
    }

    async fn publish(&self, name: &str, bodies: &[Bytes]) -> Result {
        let channel = &self.channel;
        if !channel.status().confirm() {
            channel.confirm_select(Default::default()).await?;
        }
        let confirms = try_join_all(bodies.iter().map(|body| async {
            let (options, properties) = Default::default();
            let sent = channel.basic_publish("".into(), name.into(), options, body, properties);
            sent.await?.await
        }));
        if !confirms.await?.iter().all(lapin::Confirmation::is_ack) {
            return Err("RabbitMQ refused a message".into());
        }
        Ok(())
    }

    async fn left(&self, name: &str) -> Result<Option<u64>> {
        let ready = self.declare(name).await?;
        Ok((!self.is_stream).then_some(ready.into()))
    }

    async fn consume(&self, name: &str, units: u64, window: Option<u16>, each: Each<'_>) -> Result {
        let (channel, prefetch) = (&self.channel, window.unwrap_or(PREFETCH));
        let stride = u64::from(prefetch.div_ceil(ACKS_PER_WINDOW));
        channel.basic_qos(prefetch, Default::default()).await?;
        let from = self.on_stream("x-stream-offset", "first");
        let mut consumer = channel
            .basic_consume(name.into(), "".into(), Default::default(), from)
            .await?;
        for taken in 1..=units {
            let message = consumer.next().await.ok_or("the consumer ended")??;
            each(&message.data)?;
            if taken % stride == 0 || taken == units {
                let all = BasicAckOptions { multiple: true };
                channel.basic_ack(message.delivery_tag, all).await?;
            }
        }
        // The broker answers this only after the acknowledgements before it.
        Ok(channel.close(200, "OK".into()).await?)
    }
}
