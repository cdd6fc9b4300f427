//! Turns one stream's messages into units.

use std::borrow::Cow;
use std::sync::Arc;

use super::block::{Block, Lender};
use super::dialect::Dialect;
use super::header_values::name;
use super::message::Message;
use crate::feed::amqp::content;
use crate::unit::{Unit, UnitId};

pub(super) struct Decoder {
    feed: Arc<str>,
    stream: String,
    lender: Lender,
    /// Most messages have the routing key of the one before, and then share its text.
    last_key: Option<Arc<str>>,
}

impl Decoder {
    /// The bodies that it makes keep at most `lendable` bytes alive besides their own.
    pub fn new(feed: &Arc<str>, stream: &str, lendable: usize) -> Self {
        Self {
            feed: Arc::clone(feed),
            stream: stream.to_owned(),
            lender: Lender::new(lendable),
            last_key: None,
        }
    }

    pub fn block(&self, data: Vec<u8>) -> Block {
        self.lender.block(data)
    }

    /// The unit for `bytes`, which lie within `block`. `None`: they are no AMQP 1.0 message.
    pub fn unit(&mut self, dialect: Dialect, block: &Block, bytes: &[u8]) -> Option<Unit> {
        let mut message = Message::parse(bytes)?;
        let body = match std::mem::take(&mut message.body) {
            Cow::Borrowed(part) => block.body(part),
            Cow::Owned(joined) => joined.into_boxed_slice().into(),
        };
        if message.is_bare() {
            return Some(Unit::new(body));
        }
        let envelope = dialect.read(&message, bytes.len())?;
        let route = envelope.routing_key.unwrap_or(self.stream.as_bytes());
        let last_key = &mut self.last_key;
        let key = || {
            content::is_key(envelope.exchange, route, &self.stream).then(|| {
                let known = last_key.take().filter(|key| key.as_bytes() == route);
                Arc::clone(last_key.insert(known.unwrap_or_else(|| name(route).into())))
            })
        };
        let headers = envelope.headers.into_iter();
        Some(content::assemble(body, headers, &envelope.properties, key))
    }

    /// Gives a unit its offset, and an id if it has none.
    pub fn place(&self, unit: &mut Unit, offset: u64) {
        unit.offset = Some(offset);
        unit.id
            .get_or_insert_with(|| UnitId::at(&self.feed, offset));
    }
}
