//! The bytes of a chunk or of an unpacked batch, from which units get their bodies.
//!
//! A body that is a slice costs no copy, but keeps the whole block alive, while `hold` counts only
//! the body. So only a budget of blocks is lent out at a time, and bodies in the others are copied.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

#[derive(Clone)]
pub(super) struct Block {
    bytes: Bytes,
    is_lent: bool,
}

impl Block {
    /// A body for `part`, which lies within this block.
    pub fn body(&self, part: &[u8]) -> Bytes {
        let is_nearly_all = part.len() >= self.len() - self.len() / 16;
        match self.is_lent || is_nearly_all {
            true => self.bytes.slice_ref(part),
            false => Bytes::copy_from_slice(part),
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Makes blocks, and counts the bytes of those that are lent out.
pub(super) struct Lender {
    budget: usize,
    lent: Arc<AtomicUsize>,
}

impl Lender {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            lent: Arc::default(),
        }
    }

    pub fn block(&self, data: Vec<u8>) -> Block {
        let is_lent = self.lent.load(Ordering::Relaxed) + data.len() <= self.budget;
        let bytes = if is_lent {
            self.lent.fetch_add(data.len(), Ordering::Relaxed);
            let lent = Arc::clone(&self.lent);
            Bytes::from_owner(Loan { data, lent })
        } else {
            data.into()
        };
        Block { bytes, is_lent }
    }
}

/// Is dropped along with the last slice of its data.
struct Loan {
    data: Vec<u8>,
    lent: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lent.fetch_sub(self.data.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_keep_no_more_than_the_budget_alive() {
        let lender = Lender::new(250);
        let first_byte = || {
            let block = lender.block(vec![7; 100]);
            let body = block.body(&block[..1]);
            (body.as_ptr() == block.as_ptr(), body)
        };
        let mut held: Vec<_> = (0..3).map(|_| first_byte()).collect();
        let are_slices: Vec<_> = held.iter().map(|(is_slice, _)| *is_slice).collect();
        assert_eq!(are_slices, [true, true, false]);
        held.remove(0);
        assert!(first_byte().0);
    }
}
