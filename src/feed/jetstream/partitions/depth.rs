//! Counts what each partition has not settled.
//!
//! A job asks several times a second, when most partitions have nothing left. So what one
//! answer has shown is kept, and a drained partition costs no request until the stream grows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use jiff::Timestamp;

use super::agreement::MOST_LISTED;
use super::beginning::Beginning;
use super::consumers;
use super::context::Context;
use super::cursor::{Cursor, survey};
use super::name::ConsumerName;
use super::record_cache::RecordCache;
use super::registry::Registry;
use crate::feed::jetstream::api::{Api, in_bulk};
use crate::feed::jetstream::consumer;
use crate::feed::jetstream::fault::Result;
use crate::feed::jetstream::info::{Stream, fits};
use crate::feed::jetstream::lock::lock;
use crate::feed::{Depth, Durable, Start};

/// What is known of each durable that exists.
#[derive(Default)]
pub struct Depths(Mutex<HashMap<String, Known>>);

#[derive(Clone, Default)]
struct Known {
    records: RecordCache,
    positions: HashMap<u32, Position>,
}

#[derive(Clone, Copy)]
struct Position {
    lineage: u32,
    /// Nothing below it is unsettled.
    offset: u64,
    /// An unsettled entry was found there. Otherwise it was the stream's end.
    is_entry: bool,
}

impl Depths {
    pub async fn read(
        &self,
        context: &Context,
        durable: &Durable,
        only: Option<u32>,
    ) -> Result<Vec<Depth>> {
        let (broker, partitions) = (context.broker(), context.partitions(only));
        let api = broker.api().await?;
        let Some(stream) = broker.find(&api).await? else {
            return Ok(partitions.iter().map(|&it| empty(context, it)).collect());
        };
        context.glance(&api, &stream).await?;
        let (listing, beginning) = survey(context, &api, &stream, durable).await?;
        let mut known = Known::default();
        if listing.any().is_some() {
            known = lock(&self.0)
                .get(&durable.name)
                .cloned()
                .unwrap_or_default();
            let (registry, count) = (Registry::new(&api, &durable.name), context.layout().count());
            let now = stream.ts.unwrap_or_else(Timestamp::now);
            known.records.refresh(&registry, count, now).await?;
        }
        let is_from_oldest = |it: &Beginning| it.lineage().origin <= stream.offsets().start;
        let can_list = stream.state.num_subjects <= MOST_LISTED;
        let subjects = match can_list && beginning.as_ref().is_some_and(is_from_oldest) {
            true => Some(api.subjects(">").await?),
            false => None,
        };
        let reading = Reading {
            context,
            api: &api,
            stream: &stream,
            durable,
            known: &known,
            beginning,
            subjects,
        };
        let reads = partitions
            .iter()
            .map(|&it| reading.partition(it, listing.get(it)));
        let (depths, positions): (_, Vec<_>) = in_bulk(reads.collect()).await?.into_iter().unzip();
        let found = partitions.into_iter().zip(positions);
        (known.positions).extend(found.filter_map(|(at, it)| Some((at, it?))));
        match listing.any() {
            Some(_) => lock(&self.0).insert(durable.name.clone(), known),
            None => lock(&self.0).remove(&durable.name),
        };
        Ok(depths)
    }
}

fn empty(context: &Context, partition: u32) -> Depth {
    Depth::new(format!("{}/{partition}", context.broker().feed()), false)
}

/// What the partitions of one read share.
struct Reading<'a> {
    context: &'a Context,
    api: &'a Api<'a>,
    stream: &'a Stream,
    durable: &'a Durable,
    known: &'a Known,
    beginning: Option<Beginning>,
    /// The count of each subject's entries, if the durable would begin at the oldest.
    subjects: Option<BTreeMap<String, u64>>,
}

impl Reading<'_> {
    async fn partition(
        &self,
        partition: u32,
        name: Option<&ConsumerName>,
    ) -> Result<(Depth, Option<Position>)> {
        let mut depth = empty(self.context, partition);
        let position = match (name, &self.beginning) {
            (Some(name), _) => Some(self.count(name, &mut depth).await?),
            (None, Some(beginning)) => {
                self.count_new(partition, beginning, &mut depth).await?;
                None
            }
            (None, None) => None,
        };
        Ok((depth, position))
    }

    async fn count(&self, name: &ConsumerName, depth: &mut Depth) -> Result<Position> {
        let (records, offsets) = (&self.known.records, self.stream.offsets());
        let record = records.get(name.partition).filter(|it| it.is_about(name));
        depth.owner = record.and_then(|it| records.owner(it)).map(Into::into);
        let before = |name: &ConsumerName| {
            let position = self.known.positions.get(&name.partition).copied();
            position.filter(|it| it.lineage == name.lineage && it.offset <= offsets.end)
        };
        if let Some(drained) = before(name).filter(|it| it.offset == offsets.end && !it.is_entry) {
            depth.position = Some(drained.offset);
            return Ok(drained);
        }
        let (name, consumer) = consumers::read(self.api, name).await?;
        let wanted = (self.context.layout()).filters(name.partition, &self.durable.subjects);
        consumers::validate(&consumer, &self.durable.name, wanted)?;
        let cursor = Cursor::of(&name, &consumer, record);
        let oldest = self.oldest(&cursor, before(&name)).await?;
        if oldest.is_some() {
            let (floor, sent) = (consumers::floor(&consumer), consumer.delivered.stream_seq);
            let settled = |through| cursor.settled().count(floor.max(offsets.start), through);
            let counted = consumer.num_pending + consumer.num_ack_pending;
            // A consumer's own count follows a publish only after its confirm.
            let total = counted.saturating_sub(settled(u64::MAX)).max(1);
            if depth.owner.is_some() {
                depth.in_flight = total.min(consumer.num_ack_pending.saturating_sub(settled(sent)));
            }
            depth.visible = total - depth.in_flight;
        }
        let offset = oldest.unwrap_or(offsets.end);
        depth.position = Some(offset);
        Ok(Position {
            lineage: name.lineage,
            offset,
            is_entry: oldest.is_some(),
        })
    }

    /// The offset of the oldest unsettled entry.
    async fn oldest(&self, cursor: &Cursor, before: Option<Position>) -> Result<Option<u64>> {
        let offsets = self.stream.offsets();
        let from = before.map_or(0, |it| it.offset).max(offsets.start);
        let from = cursor.settled().skip(from);
        let was_found = before.is_some_and(|it| it.is_entry && it.offset == from);
        if (was_found || cursor.filters().is_empty()) && !self.stream.has_gaps() {
            return Ok((from < offsets.end).then_some(from));
        }
        let entry = cursor.next(self.api, self.stream, from).await?;
        Ok(entry.map(|entry| entry.seq))
    }

    /// Counts for a partition that has no consumer yet.
    async fn count_new(
        &self,
        partition: u32,
        beginning: &Beginning,
        depth: &mut Depth,
    ) -> Result<()> {
        let filters = beginning.filters(self.context.layout(), partition);
        let cursor = Cursor::at(filters.clone(), beginning.lineage().origin);
        let end = self.stream.offsets().end;
        let Some(oldest) = self.oldest(&cursor, None).await? else {
            depth.position = Some(end);
            return Ok(());
        };
        let count = if filters.is_empty() && !self.stream.has_gaps() {
            end.saturating_sub(oldest)
        } else if let Some(subjects) = &self.subjects {
            let is_taken =
                |subject| filters.is_empty() || filters.iter().any(|it| fits(it, subject));
            let taken = subjects.iter().filter(|(subject, _)| is_taken(subject));
            taken.map(|(_, count)| count).sum()
        } else {
            let mut probe = Durable::new(&self.durable.name);
            (probe.start, probe.subjects) = (Start::Offset(oldest), filters);
            consumer::temporary(self.api, self.stream, &probe)
                .await?
                .num_pending
        };
        (depth.visible, depth.position) = (count.max(1), Some(oldest));
        Ok(())
    }
}
