//! Pulls units from a consumer. All that a dropped call had begun is kept in the reader.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use super::content::{self, Decoder};
use super::fault::{DEADLINE, Fault, Result};
use super::held::Arrival;
use super::inbox::{Event, Progress, PullInbox, Summary};
use super::info::Consumer;
use super::numbering::Numbering;
use super::pulls::{BRIEF, Pull, Pulls};
use super::recovery::{self, Recovered, Unreadable};
use super::rivals::Rivals;
use super::session::Session;
use crate::feed::boxing::box_methods;
use crate::feed::{Credit, Delivery, FeedError, Reader, Received};

/// While no units come, the consumer is checked for a pause at most this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// What the caller has been told, and what it takes to tell it that the feed works again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Working,
    /// It failed with no pull open. With no room for a pull, a good answer about the consumer will do.
    Failed,
    /// A pull failed, so only a pull that the server serves or holds will do.
    PullFailed,
    /// That has happened, and the caller is yet to be told.
    Recovered,
}

type Explaining = BoxFuture<'static, Result<Option<RangeInclusive<u64>>>>;

pub(super) struct Puller {
    session: Arc<Session>,
    decoder: Decoder,
    /// `None` from the loss of its connection until a recovery.
    inbox: Option<PullInbox>,
    /// Set from any trouble until a recovery. No pull is sent meanwhile.
    interrupted: Option<Progress>,
    recovering: Option<BoxFuture<'static, Result<Recovered>>>,
    unreadable: Unreadable,
    /// The check for a pause.
    checking: Option<BoxFuture<'static, Result<()>>>,
    next_check: Instant,
    /// Sequences that were skipped, and the read that tells whether they are a loss.
    gap: Option<RangeInclusive<u64>>,
    explaining: Option<(RangeInclusive<u64>, Explaining)>,
    /// What the next call returns: first the units, then the fault.
    taken: Received,
    fault: Option<Fault>,
    health: Health,
    /// The pull of `try_receive`, while it is open.
    probe: Option<u64>,
    /// The last such pull found nothing, and nothing has come since.
    last_probe_was_empty: bool,
    is_stopped: bool,
    numbering: Numbering,
    /// For an ordered pipeline, with the task that listens for other workers.
    rivals: Option<(Rivals, AbortOnDropHandle<Option<()>>)>,
    /// After trouble, deliveries may go to this worker's own former connection.
    was_interrupted: bool,
}

impl Puller {
    /// `dropped` is what retention had taken from the consumer before it was opened.
    pub fn new(
        session: &Arc<Session>,
        consumer: &Consumer,
        inbox: PullInbox,
        decoder: Decoder,
        dropped: Option<RangeInclusive<u64>>,
    ) -> Self {
        Self {
            session: Arc::clone(session),
            decoder,
            interrupted: consumer.paused.then(|| inbox.progress()),
            inbox: Some(inbox),
            recovering: None,
            unreadable: Unreadable::default(),
            checking: None,
            next_check: Instant::now(),
            gap: None,
            explaining: None,
            taken: Received {
                dropped,
                ..Received::default()
            },
            fault: None,
            health: Health::Working,
            probe: None,
            last_probe_was_empty: false,
            is_stopped: false,
            numbering: Numbering::after(consumer.delivered.consumer_seq),
            rivals: None,
            was_interrupted: false,
        }
    }

    /// Listens for other workers on the present connection.
    pub fn watch_for(&mut self, rivals: Option<Rivals>) {
        self.rivals = rivals.zip(self.inbox.as_ref()).map(|(rivals, inbox)| {
            let task = rivals.listen(&inbox.link().client);
            (rivals, task)
        });
    }

    pub fn numbering(&mut self) -> &mut Numbering {
        &mut self.numbering
    }

    /// What there is to return to the caller, if anything.
    fn result(&mut self) -> Option<std::result::Result<Received, FeedError>> {
        if !self.taken.deliveries.is_empty() || self.taken.dropped.is_some() {
            if self.fault.is_none() {
                self.health = Health::Working;
            }
            return Some(Ok(std::mem::take(&mut self.taken)));
        }
        Some(Err(self.fault.take()?.of(self.session.broker().feed())))
    }

    /// Waits for one thing to happen, of which sending `pull` comes first. Returns whether that was it.
    async fn step(&mut self, pull: Option<Pull>) -> bool {
        if let Some(progress) = self.interrupted {
            self.recover(progress).await;
            return false;
        }
        if self.explaining.is_none()
            && let Some(gap) = self.gap.take()
        {
            let read = recovery::explain_gap(Arc::clone(&self.session), gap.clone());
            self.explaining = Some((gap, read.boxed()));
        }
        let explained = OptionFuture::from(self.explaining.as_mut().map(|(_, read)| read));
        let checked = OptionFuture::from(self.checking.as_mut());
        let event = OptionFuture::from(self.inbox.as_mut().map(|inbox| inbox.wait(pull)));
        tokio::select! {
            biased;
            Some(lost) = explained => self.explained(lost),
            Some(checked) = checked => {
                self.checking = None;
                if let Err(fault) = checked {
                    self.interrupt(Some(fault));
                }
            }
            Some(event) = event => match event {
                Event::Sent => return true,
                Event::Message(first) => {
                    let summary = self.take(Some(*first));
                    self.act_on(summary);
                }
                Event::Broken(fault) => {
                    self.interrupt(Some(fault));
                    self.inbox = None;
                }
                Event::Silence => self.interrupt(None),
            },
        }
        false
    }

    /// Takes all the messages that are at hand, and keeps the units that are to be run.
    fn take(&mut self, first: Option<Message>) -> Summary {
        let Some(inbox) = &mut self.inbox else {
            return Summary::default();
        };
        let (mut held, mut to_ack) = (self.session.held(), Vec::new());
        let before = self.taken.deliveries.len();
        let mut summary = inbox.take(first, |mut message, info| {
            self.numbering.note(info.at.consumer_seq);
            let receipt = content::receipt(&mut message, info);
            if content::is_delete_marker(&message) {
                return to_ack.push(receipt);
            }
            match held.admit(&receipt, info.nanoseconds) {
                Arrival::New => {
                    let unit = self.decoder.delivered(&message, info);
                    self.taken.deliveries.push(Delivery::new(unit, receipt));
                }
                Arrival::Held => {}
                Arrival::Finished => to_ack.push(receipt),
            }
        });
        held.caught_up();
        if !to_ack.is_empty() {
            self.session.ack_in_background(to_ack);
        }
        self.gap = self.gap.take().or(summary.gap.take());
        self.last_probe_was_empty &= summary.deliveries == 0;
        // A pull that is filled gets no status, so deliveries that are not returned end the probe.
        let has_left_out = self.taken.deliveries.len() - before < summary.deliveries;
        self.probe
            .take_if(|probe| has_left_out || summary.ended.contains(probe));
        summary
    }

    fn act_on(&mut self, summary: Summary) {
        if summary.fault.is_some() {
            return self.interrupt(summary.fault);
        }
        if self.health != Health::Working && (summary.deliveries > 0 || !summary.ended.is_empty()) {
            self.health = Health::Recovered;
        }
        if let Some((rivals, _)) = &self.rivals
            && self
                .inbox
                .as_ref()
                .is_some_and(|it| it.progress().is_shared)
            && !self.was_interrupted
        {
            rivals.warn();
        }
        let now = Instant::now();
        let is_idle = self.pulls().is_some_and(|pulls| !pulls.is_flowing(now));
        let can_pause = |inbox: &PullInbox| inbox.link().is_at_least([2, 11, 0]);
        if is_idle && now >= self.next_check && self.inbox.as_ref().is_some_and(can_pause) {
            self.next_check = now + CHECK_INTERVAL;
            let check = || recovery::check_consumer(Arc::clone(&self.session)).boxed();
            self.checking.get_or_insert_with(check);
        }
    }

    fn explained(&mut self, lost: Result<Option<RangeInclusive<u64>>>) {
        let gap = self.explaining.take().map(|(gap, _)| gap);
        match lost {
            Ok(lost) => self.taken.dropped = self.taken.dropped.take().or(lost),
            Err(fault) => {
                self.gap = gap;
                self.interrupt(Some(fault));
            }
        }
    }

    /// Stops pulling until a recovery, and keeps the units that have come. An inbox
    /// whose connection lives is kept too, since its open pulls may still bring units.
    fn interrupt(&mut self, fault: Option<Fault>) {
        self.was_interrupted = true;
        self.take(None);
        let progress = self.inbox.as_ref().map(PullInbox::progress);
        self.inbox.take_if(|inbox| !inbox.link().is_alive());
        self.interrupted = progress.or(self.interrupted);
        if fault.is_some() {
            let was_pulling = progress.is_some_and(|progress| progress.awaited > 0);
            self.health = match was_pulling || self.health == Health::PullFailed {
                true => Health::PullFailed,
                false => Health::Failed,
            };
        }
        (self.fault, self.probe, self.checking) = (fault, None, None);
    }

    async fn recover(&mut self, progress: Progress) {
        let recovering = self.recovering.get_or_insert_with(|| {
            let (session, unreadable) = (Arc::clone(&self.session), self.unreadable.clone());
            recovery::recover(session, unreadable, progress, self.inbox.is_none()).boxed()
        });
        let recovered = recovering.await;
        self.recovering = None;
        let recovered = match recovered {
            Ok(recovered) => recovered,
            Err(fault) => return self.interrupt(Some(fault)),
        };
        (self.interrupted, self.unreadable) = (None, recovered.unreadable);
        if recovered.inbox.is_some() {
            self.inbox = recovered.inbox;
            let rivals = self.rivals.take().map(|(rivals, _)| rivals);
            self.watch_for(rivals);
        }
        if let Some(inbox) = &mut self.inbox {
            inbox.resume(&recovered.stream, &recovered.consumer);
        }
        self.taken.dropped = recovered.dropped;
        let mut held = self.session.held();
        let is_new = |delivery: &Delivery| {
            let published = delivery.unit.timestamp.map_or(0, |at| at.as_nanosecond());
            held.admit(&delivery.receipt, published as u64) == Arrival::New
        };
        if !recovered.missed.is_empty() {
            self.numbering.note_gap();
        }
        let missed = recovered.missed.into_iter();
        self.taken.deliveries.extend(missed.filter(is_new));
    }

    /// The pulls, while new ones may be sent.
    fn pulls(&self) -> Option<&Pulls> {
        let may_pull = !self.is_stopped && self.interrupted.is_none();
        self.inbox
            .as_ref()
            .filter(|_| may_pull)
            .map(PullInbox::pulls)
    }

    /// Whether a pull is open that will end soon, and is likely to bring units.
    fn expects_units(&self) -> bool {
        let inbox = self.inbox.as_ref().filter(|_| self.interrupted.is_none());
        inbox.map(PullInbox::pulls).is_some_and(|pulls| {
            let now = Instant::now();
            let ends_soon = pulls.ends().is_some_and(|ends| ends <= now + BRIEF);
            ends_soon && pulls.is_flowing(now) && !self.last_probe_was_empty
        })
    }
}

impl Reader for Puller {
    box_methods!(Reader for Puller: receive, try_receive, stop);
}

impl Puller {
    pub async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        loop {
            if let Some(result) = self.result() {
                return result;
            }
            let has_recovered = match self.health {
                Health::Working | Health::PullFailed => false,
                Health::Failed => credit.units == 0,
                Health::Recovered => true,
            };
            if has_recovered && self.interrupted.is_none() {
                self.health = Health::Working;
                return Ok(Received::default());
            }
            let pull = self.pulls().and_then(|it| it.next(Instant::now(), credit));
            self.step(pull).await;
        }
    }

    pub async fn try_receive(
        &mut self,
        credit: Credit,
    ) -> std::result::Result<Received, FeedError> {
        let ask_once = async {
            let mut has_asked = false;
            loop {
                if let Some(result) = self.result() {
                    return result;
                }
                has_asked &= self.interrupted.is_none();
                let pull = self.pulls().filter(|_| !has_asked);
                let pull = pull.and_then(|pulls| pulls.probe(credit));
                let is_waiting = (has_asked && self.probe.is_some())
                    || self.interrupted.is_some()
                    || self.gap.is_some()
                    || self.explaining.is_some();
                if pull.is_none() && !is_waiting {
                    self.last_probe_was_empty = has_asked;
                    return Ok(Received::default());
                }
                if self.step(pull).await {
                    (has_asked, self.probe) = (true, pull.map(|pull| pull.id));
                }
            }
        };
        let answer = timeout(DEADLINE, ask_once).await;
        answer.unwrap_or_else(|_| {
            self.health = Health::PullFailed;
            let why = format!("a pull got no answer within {DEADLINE:?}");
            Err(Fault::passing(why).of(self.session.broker().feed()))
        })
    }

    pub async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        (self.is_stopped, self.rivals) = (true, None);
        // A unit that is sent as the subscription ends stays hidden for a whole lease.
        // So while units flow, the open pulls are left to end by themselves.
        let wait_out = async {
            while self.expects_units() {
                self.step(None).await;
            }
        };
        timeout(DEADLINE / 5, wait_out).await.ok();
        let drain = async {
            self.inbox.as_mut()?.unsubscribe().await?;
            while let Some(message) = self.inbox.as_mut()?.remaining().await {
                self.take(Some(message));
            }
            // Reading the consumer clears our dead pulls. If a unit given back met one, 2.9
            // would hide that unit for a lease and deliver the newest entry again in its place.
            let api = Api {
                link: Arc::clone(self.inbox.as_ref()?.link()),
                stream: &self.session.broker().options().stream,
            };
            api.consumer(self.session.durable()).await.ok()
        };
        timeout(DEADLINE / 2, drain).await.ok();
        Ok(std::mem::take(&mut self.taken))
    }
}
