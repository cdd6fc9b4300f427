//! Counts and logs the entries that a reader will never be given.

use std::ops::RangeInclusive;

use super::effects::Effects;
use super::notice::Notice;
use crate::feed::Received;

/// Returns why a job has Failed, if retention has dropped some.
pub(super) fn report(received: &Received, out: &mut Effects) -> Option<String> {
    let partition = received.partition.map(|it| it.number);
    let dropped = received.dropped.clone().map(|offsets| {
        let (first, last) = (offsets.start(), offsets.end());
        let of = partition.map_or(String::new(), |it| format!(" of partition {it}"));
        let why =
            format!("retention removed offsets {first} to {last}{of} before they were settled");
        out.count().dropped += count(&offsets);
        out.log(Notice::Dropped(partition, offsets, why.clone()));
        why
    });
    for offsets in &received.skipped {
        out.count().skipped += count(offsets);
        out.log(Notice::Skipped(partition, offsets.clone()));
    }
    dropped
}

fn count(offsets: &RangeInclusive<u64>) -> u64 {
    offsets.end().saturating_sub(*offsets.start()) + 1
}
