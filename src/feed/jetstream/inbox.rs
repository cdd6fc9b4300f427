//! Sends a reader's pulls over one connection, and takes what the server answers.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use async_nats::{Message, StatusCode, Subject, Subscriber};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::api::Api;
use super::content::DeliveryInfo;
use super::fault::{Fault, Result};
use super::info::{Consumer, Sequences, Stream};
use super::link::Link;
use super::pulls::{Pull, Pulls};
use super::{consumer, inspect};

/// What a wait on the inbox ended with.
pub(super) enum Event {
    /// The pull was sent.
    Sent,
    /// A delivery came, or the end of a pull.
    Message(Box<Message>),
    /// The connection is lost, or pulling is forbidden. The inbox is of no more use.
    Broken(Fault),
    /// The open pulls are past their end, and the server has said nothing. A new leader knows
    /// nothing of the old one's pulls, and 2.9 is silent on a deleted consumer.
    Silence,
}

/// What the messages at hand showed, apart from their units.
#[derive(Default)]
pub(super) struct Summary {
    pub deliveries: usize,
    /// The first run of sequences that the consumer skipped.
    pub gap: Option<RangeInclusive<u64>>,
    /// The pulls that the server ended in the ordinary way.
    pub ended: Vec<u64>,
    /// Why it ended one otherwise.
    pub fault: Option<Fault>,
}

/// How far deliveries had come when trouble began.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The highest sequences that came.
    pub seen: Sequences,
    /// How many more units had been asked for.
    pub awaited: usize,
    /// Another worker has had deliveries since this inbox was opened.
    pub is_shared: bool,
    /// The connection was lost, perhaps over a message that the client cannot parse.
    pub is_disconnected: bool,
}

pub(super) struct PullInbox {
    link: Arc<Link>,
    subject: Subject,
    prefix: String,
    messages: Subscriber,
    _presence: Subscriber,
    broken: BoxFuture<'static, Fault>,
    pulls: Pulls,
    timer: Pin<Box<Sleep>>,
    /// The newest first delivery.
    newest: Sequences,
    /// The number of the newest delivery of any kind.
    last_delivery: u64,
    is_shared: bool,
    /// The units asked for by pulls that failed or went silent.
    unanswered: usize,
    reports_gaps: bool,
}

impl PullInbox {
    pub async fn open(api: &Api<'_>, stream: &Stream, consumer: &Consumer) -> Result<Self> {
        let link = Arc::clone(&api.link);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", api.stream, consumer.name);
        let prefix = link.client.new_inbox();
        let listen = |to| {
            link.client
                .subscribe(to)
                .map(|it| it.map_err(Fault::passing))
        };
        let presence = consumer::presence(api.stream, &consumer.name);
        let messages = link
            .guard(&subject, listen(format!("{prefix}.*.*")))
            .await?;
        let presence = link.guard(&subject, listen(presence)).await?;
        let broken = link.broken(&subject);
        let newest = already_passed(stream, consumer);
        Ok(Self {
            pulls: Pulls::new(
                &consumer.config,
                link.client.max_payload(),
                consumer.num_ack_pending > 0,
            ),
            link,
            subject: subject.into(),
            prefix,
            messages,
            _presence: presence,
            broken: broken.boxed(),
            timer: Box::pin(sleep_until(Instant::now())),
            newest,
            last_delivery: newest.consumer_seq,
            is_shared: false,
            unanswered: 0,
            reports_gaps: inspect::takes_every_entry(stream, consumer),
        })
    }

    /// For a consumer that is deleted when its reader goes, so that no pull need ever be waited out.
    pub fn patient(mut self) -> Self {
        self.pulls.make_patient();
        self
    }

    /// The server has none of the pulls that were sent.
    pub fn write_off(&mut self) {
        self.pulls.write_off();
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    pub fn pulls(&self) -> &Pulls {
        &self.pulls
    }

    pub fn progress(&self) -> Progress {
        Progress {
            seen: Sequences {
                stream_seq: self.newest.stream_seq,
                consumer_seq: self.last_delivery,
            },
            awaited: self.pulls.awaited().max(self.unanswered),
            is_shared: self.is_shared,
            is_disconnected: !self.link.is_alive(),
        }
    }

    /// Goes on after trouble, with the consumer as it is now.
    pub fn resume(&mut self, stream: &Stream, consumer: &Consumer) {
        self.pulls.keep_to(&consumer.config);
        self.pulls.make_next_brief();
        self.newest = already_passed(stream, consumer);
        (self.last_delivery, self.unanswered) = (self.newest.consumer_seq, 0);
    }

    /// Waits for one thing to happen, of which sending `pull` comes first. Cancel-safe.
    pub async fn wait(&mut self, pull: Option<Pull>) -> Event {
        let deadline = self.pulls.deadline();
        if let Some(deadline) = deadline.filter(|at| *at != self.timer.deadline()) {
            self.timer.as_mut().reset(deadline);
        }
        let send = OptionFuture::from(pull.filter(|_| self.link.is_alive()).map(|pull| {
            let reply = format!("{}.{}.{}", self.prefix, pull.id, pull.units);
            let (client, subject) = (&self.link.client, self.subject.clone());
            let sent = client.publish_with_reply(subject, reply, pull.request().into());
            sent.map(move |sent| sent.map(|()| pull))
        }));
        tokio::select! {
            biased;
            Some(sent) = send => match sent {
                Ok(pull) => {
                    self.pulls.sent(Instant::now(), pull);
                    Event::Sent
                }
                Err(error) => Event::Broken(Fault::passing(error)),
            },
            Some(first) = self.messages.next() => Event::Message(first.into()),
            fault = &mut self.broken => Event::Broken(fault),
            () = &mut self.timer, if deadline.is_some() => {
                self.unanswered = self.unanswered.max(self.pulls.awaited());
                self.pulls.write_off();
                Event::Silence
            }
        }
    }

    /// Hands `first`, and each delivery that is at hand, to `deliver`.
    pub fn take(
        &mut self,
        mut first: Option<Message>,
        mut deliver: impl FnMut(Message, &DeliveryInfo),
    ) -> Summary {
        let (mut summary, mut statuses, mut size) = (Summary::default(), Vec::new(), 0);
        while let Some(message) = first.take().or_else(|| self.at_hand()) {
            // Only the reply subject tells a delivery: a producer can write a status line too.
            let reply = message.reply.as_ref();
            let Some(info) = reply.and_then(|reply| DeliveryInfo::parse(reply.as_bytes())) else {
                statuses.push(message);
                continue;
            };
            summary.deliveries += 1;
            size = message.length.max(size);
            if let Some(gap) = self.advance(&info) {
                summary.gap.get_or_insert(gap);
            }
            deliver(message, &info);
        }
        self.pulls.came(Instant::now(), summary.deliveries, size);
        let awaited = self.pulls.awaited();
        for status in &statuses {
            match self.end_pull(status) {
                Ok(id) => summary.ended.extend(id),
                Err(fault) => (summary.fault, self.unanswered) = (Some(fault), awaited),
            }
        }
        summary
    }

    /// Tokio's budget would otherwise end every call at 128 messages.
    fn at_hand(&mut self) -> Option<Message> {
        unconstrained(self.messages.next()).now_or_never()?
    }

    /// Stops listening. The messages that were on their way then come from [`Self::remaining`].
    pub async fn unsubscribe(&mut self) -> Option<()> {
        self.messages.drain().await.ok()
    }

    pub async fn remaining(&mut self) -> Option<Message> {
        self.messages.next().await
    }

    /// Notes a delivery, and returns the sequences that the consumer has skipped. Other workers'
    /// deliveries move both of its counters on, but a removed entry moves only the stream's.
    fn advance(&mut self, info: &DeliveryInfo) -> Option<RangeInclusive<u64>> {
        let at = info.at;
        self.is_shared |= at.consumer_seq > self.last_delivery + 1;
        self.last_delivery = self.last_delivery.max(at.consumer_seq);
        if info.deliveries > 1 || at.stream_seq <= self.newest.stream_seq {
            return None;
        }
        let before = std::mem::replace(&mut self.newest, at);
        let deliveries = at.consumer_seq.checked_sub(before.consumer_seq)?;
        let expected = before.stream_seq + deliveries.max(1);
        (self.reports_gaps && expected < at.stream_seq).then(|| expected..=at.stream_seq - 1)
    }

    /// Takes the status with which the server ends a pull, and returns that pull's id.
    fn end_pull(&mut self, status: &Message) -> Result<Option<u64>> {
        let mut words = status
            .subject
            .rsplit('.')
            .map(|word| word.parse::<u64>().ok());
        let (Some(Some(asked)), Some(Some(id))) = (words.next(), words.next()) else {
            return Ok(None);
        };
        let headers = status.headers.as_ref();
        let left = headers.and_then(|headers| headers.get("Nats-Pending-Messages"));
        let left = left.and_then(|left| left.as_str().parse::<u64>().ok());
        let left = left.unwrap_or(asked);
        let text = status.description.as_deref().unwrap_or_default();
        self.pulls.ended(id, left as usize);
        match status.status {
            None | Some(StatusCode::NOT_FOUND) => {}
            Some(StatusCode::TIMEOUT) => self.pulls.expired(id),
            _ if text.contains("Batch Completed") => {}
            _ if text.contains("Exceeds MaxBytes") && left < asked => {}
            _ if text.contains("Exceeds MaxBytes") => self.pulls.blocked(),
            _ if text.contains("Exceeded MaxWaiting") => {
                return Err(Fault::passing(
                    "the consumer has as many open pulls as its `max_waiting` allows, and each worker needs about three",
                ));
            }
            Some(StatusCode::NO_RESPONDERS) => return Err(Fault::unheard(&self.subject)),
            Some(code) => {
                let why = format!("the server ended a pull: {code} {}", text.escape_debug());
                return Err(Fault::passing(why));
            }
        }
        Ok(Some(id))
    }
}

/// The sequences after which the consumer's next first delivery comes.
fn already_passed(stream: &Stream, consumer: &Consumer) -> Sequences {
    let mut passed = consumer.delivered;
    passed.stream_seq = passed.stream_seq.max(stream.offsets().start - 1);
    passed
}
