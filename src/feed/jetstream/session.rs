//! A subscription to one consumer, which outlasts connections, and its settler.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use async_nats::client::traits::Publisher as _;
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use jiff::Timestamp;

use super::api::Api;
use super::broker::Broker;
use super::fault::{Cause, Fault, Result, code, optional};
use super::held::Held;
use super::info::{Consumer, Stream};
use super::link::Link;
use super::lock::lock;
use super::{bucket, settings};
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Receipt, Remedy, Settlement, Settler};

/// The server sets no limit. This one keeps a delay within its 64 bits of nanoseconds.
pub(super) const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// How much of a reason goes into the server's advisory, in characters.
const MAX_REASON: usize = 256;

pub(super) struct Session {
    broker: Arc<Broker>,
    durable: String,
    /// Tells this consumer from a later one of its name, on which our receipts mean other units.
    created: Timestamp,
    /// The connection on which that was last checked.
    verified: Mutex<Weak<Link>>,
    held: Mutex<Held>,
}

impl Session {
    pub fn new(broker: &Arc<Broker>, api: &Api<'_>, consumer: &Consumer) -> Arc<Self> {
        Arc::new(Self {
            broker: Arc::clone(broker),
            durable: consumer.name.clone(),
            created: consumer.created,
            verified: Mutex::new(Arc::downgrade(&api.link)),
            held: Mutex::default(),
        })
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    pub fn durable(&self) -> &str {
        &self.durable
    }

    pub fn held(&self) -> MutexGuard<'_, Held> {
        lock(&self.held)
    }

    /// Reads the consumer, and makes sure that it can be pulled from now.
    pub async fn readable(&self, api: &Api<'_>) -> Result<Consumer> {
        let consumer = self.verify(api).await?;
        settings::validate_safety(&consumer, api.link.version())?;
        match consumer.config.pause_until.filter(|_| consumer.paused) {
            None => Ok(consumer),
            Some(end) => Err(Fault::passing(format!(
                "the consumer `{}` of the stream `{}` is paused until {end:.0}",
                self.durable, api.stream
            ))),
        }
    }

    /// Reads the consumer, and makes sure that it is still the one that was opened.
    async fn verify(&self, api: &Api<'_>) -> Result<Consumer> {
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
    pub async fn record_loss(
        &self,
        api: &Api<'_>,
        stream: &Stream,
        lost: Option<RangeInclusive<u64>>,
    ) {
        bucket::share_loss(&self.broker, api, stream, &self.durable, lost).await;
    }

    /// Acknowledges deliveries that the pipeline never sees. If that fails, they come again.
    pub fn ack_in_background(self: &Arc<Self>, receipts: Vec<Receipt>) {
        let session = Arc::clone(self);
        tokio::spawn(async move { session.send_acks(ack, &receipts).await.ok() });
    }

    /// Ends these deliveries for good.
    async fn finish(
        &self,
        payload: impl Fn(&Link, usize) -> Bytes,
        receipts: &[Receipt],
    ) -> Result<Failures> {
        let newest = self.held().newest(receipts);
        let failures = self.send_acks(payload, &newest).await?;
        self.held().finish(receipts);
        Ok(failures)
    }

    pub async fn give_back(&self, delay: Duration, receipts: &[Receipt]) -> Result<Failures> {
        let nak: Bytes = match MAX_DELAY.min(delay).as_nanos() {
            0 => "-NAK".into(),
            delay => format!(r#"-NAK {{"delay":{delay}}}"#).into(),
        };
        let newest = self.held().newest(receipts);
        // Released first, since the redelivery may come before the confirm.
        self.held().release(receipts);
        self.send_acks(|_, _| nak.clone(), &newest).await
    }

    /// Sends each delivery's ack subject the payload for its index. The consumer
    /// takes them in order, so its answer to the last confirms them all.
    async fn send_acks(
        &self,
        payload: impl Fn(&Link, usize) -> Bytes,
        receipts: &[Receipt],
    ) -> Result<Failures> {
        let Some((last, others)) = receipts.split_last() else {
            return Ok(Failures::new());
        };
        let api = self.broker.api().await?;
        let link = &api.link;
        if lock(&self.verified).as_ptr() != Arc::as_ptr(link) {
            self.verify(&api).await?;
        }
        let last = subject(last)?;
        let send = async {
            for (index, receipt) in others.iter().enumerate() {
                let sent = link.client.publish_message(OutboundMessage {
                    subject: subject(receipt)?,
                    reply: None,
                    payload: payload(link, index),
                    headers: None,
                });
                sent.await.map_err(Fault::passing)?;
            }
            Ok(())
        };
        link.guard(&last, send).await?;
        let confirmed = link
            .request(&last, HeaderMap::new(), payload(link, others.len()))
            .await;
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

/// An empty message is an ack, and the shortest.
fn ack(_: &Link, _: usize) -> Bytes {
    Bytes::new()
}

fn term(link: &Link, reason: &str) -> Bytes {
    // An older server confirms a term with a reason, and ignores it.
    if !link.is_at_least([2, 10, 4]) {
        return "+TERM".into();
    }
    let short: String = reason.chars().take(MAX_REASON).collect();
    format!("+TERM {}", short.replace(char::is_control, " ")).into()
}

impl Settler for Session {
    box_methods!(Settler for Session: settle, terminate, renew);
}

impl Session {
    async fn settle(
        &self,
        how: &Settlement,
        receipts: &[Receipt],
    ) -> std::result::Result<Failures, FeedError> {
        let settle = async {
            match how {
                Settlement::Ack => self.finish(ack, receipts).await,
                Settlement::GiveBack(delay) => self.give_back(*delay, receipts).await,
                Settlement::Terminate(reason) => {
                    self.finish(|link, _| term(link, reason), receipts).await
                }
            }
        };
        self.broker.call(settle).await
    }

    async fn terminate(
        &self,
        receipts: &[Receipt],
        reasons: &[String],
    ) -> std::result::Result<Failures, FeedError> {
        let payload = |link: &Link, at: usize| term(link, reasons.get(at).map_or("", |it| it));
        self.broker.call(self.finish(payload, receipts)).await
    }

    async fn renew(&self, receipts: &[Receipt]) -> std::result::Result<Failures, FeedError> {
        let newest = self.held().newest(receipts);
        let in_progress = self.send_acks(|_, _| "+WPI".into(), &newest);
        self.broker.call(in_progress).await
    }
}
