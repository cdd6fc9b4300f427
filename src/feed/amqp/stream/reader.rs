//! Hands a stream's entries to the pipeline, and accounts for the offsets between them.
//!
//! The checkpoint is what makes a unit safe. An ack only returns credit, so it goes
//! out as soon as the pipeline has the unit, and the consumer can be replaced at any time.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::checkpoint::StreamFingerprint;
use super::crashes::Crashes;
use super::gap_finder::GapFinder;
use super::gaps;
use super::inspector::Inspector;
use super::session::Session;
use super::settler::StreamSettler;
use super::source::Source;
use crate::feed::amqp::broker::Broker;
use crate::feed::amqp::fault::{Cause, DEADLINE, Fault, Result, within};
use crate::feed::amqp::link::Link;
use crate::feed::boxing::box_methods;
use crate::feed::{Credit, Delivery, FeedError, Gaps, Reader, Received, Settler};

/// Acks that are too few for a bulk go out after this long, well before `consumer_timeout`.
const ACK_DELAY: Duration = Duration::from_secs(5);
/// A reader to which nothing comes looks for a gap at the stream's end after this long, and then regularly.
const FIRST_IDLE_CHECK: Duration = Duration::from_secs(10);
const IDLE_CHECK_EVERY: Duration = Duration::from_secs(60);
/// How long `try_receive` gives the broker to deliver.
const TRY_RECEIVE: Duration = Duration::from_millis(100);
/// Before it fails at an offset, a reader waits for the units before it to be
/// settled. It gives that up when none has been for this long.
const SETTLING: Duration = Duration::from_secs(60);
const SETTLING_POLL: Duration = Duration::from_millis(50);

/// What all the readers of one feed share.
#[derive(Clone)]
pub(super) struct Context {
    pub broker: Arc<Broker>,
    pub inspector: Arc<Inspector>,
    pub gap_finder: Arc<GapFinder>,
    pub crashes: Arc<Crashes>,
}

/// What a call on the broker found out.
enum Answer {
    /// The next entry is at `found`, and retention accounts for the offsets below `oldest`.
    Jump { found: u64, oldest: u64 },
    /// The stream whose consumer was cancelled is still the same one.
    SameStream,
}

pub(super) struct StreamReader {
    context: Context,
    settler: Arc<StreamSettler>,
    link: Arc<Link>,
    source: Source,
    /// One past the last offset taken from the source.
    cursor: Option<u64>,
    /// One past the last offset that was reported as skipped.
    reported: u64,
    /// A call that reading waits for. It is kept here, so that it survives a dropped `receive`.
    asking: Option<BoxFuture<'static, Result<Answer>>>,
    /// A look for a gap at the stream's end, which any entry makes pointless.
    idle_check: Option<BoxFuture<'static, Option<RangeInclusive<u64>>>>,
    idle_check_due: Option<Instant>,
    acks_due: Option<Instant>,
    /// How many units the last call returned, which is a good guess for the next.
    last_count: usize,
    is_stopped: bool,
}

/// Waits for the future in `slot`, or for ever if there is none. Cancel-safe.
async fn finish<T>(slot: &mut Option<BoxFuture<'static, T>>) -> T {
    let Some(future) = slot else {
        return std::future::pending().await;
    };
    let output = future.await;
    *slot = None;
    output
}

/// Waits until `due`, or for ever if there is none.
async fn reach(due: Option<Instant>) {
    match due {
        Some(due) => sleep_until(due).await,
        None => std::future::pending().await,
    }
}

/// Lets the pipeline settle what it holds, so that the position is just before the cause of `fault`.
async fn fail_once_settled(session: Arc<Session>, fault: Fault) -> Result<Answer> {
    let in_flight = || session.progress().in_flight();
    let (mut held, mut changed) = (in_flight(), Instant::now());
    while held > 0 && changed.elapsed() < SETTLING {
        sleep(SETTLING_POLL).await;
        if std::mem::replace(&mut held, in_flight()) != held {
            changed = Instant::now();
        }
    }
    if held > 0 {
        let message = format!(
            "{}; {held} earlier units are not settled yet",
            fault.message
        );
        return Err(Fault::fatal(message));
    }
    Err(fault)
}

impl StreamReader {
    /// `link` is the connection that holds the lock.
    pub async fn open(
        context: Context,
        settler: Arc<StreamSettler>,
        link: Arc<Link>,
        hold: Credit,
    ) -> Result<Self> {
        let cursor = settler.session().progress().position();
        let shared_link = (!context.crashes.any()).then(|| Arc::clone(&link));
        let client = context.inspector.client();
        let source = Source::open(&context.broker, client, shared_link, cursor, hold).await?;
        let mut reader = Self {
            context,
            settler,
            link,
            source,
            cursor,
            reported: 0,
            asking: None,
            idle_check: None,
            idle_check_due: None,
            acks_due: None,
            last_count: 0,
            is_stopped: false,
        };
        reader.put_off_idle_check(FIRST_IDLE_CHECK);
        Ok(reader)
    }

    fn session(&self) -> Arc<Session> {
        Arc::clone(self.settler.session())
    }

    fn policy(&self) -> Gaps {
        match self.source.retained_from() {
            // The stream protocol passes over no message.
            Some(_) => Gaps::Ignore,
            None => self.context.broker.options.gaps,
        }
    }

    async fn take(&mut self, credit: Credit) -> Result<Received> {
        if self.is_stopped {
            return std::future::pending().await;
        }
        let (session, mut received) = (self.session(), Received::default());
        loop {
            if self.asking.is_none() && credit.units > 0 {
                self.collect(credit, &mut received.deliveries);
            }
            if !received.deliveries.is_empty()
                || received.dropped.is_some()
                || !received.skipped.is_empty()
            {
                return Ok(received);
            }
            // Entries are taken in even with no credit, since only here are their bytes counted.
            // With none ready, filling would open a consumer before the answer allows it.
            let may_fill = self.asking.is_none() || self.source.front().is_some();
            tokio::select! {
                biased;
                filled = self.source.fill(), if may_fill => self.on_filled(filled)?,
                answer = finish(&mut self.asking) => if let Answer::Jump { found, oldest } = answer? {
                    self.jump(found, oldest, &mut received);
                },
                // The position never passes such a gap, whose length is only an estimate.
                gap = finish(&mut self.idle_check) => { self.accept(gap, &mut received); }
                gap = session.take_trailing_gap() => { self.accept(Some(gap), &mut received); }
                () = reach(self.acks_due) => {
                    self.acks_due = None;
                    self.source.send_acks();
                }
                () = reach(self.idle_check_due) => self.check_idle(),
            }
        }
    }

    /// Hands over the entries that are ready, up to the credit or a jump in the offsets.
    fn collect(&mut self, credit: Credit, deliveries: &mut Vec<Delivery>) {
        let mut progress = self.settler.session().progress();
        let (before, mut bytes, mut jump) = (self.cursor, 0, None);
        while let Some((offset, unit)) = self.source.front() {
            if offset > self.cursor.unwrap_or(0) {
                jump = Some(offset);
                break;
            }
            let size = unit.size();
            let overflows = deliveries.len() >= credit.units || bytes + size > credit.bytes;
            if overflows && !deliveries.is_empty() {
                break;
            }
            let Some(delivery) = self.source.pop() else {
                break;
            };
            if Some(offset) >= self.cursor && progress.admit(offset) {
                if deliveries.is_empty() {
                    deliveries.reserve(self.last_count.min(credit.units));
                }
                bytes += size;
                deliveries.push(delivery);
            }
            self.cursor = self.cursor.max(Some(offset.saturating_add(1)));
        }
        if self.cursor != before && self.source.needs_acks() {
            self.acks_due
                .get_or_insert_with(|| Instant::now() + ACK_DELAY);
        }
        if let Some(last) = deliveries.last() {
            self.last_count = deliveries.len();
            progress.set_fingerprint(StreamFingerprint::of(last.receipt.number, &last.unit));
        }
        if let Some(found) = jump {
            let (finder, link) = (Arc::clone(&self.context.gap_finder), Arc::clone(&self.link));
            let (cursor, is_new) = (self.cursor, progress.fingerprint().is_none());
            let known = self.source.retained_from();
            let ask = async move {
                let oldest = match known {
                    Some(oldest) => oldest,
                    None => finder.retained_from(link, cursor, found, is_new).await?,
                };
                Ok(Answer::Jump { found, oldest })
            };
            self.asking = Some(within(DEADLINE, ask).boxed());
        }
    }

    /// Moves on to the entry at `found`, unless `gaps` forbids it.
    fn jump(&mut self, found: u64, oldest: u64, received: &mut Received) {
        let session = self.session();
        // An earlier subscription has accounted for all below `next`.
        let next = session.progress().next().unwrap_or(0);
        if self.accept(gaps::between(next.max(oldest), found), received) {
            let passed = self.cursor.unwrap_or(0)..found;
            received.dropped = session.progress().pass(passed, oldest, Timestamp::now());
            self.cursor = Some(found);
        }
    }

    /// Applies `gaps`, and says whether reading goes on.
    fn accept(&mut self, gap: Option<RangeInclusive<u64>>, received: &mut Received) -> bool {
        let Some(gap) = gap else { return true };
        let end = gap.end().saturating_add(1);
        let unreported = gaps::between(self.reported.max(*gap.start()), end);
        self.reported = self.reported.max(end);
        match self.policy() {
            Gaps::Warn => received.skipped.extend(unreported),
            Gaps::Fail => self.fail_here(Fault::fatal(gaps::failure(&gap))),
            Gaps::Ignore => {}
        }
        self.policy() != Gaps::Fail
    }

    fn fail_here(&mut self, fault: Fault) {
        self.source.drop_consumer();
        self.asking = Some(fail_once_settled(self.session(), fault).boxed());
    }

    fn on_filled(&mut self, filled: Result<()>) -> Result<()> {
        self.idle_check = None;
        self.put_off_idle_check(FIRST_IDLE_CHECK);
        let Err(fault) = filled else { return Ok(()) };
        match (fault.cause, self.source.obstacle(&fault)) {
            (_, Some(obstacle)) => self.fail_here(obstacle),
            // From RabbitMQ 4.3 this is how `consumer_timeout` shows. It is also how a
            // deleted stream shows, and a new one of the same name must not be read from here.
            (Cause::Cancelled, _) => {
                self.source.drop_consumer();
                self.asking = Some(self.check_same_stream());
            }
            _ => return Err(fault),
        }
        Ok(())
    }

    fn check_same_stream(&self) -> BoxFuture<'static, Result<Answer>> {
        let (inspector, link) = (Arc::clone(&self.context.inspector), Arc::clone(&self.link));
        let checkpoint = self.session().progress().checkpoint();
        let check = async move {
            inspector.count(&link).await?;
            inspector.difference(&link, &checkpoint, None).await
        };
        // The next subscription says what exactly has become of the stream.
        let answer = within(DEADLINE, check).map(|checked| match checked {
            Ok(None) => Ok(Answer::SameStream),
            _ => Err(Fault::passing(
                "RabbitMQ cancelled the consumer; the stream was deleted or its node is down",
            )),
        });
        answer.boxed()
    }

    fn put_off_idle_check(&mut self, delay: Duration) {
        self.idle_check_due = (self.policy() != Gaps::Ignore).then(|| Instant::now() + delay);
    }

    fn check_idle(&mut self) {
        if self.asking.is_some() || self.source.front().is_some() {
            self.put_off_idle_check(FIRST_IDLE_CHECK);
        } else {
            self.put_off_idle_check(IDLE_CHECK_EVERY);
            let (finder, end) = (
                Arc::clone(&self.context.gap_finder),
                self.cursor.unwrap_or(0),
            );
            // As a task it runs to its end and closes its channels, even if its answer is not wanted.
            let check = tokio::spawn(async move { within(DEADLINE, finder.trailing(end)).await });
            // The consumer reports any trouble with the broker, and the next check tries again.
            self.idle_check = Some(check.map(|checked| checked.ok()?.ok()?).boxed());
        }
    }
}

impl Reader for StreamReader {
    box_methods!(Reader for StreamReader: receive, try_receive, stop);
}

impl StreamReader {
    async fn receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        let session = self.session();
        match session.ended().run_until_cancelled(self.take(credit)).await {
            Some(Ok(received)) => return Ok(received),
            // Any fault ends the session, so that the lock is free for the next one.
            Some(Err(fault)) => session.fail(fault),
            None => {}
        }
        let fault = session.fault();
        self.context.crashes.note(&fault);
        if fault.is_fatal() {
            // The process may be about to exit, and a rerun should repeat nothing.
            _ = self.settler.close().await;
        }
        Err(self.context.broker.lost(fault))
    }

    async fn try_receive(&mut self, credit: Credit) -> std::result::Result<Received, FeedError> {
        timeout(TRY_RECEIVE, self.receive(credit))
            .await
            .unwrap_or(Ok(Received::default()))
    }

    /// What was on its way is not tracked yet, so it needs no giving back.
    async fn stop(&mut self) -> std::result::Result<Received, FeedError> {
        (self.is_stopped, self.asking, self.idle_check) = (true, None, None);
        self.source.close().await;
        Ok(Received::default())
    }
}
