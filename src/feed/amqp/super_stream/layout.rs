//! What a super stream is made of: a direct exchange, and the streams `NAME-0` and on, bound to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::try_join_all;
use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::feed::amqp::broker::{self, Broker};
use crate::feed::amqp::companion;
use crate::feed::amqp::fault::{Fault, Result};
use crate::feed::amqp::link::Link;
use crate::feed::partitions::MOST_PARTITIONS;

/// How many streams are looked for or made at once, each on a channel of its own.
const AT_ONCE: usize = 32;

pub(super) struct Layout {
    broker: Arc<Broker>,
    count: u32,
    /// The last look found all in order.
    was_found: AtomicBool,
    /// Lets one look serve the calls of many partitions.
    looking: tokio::sync::Mutex<()>,
}

fn table(name: &str, value: AMQPValue) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(name.into(), value);
    table
}

impl Layout {
    pub fn new(broker: &Arc<Broker>, count: u32) -> Self {
        Self {
            broker: Arc::clone(broker),
            count,
            was_found: AtomicBool::new(false),
            looking: tokio::sync::Mutex::default(),
        }
    }

    /// The whole feed's broker.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Fails for a count that no super stream may have.
    fn check_count(&self) -> Result<()> {
        match self.count {
            1..=MOST_PARTITIONS => Ok(()),
            count => Err(Fault::fatal(format!(
                "`partitions` is {count}, and must be from 1 to {MOST_PARTITIONS}"
            ))),
        }
    }

    fn stream(&self, number: u32) -> Result<ShortString> {
        self.broker.for_partition(number).queue()
    }

    async fn has(&self, link: &Arc<Link>, number: u32) -> Result<bool> {
        companion::exists(link, &self.stream(number)?).await
    }

    /// As `find`, but it trusts the last look, for the calls that are made again and again.
    pub async fn exists(&self) -> Result<bool> {
        let _turn = self.looking.lock().await;
        Ok(self.was_found.load(Ordering::Relaxed) || self.find().await?)
    }

    /// Has the next call look again.
    pub fn doubt(&self) {
        self.was_found.store(false, Ordering::Relaxed);
    }

    /// Compares the broker's super stream with the options. False: it is missing, and would be created.
    pub async fn find(&self) -> Result<bool> {
        self.check_count()?;
        let found = self.look(&self.broker.reads().await?).await;
        self.was_found
            .store(matches!(found, Ok(true)), Ordering::Relaxed);
        found
    }

    async fn look(&self, link: &Arc<Link>) -> Result<bool> {
        let name = self.broker.queue()?;
        if !self.has(link, 0).await? {
            return if companion::exists(link, &name).await? {
                Err(Fault::fatal(format!(
                    "`{name}` is a plain stream or a queue, and has no partitions; \
                     remove `partitions`, or give the super stream another name"
                )))
            } else if self.broker.options.create {
                Ok(false)
            } else {
                Err(Fault::fatal(format!(
                    "the super stream `{name}` does not exist, since there is no stream \
                     `{name}-0`; check its name, or set `create = true`"
                )))
            };
        }
        let found = self.count_streams(link).await?;
        if found != self.count {
            return Err(Fault::fatal(format!(
                "the super stream `{name}` has {found} partitions, and `partitions` is {}",
                self.count
            )));
        }
        Ok(true)
    }

    /// The number of the first stream that is missing. AMQP cannot list an exchange's bindings.
    async fn count_streams(&self, link: &Arc<Link>) -> Result<u32> {
        let expected: Vec<_> = (1..=self.count).collect();
        for numbers in expected.chunks(AT_ONCE) {
            let found = try_join_all(numbers.iter().map(|&number| self.has(link, number))).await?;
            if let Some(missing) = found.iter().position(|exists| !exists) {
                return Ok(numbers[missing]);
            }
        }
        let mut number = self.count + 1;
        while self.has(link, number).await? {
            number += 1;
        }
        Ok(number)
    }

    /// Makes sure that it exists, and says whether this call created it.
    pub async fn ensure(&self) -> Result<bool> {
        if self.find().await? {
            return Ok(false);
        }
        let (link, name) = (self.broker.reads().await?, self.broker.queue()?);
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..ExchangeDeclareOptions::default()
        };
        let arguments = table("x-super-stream", AMQPValue::Boolean(true));
        let channel = link.channel().await?;
        channel
            .exchange_declare(name.clone(), ExchangeKind::Direct, durable, arguments)
            .await
            .map_err(|error| Fault::from(error).during("cannot create its exchange"))?;
        channel.finish().await?;
        // The first partition comes last, so that whoever sees it sees them all.
        let others: Vec<_> = (1..self.count).collect();
        for numbers in others.chunks(AT_ONCE).chain([&[0][..]]) {
            try_join_all(numbers.iter().map(|&number| self.add(&link, &name, number))).await?;
        }
        self.find().await
    }

    async fn add(&self, link: &Arc<Link>, exchange: &ShortString, number: u32) -> Result<()> {
        let (stream, key) = (self.stream(number)?, number.to_string().into());
        let kind = table("x-queue-type", AMQPValue::LongString("stream".into()));
        broker::create(link, &stream, kind).await?;
        let order = AMQPValue::LongLongInt(number.into());
        let order = table("x-stream-partition-order", order);
        let (channel, options) = (link.channel().await?, QueueBindOptions::default());
        channel
            .queue_bind(stream, exchange.clone(), key, options, order)
            .await?;
        channel.finish().await
    }
}
