//! A subscription to one consumer, which outlasts connections, and its settler.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_nats::client::traits::Publisher as _;
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, Subject};
use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use super::api::{Api, Consumer, Stream, limit};
use super::broker::Broker;
use super::content::Decoder;
use super::fault::{Cause, Fault, Result, code, optional};
use super::link::Link;
use super::reader::{Puller, Tap};
use super::{bucket, consumer, lock, survey};
use crate::feed::{
    Durable, Failures, FeedError, Limits, Receipt, Remedy, Settlement, Settler, Subscription,
};

/// The server sets no limit. This one keeps a delay within its 64 bits of nanoseconds.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// How much of a reason goes into the server's advisory, in characters.
const MAX_REASON: usize = 256;

pub(super) struct Session {
    pub broker: Arc<Broker>,
    pub durable: String,
    /// Tells this consumer from a later one of its name, on which our receipts mean other units.
    created: Timestamp,
    /// The connection on which that was last looked at.
    verified: Mutex<Weak<Link>>,
}

pub(super) async fn open(broker: &Arc<Broker>, durable: &Durable) -> Result<Subscription> {
    let api = broker.api().await?;
    let stream = broker.ensure(&api).await?;
    let consumer = consumer::ensure(&api, durable).await?;
    consumer::vet(&consumer, durable)?;
    let session = Arc::new(Session {
        broker: Arc::clone(broker),
        durable: durable.name.clone(),
        created: consumer.created,
        verified: Mutex::new(Arc::downgrade(&api.link)),
    });
    let tap = Tap::open(&api, &stream, &consumer).await?;
    let dropped = survey::overtaken(&stream, &consumer);
    session.record(&api, &stream, dropped.clone()).await;
    let decoder = Decoder::new(api.stream, &stream);
    Ok(Subscription {
        reader: Box::new(Puller::new(Arc::clone(&session), tap, decoder, dropped)),
        settler: session,
        limits: Limits {
            lease: Some(consumer.lease()),
            max_out: limit(consumer.config.max_ack_pending),
            // Under `max_deliver`, each delay would use up one of a unit's deliveries.
            max_delay: (consumer.config.max_deliver <= 0).then_some(MAX_DELAY),
        },
    })
}

impl Session {
    /// Reads the consumer, and makes sure that it is still the one that was opened.
    pub async fn verify(&self, api: &Api<'_>) -> Result<Consumer> {
        let (name, stream) = (&self.durable, api.stream);
        match optional(api.consumer(name).await, &[code::NO_STREAM])? {
            None => Err(Fault::fatal(format!("the stream `{stream}` was deleted"))),
            Some(None) => Err(Fault::fatal(format!(
                "the consumer `{name}` of the stream `{stream}` was deleted"
            ))),
            Some(Some(consumer)) if is_apart(consumer.created, self.created) => Err(Fault::new(
                Remedy::Reopen,
                format!("the consumer `{name}` of the stream `{stream}` was replaced"),
            )),
            Some(Some(consumer)) => {
                *lock(&self.verified) = Arc::downgrade(&api.link);
                Ok(consumer)
            }
        }
    }

    /// Tells the durable's other workers of a loss, if this login may. This one knows anyway.
    pub async fn record(&self, api: &Api<'_>, stream: &Stream, lost: Option<RangeInclusive<u64>>) {
        if let Some(offsets) = lost
            && let Err(fault) = bucket::record_loss(api, stream, &self.durable, offsets).await
        {
            tracing::warn!(
                event = "loss_not_recorded",
                feed = self.broker.feed,
                "other workers will not learn of the entries that retention removed: {}",
                fault.message
            );
        }
    }

    /// Says `word` of each delivery. The consumer takes them in order, so its
    /// answer to the last confirms them all.
    async fn say(&self, word: impl Fn(&Link) -> Bytes, receipts: &[Receipt]) -> Result<Failures> {
        let Some((last, others)) = receipts.split_last() else {
            return Ok(Failures::new());
        };
        let api = self.broker.api().await?;
        let link = &api.link;
        if lock(&self.verified).as_ptr() != Arc::as_ptr(link) {
            self.verify(&api).await?;
        }
        let (word, last) = (word(link), subject(last)?);
        let send = async {
            for receipt in others {
                let sent = link.client.publish_message(OutboundMessage {
                    subject: subject(receipt)?,
                    reply: None,
                    payload: word.clone(),
                    headers: None,
                });
                sent.await.map_err(Fault::passing)?;
            }
            Ok(())
        };
        link.guard(&last, send).await?;
        let confirmed = link.request(&last, HeaderMap::new(), word).await;
        if matches!(&confirmed, Err(fault) if fault.cause == Cause::Unheard) {
            self.verify(&api).await?;
        }
        confirmed.map(|_| Failures::new())
    }
}

/// After a restart, a server gives the time when it stored the consumer, which is a moment later.
fn is_apart(one: Timestamp, other: Timestamp) -> bool {
    one.duration_since(other).unsigned_abs() > Duration::from_secs(1)
}

fn subject(receipt: &Receipt) -> Result<Subject> {
    Subject::from_utf8(receipt.token.clone()).map_err(Fault::fatal)
}

#[async_trait]
impl Settler for Session {
    async fn settle(
        &self,
        how: &Settlement,
        receipts: &[Receipt],
    ) -> std::result::Result<Failures, FeedError> {
        let word = |link: &Link| match how {
            // An empty message is an ack, and the shortest.
            Settlement::Ack => Bytes::new(),
            Settlement::GiveBack(delay) if delay.is_zero() => "-NAK".into(),
            Settlement::GiveBack(delay) => {
                format!(r#"-NAK {{"delay":{}}}"#, MAX_DELAY.min(*delay).as_nanos()).into()
            }
            Settlement::Terminate(reason) if link.is_at_least([2, 10, 4]) => {
                let short: String = reason.chars().take(MAX_REASON).collect();
                format!("+TERM {}", short.replace(char::is_control, " ")).into()
            }
            // An older server confirms a term with a reason, and ignores it.
            Settlement::Terminate(_) => "+TERM".into(),
        };
        self.broker.call(self.say(word, receipts)).await
    }

    async fn renew(&self, receipts: &[Receipt]) -> std::result::Result<Failures, FeedError> {
        let in_progress = self.say(|_| "+WPI".into(), receipts);
        self.broker.call(in_progress).await
    }
}
