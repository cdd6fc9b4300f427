//! An entry that the broker cannot turn into an AMQP 0-9-1 message makes it close the
//! reader's connection with `INTERNAL_ERROR`, at every try. This keeps that from being a loop.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::feed::amqp::fault::{Cause, Fault, Result};

/// How many subscriptions in a row may crash as they start before the feed gives up.
const FAILED_STARTS: u32 = 4;

/// The failure for an entry at `position` on which the broker crashes.
pub(super) fn unreadable(position: impl Display) -> Fault {
    Fault::fatal(format!(
        "RabbitMQ closes the connection with INTERNAL_ERROR on the entry {position}; it may be a \
         compressed sub-entry batch, or not be AMQP 1.0; use `feedmill seek` to go on after it"
    ))
}

/// What a feed remembers of such crashes from one subscription to the next.
#[derive(Default)]
pub(super) struct Crashes {
    any: Arc<AtomicBool>,
    failed_starts: AtomicU32,
}

impl Crashes {
    /// For another partition. A crash ends the connection that they share, so it says nothing of which is at fault.
    pub fn sibling(&self) -> Self {
        Self {
            any: Arc::clone(&self.any),
            failed_starts: AtomicU32::new(0),
        }
    }

    /// Whether there has been one. From then on, entries are read apart from the lock's connection.
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    pub fn note(&self, fault: &Fault) {
        self.any
            .fetch_or(fault.cause == Cause::Crashed, Ordering::Relaxed);
    }

    /// Passes on the result of subscribing, and makes a crash fatal once it has kept coming.
    pub fn after_start<T>(&self, started: Result<T>) -> Result<T> {
        match &started {
            Err(fault) if fault.cause == Cause::Crashed => {
                self.note(fault);
                if self.failed_starts.fetch_add(1, Ordering::Relaxed) + 1 >= FAILED_STARTS {
                    return Err(unreadable(
                        "at the durable's position or at the stream's end",
                    ));
                }
            }
            _ => self.failed_starts.store(0, Ordering::Relaxed),
        }
        started
    }
}
