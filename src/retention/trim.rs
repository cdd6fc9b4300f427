//! Finds how far a log may be trimmed. The feed reads the timestamps and does the trimming.

use std::ops::Range;

use jiff::Timestamp;

use super::{Keep, Policy, Statistics};

/// The most entries in one question.
const MAX_RANGE: u64 = 1024;

/// A log, as a round of trimming finds it.
#[derive(Clone, Debug)]
pub(crate) struct Log<'a> {
    pub now: Timestamp,
    /// From the oldest entry to one past the newest.
    pub offsets: Range<u64>,
    /// How many entries there are. Fewer than the offsets if the log has gaps,
    /// which makes [`Counted`](super::Counted) retain more and never less.
    pub length: u64,
    /// For each durable, the oldest offset that it has not settled.
    pub durables: &'a [u64],
}

impl Keep {
    /// The oldest offset to retain, or `log.offsets.end` if none. Moves the state on.
    ///
    /// `published` gives the time of the entry at an offset or, in a gap, of the next one.
    pub(crate) fn cut<E>(
        &mut self,
        log: Log<'_>,
        mut published: impl FnMut(u64) -> Result<Timestamp, E>,
    ) -> Result<u64, E> {
        let mut search = self.search(log);
        while let Some(offset) = search.wants() {
            search.answer(published(offset)?);
        }
        Ok(search.cut())
    }

    /// [`cut`](Self::cut) in steps, for a feed that must wait for timestamps:
    /// answer what the search wants until it wants nothing.
    pub(crate) fn search<'a>(&'a mut self, log: Log<'a>) -> Search<'a> {
        Search {
            keep: self,
            first: log.offsets.start,
            first_timestamp: None,
            width: 1,
            log,
        }
    }
}

/// A search for the cut. The range doubles while it is dropped and halves while
/// it is retained, so a round with nothing to drop reads one timestamp.
pub(crate) struct Search<'a> {
    keep: &'a mut Keep,
    log: Log<'a>,
    first: u64,
    first_timestamp: Option<Timestamp>,
    /// Zero once a single entry was retained.
    width: u64,
}

impl Search<'_> {
    /// The offset whose timestamp is needed next. `None` once the cut is found.
    pub fn wants(&self) -> Option<u64> {
        let open = self.width > 0 && self.first < self.log.offsets.end;
        open.then(|| self.first_timestamp.map_or(self.first, |_| self.last()))
    }

    /// Gives the timestamp that was wanted.
    pub fn answer(&mut self, timestamp: Timestamp) {
        let Some(offset) = self.wants() else { return };
        let first_timestamp = *self.first_timestamp.get_or_insert(timestamp);
        if offset != self.last() {
            return;
        }
        let statistics = Statistics {
            now: self.log.now,
            length: self.log.length,
            durables: self.log.durables,
            first_offset: self.first,
            last_offset: offset,
            first_timestamp,
            last_timestamp: timestamp,
            newer: self
                .log
                .length
                .saturating_sub(offset - self.log.offsets.start + 1),
        };
        let entries = statistics.entries();
        let (next, retained) = self.keep.retain(self.keep.clone(), &statistics);
        if entries > 1 && (retained || self.keep.divides(self.keep, &statistics)) {
            self.width = entries / 2;
            return;
        }
        *self.keep = next;
        if retained {
            self.width = 0;
        } else {
            self.first = offset + 1;
            self.first_timestamp = None;
            self.width = (entries * 2).min(MAX_RANGE);
        }
    }

    /// Every offset below this may be dropped, also if the search is left unfinished.
    pub fn cut(&self) -> u64 {
        self.first
    }

    fn last(&self) -> u64 {
        self.first
            .saturating_add(self.width)
            .min(self.log.offsets.end)
            - 1
    }
}
