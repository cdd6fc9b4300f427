//! Where a durable stands in one partition, for the calls that only read.

use super::beginning::Beginning;
use super::consumers::{self, Listing};
use super::context::Context;
use super::name::ConsumerName;
use super::records::PartitionRecord;
use super::settled::Settled;
use crate::feed::Durable;
use crate::feed::jetstream::api::Api;
use crate::feed::jetstream::fault::Result;
use crate::feed::jetstream::info::{Consumer, Entry, Stream};

pub struct Cursor {
    filters: Vec<String>,
    settled: Settled,
}

impl Cursor {
    /// One that has settled all below `floor`, and nothing else.
    pub fn at(filters: Vec<String>, floor: u64) -> Self {
        let settled = Settled::new(floor, Vec::new());
        Self { filters, settled }
    }

    pub fn of(name: &ConsumerName, consumer: &Consumer, record: Option<&PartitionRecord>) -> Self {
        let recorded = record.filter(|it| it.is_about(name));
        let settled = recorded.map(|it| it.settled.clone()).unwrap_or_default();
        let floor = consumers::floor(consumer).max(settled.floor());
        Self {
            filters: consumer.filters().to_vec(),
            settled: Settled::new(floor, settled.runs().to_vec()),
        }
    }

    pub fn filters(&self) -> &[String] {
        &self.filters
    }

    pub fn settled(&self) -> &Settled {
        &self.settled
    }

    /// The first unsettled entry from `from` on. The stream's newer entries need not be found.
    pub async fn next(&self, api: &Api<'_>, stream: &Stream, from: u64) -> Result<Option<Entry>> {
        let mut next = self.settled.skip(from);
        while next < stream.offsets().end
            && let Some(entry) = api.next_entry(next, &self.filters).await?
        {
            next = self.settled.skip(entry.seq);
            if next == entry.seq {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

/// The durable's consumers, and where those that it lacks would begin.
pub async fn survey(
    context: &Context,
    api: &Api<'_>,
    stream: &Stream,
    durable: &Durable,
) -> Result<(Listing, Option<Beginning>)> {
    let layout = context.layout();
    layout.refuse_subjects(durable)?;
    let listing = Listing::read(api, layout, &durable.name).await?;
    let beginning = match listing.missing().is_empty() {
        true => None,
        false => Some(Beginning::find(api, layout, stream, durable, &listing).await?),
    };
    Ok((listing, beginning))
}
