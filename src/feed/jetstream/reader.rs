//! Pulls units from a consumer. All that a dropped call had begun is kept in the reader.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use async_nats::{Message, StatusCode, Subject, Subscriber};
use async_trait::async_trait;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::api::{Api, Consumer, Sequences, Stream};
use super::content::{Decoder, Stamp};
use super::fault::{Fault, Result};
use super::link::{DEADLINE, Link};
use super::pulls::{BRIEF, Pull, Pulls};
use super::recovery::{self, Losses, Recovered};
use super::session::Session;
use super::{consumer, survey};
use crate::feed::{Credit, FeedError, Reader, Received};

/// A reader's hold on one connection.
pub(super) struct Tap {
    link: Arc<Link>,
    subject: Subject,
    inbox: String,
    messages: Subscriber,
    _presence: Subscriber,
    /// Ends when the link is lost, or pulling is forbidden.
    broken: BoxFuture<'static, Fault>,
    pulls: Pulls,
    timer: Pin<Box<Sleep>>,
    /// The newest first delivery.
    newest: Sequences,
    minds_gaps: bool,
}

impl Tap {
    pub async fn open(api: &Api<'_>, stream: &Stream, consumer: &Consumer) -> Result<Self> {
        let link = Arc::clone(&api.link);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", api.stream, consumer.name);
        let inbox = link.client.new_inbox();
        let listen = |to| {
            link.client
                .subscribe(to)
                .map(|it| it.map_err(Fault::passing))
        };
        let presence = consumer::presence(api.stream, &consumer.name);
        let messages = link.guard(&subject, listen(format!("{inbox}.*.*"))).await?;
        let presence = link.guard(&subject, listen(presence)).await?;
        let (watched, denied) = (Arc::clone(&link), link.denied(&subject));
        let broken = async move {
            tokio::select! {
                fault = watched.lost() => fault,
                fault = denied => fault,
            }
        };
        let mut newest = consumer.delivered;
        newest.stream_seq = newest.stream_seq.max(stream.offsets().start - 1);
        Ok(Self {
            pulls: Pulls::new(
                &consumer.config,
                link.client.max_payload(),
                consumer.num_ack_pending > 0,
            ),
            link,
            subject: subject.into(),
            inbox,
            messages,
            _presence: presence,
            broken: broken.boxed(),
            timer: Box::pin(sleep_until(Instant::now())),
            newest,
            minds_gaps: survey::takes_every_entry(stream, consumer),
        })
    }

    /// Returns the sequences that the consumer has skipped. Other workers' deliveries
    /// move both of its counters on, but a removed entry moves only the stream's.
    fn passed(&mut self, stamp: &Stamp) -> Option<RangeInclusive<u64>> {
        let at = stamp.at;
        if stamp.deliveries > 1 || at.stream_seq <= self.newest.stream_seq {
            return None;
        }
        let before = std::mem::replace(&mut self.newest, at);
        let deliveries = at.consumer_seq.checked_sub(before.consumer_seq)?;
        let expected = before.stream_seq + deliveries.max(1);
        (self.minds_gaps && expected < at.stream_seq).then(|| expected..=at.stream_seq - 1)
    }

    /// Takes the server's word on a pull, and returns that pull's id.
    fn ended(&mut self, status: &Message) -> Result<Option<u64>> {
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
            Some(StatusCode::NO_RESPONDERS) => return Err(Fault::unheard(&self.subject)),
            Some(code) => {
                let why = format!("the server ended a pull: {code} {}", text.escape_debug());
                return Err(Fault::passing(why));
            }
        }
        Ok(Some(id))
    }
}

type Explaining = BoxFuture<'static, Result<Option<RangeInclusive<u64>>>>;

pub(super) struct Puller {
    session: Arc<Session>,
    decoder: Decoder,
    /// `None` from any trouble until the consumer has been looked at.
    tap: Option<Tap>,
    recovering: Option<BoxFuture<'static, Result<Recovered>>>,
    losses: Losses,
    /// Sequences that were skipped, and the read that tells whether they are a loss.
    gap: Option<RangeInclusive<u64>>,
    explaining: Option<(RangeInclusive<u64>, Explaining)>,
    /// What the next call returns: first the units, then the fault.
    taken: Received,
    fault: Option<Fault>,
    has_failed: bool,
    /// The pull that only looks, while it is open.
    glance: Option<u64>,
    /// The last such pull found nothing, and nothing has come since.
    is_dry: bool,
    is_stopped: bool,
}

impl Puller {
    pub fn new(
        session: Arc<Session>,
        tap: Tap,
        decoder: Decoder,
        dropped: Option<RangeInclusive<u64>>,
    ) -> Self {
        Self {
            session,
            decoder,
            tap: Some(tap),
            recovering: None,
            losses: Losses::default(),
            gap: None,
            explaining: None,
            taken: Received {
                dropped,
                ..Received::default()
            },
            fault: None,
            has_failed: false,
            glance: None,
            is_dry: false,
            is_stopped: false,
        }
    }

    /// What there is to tell the caller, if anything.
    fn news(&mut self) -> Option<std::result::Result<Received, FeedError>> {
        if !self.taken.deliveries.is_empty() || self.taken.dropped.is_some() {
            return Some(Ok(std::mem::take(&mut self.taken)));
        }
        let fault = self.fault.take()?;
        self.has_failed = true;
        Some(Err(fault.of(&self.session.broker.feed)))
    }

    /// Waits for one thing to happen, of which sending `pull` comes first. Returns whether that was it.
    async fn step(&mut self, pull: Option<Pull>) -> bool {
        let Some(tap) = &mut self.tap else {
            self.recover().await;
            return false;
        };
        if self.explaining.is_none()
            && let Some(gap) = self.gap.take()
        {
            let read = recovery::explain_gap(Arc::clone(&self.session), gap.clone());
            self.explaining = Some((gap, read.boxed()));
        }
        let deadline = tap.pulls.deadline();
        if let Some(deadline) = deadline.filter(|at| *at != tap.timer.deadline()) {
            tap.timer.as_mut().reset(deadline);
        }
        let send = OptionFuture::from(pull.filter(|_| tap.link.is_alive()).map(|pull| {
            let reply = format!("{}.{}.{}", tap.inbox, pull.id, pull.units);
            let (client, subject) = (&tap.link.client, tap.subject.clone());
            let sent = client.publish_with_reply(subject, reply, pull.request().into());
            sent.map(move |sent| sent.map(|()| pull))
        }));
        let explained = OptionFuture::from(self.explaining.as_mut().map(|(_, read)| read));
        tokio::select! {
            biased;
            Some(sent) = send => match sent {
                Ok(pull) => {
                    tap.pulls.sent(Instant::now(), pull);
                    return true;
                }
                Err(error) => self.let_go(Some(Fault::passing(error))),
            },
            Some(lost) = explained => self.explained(lost),
            Some(first) = tap.messages.next() => {
                if let Err(fault) = self.take(Some(first)) {
                    self.let_go(Some(fault));
                }
            }
            fault = &mut tap.broken => self.let_go(Some(fault)),
            // A new leader knows nothing of the old one's pulls, and 2.9 is silent on a deleted consumer.
            () = &mut tap.timer, if deadline.is_some() => self.let_go(None),
        }
        false
    }

    /// Takes all the messages that are at hand.
    fn take(&mut self, mut first: Option<Message>) -> Result<()> {
        let Some(tap) = &mut self.tap else {
            return Ok(());
        };
        let (now, mut units, mut size, mut result) = (Instant::now(), 0, 0_usize, Ok(()));
        let mut ended = Vec::new();
        while let Some(message) = first.take().or_else(|| at_hand(&mut tap.messages)) {
            let reply = message.reply.as_ref();
            let Some(stamp) = reply.and_then(|reply| Stamp::parse(reply.as_bytes())) else {
                ended.push(message);
                continue;
            };
            (units, size) = (units + 1, size.max(message.length));
            if let Some(gap) = tap.passed(&stamp) {
                self.gap.get_or_insert(gap);
            }
            let delivery = self.decoder.delivery(message, &stamp);
            self.taken.deliveries.push(delivery);
        }
        tap.pulls.came(now, units, size);
        self.is_dry &= units == 0;
        for status in &ended {
            match tap.ended(status) {
                Ok(id) => drop(self.glance.take_if(|glance| Some(*glance) == id)),
                Err(fault) => result = Err(fault),
            }
        }
        result
    }

    fn explained(&mut self, lost: Result<Option<RangeInclusive<u64>>>) {
        let gap = self.explaining.take().map(|(gap, _)| gap);
        match lost {
            Ok(lost) => self.taken.dropped = self.taken.dropped.take().or(lost),
            Err(fault) => {
                self.gap = gap;
                self.let_go(Some(fault));
            }
        }
    }

    /// Gives up the open pulls, but not the units that they have brought.
    fn let_go(&mut self, fault: Option<Fault>) {
        self.take(None).ok();
        if let Some(tap) = self.tap.take()
            && !tap.link.is_alive()
        {
            self.losses.on_the_way = Some((tap.newest.stream_seq, tap.pulls.awaited()));
        }
        (self.fault, self.glance) = (fault, None);
    }

    async fn recover(&mut self) {
        let recovering = self.recovering.get_or_insert_with(|| {
            recovery::recover(Arc::clone(&self.session), self.losses.clone()).boxed()
        });
        let recovered = recovering.await;
        self.recovering = None;
        match recovered {
            Ok(Recovered {
                tap,
                losses,
                received,
            }) => {
                (self.tap, self.losses, self.taken) = (Some(tap), losses, received);
            }
            Err(fault) => self.fault = Some(fault),
        }
    }

    /// Whether the caller's credit counts. It does not once the reader has stopped.
    fn pulls(&self) -> Option<&Pulls> {
        let tap = self.tap.as_ref().filter(|_| !self.is_stopped);
        tap.map(|tap| &tap.pulls)
    }
}

/// Tokio's budget would otherwise end every call at 128 messages.
fn at_hand(messages: &mut Subscriber) -> Option<Message> {
    unconstrained(messages.next()).now_or_never()?
}

#[async_trait]
impl Reader for Puller {
    async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        loop {
            if let Some(news) = self.news() {
                return news;
            }
            if self.tap.is_some() && std::mem::take(&mut self.has_failed) {
                return Ok(Received::default());
            }
            let pull = self.pulls().and_then(|it| it.next(Instant::now(), credit));
            self.step(pull).await;
        }
    }

    async fn try_receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        let look = async {
            let mut has_asked = false;
            loop {
                if let Some(news) = self.news() {
                    return news;
                }
                has_asked &= self.tap.is_some();
                let pull = self.pulls().filter(|_| !has_asked);
                let pull = pull.and_then(|pulls| pulls.glance(credit));
                let is_waiting = (has_asked && self.glance.is_some())
                    || self.gap.is_some()
                    || self.explaining.is_some();
                if self.tap.is_some() && pull.is_none() && !is_waiting {
                    self.is_dry = has_asked;
                    return Ok(Received::default());
                }
                if self.step(pull).await {
                    (has_asked, self.glance) = (true, pull.map(|pull| pull.id));
                }
            }
        };
        let answer = timeout(DEADLINE, look).await;
        answer.unwrap_or_else(|_| {
            self.has_failed = true;
            let why = format!("a pull got no answer within {DEADLINE:?}");
            Err(Fault::passing(why).of(&self.session.broker.feed))
        })
    }

    async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        self.is_stopped = true;
        // A unit that is sent as the subscription ends stays hidden for a whole lease.
        // So while units flow, the open pulls are left to end by themselves.
        let wait_out = async {
            while self.tap.as_ref().is_some_and(|Tap { pulls, .. }| {
                let now = Instant::now();
                let ends_soon = pulls.ends().is_some_and(|ends| ends <= now + BRIEF);
                ends_soon && pulls.is_flowing(now) && !self.is_dry
            }) {
                self.step(None).await;
            }
        };
        timeout(DEADLINE / 5, wait_out).await.ok();
        let drain = async {
            self.tap.as_mut()?.messages.drain().await.ok()?;
            while let Some(message) = self.tap.as_mut()?.messages.next().await {
                self.take(Some(message)).ok();
            }
            // A look at the consumer clears our dead pulls. If a unit given back met one, 2.9
            // would hide that unit for a lease and deliver the newest entry again in its place.
            let api = Api {
                link: Arc::clone(&self.tap.as_ref()?.link),
                stream: &self.session.broker.options.stream,
            };
            api.consumer(&self.session.durable).await.ok()
        };
        timeout(DEADLINE / 2, drain).await.ok();
        Ok(std::mem::take(&mut self.taken))
    }
}
