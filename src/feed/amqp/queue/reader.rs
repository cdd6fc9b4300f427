//! Takes messages from a queue, through consumers that come and go as needs change.
//!
//! An end check cannot see what a worker holds, only that it consumes. So the
//! reader keeps a consumer while anything is unsettled, and in a job only then.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::message::Delivery as Message;
use tokio::sync::OwnedRwLockWriteGuard;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::consumers::{Consumers, MOST_CONSUMERS, Step};
use super::settings::Settings;
use super::settler::{QueueSettler, Stopped};
use super::window::{Change, Load, Window};
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::buffer::Buffer;
use crate::feed::amqp::content::{self, DELIVERY_COUNT};
use crate::feed::amqp::fault::{Cause, DEADLINE, Fault, Result, within};
use crate::feed::amqp::link::{Channel, Link};
use crate::feed::amqp::mutex::lock;
use crate::feed::boxing::box_methods;
use crate::feed::{
    Credit, Delivery, Durable, FeedError, Limits, Reader, Received, Subscribe, Subscription,
};

/// A full window that brings nothing for this long is not about to be settled.
const STUCK: Duration = Duration::from_millis(25);
/// An added consumer that gets nothing for this long beside full ones is
/// inactive, as on a queue with a single active consumer.
const INACTIVE: Duration = Duration::from_secs(1);
/// Consumers that have room and get nothing for this long have emptied the queue.
const QUIET: Duration = Duration::from_secs(2);
/// How long a job's worker stays subscribed with nothing, and how often it then counts.
const IDLE: Duration = Duration::from_millis(200);
/// How long `try_receive` gives the broker to deliver.
const TRY_WAIT: Duration = Duration::from_millis(100);

/// A call on the broker. It gives the consumers back, with the messages that cancelled ones left.
type Call = BoxFuture<'static, Result<(Consumers, Vec<Message>)>>;

pub(super) struct QueueReader {
    shared: Arc<QueueSettler>,
    window: Window,
    is_job: bool,
    is_known_quorum: bool,
    /// The delivery of a unit, counted from 1, at which it is dead-lettered without a try.
    last_delivery: Option<u64>,
    /// Empty while a call has them.
    consumers: Consumers,
    /// Kept here so that it survives a dropped `receive`.
    call: Option<Call>,
    /// Units that have arrived, and wait for credit.
    ready: Buffer,
    newest_tag: u64,
    /// Tags up to this one came through consumers that are cancelled.
    after_tag: u64,
    /// Tags beyond this one take the place of settled units.
    filled_tag: u64,
    last_change: Instant,
    /// When a message last came, or a call ended.
    last_activity: Instant,
    timer: Pin<Box<Sleep>>,
}

impl QueueReader {
    pub async fn subscribe(
        broker: &Arc<Broker>,
        link: &Arc<Link>,
        settings: &Settings,
        request: &Subscribe,
    ) -> Result<Subscription> {
        // A dead letter has nowhere further to go, and must still reach its handler.
        let is_redrive = request.durable.name == Durable::REDRIVE;
        let shared = Arc::new(QueueSettler {
            broker: Arc::clone(broker),
            channel: link.channel().await?,
            queue: broker.queue()?,
            tags: Default::default(),
            gate: Default::default(),
            closed: Default::default(),
        });
        let window = Window::new(request, round_trip(&shared.channel).await?);
        let first = Step::Add(window.fresh(0));
        let reader = Self {
            consumers: Consumers::default().step(&shared, first).await?.0,
            shared: Arc::clone(&shared),
            window,
            is_job: request.job,
            is_known_quorum: settings.is_quorum(),
            last_delivery: settings.last_delivery().filter(|_| !is_redrive),
            call: None,
            ready: Buffer::default(),
            newest_tag: 0,
            after_tag: 0,
            filled_tag: 0,
            last_change: Instant::now(),
            last_activity: Instant::now(),
            timer: Box::pin(sleep(IDLE)),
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
        self.call = Some(async move { task.await.map_err(Fault::passing)? }.boxed());
    }

    /// With no consumer: counts the queue, and consumes if it has messages and they are `wanted`.
    fn begin_count(&mut self, wanted: bool) {
        let (shared, first) = (Arc::clone(&self.shared), Step::Add(self.window.fresh(0)));
        let call = async move {
            let ready = shared.channel.inspect(&shared.queue).await?.message_count();
            if !wanted || ready == 0 {
                return Ok(Default::default());
            }
            Consumers::default().step(&shared, first).await
        };
        self.call = Some(within(DEADLINE, call).boxed());
    }

    /// Waits for the pending call, if there is one, and returns the messages that it left. Cancel-safe.
    async fn finish_call(&mut self) -> Result<Vec<Message>> {
        let Some(call) = &mut self.call else {
            return Ok(Vec::new());
        };
        let done = call.await;
        self.call = None;
        let (consumers, messages) = done?;
        let now = Instant::now();
        (self.consumers, self.last_change, self.last_activity) = (consumers, now, now);
        Ok(messages)
    }

    /// Adds all that is at hand to `messages`, and records them as out.
    fn admit(&mut self, mut messages: Vec<Message>) -> Result<()> {
        self.consumers.gather(&mut messages, self.newest_tag)?;
        let Some(newest) = messages.last() else {
            return Ok(());
        };
        (self.newest_tag, self.last_activity) = (newest.delivery_tag, Instant::now());
        let tags = messages.iter().map(|message| message.delivery_tag);
        lock(&self.shared.tags).out.insert(tags);
        let (units, mut bytes) = (messages.len(), 0);
        for message in messages {
            let delivery = self.deliver(message);
            bytes += delivery.unit.size();
            self.ready.push(delivery);
        }
        self.window.received(units, bytes);
        Ok(())
    }

    fn deliver(&self, message: Message) -> Delivery {
        let is_at_risk = |number: &u64| self.last_delivery.is_some_and(|last| *number >= last);
        let earlier = message
            .redelivered
            .then(|| content::count(&message, DELIVERY_COUNT));
        let at_risk = earlier
            .flatten()
            .map(|earlier| earlier + 1)
            .filter(is_at_risk);
        let deliveries = content::deliveries(&message, self.is_known_quorum);
        let tag = message.delivery_tag;
        let mut delivery = Delivery::new(content::decode(message, self.shared.queue.as_str()), tag);
        delivery.unit.deliveries = deliveries;
        delivery.refused = at_risk.map(|number| {
            format!(
                "it was delivered {number} times, and RabbitMQ's delivery limit may soon drop it"
            )
            .into()
        });
        delivery
    }

    fn load(&self) -> Load {
        let out = &lock(&self.shared.tags).out;
        Load {
            size: self.consumers.size(),
            own: out.count_after(self.after_tag),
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
            at(self.last_activity + quiet, Step::Replace(size))
        };
        if let Some(untried) = self.consumers.untried()
            && credit.units > 0
            && load.own + untried >= load.size
        {
            let whole = self.window.within_hold(load.size, load.unsettled);
            return at(self.last_change + INACTIVE, Step::ReplaceActive(whole));
        }
        let is_last = self.consumers.count() >= MOST_CONSUMERS;
        match self.window.change(load, credit) {
            Some(Change::Replace(size)) => replace(size),
            Some(Change::Add(_)) if is_last => replace(self.window.fresh(load.unsettled)),
            // The held units no longer count against the new consumer, so this widens too.
            Some(Change::AddIfStuck(size)) if is_last => {
                at(self.last_activity + STUCK, Step::Replace(size))
            }
            Some(Change::Add(size)) => Ok(Step::Add(size)),
            Some(Change::AddIfStuck(size)) => at(self.last_activity + STUCK, Step::Add(size)),
            None if !self.is_job => Err(now + DEADLINE),
            None if load.unsettled == 0 => at(self.last_activity + IDLE, Step::CancelAll),
            None => Err(now + IDLE),
        }
    }

    /// Begins the call that is due, or says when to look again.
    fn plan(&mut self, credit: Credit) -> Option<Instant> {
        let (now, load) = (Instant::now(), self.load());
        if load.size > 0 {
            let totals = lock(&self.shared.tags).out.totals(now);
            self.window.observe(totals, load.size);
            match self.due(load, credit, now) {
                // A large message makes a busy consumer look quiet. The broker's answer would wait
                // behind all that it has sent, and that would pile up in lapin meanwhile.
                Ok(_) if self.shared.channel.link.is_mid_message() => return Some(now + STUCK),
                Ok(step @ (Step::Replace(_) | Step::ReplaceActive(_))) => {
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
        } else if now < self.last_activity + IDLE {
            return Some(self.last_activity + IDLE);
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
                messages = self.finish_call().await?;
            }
            self.admit(std::mem::take(&mut messages))?;
            let received = Received::from(self.ready.take(credit)?);
            if !received.deliveries.is_empty() {
                return Ok(received);
            }
            let Some(wake) = self.plan(credit) else {
                continue;
            };
            // A timer that fires early costs less than setting it for every wait.
            if self.timer.is_elapsed() || wake < self.timer.deadline() {
                self.timer.as_mut().reset(wake);
            }
            tokio::select! {
                biased;
                message = poll_fn(|context| self.consumers.poll_next(context)) => messages.push(message?),
                () = &mut self.timer => {}
            }
        }
    }

    async fn watch_stopped(&mut self) -> Result<Received> {
        while self.shared.channel.is_open() || lock(&self.shared.tags).out.is_empty() {
            sleep(IDLE).await;
        }
        Err(Fault::closed())
    }

    async fn try_take(&mut self, credit: Credit) -> Result<Received> {
        let messages = self.finish_call().await?;
        self.admit(messages)?;
        let received = Received::from(self.ready.take(credit)?);
        if !received.deliveries.is_empty() || lock(&self.shared.tags).stopped.is_some() {
            return Ok(received);
        }
        if self.consumers.count() == 0 {
            self.begin_count(credit.units > 0);
            self.finish_call().await?;
        } else {
            within(DEADLINE, self.shared.channel.inspect(&self.shared.queue)).await?;
        }
        if self.consumers.count() == 0 {
            return Ok(received);
        }
        timeout(TRY_WAIT, self.take(credit))
            .await
            .unwrap_or(Ok(received))
    }

    async fn stop_consuming(&mut self) -> Result<Received> {
        let mut messages = self.finish_call().await?;
        if lock(&self.shared.tags).stopped.is_some() {
            return Ok(Received::default());
        }
        let holds = |reader: &Self| !lock(&reader.shared.tags).out.is_empty();
        if !holds(self) && messages.is_empty() {
            self.begin(Step::CancelAll, None);
            messages = self.finish_call().await?;
        }
        if holds(self) || !messages.is_empty() {
            self.begin(Step::Replace(1), None);
            messages.append(&mut self.finish_call().await?);
        }
        let sentinel = std::mem::take(&mut self.consumers).into_newest();
        self.admit(messages)?;
        // What does not fit in memory goes back without passing through the pipeline.
        let (deliveries, rest) = std::mem::take(&mut self.ready).finish();
        {
            let tags = &mut *lock(&self.shared.tags);
            tags.stopped = Some(Stopped {
                sentinel,
                is_full: false,
                withheld: tags.out.remove(rest.iter().map(|receipt| receipt.number)),
            });
        }
        if !holds(self) {
            self.shared.finish().await?;
        }
        Ok(deliveries.into())
    }

    fn lost(&self, mut fault: Fault) -> FeedError {
        // A cancel gives no reason. If the queue is gone, the next subscription says so.
        let may_time_out = self.shared.channel.link.version() >= (4, 3);
        if fault.cause == Cause::Cancelled && may_time_out && self.load().unsettled > 0 {
            let why = "RabbitMQ cancelled the consumer, as it does when a unit is held for longer \
                       than its `consumer_timeout`, so raise that";
            fault = Fault::new(Cause::HeldTooLong, why);
        }
        self.shared.broker.lost(fault)
    }
}

/// The shortest of a few calls that the channel answers without asking the queue.
async fn round_trip(channel: &Channel) -> Result<Duration> {
    let mut shortest = Duration::MAX;
    for _ in 0..3 {
        let began = Instant::now();
        channel.prefetch(1).await?;
        shortest = shortest.min(began.elapsed());
    }
    Ok(shortest)
}

impl Reader for QueueReader {
    box_methods!(Reader for QueueReader: receive, try_receive, stop);
}

impl QueueReader {
    async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        self.take(credit).await.map_err(|fault| self.lost(fault))
    }

    async fn try_receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        self.try_take(credit)
            .await
            .map_err(|fault| self.lost(fault))
    }

    async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        self.stop_consuming()
            .await
            .map_err(|fault| self.lost(fault))
    }
}
