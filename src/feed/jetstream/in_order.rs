//! Reads a consumer in the order of its offsets, for a durable's only worker.
//!
//! The server sends what an earlier worker left only when each lease ends, behind newer entries.
//! So this reader first gives those entries back in that worker's place, takes them all, and
//! sorts them. The consumer itself is never changed, so a crash at any point loses nothing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::fault::Result;
use super::info::{Consumer, Sequences};
use super::numbering::Numbering;
use super::reader::Puller;
use super::session::Session;
use super::{position, recovery};
use crate::feed::boxing::box_methods;
use crate::feed::{Credit, Delivery, FeedError, Reader, Received};

/// When nothing has come for this long, the consumer is read again.
const QUIET: Duration = Duration::from_secs(1);
/// How often the consumer is read while another worker's pulls are open.
const POLL: Duration = Duration::from_millis(250);
/// How many offsets are given back in one call.
const RUN: u64 = 256;

/// The entries that are out and that this reader does not have.
#[derive(Clone, Copy)]
struct Missing {
    count: usize,
    /// How far the consumer's deliveries had come.
    delivered: Sequences,
}

enum Stage {
    /// Reading the consumer, and giving back what is missing.
    Recalling(BoxFuture<'static, Result<Missing>>),
    /// Taking what was given back.
    Gathering { missing: Missing, until: Instant },
    /// All that is out is this reader's, so the server's order is the log's.
    Flowing,
}

pub(super) struct InOrder {
    puller: Puller,
    session: Arc<Session>,
    stage: Stage,
    gathered: Vec<Delivery>,
    /// This reader may have pulls open, so open pulls are no sign of another worker.
    has_pulled: bool,
    /// The caller has had an error, and is yet to hear that the server answers again.
    has_failed: bool,
}

impl InOrder {
    pub fn new(puller: Puller, session: &Arc<Session>) -> Self {
        Self {
            puller,
            session: Arc::clone(session),
            stage: Stage::Recalling(recall(Arc::clone(session), None).boxed()),
            gathered: Vec::new(),
            has_pulled: false,
            has_failed: false,
        }
    }

    fn recall_again(&mut self) {
        let held = self.has_pulled.then_some(self.gathered.len());
        let recall = recall(Arc::clone(&self.session), held);
        self.stage = Stage::Recalling(recall.boxed());
    }

    /// Ends the gathering, and returns its units if there is anything to tell the caller.
    fn flow(&mut self) -> Option<Received> {
        self.stage = Stage::Flowing;
        self.gathered.sort_by_key(|it| it.receipt.number);
        let is_news = std::mem::take(&mut self.has_failed) || !self.gathered.is_empty();
        is_news.then(|| std::mem::take(&mut self.gathered).into())
    }

    /// Takes one step toward having all that is out, and returns what the caller must hear of.
    async fn gather(&mut self) -> std::result::Result<Option<Received>, FeedError> {
        let (mut missing, until) = match &mut self.stage {
            Stage::Flowing => return Ok(None),
            Stage::Gathering { missing, until } => (*missing, *until),
            Stage::Recalling(recall) => {
                let missing = recall.await.map_err(|fault| {
                    self.recall_again();
                    fault.of(self.session.broker().feed())
                })?;
                *self.puller.numbering() = Numbering::after(missing.delivered.consumer_seq);
                let until = Instant::now() + QUIET;
                self.stage = Stage::Gathering { missing, until };
                return Ok((missing.count == 0).then(|| self.flow()).flatten());
            }
        };
        self.has_pulled = true;
        let credit = Credit {
            units: missing.count,
            bytes: usize::MAX,
        };
        let Ok(received) = timeout_at(until, self.puller.receive(credit)).await else {
            self.recall_again();
            return Ok(None);
        };
        let mut received = received?;
        missing.count = missing.count.saturating_sub(received.deliveries.len());
        // The server sends a new entry only when it has none to send again.
        let is_new = |it: &Delivery| it.receipt.number > missing.delivered.stream_seq;
        let is_whole = received.deliveries.iter().any(is_new) && !self.puller.numbering().has_gap();
        self.gathered.append(&mut received.deliveries);
        if is_whole {
            received.deliveries = self.flow().unwrap_or_default().deliveries;
            return Ok(Some(received));
        }
        if missing.count == 0 {
            self.recall_again();
        } else {
            let until = Instant::now() + QUIET;
            self.stage = Stage::Gathering { missing, until };
        }
        Ok(received.dropped.is_some().then_some(received))
    }

    /// Only a new subscription can put a delivery that went astray before these.
    fn unless_gap(&mut self, received: Received) -> std::result::Result<Received, FeedError> {
        if !self.puller.numbering().has_gap() {
            return Ok(received);
        }
        Err(FeedError::reopen(
            self.session.broker().feed(),
            "some units were lost on their way or went to another worker, \
             and an output in input order needs them first",
        ))
    }
}

impl Reader for InOrder {
    box_methods!(Reader for InOrder: receive, try_receive, stop);
}

impl InOrder {
    async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        while !matches!(self.stage, Stage::Flowing) {
            let step = self.gather().await;
            self.has_failed |= step.is_err();
            if let Some(received) = step? {
                return Ok(received);
            }
        }
        let received = self.puller.receive(credit).await?;
        self.unless_gap(received)
    }

    async fn try_receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        if matches!(self.stage, Stage::Flowing) {
            let received = self.puller.try_receive(credit).await?;
            return self.unless_gap(received);
        }
        let received = timeout(POLL, self.receive(credit)).await;
        received.unwrap_or_else(|_| Ok(Received::default()))
    }

    async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        self.stage = Stage::Flowing;
        let mut received = self.puller.stop().await?;
        received.deliveries.append(&mut self.gathered);
        received.deliveries.sort_by_key(|it| it.receipt.number);
        Ok(received)
    }
}

/// Gives back what is out, but for the `held` entries that the session has.
/// `None`: the session has yet to send a pull.
async fn recall(session: Arc<Session>, held: Option<usize>) -> Result<Missing> {
    let (broker, api) = (session.broker(), session.broker().api().await?);
    let stream = api.info().await?;
    let consumer = match held {
        None => once_idle(&session).await?,
        Some(_) => session.readable(&api).await?,
    };
    let missing = Missing {
        count: (consumer.num_ack_pending as usize).saturating_sub(held.unwrap_or(0)),
        delivered: consumer.delivered,
    };
    if missing.count == 0 {
        return Ok(missing);
    }
    tracing::info!(
        event = "recalling_units",
        feed = broker.feed(),
        durable = consumer.name,
        count = missing.count,
        "taking the {} units that an earlier worker left unsettled before any newer one",
        missing.count
    );
    // The server does not say which entries are out, and ignores this for those that are not.
    let end = consumer.delivered.stream_seq + 1;
    let mut next = position::oldest_unsettled(broker, &api, &stream, &consumer).await?;
    while next < end {
        let run = (next..end.min(next + RUN)).filter(|&offset| !session.held().contains(offset));
        let receipts: Vec<_> = run
            .map(|offset| recovery::receipt(&api, &consumer, offset))
            .collect();
        session.give_back(Duration::ZERO, &receipts).await?;
        next += RUN;
        if next < end && !consumer.filters().is_empty() {
            let entry = api.next_entry(next, consumer.filters()).await?;
            next = entry.map_or(end, |entry| entry.seq);
        }
    }
    Ok(missing)
}

/// Reads the consumer once it has no open pull, which would take what is given back.
async fn once_idle(session: &Session) -> Result<Consumer> {
    let mut has_said = false;
    loop {
        let consumer = session.readable(&session.broker().api().await?).await?;
        if consumer.num_waiting == 0 {
            return Ok(consumer);
        }
        if !std::mem::replace(&mut has_said, true) {
            tracing::info!(
                event = "waiting_for_other_worker",
                feed = session.broker().feed(),
                durable = consumer.name,
                "an output in input order needs the durable to itself, so this worker waits until \
                 no other asks for units; a dead worker's requests end within 10 s"
            );
        }
        sleep(POLL).await;
    }
}
