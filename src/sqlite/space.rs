//! How much of the disk publishing may use.
//!
//! Leasing, settling and trimming all write before they free anything. So publishing
//! leaves a reserve, or a full feed could never be drained.

use std::io;
use std::path::Path;

use crate::unit::{Unit, letter};

/// Enough for the write-ahead logs of a feed and its dead letters.
const MIN_RESERVE: u64 = 8 << 20;
const MAX_RESERVE: u64 = 64 << 20;

/// Where units come from. Those that a worker must store before it can settle may use part of the reserve.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Producer,
    Handler,
    DeadLetter,
}

impl Origin {
    pub fn of(unit: &Unit) -> Self {
        if unit.headers.get(letter::REASON).is_some() {
            Self::DeadLetter
        } else if unit.attempt > 0 {
            Self::Handler
        } else {
            Self::Producer
        }
    }
}

/// A file system's free space at one moment, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Space {
    free: u64,
    reserve: u64,
}

impl Space {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(folder)?;
        let size = disk.f_blocks.saturating_mul(disk.f_frsize);
        Ok(Self {
            // A file system with no fixed size reports no blocks.
            free: if size == 0 {
                u64::MAX
            } else {
                disk.f_bavail.saturating_mul(disk.f_frsize)
            },
            reserve: (size / 16).clamp(MIN_RESERVE, MAX_RESERVE).min(size / 2),
        })
    }

    pub fn free(self) -> u64 {
        self.free
    }

    /// How much of the reserve these units may not use.
    pub fn kept_from(self, origin: Origin) -> u64 {
        match origin {
            Origin::Producer => self.reserve,
            Origin::Handler => self.reserve / 4 * 3,
            Origin::DeadLetter => self.reserve / 2,
        }
    }

    /// How many bytes of entries may be stored. Each is written twice: to the
    /// write-ahead log, and then to the database.
    pub fn allowance(self, origin: Origin) -> u64 {
        self.free.saturating_sub(self.kept_from(origin)) / 2
    }

    /// Whether publishing has stopped, or soon will.
    pub fn is_low(self) -> bool {
        self.free < 2 * self.reserve
    }
}
