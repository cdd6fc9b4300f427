//! What a reader does after trouble: check the consumer, and fetch the units that never arrived.
//!
//! async-nats drops its connection on a message that it cannot parse, and does
//! not say why. So after every loss, what was on its way is read through the
//! API, which carries any bytes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::Api;
use super::content::{Decoder, is_stored_delete_marker};
use super::fault::{Fault, Result};
use super::inbox::{Progress, PullInbox};
use super::info::{Consumer, Entry, Stream};
use super::inspect;
use super::session::Session;
use crate::feed::{Delivery, Receipt};

/// What a search leaves unread comes again after its lease, and is searched for then.
const SEARCH_TIME: Duration = Duration::from_secs(3);
/// async-nats keeps the socket of a dropped connection open for about a second.
const SOCKET_CLOSE: Duration = Duration::from_secs(2);
/// How many of the oldest unsettled entries are read. One that is redelivered ends up among them.
const OLDEST: usize = 16;
/// How many connections in a row may be lost over one entry.
const MAX_DISCONNECTS: u32 = 5;

/// What is remembered from one recovery to the next about messages that cannot be parsed.
#[derive(Clone, Default)]
pub(super) struct Unreadable {
    /// Those that were handed on, and may not be settled yet.
    found: Vec<u64>,
    /// The oldest unsettled entry while it seems to be one, and at how many disconnects it did.
    suspect: Option<(u64, u32)>,
}

pub(super) struct Recovered {
    pub stream: Stream,
    pub consumer: Consumer,
    /// A new inbox, if one was asked for.
    pub inbox: Option<PullInbox>,
    pub unreadable: Unreadable,
    /// Units that the server counts as delivered, and that did not arrive.
    pub missed: Vec<Delivery>,
    pub dropped: Option<RangeInclusive<u64>>,
}

pub(super) async fn recover(
    session: Arc<Session>,
    mut unreadable: Unreadable,
    progress: Progress,
    needs_inbox: bool,
) -> Result<Recovered> {
    let api = session.broker().api().await?;
    let stream = api.info().await;
    let mut consumer = session.readable(&api).await?;
    let stream = stream?;
    // An open pull is another worker's, unless it goes when our old socket closes.
    let end = Instant::now() + SOCKET_CLOSE;
    while progress.is_disconnected
        && consumer.num_waiting > 0
        && are_deliveries_missing(&consumer, progress)
        && Instant::now() < end
    {
        sleep(SOCKET_CLOSE / 20).await;
        consumer = session.readable(&api).await?;
    }
    let decoder = Decoder::new(api.stream, &stream);
    let missed = unreadable
        .search(&api, &consumer, decoder, progress)
        .await?;
    let dropped = inspect::overtaken(&api, &stream, &consumer).await?;
    session.record_loss(&api, &stream, dropped.clone()).await;
    let inbox = match needs_inbox {
        true => Some(PullInbox::open(&api, &stream, &consumer).await?),
        false => None,
    };
    Ok(Recovered {
        stream,
        consumer,
        inbox,
        unreadable,
        missed,
        dropped,
    })
}

/// Fails if the consumer is paused, which its answers to pulls do not show.
pub(super) async fn check_consumer(session: Arc<Session>) -> Result<()> {
    let api = session.broker().api().await?;
    session.readable(&api).await.map(drop)
}

/// Whether the server counts deliveries that did not arrive, and that fit this worker's pulls alone.
fn are_deliveries_missing(consumer: &Consumer, progress: Progress) -> bool {
    let delivered = consumer.delivered.consumer_seq;
    let missing = delivered.saturating_sub(progress.seen.consumer_seq);
    (1..=progress.awaited as u64).contains(&missing)
        && missing <= consumer.num_ack_pending
        && !progress.is_shared
        && consumer.skips_nothing()
}

impl Unreadable {
    /// Reads the oldest unsettled entries and those that were on their way. Returns the
    /// ones that cannot be parsed, as refused, and the others if they were this worker's.
    async fn search(
        &mut self,
        api: &Api<'_>,
        consumer: &Consumer,
        mut decoder: Decoder,
        progress: Progress,
    ) -> Result<Vec<Delivery>> {
        // If another worker may hold them, they are left until their lease ends.
        let are_ours = are_deliveries_missing(consumer, progress) && consumer.num_waiting == 0;
        if consumer.num_ack_pending == 0 || !(are_ours || progress.is_disconnected) {
            return Ok(Vec::new());
        }
        let (floor, newest) = (consumer.floor(), consumer.delivered.stream_seq);
        self.found.retain(|&offset| offset >= floor);
        let (end, seen) = (Instant::now() + SEARCH_TIME, progress.seen.stream_seq);
        let (mut missed, mut next, mut suspicion) = (Vec::new(), floor, None);
        for (from, count) in [(floor, OLDEST), (seen + 1, progress.awaited)] {
            next = next.max(from);
            for _ in 0..count {
                if next > newest || Instant::now() > end {
                    break;
                }
                let entry = match api.next_entry(next, consumer.filters()).await {
                    Ok(Some(entry)) if entry.seq <= newest => entry,
                    Err(fault) if !fault.is_fatal() => return Err(fault),
                    Err(fault) => {
                        suspicion = Some(fault.message);
                        break;
                    }
                    Ok(_) => break,
                };
                let (is_oldest, offset) = (next == floor, entry.seq);
                next = offset + 1;
                let is_wanted = are_ours && offset > seen && !is_stored_delete_marker(&entry);
                let mangled = is_mangled(api, &entry)
                    .await?
                    .then_some("its subject is not UTF-8");
                let (unit, flaw) = decoder.stored(entry);
                let mut delivery = Delivery::new(unit, receipt(api, consumer, offset));
                let Some(flaw) = mangled.or(flaw) else {
                    missed.extend(is_wanted.then_some(delivery));
                    continue;
                };
                if is_oldest {
                    suspicion = Some(flaw.to_owned());
                }
                if !self.found.contains(&offset) {
                    self.found.push(offset);
                    let why = format!("the message at sequence {offset} cannot be read: {flaw}");
                    delivery.refused = Some(why.into());
                    missed.push(delivery);
                }
            }
        }
        if progress.is_disconnected {
            self.suspect(floor, suspicion)?;
        }
        Ok(missed)
    }

    fn suspect(&mut self, floor: u64, suspicion: Option<String>) -> Result<()> {
        let before = self.suspect.take().filter(|(offset, _)| *offset == floor);
        let times = before.map_or(1, |(_, times)| times + 1);
        match suspicion {
            Some(why) if times >= MAX_DISCONNECTS => Err(Fault::fatal(format!(
                "the connection was lost {times} times with the message at sequence {floor} \
                 unsettled, and it cannot be set aside: {why}"
            ))),
            suspicion => {
                self.suspect = suspicion.map(|_| (floor, times));
                Ok(())
            }
        }
    }
}

/// Whether JSON has changed the entry's subject, which then no longer finds the entry.
pub(super) async fn is_mangled(api: &Api<'_>, entry: &Entry) -> Result<bool> {
    if !entry.subject.contains(char::REPLACEMENT_CHARACTER) {
        return Ok(false);
    }
    let found = api
        .next_entry(entry.seq, std::slice::from_ref(&entry.subject))
        .await?;
    Ok(found.is_none_or(|found| found.seq != entry.seq))
}

/// The server finds a pending delivery by its stream sequence alone.
pub(super) fn receipt(api: &Api<'_>, consumer: &Consumer, number: u64) -> Receipt {
    let (stream, name, delivery) = (api.stream, &consumer.name, consumer.delivered.consumer_seq);
    let token = format!("$JS.ACK.{stream}.{name}.1.{number}.{delivery}.0.0").into();
    Receipt { number, token }
}

/// The part of a gap that is below the stream's oldest entry. Retention cuts only
/// there: a gap elsewhere is of entries that were deleted or replaced one by one.
pub(super) async fn explain_gap(
    session: Arc<Session>,
    gap: RangeInclusive<u64>,
) -> Result<Option<RangeInclusive<u64>>> {
    let api = session.broker().api().await?;
    let stream = api.info().await?;
    let lost = *gap.start()..=(stream.offsets().start - 1).min(*gap.end());
    let lost = Some(lost).filter(|lost| !lost.is_empty());
    session.record_loss(&api, &stream, lost.clone()).await;
    Ok(lost)
}
