//! Takes messages from a queue, through one consumer that is replaced as needs change.
//!
//! An end check cannot see what a worker holds, only that it consumes. So the
//! reader keeps a consumer while anything is unsettled, and in a job only then.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery as Message;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions};
use lapin::types::FieldTable;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::settler::{QueueSettler, Stopped};
use super::window::{Change, Load, Window};
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::content::{self, DELIVERY_COUNT};
use crate::feed::amqp::fault::{DEADLINE, Fault, Result, within};
use crate::feed::amqp::lock;
use crate::feed::{
    Credit, Delivery, Durable, FeedError, Limits, Reader, Received, Subscribe, Subscription,
};

/// A full window that brings nothing for this long is not about to be settled.
const STUCK: Duration = Duration::from_millis(25);
/// How long a job's worker stays subscribed with nothing, and how often it then counts.
const IDLE: Duration = Duration::from_millis(200);
/// How long `try_receive` gives the broker to deliver.
const GLANCE: Duration = Duration::from_millis(100);
/// RabbitMQ 4 drops a message after 21 deliveries. This leaves three tries to dead-letter it.
const LAST_ARRIVAL: u64 = 18;

pub(super) struct QueueReader {
    shared: Arc<QueueSettler>,
    window: Window,
    is_job: bool,
    guards_delivery_limit: bool,
    current: Option<Current>,
    /// A call on the broker, kept here so that it survives a dropped `receive`.
    chore: Option<BoxFuture<'static, Result<Swapped>>>,
    newest_tag: u64,
    /// When a message last came, or a chore ended.
    last_news: Instant,
    alarm: Pin<Box<Sleep>>,
}

struct Current {
    consumer: Consumer,
    prefetch: u16,
    /// Tags up to this one came through earlier consumers.
    after_tag: u64,
}

/// The consumer that now stands, and the last messages of the one before.
#[derive(Default)]
struct Swapped {
    current: Option<Current>,
    messages: Vec<Message>,
}

/// Moves what has arrived into `messages`, and says whether the consumer goes on.
fn drain(consumer: &mut Consumer, messages: &mut Vec<Message>) -> Result<bool> {
    while let Some(item) = consumer.next().now_or_never() {
        let Some(message) = item else {
            return Ok(false);
        };
        messages.push(message?);
    }
    Ok(true)
}

/// Starts a consumer if there is a `prefetch`, and only then cancels the old one.
async fn swap(
    shared: &QueueSettler,
    old: Option<Current>,
    prefetch: Option<u16>,
    after_tag: u64,
) -> Result<Swapped> {
    let channel = &shared.channel;
    let mut swapped = Swapped::default();
    if let Some(prefetch) = prefetch {
        channel.prefetch(prefetch).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let consumer = channel
            .basic_consume(shared.queue.clone(), "".into(), options, arguments)
            .await?;
        swapped.current = Some(Current {
            consumer,
            prefetch,
            after_tag,
        });
    }
    lock(&shared.tags).consumer = swapped.current.as_ref().map(|new| new.consumer.tag());
    if let Some(mut old) = old {
        channel
            .basic_cancel(old.consumer.tag(), BasicCancelOptions::default())
            .await?;
        drain(&mut old.consumer, &mut swapped.messages)?;
    }
    Ok(swapped)
}

impl QueueReader {
    pub async fn subscribe(broker: &Arc<Broker>, request: &Subscribe) -> Result<Subscription> {
        let link = broker.connect().await?;
        broker.ensure(&link).await?;
        // A dead letter has nowhere further to go, and must still reach its handler.
        let guards_delivery_limit =
            request.durable.name != Durable::REDRIVE && link.limits_deliveries().await?;
        let shared = Arc::new(QueueSettler {
            broker: Arc::clone(broker),
            channel: link.channel().await?,
            queue: broker.queue()?,
            tags: Default::default(),
            closed: Default::default(),
        });
        let window = Window::new(request);
        let reader = Self {
            current: swap(&shared, None, Some(window.fresh(0)), 0).await?.current,
            shared: Arc::clone(&shared),
            window,
            is_job: request.job,
            guards_delivery_limit,
            chore: None,
            newest_tag: 0,
            last_news: Instant::now(),
            alarm: Box::pin(sleep(IDLE)),
        };
        Ok(Subscription {
            reader: Box::new(reader),
            settler: shared,
            limits: Limits::default(),
        })
    }

    fn begin_swap(&mut self, prefetch: Option<u16>) {
        let (shared, old, after_tag) = (
            Arc::clone(&self.shared),
            self.current.take(),
            self.newest_tag,
        );
        let chore = async move { swap(&shared, old, prefetch, after_tag).await };
        self.chore = Some(within(DEADLINE, chore).boxed());
    }

    /// Counts the queue, and consumes if it has messages and they are `wanted`.
    fn begin_count(&mut self, wanted: bool) {
        let (shared, prefetch, after_tag) = (
            Arc::clone(&self.shared),
            self.window.fresh(0),
            self.newest_tag,
        );
        let chore = async move {
            let ready = shared.channel.inspect(&shared.queue).await?.message_count();
            swap(
                &shared,
                None,
                (wanted && ready > 0).then_some(prefetch),
                after_tag,
            )
            .await
        };
        self.chore = Some(within(DEADLINE, chore).boxed());
    }

    /// Waits for the chore, if there is one, and returns the messages that it left. Cancel-safe.
    async fn finish_chore(&mut self) -> Result<Vec<Message>> {
        let Some(chore) = &mut self.chore else {
            return Ok(Vec::new());
        };
        let swapped = chore.await;
        self.chore = None;
        let Swapped { current, messages } = swapped?;
        (self.current, self.last_news) = (current, Instant::now());
        Ok(messages)
    }

    /// Adds all that is at hand to `messages`, and records them as out. A
    /// multiple ack is safe only because no older tag is left behind here.
    fn hand_over(&mut self, mut messages: Vec<Message>) -> Result<Received> {
        if let Some(current) = &mut self.current
            && !drain(&mut current.consumer, &mut messages)?
        {
            return Err(Fault::cancelled());
        }
        if !messages.is_sorted_by_key(|message| message.delivery_tag) {
            messages.sort_by_key(|message| message.delivery_tag);
        }
        let Some(newest) = messages.last() else {
            return Ok(Received::default());
        };
        (self.newest_tag, self.last_news) = (newest.delivery_tag, Instant::now());
        lock(&self.shared.tags)
            .out
            .extend(messages.iter().map(|message| message.delivery_tag));
        let deliveries: Vec<_> = messages
            .into_iter()
            .map(|message| self.deliver(message))
            .collect();
        self.window.sizes.record(
            deliveries.len(),
            deliveries.iter().map(|d| d.unit.size()).sum(),
        );
        Ok(deliveries.into())
    }

    fn deliver(&self, message: Message) -> Delivery {
        let counts = self.guards_delivery_limit && message.redelivered;
        let earlier = counts
            .then(|| content::count(&message, DELIVERY_COUNT))
            .flatten();
        let tag = message.delivery_tag;
        let mut delivery = Delivery::new(content::decode(message, self.shared.queue.as_str()), tag);
        delivery.refused = earlier
            .filter(|&earlier| earlier >= LAST_ARRIVAL - 1)
            .map(|earlier| {
                format!(
                    "it was delivered {} times, and RabbitMQ's delivery limit may soon drop it",
                    earlier + 1
                )
                .into()
            });
        delivery
    }

    /// Begins the chore that is due, or says when to look again.
    fn plan(&mut self, credit: Credit) -> Option<Instant> {
        let now = Instant::now();
        let tags = lock(&self.shared.tags);
        let unsettled = tags.out.len();
        let load = self.current.as_ref().map(|current| Load {
            size: current.prefetch.into(),
            own: unsettled - tags.out.range(..=current.after_tag).count(),
            unsettled,
        });
        drop(tags);
        let (stuck_at, idle_at) = (self.last_news + STUCK, self.last_news + IDLE);
        match load.map(|load| self.window.change(load, credit)) {
            // A message crossed the cancel on the wire.
            None if unsettled > 0 => self.begin_swap(Some(self.window.fresh(unsettled))),
            None if now < idle_at => return Some(idle_at),
            None => self.begin_count(credit.units > 0),
            Some(Some(Change::IfStuck(_))) if now < stuck_at => return Some(stuck_at),
            Some(Some(Change::Now(size) | Change::IfStuck(size))) => self.begin_swap(Some(size)),
            Some(None) if !self.is_job => return Some(now + DEADLINE),
            Some(None) if unsettled == 0 && now >= idle_at => self.begin_swap(None),
            Some(None) => return Some(if now < idle_at { idle_at } else { now + IDLE }),
        }
        None
    }

    async fn take(&mut self, credit: Credit) -> Result<Received> {
        if lock(&self.shared.tags).stopped.is_some() {
            return self.watch_stopped().await;
        }
        let mut messages = Vec::new();
        loop {
            if messages.is_empty() {
                messages = self.finish_chore().await?;
            }
            let received = self.hand_over(std::mem::take(&mut messages))?;
            if !received.deliveries.is_empty() {
                return Ok(received);
            }
            let Some(wake) = self.plan(credit) else {
                continue;
            };
            // An alarm that rings early costs less than setting it for every wait.
            if self.alarm.is_elapsed() || wake < self.alarm.deadline() {
                self.alarm.as_mut().reset(wake);
            }
            let Some(current) = &mut self.current else {
                self.alarm.as_mut().await;
                continue;
            };
            tokio::select! {
                biased;
                item = current.consumer.next() => messages.push(item.ok_or_else(Fault::cancelled)??),
                () = &mut self.alarm => {}
            }
        }
    }

    async fn watch_stopped(&mut self) -> Result<Received> {
        while self.shared.channel.is_open() || lock(&self.shared.tags).out.is_empty() {
            sleep(IDLE).await;
        }
        Err(Fault::closed())
    }

    async fn glance(&mut self, credit: Credit) -> Result<Received> {
        let messages = self.finish_chore().await?;
        let received = self.hand_over(messages)?;
        if !received.deliveries.is_empty() || lock(&self.shared.tags).stopped.is_some() {
            return Ok(received);
        }
        if self.current.is_none() {
            self.begin_count(credit.units > 0);
            self.finish_chore().await?;
        } else {
            within(DEADLINE, self.shared.channel.inspect(&self.shared.queue)).await?;
        }
        if self.current.is_none() {
            return Ok(received);
        }
        timeout(GLANCE, self.take(credit))
            .await
            .unwrap_or(Ok(received))
    }

    async fn wind_down(&mut self) -> Result<Received> {
        let mut messages = self.finish_chore().await?;
        if lock(&self.shared.tags).stopped.is_some() {
            return Ok(Received::default());
        }
        let holds = |reader: &Self| !lock(&reader.shared.tags).out.is_empty();
        if !holds(self) && messages.is_empty() {
            self.begin_swap(None);
            messages = self.finish_chore().await?;
        }
        if holds(self) || !messages.is_empty() {
            self.begin_swap(Some(1));
            messages.append(&mut self.finish_chore().await?);
        }
        let sentinel = self.current.take().map(|current| current.consumer);
        let received = self.hand_over(messages)?;
        lock(&self.shared.tags).stopped = Some(Stopped {
            sentinel,
            is_full: false,
            withheld: Vec::new(),
        });
        if !holds(self) {
            self.shared.finish().await?;
        }
        Ok(received)
    }

    fn lost(&self, fault: Fault) -> FeedError {
        self.shared
            .broker
            .lost(fault.in_reader("a message near the head of the queue"))
    }
}

#[async_trait]
impl Reader for QueueReader {
    async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        self.take(credit).await.map_err(|fault| self.lost(fault))
    }

    async fn try_receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        self.glance(credit).await.map_err(|fault| self.lost(fault))
    }

    async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        self.wind_down().await.map_err(|fault| self.lost(fault))
    }
}
