//! Follows the numbers that the server gives its deliveries, to notice one that went elsewhere.

pub(super) struct Numbering {
    last: u64,
    has_gap: bool,
}

impl Numbering {
    pub fn after(last: u64) -> Self {
        Self {
            last,
            has_gap: false,
        }
    }

    pub fn note(&mut self, number: u64) {
        self.has_gap |= number > self.last + 1;
        self.last = number;
    }

    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    pub fn note_gap(&mut self) {
        self.has_gap = true;
    }
}
