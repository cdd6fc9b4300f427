//! Turns bytes into units, since a prefetch counts only units.

/// About how many recent units the mean reflects.
const MEMORY: usize = 1024;

/// The mean size of recent units.
#[derive(Default)]
pub(super) struct Sizes {
    units: usize,
    bytes: usize,
}

impl Sizes {
    pub fn record(&mut self, units: usize, bytes: usize) {
        if self.units >= MEMORY {
            (self.units, self.bytes) = (self.units / 2, self.bytes / 2);
        }
        self.units += units;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// How many units fit in `bytes`, and at least one. `None` until a unit has been seen.
    pub fn fitting(&self, bytes: usize) -> Option<usize> {
        let mean = self.bytes.checked_div(self.units)?;
        Some((bytes / mean.max(1)).max(1))
    }
}
