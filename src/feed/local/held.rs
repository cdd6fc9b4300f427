//! The offsets that one subscription has been given and has not settled.
//!
//! The database cannot tell: a lease that lapses may pass to another worker and come back.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::feed::{Delivery, Receipt};

#[derive(Default)]
pub(super) struct HeldOffsets {
    /// The start of each range, by its end. No two overlap.
    ranges: BTreeMap<i64, i64>,
}

impl HeldOffsets {
    /// Takes out the deliveries that are held already, and notes the others.
    pub fn admit(&mut self, deliveries: &mut Vec<Delivery>) {
        let new = runs(deliveries.iter().map(|delivery| &delivery.receipt));
        if new.iter().any(|run| self.first_overlap(run).is_some()) {
            deliveries.retain(|delivery| {
                let offset = delivery.receipt.number.cast_signed();
                self.first_overlap(&(offset..offset + 1)).is_none()
            });
            self.release(&new);
        }
        self.ranges
            .extend(new.iter().map(|run| (run.end, run.start)));
    }

    pub fn release(&mut self, runs: &[Range<i64>]) {
        for run in runs {
            while let Some(held) = self.first_overlap(run) {
                self.ranges.remove(&held.end);
                let rest = [held.start..run.start, run.end..held.end];
                let rest = rest.into_iter().filter(|part| !part.is_empty());
                self.ranges.extend(rest.map(|part| (part.end, part.start)));
            }
        }
    }

    fn first_overlap(&self, run: &Range<i64>) -> Option<Range<i64>> {
        let (&end, &start) = self.ranges.range(run.start.checked_add(1)?..).next()?;
        (start < run.end).then_some(start..end)
    }
}

/// The receipts' offsets as ascending runs.
pub(super) fn runs<'a>(receipts: impl IntoIterator<Item = &'a Receipt>) -> Vec<Range<i64>> {
    let offsets = receipts
        .into_iter()
        .map(|receipt| receipt.number.cast_signed());
    let mut offsets: Vec<_> = offsets.collect();
    offsets.sort_unstable();
    let runs = offsets.chunk_by(|a, b| a.abs_diff(*b) <= 1);
    runs.map(|run| run[0]..run[run.len() - 1].saturating_add(1))
        .collect()
}
