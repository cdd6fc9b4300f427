//! Publishes a window of units at a time, and matches the confirms to them.

use std::sync::Arc;

use async_nats::client::traits::Publisher as _;
use async_nats::message::OutboundMessage;
use async_nats::{Message, StatusCode, Subject, Subscriber};
use futures_util::StreamExt;
use serde::Deserialize;

use super::api::{Api, decode};
use super::broker::Broker;
use super::content::encode;
use super::fault::{Cause, Fault, Result};
use super::info::Stream;
use super::interest::Interest;
use super::routes::Routes;
use super::settings;
use crate::feed::boxing::box_methods;
use crate::feed::{Failures, FeedError, Publisher, Remedy};
use crate::unit::Unit;

/// What may be unconfirmed in one call. A stream drops what overflows its own queue.
const WINDOW_UNITS: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;

struct Sender {
    broker: Arc<Broker>,
    stream: Stream,
    routes: Routes,
    subject_is_key: bool,
}

pub(super) async fn open(broker: &Arc<Broker>) -> Result<Box<dyn Publisher>> {
    let api = broker.api().await?;
    let stream = broker.ensure(&api).await?;
    let routes = Routes::new(broker, &stream)?;
    settings::warn_of_stream(broker.feed(), &stream);
    if stream.needs_interest() {
        Interest::ensure(broker, &api, &stream, routes.subjects()).await?;
    }
    Ok(Box::new(Sender {
        broker: Arc::clone(broker),
        subject_is_key: stream.only_subject() != routes.subjects().first().map(Subject::as_str),
        routes,
        stream,
    }))
}

impl Publisher for Sender {
    box_methods!(Publisher for Sender: publish);
}

impl Sender {
    async fn publish(&self, units: &[Unit]) -> std::result::Result<Failures, FeedError> {
        self.broker.call(self.store(units)).await
    }
}

impl Sender {
    async fn store(&self, units: &[Unit]) -> Result<Failures> {
        let api = self.broker.api().await?;
        if !self.stream.needs_interest() {
            return self.send(&api, units).await;
        }
        let interest =
            Interest::ensure(&self.broker, &api, &self.stream, self.routes.subjects()).await?;
        let failures = self.send(&api, units).await?;
        interest.confirm(&api).await?;
        Ok(failures)
    }

    async fn send(&self, api: &Api<'_>, units: &[Unit]) -> Result<Failures> {
        let subjects: Vec<_> = units.iter().map(|unit| self.routes.of(unit)).collect();
        let first = subjects.first().map_or(api.stream, |it| it.as_str());
        let inbox = api.link.client.new_inbox();
        let listen = async {
            let confirms = api.link.client.subscribe(format!("{inbox}.*")).await;
            confirms.map_err(Fault::passing)
        };
        let mut call = Call {
            sender: self,
            api,
            confirms: api.link.guard(first, listen).await?,
            inbox,
            units,
            subjects: &subjects,
            sizes: Vec::with_capacity(units.len()),
            out: (0, 0),
            failures: Failures::new(),
        };
        while !call.is_done() {
            if let Err(fault) = api.link.guard(call.awaited(), call.advance()).await {
                if fault.cause == Cause::Unheard {
                    self.broker.ensure(api).await?;
                }
                return Err(fault);
            }
        }
        call.failures.sort_by_key(|(index, _)| *index);
        Ok(call.failures)
    }
}

struct Call<'a> {
    sender: &'a Sender,
    api: &'a Api<'a>,
    inbox: String,
    confirms: Subscriber,
    units: &'a [Unit],
    subjects: &'a [&'a Subject],
    /// For each unit taken so far, its size while it is unconfirmed.
    sizes: Vec<Option<usize>>,
    /// The unconfirmed units and their bytes.
    out: (usize, usize),
    failures: Failures,
}

impl<'a> Call<'a> {
    /// The subject of the oldest unit that is not confirmed.
    fn awaited(&self) -> &'a str {
        let oldest = self.sizes.iter().position(Option::is_some);
        let subject = self.subjects.get(oldest.unwrap_or(self.sizes.len()));
        subject.map_or(self.api.stream, |it| it.as_str())
    }

    fn is_done(&self) -> bool {
        self.sizes.len() == self.units.len() && self.out.0 == 0
    }

    /// Fills the window, and waits until half of it is confirmed.
    async fn advance(&mut self) -> Result<()> {
        while self.out.0 < WINDOW_UNITS && self.out.1 < WINDOW_BYTES {
            let Some(unit) = self.units.get(self.sizes.len()) else {
                break;
            };
            let size = self.send(unit).await?;
            self.sizes.push(size);
        }
        let half = self.out.0 / 2;
        while self.out.0 > half {
            let confirm = self.confirms.next().await;
            self.confirmed(&confirm.ok_or_else(|| Fault::passing("the connection was closed"))?)?;
        }
        Ok(())
    }

    async fn send(&mut self, unit: &Unit) -> Result<Option<usize>> {
        let (client, index) = (&self.api.link.client, self.sizes.len());
        let (headers, payload, size) = encode(unit, self.sender.subject_is_key);
        let most = client.max_payload();
        if size > most {
            let why =
                format!("a unit of {size} bytes is over the server's `max_payload` of {most}");
            self.fail(index, Fault::new(Remedy::Skip, why));
            return Ok(None);
        }
        let message = OutboundMessage {
            subject: self.subjects[index].clone(),
            reply: Some(format!("{}.{index}", self.inbox).into()),
            payload,
            headers: Some(headers),
        };
        let sent = client.publish_message(message).await;
        sent.map_err(Fault::passing)?;
        self.out = (self.out.0 + 1, self.out.1 + size);
        Ok(Some(size))
    }

    fn confirmed(&mut self, confirm: &Message) -> Result<()> {
        #[derive(Deserialize)]
        struct Stored {
            stream: String,
        }
        if confirm.status == Some(StatusCode::NO_RESPONDERS) {
            return Err(Fault::unheard(self.awaited()));
        }
        let refusal = match decode::<Stored>(&confirm.payload) {
            Ok(stored) if stored.stream == self.api.stream => None,
            Ok(Stored { stream }) => {
                let why = format!("its subject now belongs to the stream {stream:?}");
                return Err(Fault::fatal(why));
            }
            // A plain subscriber to the subject may answer too.
            Err(fault) if fault.cause == Cause::Other => return Ok(()),
            Err(fault) => Some(fault),
        };
        let index = confirm.subject.rsplit('.').next();
        let index = index.and_then(|index| index.parse::<usize>().ok());
        let size = index.and_then(|index| self.sizes.get_mut(index)?.take());
        if let Some((index, size)) = index.zip(size) {
            self.out = (self.out.0 - 1, self.out.1 - size);
            if let Some(fault) = refusal {
                self.fail(index, fault.during("a unit was not stored"));
            }
        }
        Ok(())
    }

    fn fail(&mut self, index: usize, fault: Fault) {
        let error = fault.of(self.sender.broker.feed());
        self.failures.push((index, error));
    }
}
