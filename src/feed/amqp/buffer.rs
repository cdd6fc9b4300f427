//! Units that have arrived and wait for credit, in bounded memory.
//!
//! A prefetch counts units, so a run of large ones can bring far more than `hold`. Leaving them
//! in the socket would also stop replies and heartbeats, and giving them back would reorder them
//! and count a delivery. So their bodies wait in temporary files.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Once, Weak};

use super::fault::{Fault, Result};
use crate::feed::{Credit, Delivery, Receipt};

/// The most bytes of waiting bodies that stay in memory.
const IN_MEMORY: usize = 8 << 20;
/// A file is freed when its last body is taken, so a new one begins at this size.
const FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Buffer {
    waiting: VecDeque<(Delivery, Option<Stored>)>,
    /// The bytes of the bodies that are in memory.
    in_memory: usize,
    /// The newest file, and its length.
    file: (Weak<File>, u64),
}

/// Where a body is on disk.
struct Stored {
    file: Arc<File>,
    at: u64,
    length: usize,
}

impl Buffer {
    pub fn push(&mut self, delivery: Delivery) {
        self.in_memory += delivery.unit.body.len();
        self.waiting.push_back((delivery, None));
    }

    /// The oldest units that fit the credit. The first may go beyond its bytes.
    pub fn take(&mut self, credit: Credit) -> Result<Vec<Delivery>> {
        let mut bytes = 0;
        let fits = |(delivery, stored): &&(Delivery, Option<Stored>)| {
            bytes += delivery.unit.size() + stored.as_ref().map_or(0, |stored| stored.length);
            bytes <= credit.bytes
        };
        let fitting = self
            .waiting
            .iter()
            .take(credit.units)
            .take_while(fits)
            .count();
        let count = fitting.max(1).min(credit.units).min(self.waiting.len());
        let mut taken = Vec::with_capacity(count);
        for (mut delivery, stored) in self.waiting.drain(..count) {
            self.in_memory -= delivery.unit.body.len();
            if let Some(Stored { file, at, length }) = stored {
                let mut body = vec![0; length];
                file.read_exact_at(&mut body, at).map_err(|error| {
                    Fault::passing(format!("cannot read a unit from a temporary file: {error}"))
                })?;
                delivery.unit.body = body.into();
            }
            taken.push(delivery);
        }
        if let Err(error) = self.move_excess_to_disk() {
            warn_once(&error);
        }
        Ok(taken)
    }

    /// The oldest units up to the first that is on disk, and the receipts of the rest.
    pub fn finish(self) -> (Vec<Delivery>, Vec<Receipt>) {
        let first_on_disk = self.waiting.iter().position(|(_, stored)| stored.is_some());
        let mut units: Vec<_> = self.waiting.into_iter().map(|(unit, _)| unit).collect();
        let rest = units.split_off(first_on_disk.unwrap_or(units.len()));
        (units, rest.into_iter().map(|unit| unit.receipt).collect())
    }

    /// The writes block this thread. That is rare, and they only reach the page cache.
    fn move_excess_to_disk(&mut self) -> io::Result<()> {
        for (delivery, stored) in self.waiting.iter_mut().rev() {
            if self.in_memory <= IN_MEMORY {
                break;
            }
            let body = &mut delivery.unit.body;
            if body.is_empty() {
                continue;
            }
            let (file, at) = match (self.file.0.upgrade(), self.file.1) {
                (Some(file), at @ ..FILE_BYTES) => (file, at),
                _ => (Arc::new(tempfile::tempfile()?), 0),
            };
            file.write_all_at(body, at)?;
            let length = std::mem::take(body).len();
            self.in_memory -= length;
            self.file = (Arc::downgrade(&file), at + length as u64);
            *stored = Some(Stored { file, at, length });
        }
        Ok(())
    }
}

fn warn_once(error: &io::Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            event = "hold_exceeded",
            "large units wait in memory beyond `hold`, because a temporary file cannot be \
             written: {error}; set TMPDIR to a folder with room"
        );
    });
}
