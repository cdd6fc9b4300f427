//! The bytes of a string. They are read as UTF-8, and any that are not are kept as they are.

use std::hash::{Hash, Hasher};

use crate::step::meter::{self, Limit, MAX_BYTES};

/// What the two allocations of a shared string take, beside its bytes.
const OVERHEAD: usize = 64;

pub(super) struct Text(Vec<u8>);

impl Text {
    pub fn new(bytes: Vec<u8>) -> Self {
        check_length(bytes.len());
        meter::hold(OVERHEAD + bytes.len());
        meter::touch(bytes.len());
        Self(bytes)
    }

    /// The caller is taken to go through all of them.
    pub fn bytes(&self) -> &[u8] {
        meter::touch(self.0.len());
        &self.0
    }

    pub fn append(&mut self, more: &[u8]) {
        check_length(self.0.len() + more.len());
        meter::hold(more.len());
        self.0.extend_from_slice(more);
    }
}

pub(super) fn check_length(bytes: usize) {
    if bytes > MAX_BYTES {
        meter::stop(Limit::String);
    }
}

/// Where each character begins.
pub(super) fn char_starts(bytes: &[u8]) -> impl Iterator<Item = usize> {
    (0..bytes.len()).filter(|at| *at == 0 || bytes[*at] & 0xc0 != 0x80)
}

impl Clone for Text {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        meter::release(OVERHEAD + self.0.len());
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.bytes() == other.0
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes().hash(state);
    }
}
