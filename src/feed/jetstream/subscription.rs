//! Opens a subscription: finds or makes the consumer, checks it, and picks the reader.

use std::sync::Arc;

use super::broker::Broker;
use super::content::Decoder;
use super::fault::Result;
use super::in_order::InOrder;
use super::inbox::PullInbox;
use super::info::limit;
use super::reader::Puller;
use super::rivals::{Rivals, Warned};
use super::session::{MAX_DELAY, Session};
use super::{consumer, inspect, settings};
use crate::feed::{Limits, Reader, Subscribe, Subscription};

pub(super) async fn open(
    broker: &Arc<Broker>,
    request: &Subscribe,
    warned: &Warned,
) -> Result<Subscription> {
    let (api, durable) = (broker.api().await?, &request.durable);
    let stream = broker.ensure(&api).await?;
    let consumer = consumer::ensure(broker, &api, durable).await?;
    settings::validate(&consumer, durable, api.link.version())?;
    settings::warn_of_stream(broker.feed(), &stream);
    settings::warn_of_durable(broker.feed(), &stream, &durable.name, Some(&consumer));
    let recorded = consumer::recorded_start(&consumer);
    durable
        .start
        .report_unused(broker.feed(), &durable.name, recorded);
    broker.starts().note(&consumer);
    let session = Session::new(broker, &api, &consumer);
    let inbox = PullInbox::open(&api, &stream, &consumer).await?;
    let dropped = inspect::overtaken(&api, &stream, &consumer).await?;
    session.record_loss(&api, &stream, dropped.clone()).await;
    let decoder = Decoder::new(api.stream, &stream);
    let mut reader = Puller::new(&session, &consumer, inbox, decoder, dropped);
    reader.watch_for(Rivals::new(broker.feed(), api.stream, request, warned));
    let reader: Box<dyn Reader> = match request.in_order {
        true => Box::new(InOrder::new(reader, &session)),
        false => Box::new(reader),
    };
    Ok(Subscription {
        reader,
        settler: session,
        limits: Limits {
            lease: Some(consumer.lease()),
            max_out: limit(consumer.config.max_ack_pending),
            // Under `max_deliver`, each delay would use up one of a unit's deliveries.
            max_delay: (consumer.config.max_deliver <= 0).then_some(MAX_DELAY),
            ..Limits::default()
        },
    })
}
