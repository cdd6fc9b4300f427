//! Finds the record of a unit that is waiting, parked or dead.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::print::{self, Digest};
use super::records::Record;
use crate::feed::Feed;
use crate::unit::{LogPlace, Unit};

/// Gives each entry of a log a number that no other has.
#[derive(Clone, Copy)]
pub(super) enum Numbering {
    ByOffset,
    ByPartitionAndOffset,
}

impl Numbering {
    pub fn of(feed: &dyn Feed) -> Self {
        match feed.terms().offsets_by_partition {
            true => Self::ByPartitionAndOffset,
            false => Self::ByOffset,
        }
    }

    pub fn of_unit(self, unit: &Unit) -> Option<u64> {
        self.number(unit.partition, unit.offset?)
    }

    /// For what [`source_of`] has read. A partition's name ends in its number, as in `orders-3`.
    pub fn of_source(self, (log, offset): (&str, u64)) -> Option<u64> {
        let partition = log.rsplit_once('-').and_then(|(_, it)| it.parse().ok());
        self.number(partition, offset)
    }

    /// The offsets of those numbers that lie in this partition, or in a whole log that counts as one.
    pub fn offsets(self, numbers: &BTreeSet<u64>, partition: Option<u32>) -> Vec<u64> {
        let offset = |number: &u64| match self {
            Self::ByOffset => Some(*number),
            Self::ByPartitionAndOffset => {
                let place = LogPlace::of_number(*number);
                (Some(place.partition) == partition).then_some(place.offset)
            }
        };
        numbers.iter().filter_map(offset).collect()
    }

    fn number(self, partition: Option<u32>, offset: u64) -> Option<u64> {
        match self {
            Self::ByOffset => Some(offset),
            Self::ByPartitionAndOffset => {
                partition.map(|partition| LogPlace { partition, offset }.number())
            }
        }
    }
}

/// What a unit says of where it came from.
pub(super) struct Clue<'a> {
    /// Its source's place in the input's log, by that log's [`Numbering`].
    pub offset: Option<u64>,
    /// `None` once a step or a handler may have changed it.
    pub body: Option<&'a [u8]>,
}

pub(super) struct Tracer<'a> {
    records: &'a mut [Record],
    by_offset: HashMap<u64, usize>,
    /// The records whose offsets are not known, by body and then the newest first.
    by_body: Vec<usize>,
    /// How many of a body's records have been found, by the place of the first in `by_body`.
    found: HashMap<usize, usize>,
    /// Records with one body and different headers, of which some unknown one has been found.
    confused: Vec<usize>,
}

impl<'a> Tracer<'a> {
    pub fn new(records: &'a mut [Record]) -> Self {
        let offsets = records.iter().map(|record| record.offset).zip(0..);
        let mut by_body: Vec<_> = (0..records.len()).rev().collect();
        by_body.retain(|at| records[*at].offset.is_none());
        by_body.sort_by_key(|at| records[*at].print.body);
        Self {
            by_offset: offsets.filter_map(|(it, at)| Some((it?, at))).collect(),
            by_body,
            found: HashMap::default(),
            confused: Vec::new(),
            records,
        }
    }

    pub fn trace(&mut self, clue: &Clue<'_>) -> Option<usize> {
        let body = clue.body.map(print::digest);
        if let Some(&at) = clue.offset.and_then(|offset| self.by_offset.get(&offset))
            && body.is_none_or(|body| body == self.records[at].print.body)
        {
            return Some(at);
        }
        let at = self.next_twin(body?)?;
        if let Some(offset) = clue.offset {
            self.by_offset.insert(offset, at);
            self.records[at].offset.get_or_insert(offset);
        }
        Some(at)
    }

    /// Where a publish was repeated there are more units than records, and the last record takes the rest.
    fn next_twin(&mut self, body: Digest) -> Option<usize> {
        let print = |at: &usize| self.records[*at].print;
        let start = self.by_body.partition_point(|at| print(at).body < body);
        let end = self.by_body.partition_point(|at| print(at).body <= body);
        let twins = &self.by_body[start..end];
        let last = twins.last()?;
        let found = self.found.entry(start).or_default();
        if *found == 0
            && twins
                .iter()
                .any(|at| print(at).labels != print(last).labels)
        {
            self.confused.extend(twins);
        }
        *found += 1;
        Some(*twins.get(*found - 1).unwrap_or(last))
    }

    pub fn into_confused(self) -> Vec<usize> {
        self.confused
    }
}

/// Splits an id such as `orders@k3f9x2:41#split.0` into its log, its offset, and whether it is of a part.
pub(super) fn source_of(id: &str) -> (Option<(&str, u64)>, bool) {
    let source = id.match_indices(':').rev().find_map(|(at, _)| {
        let offset = id[at + 1..].split('#').next()?.parse().ok()?;
        Some((&id[..at], offset))
    });
    (source, id.contains('#'))
}
