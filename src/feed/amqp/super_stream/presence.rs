//! How a durable's workers hear of each other: each has an exclusive queue on one fanout exchange.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::{FieldTable, ShortString};
use lapin::{BasicProperties, Consumer, ExchangeKind};

use super::notice::Notice;
use crate::feed::Durable;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::mutex::lock;
use crate::feed::amqp::{companion, publisher};

/// Sends notices, over the feed's publishing connection. An alarm would block that of the locks.
pub(super) struct Presence {
    broker: Arc<Broker>,
    exchange: ShortString,
    channel: Mutex<Option<Channel>>,
    /// Keeps the inbox bound, and so the exchange there, until the goodbye has been sent.
    _bound: Consumer,
}

/// The notices of all the workers, this one's too.
pub(super) struct Inbox {
    consumer: Consumer,
    _channel: Channel,
}

impl Presence {
    /// Listens on `link`. It fails during an alarm, when a hello would make
    /// the others give up partitions that nobody can take.
    pub async fn open(
        broker: &Arc<Broker>,
        link: &Arc<Link>,
        durable: &Durable,
        token: u32,
    ) -> Result<(Self, Inbox)> {
        let exchange = broker.beside(&format!("workers.{}", durable.name))?;
        let queue = broker.beside(&format!("inbox.{}.{token:08x}", durable.name))?;
        let inbox = Inbox::open(link, &exchange, &queue).await?;
        let writes = broker.writes().await?;
        match writes.unless_blocked(writes.confirming()).await? {
            Some(channel) if !publisher::meets_alarm(&channel, &queue).await? => {
                channel.finish().await?;
            }
            _ => {
                return Err(Fault::passing(
                    "a memory or disk alarm in the broker keeps this worker from joining",
                ));
            }
        }
        let presence = Self {
            broker: Arc::clone(broker),
            exchange,
            channel: Mutex::default(),
            _bound: inbox.consumer.clone(),
        };
        Ok((presence, inbox))
    }

    /// Sends a notice, unless an alarm is in the way. With `is_last` it also waits until the broker has it.
    pub async fn send(&self, notice: &Notice, is_last: bool) -> Result<()> {
        let (link, body) = (self.broker.writes().await?, companion::encode(notice)?);
        let send = async {
            let open = lock(&self.channel).take().filter(Channel::is_open);
            let channel = match open {
                Some(channel) => channel,
                None => link.channel().await?,
            };
            *lock(&self.channel) = Some(channel.clone());
            let (options, properties) =
                (BasicPublishOptions::default(), BasicProperties::default());
            channel
                .basic_publish(self.exchange.clone(), "".into(), options, &body, properties)
                .await?;
            if is_last {
                channel.prefetch(1).await?;
            }
            Ok(())
        };
        link.unless_blocked(send).await.map(drop)
    }
}

impl Inbox {
    async fn open(link: &Arc<Link>, exchange: &ShortString, queue: &ShortString) -> Result<Self> {
        let (channel, none) = (link.channel().await?, FieldTable::default);
        let exclusive = QueueDeclareOptions {
            exclusive: true,
            auto_delete: true,
            ..QueueDeclareOptions::default()
        };
        channel
            .queue_declare(queue.clone(), exclusive, none())
            .await?;
        // It goes with the last worker. If that is between these two calls, the join is tried again.
        let passing = ExchangeDeclareOptions {
            auto_delete: true,
            ..ExchangeDeclareOptions::default()
        };
        channel
            .exchange_declare(exchange.clone(), ExchangeKind::Fanout, passing, none())
            .await?;
        let options = QueueBindOptions::default();
        channel
            .queue_bind(queue.clone(), exchange.clone(), "".into(), options, none())
            .await?;
        let no_ack = BasicConsumeOptions {
            no_ack: true,
            ..BasicConsumeOptions::default()
        };
        let consumer = channel
            .basic_consume(queue.clone(), "".into(), no_ack, none())
            .await?;
        Ok(Self {
            consumer,
            _channel: channel,
        })
    }

    /// The next notice. Any other message is passed over. Cancel-safe.
    pub async fn next(&mut self) -> Result<Notice> {
        loop {
            let message = self.consumer.next().await.ok_or_else(Fault::cancelled)??;
            if let Ok(notice) = companion::decode(&message.data) {
                return Ok(notice);
            }
        }
    }
}
