//! One chunk of a stream, fetched to answer a question about it.

use std::ops::Range;
use std::time::Duration;

use super::chunk::Chunk;
use super::client::Client;
use super::decoder::Decoder;
use super::dialect::Dialect;
use super::records::Records;
use super::subscription::{Subscription, Wanted};
use crate::feed::amqp::fault::Result;
use crate::feed::amqp::stream_consumer::At;
use crate::unit::Unit;

/// A chunk that has been asked for. Where it begins is settled, though it may not be written yet.
pub(in super::super) struct Sample {
    subscription: Subscription,
    decoder: Decoder,
}

/// The chunk that came.
pub(in super::super) struct Sampled {
    chunk: Chunk,
    dialect: Dialect,
    decoder: Decoder,
}

impl Sample {
    /// Asks for the first chunk with messages from `at` on.
    pub async fn request(client: &Client, at: At) -> Result<Self> {
        let wanted = Wanted {
            at,
            credit: 1,
            limit: 0,
            with_bookkeeping: false,
        };
        Ok(Self {
            subscription: client.subscribe(wanted).await?,
            decoder: client.decoder(0),
        })
    }

    /// The chunk, if the broker has it or gets it within `patience`.
    pub async fn within(self, patience: Duration) -> Result<Option<Sampled>> {
        let dialect = self.subscription.dialect();
        let chunk = self.subscription.first_chunk(patience).await?;
        Ok(chunk.map(|chunk| Sampled {
            chunk,
            dialect,
            decoder: self.decoder,
        }))
    }
}

impl Sampled {
    pub fn offsets(&self) -> Range<u64> {
        self.chunk.header.offsets()
    }

    /// The unit that a reader would get at this offset, if it would get one.
    pub fn unit_at(mut self, offset: u64) -> Option<Unit> {
        let mut records = Records::of(self.chunk, offset, self.dialect, &self.decoder).ok()?;
        let record = records.next(&mut self.decoder).ok()??;
        (record.offset == offset).then_some(record.unit)
    }
}
