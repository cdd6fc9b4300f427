//! The arithmetic of offsets that a reader never sees, and the words for them. It does no I/O.
//!
//! Over AMQP 0-9-1, RabbitMQ 4 passes a reader over compressed sub-entry batches and over
//! its own bookkeeping entries. Between two deliveries that shows as a jump in the offsets.
//! At either end of the stream it shows only in the message count, which includes them.

use std::ops::RangeInclusive;

/// A new segment begins with one entry of the broker's own.
const SEGMENT_CHANGE: u64 = 1;

/// Whether the offsets from `from` up to `to` are more than a segment change explains.
pub(super) fn is_gap(from: u64, to: u64) -> bool {
    to.saturating_sub(from) > SEGMENT_CHANGE
}

/// The offsets from `from` up to `to`, if they are a gap.
pub(super) fn between(from: u64, to: u64) -> Option<RangeInclusive<u64>> {
    is_gap(from, to).then(|| from..=to - 1)
}

/// What a stream delivers, beside what it counts.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The oldest offset that it delivers.
    pub oldest: u64,
    /// One past the newest offset that it delivers.
    pub end: u64,
    /// Its message count, which is the number of offsets that it retains.
    pub count: u64,
}

impl Extent {
    /// Whether the count is high enough for the stream to begin at offset 0 still.
    pub fn is_untrimmed(self) -> bool {
        self.count >= self.end
    }

    /// How many retained offsets lie outside the delivered ones, less the first segment's
    /// own entry. In a trimmed stream nothing says at which end they lie.
    fn surplus(self) -> u64 {
        let delivered = self.end.saturating_sub(self.oldest);
        self.count.saturating_sub(delivered + SEGMENT_CHANGE)
    }

    /// The gap before the oldest entry that is delivered.
    pub fn leading_gap(self) -> Option<RangeInclusive<u64>> {
        let hidden = if self.is_untrimmed() {
            self.oldest
        } else {
            self.surplus()
        };
        between(self.oldest.saturating_sub(hidden), self.oldest)
    }

    /// The gap after the newest entry that is delivered.
    pub fn trailing_gap(self) -> Option<RangeInclusive<u64>> {
        let hidden = if self.is_untrimmed() {
            self.count - self.end
        } else {
            self.surplus()
        };
        between(self.end, self.end.saturating_add(hidden))
    }
}

/// Why a pipeline with `gaps = "fail"` has failed.
pub(super) fn failure(gap: &RangeInclusive<u64>) -> String {
    format!(
        "RabbitMQ does not deliver offsets {} to {} over AMQP 0-9-1, and `gaps` is \"fail\"; they may hold \
         a compressed sub-entry batch; to go on without them, `seek` past them or set `gaps = \"warn\"`",
        gap.start(),
        gap.end()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_shows_gaps_at_the_ends_and_no_segment_change() {
        for ((oldest, end, count), leading, trailing) in [
            ((0, 10, 10), None, None),
            ((0, 10, 0), None, None),
            ((0, 10, 11), None, None),
            ((501, 600, 100), None, None),
            ((501, 600, 101), None, None),
            ((100, 110, 110), Some(0..=99), None),
            ((0, 10, 110), None, Some(10..=109)),
            ((100, 110, 160), Some(0..=99), Some(110..=159)),
            ((501, 600, 150), Some(451..=500), Some(600..=649)),
        ] {
            let extent = Extent { oldest, end, count };
            assert_eq!(
                (extent.leading_gap(), extent.trailing_gap()),
                (leading, trailing)
            );
        }
    }
}
