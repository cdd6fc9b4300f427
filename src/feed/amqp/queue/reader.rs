//! Takes messages from a queue, through consumers that come and go as needs change.
//!
//! An end check cannot see what a worker holds, only that it consumes. So the
//! reader keeps a consumer while anything is unsettled, and in a job only then.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::message::Delivery as Message;
use tokio::sync::OwnedRwLockWriteGuard;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::consumers::{Consumers, Step};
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
/// An added consumer that gets nothing for this long beside full ones is being passed
/// over, as on a queue with a single active consumer.
const PASSED_OVER: Duration = Duration::from_secs(1);
/// Consumers that have room and get nothing for this long have emptied the queue.
const QUIET: Duration = Duration::from_secs(2);
/// Doubling reaches any prefetch with fewer.
const MOST_CONSUMERS: usize = 24;
/// How long a job's worker stays subscribed with nothing, and how often it then counts.
const IDLE: Duration = Duration::from_millis(200);
/// How long `try_receive` gives the broker to deliver.
const GLANCE: Duration = Duration::from_millis(100);
/// RabbitMQ 4 drops a message after 21 deliveries. This leaves three tries to dead-letter it.
const LAST_ARRIVAL: u64 = 18;

/// A call on the broker. It gives the consumers back, with the messages that cancelled ones left.
type Chore = BoxFuture<'static, Result<(Consumers, Vec<Message>)>>;

pub(super) struct QueueReader {
    shared: Arc<QueueSettler>,
    window: Window,
    is_job: bool,
    guards_delivery_limit: bool,
    /// Empty while a chore has them.
    consumers: Consumers,
    /// Kept here so that it survives a dropped `receive`.
    chore: Option<Chore>,
    /// Units that have arrived, and wait for credit.
    ready: VecDeque<Delivery>,
    newest_tag: u64,
    /// Tags up to this one came through consumers that are cancelled.
    after_tag: u64,
    /// Tags beyond this one take the place of settled units.
    filled_tag: u64,
    last_change: Instant,
    /// When a message last came, or a chore ended.
    last_news: Instant,
    alarm: Pin<Box<Sleep>>,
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
            gate: Default::default(),
            closed: Default::default(),
        });
        let window = Window::new(request);
        let first = Step::Add(window.fresh(0));
        let reader = Self {
            consumers: Consumers::default().step(&shared, first).await?.0,
            shared: Arc::clone(&shared),
            window,
            is_job: request.job,
            guards_delivery_limit,
            chore: None,
            ready: VecDeque::new(),
            newest_tag: 0,
            after_tag: 0,
            filled_tag: 0,
            last_change: Instant::now(),
            last_news: Instant::now(),
            alarm: Box::pin(sleep(IDLE)),
        };
        Ok(Subscription {
            reader: Box::new(reader),
            settler: shared,
            limits: Limits::default(),
        })
    }

    /// The step is a task, so that a `pause` ends whether or not anyone is receiving.
    fn begin(&mut self, step: Step, pause: Option<OwnedRwLockWriteGuard<()>>) {
        if let Some(prefetch) = step.prefetch() {
            self.filled_tag = self.newest_tag + u64::from(prefetch);
        }
        if !matches!(step, Step::Add(_)) {
            self.after_tag = self.newest_tag;
        }
        let (shared, old) = (
            Arc::clone(&self.shared),
            std::mem::take(&mut self.consumers),
        );
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _pause = pause;
            within(DEADLINE, old.step(&shared, step)).await
        }));
        self.chore = Some(async move { task.await.map_err(Fault::passing)? }.boxed());
    }

    /// With no consumer: counts the queue, and consumes if it has messages and they are `wanted`.
    fn begin_count(&mut self, wanted: bool) {
        let (shared, first) = (Arc::clone(&self.shared), Step::Add(self.window.fresh(0)));
        let chore = async move {
            let ready = shared.channel.inspect(&shared.queue).await?.message_count();
            if !wanted || ready == 0 {
                return Ok(Default::default());
            }
            Consumers::default().step(&shared, first).await
        };
        self.chore = Some(within(DEADLINE, chore).boxed());
    }

    /// Waits for the chore, if there is one, and returns the messages that it left. Cancel-safe.
    async fn finish_chore(&mut self) -> Result<Vec<Message>> {
        let Some(chore) = &mut self.chore else {
            return Ok(Vec::new());
        };
        let done = chore.await;
        self.chore = None;
        let (consumers, messages) = done?;
        let now = Instant::now();
        (self.consumers, self.last_change, self.last_news) = (consumers, now, now);
        Ok(messages)
    }

    /// Adds all that is at hand to `messages`, and records them as out.
    fn admit(&mut self, mut messages: Vec<Message>) -> Result<()> {
        self.consumers.gather(&mut messages, self.newest_tag)?;
        let Some(newest) = messages.last() else {
            return Ok(());
        };
        (self.newest_tag, self.last_news) = (newest.delivery_tag, Instant::now());
        lock(&self.shared.tags)
            .out
            .extend(messages.iter().map(|message| message.delivery_tag));
        let (units, mut bytes) = (messages.len(), 0);
        for message in messages {
            let delivery = self.deliver(message);
            bytes += delivery.unit.size();
            self.ready.push_back(delivery);
        }
        self.window.sizes.record(units, bytes);
        Ok(())
    }

    /// The units that fit the credit. The first may go beyond its bytes.
    fn hand_over(&mut self, credit: Credit) -> Received {
        let mut bytes = 0;
        let fits = |delivery: &&Delivery| {
            bytes += delivery.unit.size();
            bytes <= credit.bytes
        };
        let fitting = self
            .ready
            .iter()
            .take(credit.units)
            .take_while(fits)
            .count();
        let count = fitting.max(1).min(credit.units).min(self.ready.len());
        Received::from(self.ready.drain(..count).collect::<Vec<_>>())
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

    fn load(&self) -> Load {
        let out = &lock(&self.shared.tags).out;
        Load {
            size: self.consumers.size(),
            own: out.len() - out.range(..=self.after_tag).count(),
            unsettled: out.len(),
            refilled: self.newest_tag.saturating_sub(self.filled_tag) as usize,
        }
    }

    /// The step that is due, or else when to look again. There is a consumer.
    fn due(&self, load: Load, credit: Credit, now: Instant) -> std::result::Result<Step, Instant> {
        let at = |due: Instant, step| if now < due { Err(due) } else { Ok(step) };
        // A quorum queue requeues what is on its way to a cancelled consumer, which would
        // then come after later units. Nothing is on its way to a full or a quiet one.
        let replace = |size| {
            let quiet = if load.own >= load.size {
                Duration::ZERO
            } else {
                QUIET
            };
            at(self.last_news + quiet, Step::Replace(size))
        };
        if let Some(untried) = self.consumers.untried()
            && credit.units > 0
            && load.own + untried >= load.size
        {
            let whole = self.window.within_hold(load.size, load.unsettled);
            return at(self.last_change + PASSED_OVER, Step::Succeed(whole));
        }
        match self.window.change(load, credit) {
            Some(_) if self.consumers.count() >= MOST_CONSUMERS => {
                replace(self.window.fresh(load.unsettled))
            }
            Some(Change::Replace(size)) => replace(size),
            Some(Change::Add(size)) => Ok(Step::Add(size)),
            Some(Change::AddIfStuck(size)) => at(self.last_news + STUCK, Step::Add(size)),
            None if !self.is_job => Err(now + DEADLINE),
            None if load.unsettled == 0 => at(self.last_news + IDLE, Step::CancelAll),
            None => Err(now + IDLE),
        }
    }

    /// Begins the chore that is due, or says when to look again.
    fn plan(&mut self, credit: Credit) -> Option<Instant> {
        let (now, load) = (Instant::now(), self.load());
        if load.size > 0 {
            match self.due(load, credit, now) {
                Ok(step @ (Step::Replace(_) | Step::Succeed(_))) => {
                    // A settlement would give the old consumers room again.
                    let pause = Arc::clone(&self.shared.gate).try_write_owned().ok();
                    if pause.is_none() || self.load().own != load.own {
                        return Some(now + STUCK);
                    }
                    self.begin(step, pause);
                }
                Ok(step) => self.begin(step, None),
                Err(later) => return Some(later),
            }
        } else if load.unsettled > 0 {
            // A message crossed the cancel on the wire.
            self.begin(Step::Add(self.window.fresh(load.unsettled)), None);
        } else if now < self.last_news + IDLE {
            return Some(self.last_news + IDLE);
        } else {
            self.begin_count(credit.units > 0);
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
            self.admit(std::mem::take(&mut messages))?;
            let received = self.hand_over(credit);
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
            tokio::select! {
                biased;
                message = poll_fn(|context| self.consumers.poll_next(context)) => messages.push(message?),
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
        self.admit(messages)?;
        let received = self.hand_over(credit);
        if !received.deliveries.is_empty() || lock(&self.shared.tags).stopped.is_some() {
            return Ok(received);
        }
        if self.consumers.count() == 0 {
            self.begin_count(credit.units > 0);
            self.finish_chore().await?;
        } else {
            within(DEADLINE, self.shared.channel.inspect(&self.shared.queue)).await?;
        }
        if self.consumers.count() == 0 {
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
            self.begin(Step::CancelAll, None);
            messages = self.finish_chore().await?;
        }
        if holds(self) || !messages.is_empty() {
            self.begin(Step::Replace(1), None);
            messages.append(&mut self.finish_chore().await?);
        }
        let sentinel = std::mem::take(&mut self.consumers).into_newest();
        self.admit(messages)?;
        let received = Received::from(Vec::from(std::mem::take(&mut self.ready)));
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
