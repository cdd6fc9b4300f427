//! Which units of a publish that was cut off are in the log.
//!
//! That may be more than were confirmed, and an output file would take a second copy for another unit.

use foldhash::HashMap;

use super::context::Context;
use super::journal::{Index, Journal};
use super::print::{self, Print};
use super::records::{Part, Record};
use crate::cli::Failure;
use crate::unit::Unit;

pub(super) struct CutOff<'a> {
    part: &'a Part,
    records: Vec<Record>,
}

impl<'a> CutOff<'a> {
    /// `None` unless the journal's last part can be read, and has not been confirmed.
    pub fn find(journal: &Journal, index: &'a Index) -> Option<Self> {
        let part = index.parts.last().filter(|part| !part.is_confirmed)?;
        let mut records = journal.records(index).ok()?;
        records.retain(|record| record.part + 1 == index.parts.len());
        Some(Self { part, records })
    }

    /// How many are there, in order from where it began.
    pub async fn stored_in_order(&self, context: &Context<'_>) -> Result<u64, Failure> {
        let (first, feed) = (context.chain.first(), context.chain.feed());
        // Only a local log does not exist until it is published to.
        let Some(start) = self.part.start.or(context.is_local(feed).then_some(0)) else {
            return Ok(0);
        };
        let mut stored = 0;
        let mut visit = |unit: Unit| {
            let is_next = |record: &Record| record.print.body == print::digest(&unit.body);
            if unit.offset == Some(start + stored as u64)
                && self.records.get(stored).is_some_and(is_next)
            {
                stored += 1;
            }
        };
        (context.peek(feed, &first.settings.durable, &mut visit)).await?;
        Ok(stored as u64)
    }

    /// For each unit, whether it has yet to be published. Each partition may have got to a different
    /// point of the input, so those beyond the `confirmed` are looked for by their content.
    pub async fn missing(
        &self,
        context: &Context<'_>,
        confirmed: u64,
    ) -> Result<Vec<bool>, Failure> {
        let (first, feed) = (context.chain.first(), context.chain.feed());
        let mut stored: HashMap<_, usize> = HashMap::default();
        let mut visit = |unit: Unit| {
            let own = (unit.partition).and_then(|it| self.part.starts.get(it as usize));
            let start = match self.part.starts.is_empty() {
                true => self.part.start,
                false => own.copied(),
            };
            if start.is_some_and(|start| unit.offset >= Some(start))
                && let Ok(print) = Print::of(&unit, None)
            {
                *stored.entry(print.content()).or_default() += 1;
            }
        };
        (context.peek(feed, &first.settings.durable, &mut visit)).await?;
        let is_missing = |(at, record): (u64, &Record)| {
            let left = stored.get_mut(&record.print.content());
            let found = left.filter(|left| **left > 0).map(|left| *left -= 1);
            found.is_none() && at >= confirmed
        };
        Ok((0..).zip(&self.records).map(is_missing).collect())
    }
}
