//! Decides how many chunks to ask for. Credit counts chunks, whose size only the past suggests.

use crate::feed::Credit;

/// Chunks of one message come no faster with more, and all that is asked for may have to be dropped.
const MAX_CHUNKS: usize = 512;
/// A stream reads no faster with more bytes on their way.
const MAX_TARGET: usize = 4 << 20;
/// How far chunks may outgrow their estimate before some are dropped.
const TOLERANCE: usize = 3;
/// An estimate rises at once, and falls by one part in this many with each smaller chunk.
const DECAY: usize = 8;

pub(super) struct Window {
    target: Credit,
    /// What a chunk is expected to hold.
    estimate: Credit,
    /// How many chunks have been taken. The window grows no faster.
    taken: usize,
    /// How many have been asked for and not taken.
    asked: usize,
}

impl Window {
    /// The window of a new subscription, which has asked for one chunk.
    pub fn new(hold: Credit) -> Self {
        Self {
            target: Credit {
                units: hold.units,
                bytes: Self::limit(hold) / TOLERANCE,
            },
            estimate: Credit { units: 1, bytes: 1 },
            taken: 0,
            asked: 1,
        }
    }

    /// With more bytes than this at hand, no further chunk is kept.
    pub fn limit(hold: Credit) -> usize {
        (hold.bytes / 2).min(TOLERANCE * MAX_TARGET)
    }

    pub fn took(&mut self, chunk: Credit) {
        let follow =
            |estimate: usize, seen: usize| (estimate - estimate.div_ceil(DECAY)).max(seen).max(1);
        self.estimate = Credit {
            units: follow(self.estimate.units, chunk.units),
            bytes: follow(self.estimate.bytes, chunk.bytes),
        };
        self.taken = self.taken.saturating_add(1);
        self.asked = self.asked.saturating_sub(1);
    }

    /// How many more chunks to ask for now. `is_reading` says that one is still being decoded.
    pub fn grant(&mut self, is_reading: bool) -> u16 {
        let fitting = (self.target.bytes / self.estimate.bytes)
            .min(self.target.units / self.estimate.units)
            .min(self.taken);
        let size = (fitting + 1).min(MAX_CHUNKS);
        let free = size.saturating_sub(self.asked + usize::from(is_reading));
        // Each grant costs the broker about as much as a small chunk does.
        if free < size.div_ceil(4) {
            return 0;
        }
        self.asked += free;
        free as u16
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_never_stalls_and_asks_for_no_more_than_fits(
            hold in (1..20_000usize, 0..1usize << 27),
            chunks in prop::collection::vec((0..2000usize, 1..1usize << 22), 1..20),
            repeats in 1..600usize,
        ) {
            let hold = Credit { units: hold.0, bytes: hold.1 };
            let mut window = Window::new(hold);
            for (units, bytes) in chunks {
                for _ in 0..repeats {
                    prop_assert!(window.asked > 0);
                    window.took(Credit { units, bytes });
                    if window.grant(true) + window.grant(false) > 0 {
                        prop_assert!((window.asked - 1) * bytes <= Window::limit(hold));
                        prop_assert!((window.asked - 1) * units <= hold.units);
                    }
                }
            }
        }
    }
}
