//! What a reader does after trouble: look at the consumer, and find what it could not read.
//!
//! async-nats drops its connection on a message that it cannot parse, and does
//! not say why. So after every loss, what was on its way is read through the
//! API, which carries any bytes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::api::{Api, Consumer, Entry};
use super::content::Decoder;
use super::fault::{Fault, Result};
use super::reader::Tap;
use super::session::Session;
use super::survey;
use crate::feed::{Delivery, Receipt, Received};

/// What a search leaves unread comes again after its lease, and is searched for then.
const SEARCH: Duration = Duration::from_secs(3);
/// How many of the oldest unsettled entries are read. One that is redelivered ends up among them.
const OLDEST: usize = 16;
/// How many connections in a row may be lost over one entry.
const PATIENCE: u32 = 5;

/// What is known of the connections lost so far.
#[derive(Clone, Default)]
pub(super) struct Losses {
    /// The newest sequence that came over the last one, and how many more units were awaited.
    pub on_the_way: Option<(u64, usize)>,
    /// Unreadable entries that were handed on, and may not be settled yet.
    found: Vec<u64>,
    /// The oldest unsettled entry while it is under suspicion, and at how many losses it was.
    suspect: Option<(u64, u32)>,
}

pub(super) struct Recovered {
    pub tap: Tap,
    pub losses: Losses,
    pub received: Received,
}

pub(super) async fn recover(session: Arc<Session>, mut losses: Losses) -> Result<Recovered> {
    let api = session.broker.api().await?;
    let stream = api.info().await;
    let consumer = session.verify(&api).await?;
    let stream = stream?;
    let mut received = Received::default();
    if let Some(on_the_way) = losses.on_the_way.take()
        && consumer.num_ack_pending > 0
    {
        let decoder = Decoder::new(api.stream, &stream);
        received.deliveries = losses.search(&api, &consumer, decoder, on_the_way).await?;
    }
    received.dropped = survey::overtaken(&stream, &consumer);
    session
        .record(&api, &stream, received.dropped.clone())
        .await;
    Ok(Recovered {
        tap: Tap::open(&api, &stream, &consumer).await?,
        losses,
        received,
    })
}

impl Losses {
    async fn search(
        &mut self,
        api: &Api<'_>,
        consumer: &Consumer,
        mut decoder: Decoder,
        (seen, awaited): (u64, usize),
    ) -> Result<Vec<Delivery>> {
        let (floor, newest) = (consumer.floor(), consumer.delivered.stream_seq);
        self.found.retain(|&offset| offset >= floor);
        let end = Instant::now() + SEARCH;
        let (mut odd, mut next, mut suspicion) = (Vec::new(), floor, None);
        for (from, count) in [(floor, OLDEST), (seen + 1, awaited)] {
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
                let mangled = is_mangled(api, &entry)
                    .await?
                    .then_some("its subject is not UTF-8");
                let (unit, flaw) = decoder.stored(entry);
                let Some(flaw) = mangled.or(flaw) else {
                    continue;
                };
                if is_oldest {
                    suspicion = Some(flaw.to_owned());
                }
                if !self.found.contains(&offset) {
                    self.found.push(offset);
                    let mut delivery = Delivery::new(unit, receipt(api, consumer, offset));
                    let why = format!("the message at sequence {offset} cannot be read: {flaw}");
                    delivery.refused = Some(why.into());
                    odd.push(delivery);
                }
            }
        }
        self.suspect(floor, suspicion)?;
        Ok(odd)
    }

    fn suspect(&mut self, floor: u64, suspicion: Option<String>) -> Result<()> {
        let before = self.suspect.take().filter(|(offset, _)| *offset == floor);
        let times = before.map_or(1, |(_, times)| times + 1);
        match suspicion {
            Some(why) if times >= PATIENCE => Err(Fault::fatal(format!(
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
async fn is_mangled(api: &Api<'_>, entry: &Entry) -> Result<bool> {
    if !entry.subject.contains(char::REPLACEMENT_CHARACTER) {
        return Ok(false);
    }
    let found = api
        .next_entry(entry.seq, std::slice::from_ref(&entry.subject))
        .await?;
    Ok(found.is_none_or(|found| found.seq != entry.seq))
}

/// The server finds a pending delivery by its stream sequence alone.
fn receipt(api: &Api<'_>, consumer: &Consumer, number: u64) -> Receipt {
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
    let api = session.broker.api().await?;
    let stream = api.info().await?;
    let lost = *gap.start()..=(stream.offsets().start - 1).min(*gap.end());
    let lost = Some(lost).filter(|lost| !lost.is_empty());
    session.record(&api, &stream, lost.clone()).await;
    Ok(lost)
}
